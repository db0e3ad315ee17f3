"""A copy of a ClickHouse table as a replica: it lists its parts, and reads ranges of them.

    replica.py SCAN FOLDER

It joins the scan under the folder's name, on the cluster in ALLOT_ENDPOINTS.
The scan's spec is what check.py has printed. It has the filter's parameters, and the states of the
copies that can share the scan.
"""

import argparse
import fcntl
import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import allot
from chdb.session import Session

FILTER = "day BETWEEN {first:Date} AND {last:Date}"
ACTIVE = "database = 'shop' AND table = 'sales' AND active"

Row = dict[str, Any]


class Changed(Exception):
    """The copy is not as it was checked or announced."""


@contextmanager
def opened(folder: Path) -> Iterator[Session]:
    """Waits for its turn, since one process at a time can open a data folder."""
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with closing(Session(str(folder))) as session:
            yield session


def query(session: Session, sql: str, **parameters: object) -> list[Row]:
    """Values travel as parameters, and never become part of the SQL."""
    result = session.query(sql, "JSONEachRow", params=parameters)
    return [json.loads(line) for line in result.bytes().splitlines()]


def bounds(spec: Row) -> Row:
    return {"first": spec["first"], "last": spec["last"]}


def active_parts(session: Session) -> list[Row]:
    # A part that was never mutated has its first block as its version.
    sql = f"""
        SELECT name, partition_id AS partition, min_block_number AS first, max_block_number AS last,
               if(data_version = first, 0, data_version) AS mutation, rows,
               hash_of_all_files AS checksum
        FROM system.parts WHERE {ACTIVE} ORDER BY name
    """
    return query(session, sql)


def digest(parts: list[Row]) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def is_patch(part: Row) -> bool:
    """A lightweight UPDATE leaves such parts, which ClickHouse applies as it reads the others."""
    return str(part["name"]).startswith("patch-")


def patches(parts: list[Row]) -> str:
    return digest([part for part in parts if is_patch(part)])


def parts(session: Session, spec: Row) -> list[allot.Part]:
    """Every active part, with the marks that pass the filter.

    A part with no such marks is listed too: it still covers the parts that it was merged from.
    """
    # `system.parts.marks` would count a final mark that has no rows.
    sql = f"""
        SELECT name, granules.marks AS marks, if(rows > 0, bytes_on_disk, 0) AS bytes,
               hash_of_all_files AS checksum, passing.ranges AS ranges
        FROM system.parts
        LEFT JOIN (SELECT part_name, countIf(rows_in_granule > 0) AS marks
                   FROM mergeTreeIndex('shop', 'sales') GROUP BY part_name) AS granules
            ON granules.part_name = name
        LEFT JOIN mergeTreeAnalyzeIndexes('shop', 'sales', {FILTER}) AS passing
            ON passing.part_name = name
        WHERE {ACTIVE}
    """
    # Each of the three tables lists the parts anew. One that the join missed would read as empty.
    before = active_parts(session)
    if digest(before) not in spec.get("checked", []):
        raise Changed(
            "check.py has not seen this copy as it is now. Run that again, for a new spec"
        )
    listed = query(session, sql, **bounds(spec))
    names = sorted(part["name"] for part in listed)
    if names != [part["name"] for part in before] or active_parts(session) != before:
        raise Changed("the table's parts changed while they were listed")
    return [
        allot.Part(
            it["name"],
            it["marks"],
            it["bytes"],
            it["checksum"],
            [range(*marks) for marks in it["ranges"]],
        )
        for it in listed
        if not is_patch(it)
    ]


def read(session: Session, spec: Row, part: str, marks: range) -> list[Row]:
    """The GROUP BY over one range of marks."""
    # Granules differ in size, so only the index can turn marks into rows.
    sql = """
        SELECT rows_in_granule AS rows FROM mergeTreeIndex('shop', 'sales')
        WHERE part_name = {part:String} ORDER BY mark_number
    """
    granules = [granule["rows"] for granule in query(session, sql, part=part)]
    begin_row, end_row = sum(granules[: marks.start]), sum(granules[: marks.stop])
    # Rows under a lightweight DELETE are seen too, so that they do not pass for vanished ones.
    sql = f"""
        WITH _row_exists AND {FILTER} AS counts
        SELECT shop, count() AS seen, countIf(counts) AS sales, sumIf(cents, counts) AS total
        FROM shop.sales
        WHERE _part = {{part:String}}
            AND _part_offset >= {{begin_row:UInt64}} AND _part_offset < {{end_row:UInt64}}
        GROUP BY shop SETTINGS apply_deleted_mask = 0
    """
    groups = query(session, sql, part=part, begin_row=begin_row, end_row=end_row, **bounds(spec))
    # Unlike other changes, these leave the part's name as it was.
    if patches(active_parts(session)) != spec["patches"]:
        raise Changed(
            "the table's lightweight UPDATEs or DELETEs have changed since it was checked"
        )
    # ClickHouse reads a part that is gone as no rows, with no error.
    seen = sum(group.pop("seen") for group in groups)
    if len(granules) < marks.stop or seen != end_row - begin_row:
        raise Changed(f"part {part!r} has vanished since it was announced, by a merge or a change")
    return [group for group in groups if group["sales"] > 0]


def serve(replica: allot.Replica, session: Session, spec: Row, pace: float = 0) -> None:
    for task in replica:
        time.sleep(pace)
        try:
            groups = read(session, spec, task.part, task.marks)
        except Exception as error:  # noqa: BLE001 - Another copy may still have the part.
            task.fail(str(error))
        else:
            task.commit(json.dumps(groups))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan")
    parser.add_argument("folder", type=lambda path: Path(path).resolve())
    parser.add_argument("--pace", type=float, default=0, help="seconds to pause before each task")
    arguments = parser.parse_args()
    folder = arguments.folder
    if not folder.is_dir():
        parser.error(f"{folder} is no folder")
    with allot.connect() as client:
        scan = client.wait_for_scan(arguments.scan)
        spec = json.loads(scan.spec)
        # A small table would otherwise go to the first replica that claims.
        with (
            opened(folder) as session,
            scan.join(
                folder.name, lambda: parts(session, spec), names="merge-tree", short_scan_bytes=0
            ) as replica,
        ):
            serve(replica, session, spec, arguments.pace)


if __name__ == "__main__":
    main()
