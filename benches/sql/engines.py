"""The four sides. Each runs a query, and gives its time in seconds and its rows."""

import json
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import tpch
from cluster import Cluster, Process, first_line, start, until
from tpch import Rows

Timed = tuple[float, Rows]
# For each worker, the cores that it is pinned to.
Pinning = Sequence[str | None]

BALLISTA = [".deps/ballista/python", str(Path(__file__).with_name("ballista_peer.py"))]
# Ballista's scheduler takes three minutes to give up on an executor.
PATIENCE_SECONDS = 240


class Failure(Exception):
    pass


class Allot:
    """Each query is a new process, whose start and end are part of the time."""

    def __init__(self, root: Path, cleanup: ExitStack, tables: Path, pinning: Pinning) -> None:
        self.cluster = Cluster(root, cleanup)
        self.workers = [
            self.cluster.serve(f"r{number}", tables, "--jobs=1", cores=cores)
            for number, cores in enumerate(pinning)
        ]

    def head_killer(self) -> Callable[[], None]:
        return partial(os.kill, self.cluster.leader_pid(), signal.SIGKILL)

    def run(self, query: str) -> Timed:
        began = time.monotonic()
        text = self.cluster.run("allot-sql", "query", "--format=csv", query)
        return time.monotonic() - began, tpch.rows_of_csv(text)


class DataFusion:
    """One process runs all queries, and keeps the footers in its cache."""

    def __init__(self, root: Path, cleanup: ExitStack, tables: Path) -> None:
        command = ["datafusion-alone", str(tables)]
        self.process = start(cleanup, root / "datafusion.log", command, stdin=subprocess.PIPE)

    def run(self, query: str) -> Timed:
        assert self.process.stdin and self.process.stdout
        began = time.monotonic()
        print(query.replace("\n", " "), file=self.process.stdin, flush=True)
        lines = []
        while (line := self.process.stdout.readline()) != "\f\n":
            if not line:
                raise Failure("DataFusion has exited")
            lines.append(line)
        return time.monotonic() - began, tpch.rows_of_csv("".join(lines))


class DuckDB:
    def __init__(self, tables: Path) -> None:
        self.connection = tpch.open_duckdb(tables)
        self.connection.execute("set threads = 2; set parquet_metadata_cache = true")

    def run(self, query: str) -> Timed:
        began = time.monotonic()
        rows = tpch.ask(self.connection, query)
        return time.monotonic() - began, rows


class Ballista:
    """Its client stays up. Executors have one fixed port, so each has an address of its own."""

    def __init__(self, root: Path, cleanup: ExitStack, tables: Path, pinning: Pinning) -> None:
        self.root, self.cleanup = root, cleanup
        self.settings: dict[str, Any] = {}
        self.scheduler = self.serve("scheduler", None)
        self.workers = []
        for number, cores in enumerate(pinning):
            host = f"10.0.0.{number + 1}"
            subprocess.run(["ip", "address", "replace", host, "dev", "lo"], check=True)
            self.workers.append(self.serve("executor", cores, host))
            self.await_listener(f"{host}:50052")
        command = [*BALLISTA, "client", str(tables)]
        self.client = start(cleanup, root / "client.log", command, stdin=subprocess.PIPE)
        cleanup.callback(self.client.kill)

    def serve(self, role: str, cores: str | None, *arguments: str) -> Process:
        log = self.root / "-".join([role, *arguments])
        command = [*(["taskset", "--cpu-list", cores] if cores else []), *BALLISTA, role]
        process = start(self.cleanup, log, [*command, *arguments], env={"TMPDIR": str(self.root)})
        self.cleanup.callback(process.kill)
        first_line(process, log)
        self.await_listener("0.0.0.0:50050")
        return process

    def head_killer(self) -> Callable[[], None]:
        return self.scheduler.kill

    def await_listener(self, address: str) -> None:
        until(lambda: address in subprocess.check_output(["ss", "-ltn"], text=True) or None)

    def run(self, query: str) -> Timed:
        assert self.client.stdin and self.client.stdout
        print(json.dumps([query, self.settings]), file=self.client.stdin, flush=True)
        if not select.select([self.client.stdout], [], [], PATIENCE_SECONDS)[0]:
            raise TimeoutError(f"no answer in {PATIENCE_SECONDS} s")
        outcome = json.loads(self.client.stdout.readline())
        if "error" in outcome:
            raise Failure(outcome["error"])
        return outcome["seconds"], outcome["rows"]
