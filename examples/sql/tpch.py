"""TPC-H's tables and queries, and DuckDB's answers to them.

As a program it fills a folder for the tests: `tpch.py DIR SCALE`.
"""

import csv
import io
import json
import math
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import duckdb

TABLES = ["customer", "lineitem", "nation", "orders", "part", "partsupp", "region", "supplier"]

Rows = list[list[str]]


def generate(folder: Path, scale: float, files: int, *options: str) -> None:
    """Each table gets a folder. All but the two smallest have so many files."""
    program = Path(sys.executable).with_name("tpchgen-cli")
    size = [f"--scale-factor={scale}", f"--parts={files}"]
    subprocess.run(
        [program, "parquet", "-q", f"--output-dir={folder}", *size, *options], check=True
    )


def queries(scale: float) -> list[str]:
    lines = Path(__file__).with_suffix(".sql").read_text().splitlines()
    text = "\n".join(line for line in lines if not line.startswith("--"))
    text = text.replace("{fraction}", f"{0.0001 / scale:.10f}")
    return [query.strip() for query in text.split(";")[:-1]]


def open_duckdb(folder: Path) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    for table in TABLES:
        if (folder / table).exists():
            connection.read_parquet(str(folder / table / "*.parquet")).create_view(table)
    return connection


def ask(connection: duckdb.DuckDBPyConnection, query: str) -> Rows:
    rows = connection.execute(query).fetchall()
    return [["" if cell is None else str(cell) for cell in row] for row in rows]


def rows_of_csv(text: str) -> Rows:
    return list(csv.reader(io.StringIO(text)))[1:]


def agree(ours: Rows, theirs: Rows) -> bool:
    """DataFusion cuts a quotient of decimals off after six places, where DuckDB gives a float."""

    def cells_agree(one: str, other: str) -> bool:
        try:
            return math.isclose(float(one), float(other), rel_tol=1e-14, abs_tol=1e-6)
        except ValueError:
            return one == other

    def rows_agree(one: Sequence[str], other: Sequence[str]) -> bool:
        return len(one) == len(other) and all(map(cells_agree, one, other))

    return len(ours) == len(theirs) and all(map(rows_agree, ours, theirs))


if __name__ == "__main__":
    folder, scale = Path(sys.argv[1]), float(sys.argv[2])
    generate(folder, scale, 6, "--row-group-bytes=500000")
    connection = open_duckdb(folder)
    print(json.dumps([[query, ask(connection, query)] for query in queries(scale)]))
