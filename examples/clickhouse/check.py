"""Checks that copies of a table can share a scan, and prints the spec for that scan.

    spec=$(check.py '{"first": "2025-10-01", "last": "2026-03-31"}' FOLDER...) &&
        allot scan start SCAN --replicas N --spec "$spec"

Allot knows only the parts' names. It takes equal block numbers for equal rows, and reads every
block that any copy has. That is right only for copies of one history, which may lag and merge.
The spec holds a hash of each copy's parts, so that no replica joins in an unchecked state.
"""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, groupby
from pathlib import Path

from replica import Row, active_parts, digest, is_patch, opened, patches, query

# The others change their rows as they merge, so that only a query with FINAL is right.
ENGINES = ("MergeTree", "ReplicatedMergeTree")


class Refusal(Exception):
    """A scan of these copies could give a wrong answer."""


@dataclass
class Copy:
    name: str
    table: Row
    parts: list[Row]

    @classmethod
    def of(cls, folder: Path) -> "Copy":
        sql = """
            SELECT uuid, engine, create_table_query FROM system.tables
            WHERE database = 'shop' AND name = 'sales'
        """
        with opened(folder.resolve()) as session:
            tables, parts = query(session, sql), active_parts(session)
        if not tables:
            raise Refusal(f"{folder} has no table shop.sales")
        if (engine := tables[0]["engine"]) not in ENGINES:
            raise Refusal(f"{folder} is a {engine} table, whose parts cannot be read one by one")
        return cls(str(folder), tables[0], parts)

    def last_block(self, partition: str) -> int:
        """It has had all blocks up to this one."""
        return self.last_blocks.get(self.counter(partition), -1)

    @cached_property
    def last_blocks(self) -> dict[str, int]:
        in_order = sorted(self.data(), key=lambda part: part["last"])
        return {self.counter(part["partition"]): part["last"] for part in in_order}

    def counter(self, partition: str) -> str:
        """Only a replicated table numbers each partition's blocks apart."""
        return "" if self.table["engine"] == "MergeTree" else partition

    def data(self) -> list[Row]:
        return [part for part in self.parts if not is_patch(part)]


def overlapping(one: Copy, other: Copy) -> Iterator[tuple[list[Row], list[Row]]]:
    """Groups the parts of two copies, so that no block is in two groups."""
    tagged = [(part, side) for side, copy in enumerate([one, other]) for part in copy.data()]
    tagged.sort(key=lambda item: (item[0]["partition"], item[0]["first"]))
    for _, in_partition in groupby(tagged, lambda item: item[0]["partition"]):
        group: tuple[list[Row], list[Row]] = ([], [])
        last = -1
        for part, side in in_partition:
            if part["first"] > last and any(group):
                yield group
                group = ([], [])
            group[side].append(part)
            last = max(last, part["last"])
        yield group


def compare_blocks(one: Copy, own: list[Row], other: Copy, theirs: list[Row]) -> None:
    """`one` has had at least as many of these blocks as `other`."""
    partition, last = (own + theirs)[0]["partition"], max(part["last"] for part in own + theirs)
    rows, their_rows = (sum(part["rows"] for part in parts) for parts in (own, theirs))
    names, their_names = ([part["name"] for part in parts] for parts in (own, theirs))
    both = f"{one.name} has {rows} rows in {names}, and {other.name} {their_rows} in {their_names}"

    checksums = {part["name"]: part["checksum"] for part in own}
    if any(checksums.get(part["name"], part["checksum"]) != part["checksum"] for part in theirs):
        raise Refusal(f"parts of one name differ, as if each copy was filled by itself: {both}")
    versions = {max(part["mutation"] for part in parts) for parts in (own, theirs) if parts}
    if len(versions) > 1 and rows and their_rows:
        raise Refusal(
            "an UPDATE or DELETE has not changed both copies alike, or only one has applied it in "
            f"a merge. In that case, merge the other too: {both}"
        )
    # It may have fewer rows only for lack of the latest blocks.
    seen = other.last_block(partition)
    had = [part["first"] for part in own if part["rows"] and part["first"] <= seen]
    has_all = all(any(it["first"] <= block <= it["last"] for it in theirs) for block in had)
    if their_rows > rows or (their_rows < rows and (seen >= last or not has_all)):
        raise Refusal(
            "the same blocks have other rows, as after DETACH, ATTACH or DROP PARTITION on one "
            f"copy, or after a merge there that has dropped deleted or expired rows: {both}"
        )


def compare(one: Copy, other: Copy) -> None:
    if one.table["uuid"] != other.table["uuid"]:
        raise Refusal(
            f"{one.name} and {other.name} were created apart, so a part's name need not mean the "
            "same rows in both"
        )
    if one.table != other.table:
        raise Refusal(f"{one.name} and {other.name} define the table differently")
    if patches(one.parts) != patches(other.parts):
        raise Refusal(f"{one.name} and {other.name} differ by a lightweight UPDATE or DELETE")
    for own, theirs in overlapping(one, other):
        partition = (own + theirs)[0]["partition"]
        if one.last_block(partition) >= other.last_block(partition):
            compare_blocks(one, own, other, theirs)
        else:
            compare_blocks(other, theirs, one, own)


def checked(spec: Row, folders: list[Path]) -> Row:
    copies = [Copy.of(folder) for folder in folders]
    for one, other in combinations(copies, 2):
        compare(one, other)
    states = sorted({digest(copy.parts) for copy in copies})
    return spec | {"checked": states, "patches": patches(copies[0].parts)}


def main() -> None:
    folders = [Path(folder) for folder in sys.argv[2:]]
    if not folders or not all(folder.is_dir() for folder in folders):
        sys.exit("usage: check.py SPEC FOLDER..., with folders that exist")
    try:
        print(json.dumps(checked(json.loads(sys.argv[1]), folders)))
    except Refusal as refusal:
        sys.exit(f"these copies cannot share a scan: {refusal}")


if __name__ == "__main__":
    main()
