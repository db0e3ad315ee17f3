"""Shares a filtered GROUP BY among three copies of a ClickHouse table. Run `make clickhouse`."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import copies
from check import checked
from replica import FILTER, Row, opened, parts, query

SPEC = {"first": "2025-10-01", "last": "2026-03-31"}
COPIES = ["lagging", "merged", "ahead"]
REPLICA = [sys.executable, str(Path(__file__).with_name("replica.py"))]

# Sales and their total in cents, by shop.
Answer = dict[int, tuple[int, int]]


def allot(*arguments: str) -> str:
    return subprocess.check_output(["allot", *arguments], text=True)


def allot_json(*arguments: str) -> Any:
    return json.loads(allot(*arguments, "--json"))


def merge(groups: list[Row]) -> Answer:
    answer: Answer = {}
    for group in groups:
        sales, total = answer.get(group["shop"], (0, 0))
        answer[group["shop"]] = (sales + group["sales"], total + group["total"])
    return answer


class Demo:
    def __init__(self, root: Path, cleanup: ExitStack) -> None:
        self.root, self.cleanup = root, cleanup
        log = root / "dev.log"
        dev = self.spawn(log, "dev", "--port", "0")
        assert dev.stdout
        name, _, endpoints = dev.stdout.readline().strip().partition("=")
        if not endpoints:
            sys.exit(log.read_text())
        os.environ[name] = endpoints
        self.pids = dict(re.findall(r"is on (\S+), pid (\d+)", log.read_text()))

    def spawn(self, log: Path, *arguments: str) -> subprocess.Popen[str]:
        with log.open("w") as errors:
            command = ["allot", *arguments]
            process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True)
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.terminate)
        return process

    def work(self, scan: str, copy: str, *source: str) -> subprocess.Popen[str]:
        folder = str(self.root / copy)
        source = source or ("--parts-command", shlex.join([*REPLICA, "parts", folder]))
        # The table is so small that the first claim would otherwise take all of it.
        options = ["--short-scan", "0", "--byte-budget", "1", "--lease", "3s"]
        return self.spawn(
            self.root / f"{scan}-{copy}.log",
            *["work", scan, "--replica", copy, "--names", "merge-tree", *options, *source],
            *["--", *REPLICA, "read", folder],
        )

    def start(self, scan: str, names: list[str]) -> Row:
        """Returns the scan's spec."""
        spec = checked(SPEC, [self.root / name for name in names])
        options = ["--spec", json.dumps(spec), "--task-marks", "8", "--stall-timeout", "1m"]
        allot_json("scan", "start", scan, "--replicas", str(len(names)), *options)
        return spec

    def scan(self, scan: str, *, with_kills: bool) -> Answer:
        self.start(scan, COPIES)
        workers = {copy: self.work(scan, copy) for copy in COPIES}
        if with_kills:
            self.kill_leader_and(scan, "lagging", workers["lagging"])
        # This raises unless the scan is done. Only then do the commits add up to the answer.
        commits = [json.loads(line) for line in allot("scan", "wait", scan, "--json").splitlines()]
        readers = Counter(commit["replica"] for commit in commits)
        print("  tasks read:", ", ".join(f"{copy} {readers[copy]}" for copy in COPIES))
        return merge([group for commit in commits for group in json.loads(commit["output"])])

    def kill_leader_and(self, scan: str, copy: str, worker: subprocess.Popen[str]) -> None:
        nodes = allot_json("status", "--wait", "1m")["nodes"]
        leader = next(node["address"] for node in nodes if node["role"] == "leader")
        while True:
            report = allot_json("scan", "show", scan)
            if any(grant["replica"] == copy for grant in report["grants"]):
                break
            if report["state"] not in ("gathering", "running"):
                sys.exit(f"the scan is {report['state']} before the kills")
            time.sleep(0.02)
        worker.kill()
        os.kill(int(self.pids[leader]), signal.SIGKILL)
        print(f"  kill -9 the leader, and replica {copy} while it holds a task")

    def scan_vanished_parts(self) -> str:
        """Returns the scan's error."""
        spec, listing = self.start("vanished", ["merged"]), self.root / "before-merge.jsonl"
        with opened(self.root / "merged") as session:
            listing.write_text("\n".join(json.dumps(part) for part in parts(session, spec)))
            query(session, "OPTIMIZE TABLE shop.sales PARTITION 2026 FINAL")
        self.work("vanished", "merged", "--parts", str(listing))
        command = ["allot", "scan", "wait", "vanished"]
        wait = subprocess.run(command, capture_output=True, text=True, check=False)
        if wait.returncode == 0:
            sys.exit("the scan read a vanished part as empty")
        return wait.stderr.strip()


def describe(root: Path, copy: str) -> None:
    spec = checked(SPEC, [root / copy])
    with opened(root / copy) as session:
        listed = parts(session, spec)
    passing = sum(end - begin for part in listed for begin, end in part["ranges"])
    marks = sum(part["marks"] for part in listed)
    print(f"{copy}: {passing} of {marks} marks pass the filter, in")
    print(" ", *sorted(part["name"] for part in listed))


def own_answer(folder: Path) -> Answer:
    sql = f"""
        SELECT shop, count() AS sales, sum(cents) AS total FROM shop.sales
        WHERE {FILTER} GROUP BY shop ORDER BY shop
    """
    with opened(folder) as session:
        return merge(query(session, sql, **SPEC))


def main() -> None:
    with ExitStack() as cleanup:
        root = Path(cleanup.enter_context(TemporaryDirectory(prefix="allot-clickhouse-")))
        copies.make(root)
        for copy in COPIES:
            describe(root, copy)

        expected = own_answer(root / "ahead")
        print("\nClickHouse's own answer, on the fullest copy:")
        for shop, (sales, total) in expected.items():
            print(f"  shop {shop}: {sales} sales, {total} cents")

        demo = Demo(root, cleanup)
        for scan, with_kills in [("calm", False), ("stormy", True)]:
            print(f"\nA {scan} scan of all three:")
            answer = demo.scan(scan, with_kills=with_kills)
            if answer != expected:
                sys.exit(f"the answer differs: {answer}")
            print("  the answer is the same")

        print("\nA replica whose parts were merged away after it had listed them:")
        print(" ", demo.scan_vanished_parts())


if __name__ == "__main__":
    main()
