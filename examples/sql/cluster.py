"""Three coordinators and some SQL replicas on this machine, for the demo and the benchmark."""

import json
import os
import re
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

Process = subprocess.Popen[str]
T = TypeVar("T")


def until(check: Callable[[], T | None], seconds: float = 60) -> T:
    deadline = time.monotonic() + seconds
    while (found := check()) is None:
        if time.monotonic() > deadline:
            raise TimeoutError(check)
        time.sleep(0.02)
    return found


def start(cleanup: ExitStack, log: Path, command: Sequence[str], **options: Any) -> Process:
    """Its standard error goes to the log, and it is ended with `cleanup`."""
    with log.open("w") as errors:
        process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, text=True, **options
        )
    cleanup.enter_context(process)
    cleanup.callback(process.terminate)
    return process


def first_line(process: Process, log: Path) -> str:
    assert process.stdout
    if not (line := process.stdout.readline().strip()):
        raise RuntimeError(log.read_text())
    return line


class Cluster:
    def __init__(self, root: Path, cleanup: ExitStack) -> None:
        self.root, self.cleanup = root, cleanup
        # Settings that are meant for a real cluster must not lead these processes to it.
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("ALLOT_")}
        log = root / "dev.log"
        dev = self.start(log, "allot", "dev", "--port", "0")
        self.environment["ALLOT_ENDPOINTS"] = first_line(dev, log).partition("=")[2]
        self.pids = dict(re.findall(r"is on (\S+), pid (\d+)", log.read_text()))

    def start(self, log: Path, *command: str) -> Process:
        return start(self.cleanup, log, command, env=self.environment)

    def run(self, *command: str) -> str:
        return subprocess.check_output(command, env=self.environment, text=True)

    def ask(self, *arguments: str) -> Any:
        return json.loads(self.run("allot", *arguments, "--json"))

    def serve(self, name: str, tables: Path, *options: str, cores: str | None = None) -> Process:
        """Serves each folder within `tables`."""
        log = self.root / f"{name}.log"
        flags = [f"--table={folder.name}={folder}" for folder in tables.iterdir()]
        pinning = ["taskset", "--cpu-list", cores] if cores else []
        replica = self.start(
            log, *pinning, "allot-sql", "serve", "--replica", name, *flags, *options
        )
        first_line(replica, log)
        return replica

    def leader_pid(self) -> int:
        nodes = self.ask("status")["nodes"]
        return next(int(self.pids[it["address"]]) for it in nodes if it["role"] == "leader")
