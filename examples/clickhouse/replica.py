"""What `allot work` needs from ClickHouse: a list of parts, and the reading of one range.

    allot work SCAN --replica NAME --names merge-tree \\
        --parts-command 'replica.py parts FOLDER' -- replica.py read FOLDER

The scan's spec holds the filter's parameters: {"first": "2025-10-01", "last": "2026-03-31"}.
"""

import fcntl
import json
import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from chdb.session import Session

FILTER = "day BETWEEN {first:Date} AND {last:Date}"
ACTIVE = "database = 'shop' AND table = 'sales' AND active"

Row = dict[str, Any]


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


def active_names(session: Session) -> set[str]:
    sql = f"SELECT name FROM system.parts WHERE {ACTIVE}"
    return {part["name"] for part in query(session, sql)}


def parts(session: Session, spec: Row) -> list[Row]:
    """Every active part, with the marks that pass the filter.

    A part with no such marks is listed too: it still covers the parts that it was merged from.
    """
    # `system.parts.marks` would count a final mark that has no rows.
    sql = f"""
        SELECT name, granules.marks AS marks, bytes_on_disk AS bytes,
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
    before = active_names(session)
    listed = query(session, sql, **spec)
    if not before == {part["name"] for part in listed} == active_names(session):
        sys.exit("the table's parts changed while they were listed")
    return listed


def read(session: Session, spec: Row, part: str, begin: int, end: int) -> list[Row]:
    """The GROUP BY over one range of marks."""
    # Granules differ in size, so only the index can turn marks into rows.
    sql = """
        SELECT rows_in_granule AS rows FROM mergeTreeIndex('shop', 'sales')
        WHERE part_name = {part:String} ORDER BY mark_number
    """
    granules = [granule["rows"] for granule in query(session, sql, part=part)]
    begin_row, end_row = sum(granules[:begin]), sum(granules[:end])
    sql = f"""
        SELECT shop, count() AS seen, countIf({FILTER}) AS sales, sumIf(cents, {FILTER}) AS total
        FROM shop.sales
        WHERE _part = {{part:String}}
            AND _part_offset >= {{begin_row:UInt64}} AND _part_offset < {{end_row:UInt64}}
        GROUP BY shop
    """
    groups = query(session, sql, part=part, begin_row=begin_row, end_row=end_row, **spec)
    # ClickHouse reads a part that is gone as no rows, with no error.
    if len(granules) < end or sum(group.pop("seen") for group in groups) != end_row - begin_row:
        sys.exit(f"part {part!r} has vanished since it was announced")
    return [group for group in groups if group["sales"] > 0]


def main() -> None:
    match sys.argv[1:]:
        case [("parts" | "read") as action, folder] if Path(folder).is_dir():
            spec = json.loads(os.environ["ALLOT_SPEC"])
        case _:
            sys.exit("usage: replica.py parts|read FOLDER, with a folder that exists")
    with opened(Path(folder).resolve()) as session:
        if action == "parts":
            for part in parts(session, spec):
                print(json.dumps(part))
        else:
            begin, end = int(os.environ["ALLOT_BEGIN"]), int(os.environ["ALLOT_END"])
            print(json.dumps(read(session, spec, os.environ["ALLOT_PART"], begin, end)))


if __name__ == "__main__":
    main()
