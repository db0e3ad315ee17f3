"""What `map` takes its inputs from."""

import operator
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, SupportsIndex, TypeVar, cast

from . import _tables
from ._errors import Error

Input_co = TypeVar("Input_co", covariant=True)
Key = TypeVar("Key", str, int)
PathOrUrl = str | os.PathLike[str]


@dataclass(frozen=True)
class RowGroups:
    """Some row groups of a Parquet file, as for pyarrow's `ParquetFile.read_row_groups`."""

    path: Path
    indices: range


@dataclass(frozen=True, repr=False)
class Source(Generic[Input_co]):
    """A job's inputs. `files`, `keys`, `row_groups`, `delta` and `iceberg` make one."""

    _globs: list[str] | None = None
    _table: bytes | None = None
    _keys: list[tuple[str, bool]] = field(default_factory=list)
    _row_groups: int | None = None
    _allow_empty: bool = False
    _hash_contents: bool = False


def files(
    *globs: PathOrUrl, allow_empty: bool = False, hash_contents: bool = False
) -> Source[Path]:
    """The files or objects that match. The function gets each one's path, or that of a local copy.

    A glob is a path, or an s3://, gs:// or az:// URL, with `*`, `**`, `?`, `[a-c]` or `{gz,zst}`.
    "@LIST" stands for the files in a list. An input is named by its path below the glob's fixed
    start. A glob that matches nothing is an error unless `allow_empty` is set. With
    `hash_contents`, an object is known by its bytes and not by its ETag.
    """
    if not globs:
        raise TypeError("files() needs a glob")
    words = [os.fsdecode(glob) for glob in globs]
    return Source(words, _allow_empty=allow_empty, _hash_contents=hash_contents)


def keys(keys: Iterable[Key]) -> Source[Key]:
    """Any distinct texts or integers, such as URLs or ids. The function gets each as it is."""
    if isinstance(keys, str | bytes):
        raise TypeError("keys() takes a list of keys, and not one key")
    return Source(_keys=[_named(key) for key in keys])


def _named(key: object) -> tuple[str, bool]:
    if isinstance(key, str):
        return key, False
    if isinstance(key, SupportsIndex) and not isinstance(key, bool):
        return str(operator.index(key)), True
    raise TypeError(f"a key must be a str or an int, and {key!r} is neither")


def row_groups(source: Source[Path] | PathOrUrl, *, per_task: int = 1) -> Source[RowGroups]:
    """Cuts the Parquet files of a source or a glob into tasks. The function gets `RowGroups`.

    The local copy of an object has only those row groups. A file with none has no task.
    """
    if not isinstance(source, Source):
        source = files(source)
    if source._globs is None or source._row_groups:
        raise TypeError("row_groups() takes a source of whole files")
    if per_task < 1:
        raise ValueError("per_task must be 1 or more")
    return cast(Source[RowGroups], replace(source, _row_groups=per_task))


def delta(table: Any, *, version: int | None = None) -> Source[Path]:
    """The Parquet files of a Delta table, as it is now or was at `version`.

    `table` is a path, a URL or a `deltalake.DeltaTable`. It needs the extra `delta`. A table whose
    files alone do not give its rows is refused, such as one with deletion vectors.
    """
    return _of_table("delta", table, version)


def iceberg(
    table: Any, *, catalog: str | None = None, snapshot_id: int | None = None
) -> Source[Path]:
    """The Parquet files of an Iceberg table, as it is now or was at `snapshot_id`.

    `table` is a metadata file, a name in `catalog`, or a `pyiceberg.table.Table`. It needs the
    extra `iceberg`. A table whose files alone do not give its rows is refused, such as one with
    delete files.
    """
    return _of_table("iceberg", table, catalog, snapshot_id)


def _of_table(extra: str, table: Any, *choices: Any) -> Source[Path]:
    table = os.fspath(table) if isinstance(table, os.PathLike) else table
    try:
        listing = _tables.listing(getattr(_tables, extra)(table, *choices))
    except ModuleNotFoundError as error:
        advice = f"allot.{extra}() needs the extra `{extra}` of allot-client, which has it"
        raise ModuleNotFoundError(f"{error}. {advice}", name=error.name) from error
    except _tables.Refusal as refusal:
        raise Error(f"the table cannot be read as plain files: {refusal}") from None
    return Source([], listing, _allow_empty=True)
