"""Row groups, tables and object stores."""

import os
import runpy
import socket
from pathlib import Path

import allot
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable
from pyarrow.fs import S3FileSystem
from pyiceberg.table import StaticTable

from support import until, values


def column(groups):
    return pq.ParquetFile(groups.path).read_row_groups(groups.indices)["x"].to_pylist()


def whole_column(path):
    return pq.ParquetFile(path).read()["x"].to_pylist()


def rows(results):
    return sorted(x for result in results for x in result.value)


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("tables"))
        runpy.run_path(Path(__file__).with_name("make_tables.py"))
        return Path.cwd()


@pytest.fixture
def store(home, monkeypatch):
    """MinIO on loopback, with the bucket `lake`."""
    with socket.create_server(("127.249.0.1", 0)) as free:
        address = free.getsockname()
    endpoint, key, secret = "{}:{}".format(*address), "dummy-key-id", "dummy-secret-7f3a"
    settings = {"MINIO_ROOT_USER": key, "MINIO_ROOT_PASSWORD": secret, "HOME": os.getcwd()}
    settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
    os.makedirs("minio/lake")
    home.start("minio", "server", "--address", endpoint, "minio", env=os.environ | settings)
    for name, value in [
        ("AWS_ENDPOINT_URL", f"http://{endpoint}"),
        ("AWS_ACCESS_KEY_ID", key),
        ("AWS_SECRET_ACCESS_KEY", secret),
        ("AWS_REGION", "us-east-1"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ]:
        monkeypatch.setenv(name, value)
    store = S3FileSystem(
        access_key=key,
        secret_key=secret,
        endpoint_override=f"http://{endpoint}",
        region="us-east-1",
    )

    def is_up():
        try:
            return store.get_file_info("lake").type.name == "Directory"
        except OSError:
            return False

    until(is_up)
    return store


def test_row_groups_are_cut_into_tasks_and_each_row_counts_once(client):
    pq.write_table(pa.table({"x": range(50)}), "a.parquet", row_group_size=10)
    pq.write_table(pa.table({"x": range(50, 60)}), "b.parquet")
    source = allot.row_groups("*.parquet", per_task=2)
    results = list(client.map("j", column, source, output_dir="out"))
    assert rows(results) == list(range(60))
    assert {it.output.name: it.row_groups for it in results} == {
        "a.parquet.0-2": range(2),
        "a.parquet.2-4": range(2, 4),
        "a.parquet.4-5": range(4, 5),
        "b.parquet": range(1),
    }
    with pytest.raises(allot.Error, match="on row groups, 2 to a task"):
        client.map("j", column, allot.row_groups("*.parquet"), output_dir="out").wait()

    Path("c.parquet").write_text("torn")
    with pytest.raises(allot.JobFailed, match="failed: 'c.parquet'"):
        client.map("j", column, source, output_dir="out", attempts=1).wait()


def test_a_table_gives_the_rows_of_one_snapshot(client, tables):
    metadata = (tables / "iceberg-metadata").read_text()
    iceberg = StaticTable.from_metadata(metadata)
    for source, count in [
        (allot.delta(tables / "delta"), 1800),
        (allot.delta(tables / "delta", version=0), 4000),
        (allot.delta(DeltaTable(tables / "delta")), 1800),
        (allot.iceberg(metadata), 1800),
        (allot.iceberg(iceberg, snapshot_id=iceberg.snapshots()[0].snapshot_id), 4000),
    ]:
        assert rows(client.map("files", whole_column, source)) == list(range(count))
        assert rows(client.map("groups", column, allot.row_groups(source))) == list(range(count))


def test_a_table_whose_files_are_not_its_rows_is_refused(client, tables):
    with pytest.raises(allot.Error, match="deletion vectors"):
        allot.delta(tables / "delta-vectors")
    with pytest.raises(allot.Error, match="no snapshot 5"):
        allot.iceberg((tables / "iceberg-metadata").read_text(), snapshot_id=5)
    with pytest.raises(allot.Error, match="Delta"):
        client.map("j", whole_column, allot.files(tables / "delta/**/*.parquet")).wait()


def test_a_missing_extra_is_named(home):
    script = home.script("allot.delta('t')")
    script.ends(1)
    assert "needs the extra `delta`" in script.err()


def test_objects_are_inputs_and_outputs(client, store):
    for name, start in ("a", 0), ("b c", 30):
        table = pa.table({"x": range(start, start + 30)})
        pq.write_table(table, f"lake/in/{name}.parquet", filesystem=store, row_group_size=10)
    objects = allot.files("s3://lake/in/*.parquet")
    for kept in False, True:
        results = list(client.map("j", whole_column, objects, output_dir="s3://lake/out/", jobs=2))
        assert values(results)["b c.parquet"] == list(range(30, 60))
        assert {(it.input, it.output, it.kept) for it in results} == {
            (f"s3://lake/in/{name}.parquet", f"s3://lake/out/{name}.parquet", kept)
            for name in ["a", "b c"]
        }
    assert store.open_input_file("lake/out/a.parquet").read().startswith(b"[0,1,2,")
    assert rows(client.map("groups", column, allot.row_groups(objects))) == list(range(60))
