"""Prints the files of a Delta or Iceberg table's current snapshot, as a list for `--files @LIST`.

    live_files.py delta PATH_OR_URL > LIST
    live_files.py iceberg METADATA_FILE > LIST
    live_files.py iceberg NAMESPACE.TABLE --catalog NAME > LIST

`allot.delta` and `allot.iceberg` use it too. It imports nothing of Allot, so that it runs alone.
It needs `deltalake` or `pyiceberg`, which find credentials and catalogs in their own ways.
It prints nothing and fails if the rows of those files would not be the rows of the table.
"""

import os
import re
import sys
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

# These leave a file's rows and column names as they are, or are checked below.
KNOWN_DELTA_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
}

# Other spellings of the URLs that Allot takes.
SPELLINGS = [
    (r"file:(//)?", ""),
    (r"s3[an]://", "s3://"),
    (r"gcs://", "gs://"),
    (r"(?:abfss?|wasbs?|azure)://([^@/]+)(@[^/]*)?", r"az://\1"),
]


class Refusal(Exception):
    """The table cannot be read as plain files."""


@dataclass
class Snapshot:
    name: str
    root: str
    files: list[str]


def delta(table: Any, version: int | None = None) -> Snapshot:
    from deltalake import DeltaTable

    if isinstance(table, str):
        table = DeltaTable(table, version=version)
    elif version is not None:
        raise TypeError("a DeltaTable has its own version")
    if unknown := set(table.protocol().reader_features or []) - KNOWN_DELTA_FEATURES:
        raise Refusal(f"it has features that are not known here: {sorted(unknown)}")
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        raise Refusal("it maps its columns, so they have other names in its files")
    if any(batch.num_rows for batch in table.deletion_vectors()):
        raise Refusal("it has deletion vectors. Apply them first, as with REORG TABLE")
    # Delta's paths are URIs, and most are relative.
    root = unquote(table.table_uri).rstrip("/")
    paths = map(unquote, table.get_add_actions().column("path").to_pylist())
    files = [path if re.match(r"\w+:/|/", path) else f"{root}/{path}" for path in paths]
    return Snapshot(f"{table.metadata().id} {table.version()}", root, files)


def iceberg(table: Any, catalog: str | None, snapshot_id: int | None = None) -> Snapshot:
    from pyiceberg.catalog import load_catalog
    from pyiceberg.manifest import FileFormat
    from pyiceberg.schema import index_by_name
    from pyiceberg.table import StaticTable

    if catalog:
        table = load_catalog(catalog).load_table(table)
    elif isinstance(table, str):
        table = StaticTable.from_metadata(table)
    if snapshot_id is not None and table.snapshot_by_id(snapshot_id) is None:
        raise Refusal(f"it has no snapshot {snapshot_id}")
    # Iceberg finds a column by its number, and other readers by its name.
    current = index_by_name(table.schema())
    for schema in table.schemas().values():
        for name, number in index_by_name(schema).items():
            if current.get(name) != number and (name in current or number in current.values()):
                raise Refusal(f"its column {name!r} has been renamed or replaced")
    try:
        tasks = list(table.scan(snapshot_id=snapshot_id).plan_files())
    except ValueError as error:  # As for delete files that go by equality.
        raise Refusal(error) from error
    if any(task.delete_files for task in tasks):
        raise Refusal("it has delete files or deletion vectors. Apply them first, by compacting it")
    if any(task.file.file_format != FileFormat.PARQUET for task in tasks):
        raise Refusal("not all of its files are Parquet")
    name = f"{table.metadata.table_uuid} {snapshot_id or table.metadata.current_snapshot_id}"
    return Snapshot(name, table.location().rstrip("/"), [task.file.file_path for task in tasks])


def line_of(file: str, root: str) -> str:
    if "\n" in file or "\r" in file:
        raise Refusal(f"the name {file!r} does not fit on a line")
    # What follows `/./` names the part, so copies of the table in other places have the same names.
    if file.startswith(f"{root}/"):
        file = f"{root}/.{file.removeprefix(root)}"
    for pattern, spelling in SPELLINGS:
        file = re.sub(f"^{pattern}", spelling, file)
    return file


def listing(snapshot: Snapshot) -> bytes:
    lines = sorted(line_of(file, snapshot.root) for file in snapshot.files)
    return os.fsencode("\n".join([f"# snapshot {snapshot.name}", *lines, ""]))


def main() -> None:
    import argparse

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("format", choices=["delta", "iceberg"])
    parser.add_argument("table")
    parser.add_argument("--catalog", help="an Iceberg catalog from .pyiceberg.yaml")
    arguments = parser.parse_args()
    try:
        if arguments.format == "delta":
            snapshot = delta(arguments.table)
        else:
            snapshot = iceberg(arguments.table, arguments.catalog)
        sys.stdout.buffer.write(listing(snapshot))
    except Refusal as refusal:
        sys.exit(f"{arguments.table!r} cannot be read as plain files: {refusal}")


if __name__ == "__main__":
    main()
