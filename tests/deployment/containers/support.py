"""Running commands, those of the guide too, and waiting for what they bring about."""

import json
import re
import subprocess
import threading
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[3]
CHART = CHECKOUT / "cluster-config/chart"
PATIENCE = 300


def attempt(*words, **options):
    options = {"capture_output": True, "text": True, "timeout": PATIENCE, **options}
    return subprocess.run([str(word) for word in words], check=False, **options)


def run(*words, **options):
    ended = attempt(*words, **options)
    assert ended.returncode == 0, f"{words}\n{ended.stdout}{ended.stderr}"
    return ended.stdout


def until(what, check):
    deadline = time.monotonic() + PATIENCE
    while not (found := check()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)
    return found


def commands_under(heading):
    """The shell commands in a section of the guide."""
    guide = (CHECKOUT / "docs/kubernetes.md").read_text()
    section = re.split(r"^#+ ", guide.split(f"# {heading}\n")[1], flags=re.MULTILINE)[0]
    commands = "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL))
    assert commands, heading
    return commands


def follow(heading):
    return run("bash", "-euo", "pipefail", "-c", commands_under(heading))


class Writer(threading.Thread):
    """Starts one scan after another, and notes which were acknowledged."""

    def __init__(self):
        super().__init__(daemon=True)
        self.acknowledged, self.failures = [], []
        self.stopping = threading.Event()
        self.start()
        self.goes_on()

    def run(self):
        while not self.stopping.wait(0.2):
            scan = f"scan{len(self.acknowledged) + len(self.failures)}"
            ended = attempt("allot", "scan", "start", scan, "--replicas", "1")
            if ended.returncode == 0:
                self.acknowledged.append(scan)
            else:
                self.failures.append(ended.stderr)

    def goes_on(self):
        goal = len(self.acknowledged) + 3
        until("more writes", lambda: len(self.acknowledged) >= goal)

    def stop(self):
        self.stopping.set()
        self.join()

    def assert_all_are_kept(self):
        listed = json.loads(run("allot", "scan", "list", "--json"))["scans"]
        assert {scan["id"] for scan in listed} >= set(self.acknowledged)


def status():
    return json.loads(attempt("allot", "status", "--json").stdout)


def healthy():
    """The status, once it has no problem."""
    return json.loads(run("allot", "status", "--json", "--wait", f"{PATIENCE - 10}s"))
