"""Processes in a fresh virtual environment, and waiting on conditions."""

import os
import signal
import subprocess
import textwrap
import time
from contextlib import suppress
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
# Only a hang takes this long.
PATIENCE = 90


def until(check):
    deadline = time.monotonic() + PATIENCE
    while not (found := check()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return found


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def lines(path):
    return Path(path).read_text().splitlines() if Path(path).exists() else []


def values(results):
    """By name, each of which must come once."""
    pairs = [(result.name, result.value) for result in results]
    assert len(pairs) == len(dict(pairs))
    return dict(pairs)


def coordinator_pid():
    """That of `allot.local()` in the working folder, or None."""
    wanted = f"tethered\0{Path('.allot/.local').absolute()}\0".encode()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cmdline").read_bytes().endswith(wanted):
                return int(process.name)


class Process(subprocess.Popen):
    def out(self):
        return Path(f"{self.log}.out").read_text()

    def err(self):
        return Path(f"{self.log}.err").read_text()

    def says(self, text):
        until(lambda: text in self.out() or self.poll() is not None)
        assert text in self.out(), self.err()

    def ends(self, status=0):
        assert self.wait(PATIENCE) == status, self.err()
        return self.out()


class Home:
    def __init__(self, venv):
        self.venv, self.processes = venv, []

    def start(self, *command, **options):
        log = Path(f"process-{len(self.processes)}").absolute()
        environment = os.environ | {"PATH": f"{self.venv}/bin:/usr/bin:/bin"}
        with open(f"{log}.out", "w") as out, open(f"{log}.err", "w") as err:
            options = {"stdout": out, "stderr": err, "env": environment} | options
            process = Process(command, start_new_session=True, **options)
        process.log = log
        self.processes.append(process)
        return process

    def script(self, code, *arguments, **options):
        """Ctrl-C works in it also if the tests run in the background of a shell."""
        path = Path(f"script_{len(self.processes)}.py")
        start = "import allot, os, signal, sys, time\n"
        start += "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        path.write_text(start + textwrap.dedent(code))
        return self.start("python", "-u", path, *arguments, **options)

    def end_all(self):
        for process in self.processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
