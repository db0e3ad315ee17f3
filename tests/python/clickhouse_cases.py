"""The ClickHouse recipe on copies that were changed in each way that can make an answer wrong."""

import shutil
import unittest
from pathlib import Path
from tempfile import TemporaryDirectory

from check import Refusal, checked
from copies import CREATE, INSERT
from demo import SPEC, merge, own_answer
from replica import Changed, opened, parts, query, read

MERGE = "OPTIMIZE TABLE shop.sales FINAL"
DETACH = "ALTER TABLE shop.sales DETACH PART '2025_3_3_0'"
ATTACH = "ALTER TABLE shop.sales ATTACH PART '2025_3_3_0'"
DROP = "ALTER TABLE shop.sales DROP PARTITION 2025"
UPDATE = "UPDATE shop.sales SET cents = cents + 1 WHERE shop = 1"
DELETE = "DELETE FROM shop.sales WHERE shop = 2"
PATCH_DELETE = f"{DELETE} SETTINGS lightweight_delete_mode = 'lightweight_update_force'"
MUTATE = "ALTER TABLE shop.sales UPDATE cents = 0 WHERE shop = 3 SETTINGS mutations_sync = 1"


def insert(batch, rows=3000):
    return INSERT.replace("{batch:UInt8}", str(batch)).replace("100000", str(rows))


def change(folder, statements):
    with opened(folder) as session:
        for statement in statements:
            query(session, statement)


class Cases(unittest.TestCase):
    def setUp(self):
        root = TemporaryDirectory()
        self.addCleanup(root.cleanup)
        self.base, self.a, self.b = (Path(root.name, name) for name in ["base", "a", "b"])
        change(self.base, ["CREATE DATABASE shop", CREATE, insert(1), insert(2), insert(3)])

    def fork(self, shared=(), only_a=(), only_b=()):
        for source, copy, statements in [(self.base, self.a, shared), (self.a, self.b, only_b)]:
            shutil.rmtree(copy, ignore_errors=True)
            shutil.copytree(source, copy, symlinks=True)
            change(copy, statements)
        change(self.a, only_a)

    def assert_refused(self, reason):
        for folders in [[self.a, self.b], [self.b, self.a]]:
            with self.assertRaisesRegex(Refusal, reason):
                checked(SPEC, folders)

    def test_changes_on_both_copies_give_the_engines_own_answer(self):
        for shared in [[UPDATE], [DELETE], [PATCH_DELETE], [MUTATE], [DETACH, ATTACH], [DROP]]:
            with self.subTest(shared):
                self.fork(shared, only_a=[insert(4)])
                spec = checked(SPEC, [self.a, self.b])
                with opened(self.a) as session:
                    listed = parts(session, spec)
                    ranges = [(part.name, marks) for part in listed for marks in part.ranges]
                    groups = [group for task in ranges for group in read(session, spec, *task)]
                self.assertEqual(merge(groups), own_answer(self.a))

    def test_changes_on_one_copy_are_refused(self):
        for only_a, only_b, reason in [
            ([insert(4)], [insert(5)], "filled by itself"),
            ([insert(4)], [insert(5, rows=2000), MERGE], "other rows"),
            ([], [DETACH, ATTACH], "DETACH, ATTACH"),
            ([insert(4), MERGE], [DETACH, ATTACH], "DETACH, ATTACH"),
            ([], [DETACH, MERGE], "DETACH, ATTACH"),
            ([], [DROP], "DROP PARTITION"),
            ([insert(4), MERGE], [DROP], "DROP PARTITION"),
            ([], [UPDATE], "lightweight UPDATE or DELETE"),
            ([], [PATCH_DELETE], "lightweight UPDATE or DELETE"),
            ([], [DELETE], "UPDATE or DELETE has not changed both"),
            ([MERGE], [MUTATE], "UPDATE or DELETE has not changed both"),
            ([], ["ALTER TABLE shop.sales ADD COLUMN tax Int8"], "define the table differently"),
        ]:
            with self.subTest(only_a=only_a, only_b=only_b):
                self.fork([], only_a, only_b)
                self.assert_refused(reason)

    def test_a_shared_change_that_only_one_copy_has_merged_is_named(self):
        for shared, reason in [(UPDATE, "merge the other too"), (DELETE, "dropped deleted")]:
            self.fork([shared], only_a=[MERGE])
            self.assert_refused(reason)

    def test_engines_that_need_final_and_tables_that_were_created_apart_are_refused(self):
        for engine, reason in [
            ("ReplacingMergeTree", "is a ReplacingMergeTree table"),
            ("SummingMergeTree", "is a SummingMergeTree table"),
            ("MergeTree", "created apart"),
        ]:
            create = CREATE.replace("= MergeTree", f"= {engine}")
            self.fork(only_b=["DROP TABLE shop.sales SYNC", create, insert(7), insert(8), MERGE])
            self.assert_refused(reason)

    def test_later_changes_stop_a_replica_and_are_named(self):
        for statement, reason in [(UPDATE, "lightweight UPDATEs"), (DELETE, "or a change")]:
            self.fork()
            spec = checked(SPEC, [self.a, self.b])
            with opened(self.a) as session:
                query(session, statement)
                with self.assertRaisesRegex(Changed, "has not seen this copy as it is now"):
                    parts(session, spec)
                with self.assertRaisesRegex(Changed, reason):
                    read(session, spec, "2025_1_1_0", range(1))


if __name__ == "__main__":
    unittest.main()
