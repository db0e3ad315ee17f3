"""Writes Delta and Iceberg tables into the current folder, with the formats' own libraries.

`delta` and `iceberg` had 4,000 rows, and were overwritten with the 1,800 values from 0 of `x`.
Each of the others cannot be read as plain files. What the libraries cannot write is made by hand.
"""

import json
import os
import struct
import uuid
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestWriterV2,
    write_manifest_list,
)
from pyiceberg.typedef import Record

PARTITIONS = ["a b", "c%2Fd", "e:f/é", None]


def rows(count):
    return pa.table({"k": [PARTITIONS[x % 4] for x in range(count)], "x": range(count)})


def add_to_log(table, *actions):
    log = Path(table, "_delta_log", f"{DeltaTable(table).version() + 1:020}.json")
    log.write_text("\n".join(map(json.dumps, actions)))


def first_action(table, kind):
    lines = Path(table, "_delta_log", f"{0:020}.json").read_text().splitlines()
    return next(action[kind] for action in map(json.loads, lines) if kind in action)


def delta_tables():
    write_deltalake("delta", rows(4000), partition_by=["k"])
    write_deltalake("delta", rows(1800), partition_by=["k"], mode="overwrite")

    write_deltalake("delta-vectors", rows(10))
    # A portable Roaring bitmap that has only row 3, after Delta's magic number.
    bitmap = struct.pack("<IQIIIHHIH", 1681511377, 1, 0, 12346, 1, 0, 0, 16, 3)
    framed = struct.pack(f">BI{len(bitmap)}sI", 1, len(bitmap), bitmap, zlib.crc32(bitmap))
    path = Path("delta-vectors/vector.bin").absolute()
    path.write_bytes(framed)
    vector = {"storageType": "p", "pathOrInlineDv": path.as_uri(), "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": 1}
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
    protocol |= {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    added = first_action("delta-vectors", "add")
    add_to_log(
        "delta-vectors",
        {"protocol": protocol},
        {"remove": {"path": added["path"], "dataChange": True}},
        {"add": added | {"deletionVector": vector}},
    )
    assert DeltaTable("delta-vectors").scan().read_all().num_rows == 9

    write_deltalake("delta-mapped", rows(10), configuration={"delta.columnMapping.mode": "name"})


def add_delete_file(table, content):
    """Adds it to the current snapshot's list of manifests."""
    snapshot, folder = table.current_snapshot(), table.location().removeprefix("file://")
    target = next(iter(table.scan().plan_files())).file.file_path
    path = f"{folder}/data/deletes.parquet"
    pq.write_table(pa.table({"file_path": [target], "pos": [3]}), path)
    deletes = DataFile.from_args(
        content=content,
        file_path=path,
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=1,
        file_size_in_bytes=os.path.getsize(path),
    )

    class Writer(ManifestWriterV2):
        def content(self):
            return ManifestContent.DELETES

    output = table.io.new_output(f"{folder}/metadata/{uuid.uuid4()}-m0.avro")
    with Writer(table.spec(), table.schema(), output, snapshot.snapshot_id, "null") as writer:
        writer.add(ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, data_file=deletes))
    manifests = [*snapshot.manifests(table.io), writer.to_manifest_file()]
    table.io.delete(snapshot.manifest_list)
    output = table.io.new_output(snapshot.manifest_list)
    number = snapshot.sequence_number
    with write_manifest_list(2, output, snapshot.snapshot_id, None, number, "null") as listing:
        listing.add_manifests(manifests)


def iceberg_tables():
    catalog = SqlCatalog("default", uri="sqlite:///catalog.db")
    catalog.create_namespace("n")

    def create(name):
        location = f"file://{Path(name).absolute()}"
        return catalog.create_table(("n", name), rows(4).schema, location=location)

    table = create("iceberg")
    table.update_spec().add_identity("k").commit()
    table.append(rows(4000))
    table.overwrite(rows(1800))
    Path("iceberg-metadata").write_text(table.metadata_location)

    for name, content in [
        ("iceberg-positions", DataFileContent.POSITION_DELETES),
        ("iceberg-equality", DataFileContent.EQUALITY_DELETES),
    ]:
        table = create(name)
        table.append(rows(10))
        add_delete_file(table, content)
    assert catalog.load_table("n.iceberg-positions").scan().to_arrow().num_rows == 9

    table = create("iceberg-replaced")
    table.append(rows(10))
    table.update_schema().delete_column("x").commit()
    table.update_schema().union_by_name(rows(4).schema).commit()


delta_tables()
iceberg_tables()
