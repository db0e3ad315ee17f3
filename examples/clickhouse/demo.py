"""Shares a filtered GROUP BY among three copies of a ClickHouse table. Run `make clickhouse`."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import allot

import copies
from check import checked
from replica import FILTER, Row, opened, parts, query, serve

SPEC = {"first": "2025-10-01", "last": "2026-03-31"}
COPIES = ["lagging", "merged", "ahead"]
REPLICA = [sys.executable, str(Path(__file__).with_name("replica.py"))]

# Sales and their total in cents, by shop.
Answer = dict[int, tuple[int, int]]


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
        dev = self.spawn(log, "allot", "dev", "--port", "0")
        assert dev.stdout
        name, _, endpoints = dev.stdout.readline().strip().partition("=")
        if not endpoints:
            sys.exit(log.read_text())
        os.environ[name] = endpoints
        self.pids = dict(re.findall(r"is on (\S+), pid (\d+)", log.read_text()))
        self.client = cleanup.enter_context(allot.connect())

    def spawn(self, log: Path, *command: str) -> subprocess.Popen[str]:
        with log.open("w") as errors:
            process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True)
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.terminate)
        return process

    def work(self, scan: str, copy: str, pace: float) -> subprocess.Popen[str]:
        log, folder = self.root / f"{scan}-{copy}.log", str(self.root / copy)
        return self.spawn(log, *REPLICA, scan, folder, f"--pace={pace}")

    def start(self, id: str, names: list[str]) -> allot.Scan:
        spec = json.dumps(checked(SPEC, [self.root / name for name in names]))
        return self.client.start_scan(id, names, spec=spec, task_marks=8, stall_timeout=60)

    def scan(self, id: str, *, with_kills: bool) -> Answer:
        with self.start(id, COPIES) as scan:
            workers = {copy: self.work(id, copy, 0.3 if with_kills else 0) for copy in COPIES}
            if with_kills:
                self.kill_leader_and(scan, "lagging", workers["lagging"])
            # This raises unless the scan is done. Only then do the commits add up to the answer.
            commits = list(scan)
        readers = Counter(commit.replica for commit in commits)
        print("  tasks read:", ", ".join(f"{copy} {readers[copy]}" for copy in COPIES))
        return merge([group for commit in commits for group in json.loads(commit.output)])

    def kill_leader_and(self, scan: allot.Scan, copy: str, worker: subprocess.Popen[str]) -> None:
        status = subprocess.check_output(["allot", "status", "--wait", "1m", "--json"])
        leader = next(node for node in json.loads(status)["nodes"] if node["role"] == "leader")
        while True:
            report = scan.report()
            if any(grant["replica"] == copy for grant in report["grants"]):
                break
            if report["state"] not in ("gathering", "running"):
                sys.exit(f"the scan is {report['state']} before the kills")
            time.sleep(0.02)
        worker.kill()
        os.kill(int(self.pids[leader["address"]]), signal.SIGKILL)
        print(f"  kill -9 the leader, and replica {copy} while it holds a task")

    def scan_vanished_parts(self) -> str:
        """Returns the scan's error."""
        with self.start("vanished", ["merged"]) as scan, opened(self.root / "merged") as session:
            spec = json.loads(scan.spec)
            with scan.join("merged", lambda: parts(session, spec), names="merge-tree") as replica:
                query(session, "OPTIMIZE TABLE shop.sales PARTITION 2026 FINAL")
                try:
                    serve(replica, session, spec)
                except allot.ScanFailed as error:
                    return str(error)
        sys.exit("the scan read a vanished part as empty")


def describe(root: Path, copy: str) -> None:
    spec = checked(SPEC, [root / copy])
    with opened(root / copy) as session:
        listed = parts(session, spec)
    passing = sum(len(marks) for part in listed for marks in part.ranges or [])
    marks = sum(part.marks for part in listed)
    print(f"{copy}: {passing} of {marks} marks pass the filter, in")
    print(" ", *sorted(part.name for part in listed))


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
