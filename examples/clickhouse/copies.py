"""Makes three copies of one MergeTree table that have drifted apart."""

import shutil
from pathlib import Path

from replica import opened, query

# The first setting stops background merges, which would take announced parts away. The last
# two allow a lightweight UPDATE.
CREATE = """
    CREATE TABLE shop.sales (day Date, shop UInt8, cents Int64, note String)
    ENGINE = MergeTree PARTITION BY toYear(day) ORDER BY day
    SETTINGS max_bytes_to_merge_at_max_space_in_pool = 1,
        index_granularity_bytes = 200000, min_bytes_for_wide_part = 0,
        enable_block_number_column = 1, enable_block_offset_column = 1
"""

# Each batch has longer notes, and so fewer rows to a granule.
INSERT = """
    INSERT INTO shop.sales
    SELECT toDate('2025-01-01') + number % 730, cityHash64(number) % 5,
        cityHash64(number, {batch:UInt8}) % 10000, repeat('x', 4 * {batch:UInt8})
    FROM numbers(100000)
"""


def insert(folder: Path, batches: range) -> None:
    with opened(folder) as session:
        for batch in batches:
            query(session, INSERT, batch=batch)


def make(root: Path) -> None:
    """Writes the folders `lagging`, `merged` and `ahead`."""
    lagging, merged, ahead = root / "lagging", root / "merged", root / "ahead"
    with opened(lagging) as session:
        query(session, "CREATE DATABASE shop")
        query(session, CREATE)
    insert(lagging, range(3))

    shutil.copytree(lagging, merged, symlinks=True)
    insert(merged, range(3, 5))

    shutil.copytree(merged, ahead, symlinks=True)
    insert(ahead, range(5, 6))

    with opened(merged) as session:
        query(session, "OPTIMIZE TABLE shop.sales PARTITION 2025 FINAL")
