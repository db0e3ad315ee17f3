"""One query outlives a replica, the coordinators' leader and its initiator. Run `make sql-demo`."""

import os
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tpch
from cluster import Cluster, Process, until

SCALE = 0.2
QUERY = (
    "select l_returnflag, count(*) as items, sum(l_extendedprice) as price, "
    "avg(l_quantity) as quantity from lineitem group by 1 order by 1"
)
FILES = {"a": [1, 2, 3, 4, 5, 6], "b": [4, 5, 6, 7, 8], "slow": [1, 7, 8]}
# The data is so small that the query would otherwise be over before anything could be killed.
PACES = {"a": "150ms", "b": "150ms", "slow": "450ms"}


class Demo:
    def __init__(self, root: Path, cleanup: ExitStack) -> None:
        self.root, self.cluster = root, Cluster(root, cleanup)
        print("Started three coordinators.")
        tpch.generate(root / "all", SCALE, 8, "--tables=lineitem", "--row-group-bytes=700000")
        self.replicas = {name: self.serve(name) for name in FILES}

    def serve(self, name: str) -> Process:
        folder = self.root / name / "lineitem"
        folder.mkdir(parents=True)
        for number in FILES[name]:
            file = f"lineitem.{number}.parquet"
            (folder / file).hardlink_to(self.root / "all" / "lineitem" / file)
        print(f"Replica {name} serves files {FILES[name]} of the table lineitem.")
        return self.cluster.serve(name, folder.parent, "--jobs=1", f"--pace={PACES[name]}")

    def initiate(self, log: str) -> Process:
        flags = ["--id=demo", "--format=csv", "--task-bytes=1"]
        return self.cluster.start(self.root / log, "allot-sql", "query", *flags, QUERY)

    def read_reaches(self, share: float) -> Any:
        def check() -> Any:
            scans = self.cluster.ask("scan", "list")["scans"]
            reads = [it for it in scans if it["id"].startswith("sql/read/") and it["tasks"]]
            return next((it for it in reads if it["committed_tasks"] >= share * it["tasks"]), None)

        return until(check)

    def tell(self, share: float, event: str) -> Any:
        read = self.read_reaches(share)
        print(f"  {read['committed_tasks']:3} of {read['tasks']} tasks are done. {event}")
        return read

    def run(self) -> bool:
        print(f'\n$ allot-sql query --id demo "{QUERY}"\n')
        first = self.initiate("first.log")
        before = self.tell(0.2, "kill -9 replica b.")
        self.replicas["b"].kill()
        self.tell(0.35, "kill -9 the coordinators' leader.")
        os.kill(self.cluster.leader_pid(), signal.SIGKILL)
        self.tell(0.5, "kill -9 the initiator.")
        first.kill()
        self.tell(0.6, "The replicas have gone on. The same command takes the query over.")
        second = self.initiate("second.log")
        answer, _ = second.communicate()
        if second.returncode:
            sys.exit((self.root / "second.log").read_text())

        report = self.cluster.ask("scan", "show", before["id"])
        shares = {it["name"]: it["committed_tasks"] for it in report["replicas"]}
        counts = ", ".join(f"{count} by {name}" for name, count in sorted(shares.items()))
        print(f"\n{answer}\nEach of the {report['tasks']} tasks counts once: {counts}.")
        is_same_scan = bool(report["number"] == before["number"])
        print("Nothing was started again." if is_same_scan else "The scan was started again!")
        expected = tpch.ask(tpch.open_duckdb(self.root / "all"), QUERY)
        is_exact = tpch.agree(tpch.rows_of_csv(answer), expected)
        print("DuckDB gives the same answer." if is_exact else f"DuckDB says {expected}!")
        return is_exact and is_same_scan


if __name__ == "__main__":
    with TemporaryDirectory() as folder, ExitStack() as stack:
        is_well = Demo(Path(folder), stack).run()
    sys.exit(not is_well)
