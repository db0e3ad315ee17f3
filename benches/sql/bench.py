"""TPC-H on Allot, DataFusion alone, DuckDB and Ballista. Run `make bench-sql`.

It needs a network namespace of its own. Every answer is compared with DuckDB's.
"""

import argparse
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory
from threading import Timer
from typing import Any

import tpch
from engines import Allot, Ballista, DataFusion, DuckDB, Failure, Timed
from tpch import Rows

CORES = [str(core) for core in sorted(os.sched_getaffinity(0))[:2]]
BROADCAST_BYTES = 128 << 20
TWO_PARTITIONS = {"datafusion.execution.target_partitions": 2}
HASH_JOINS = {
    **TWO_PARTITIONS,
    "datafusion.optimizer.prefer_hash_join": "true",
    "datafusion.optimizer.hash_join_single_partition_threshold": BROADCAST_BYTES,
    "datafusion.optimizer.hash_join_single_partition_threshold_rows": BROADCAST_BYTES // 64,
    "ballista.optimizer.broadcast_join_threshold_bytes": BROADCAST_BYTES,
}
# Each query runs with the one under which it is fastest and right.
BALLISTA_SETTINGS: list[dict[str, Any]] = [
    TWO_PARTITIONS,
    HASH_JOINS,
    {**HASH_JOINS, "ballista.planner.adaptive.enabled": "true"},
]


@contextmanager
def workplace() -> Iterator[tuple[Path, ExitStack]]:
    with TemporaryDirectory() as folder, ExitStack() as cleanup:
        yield Path(folder), cleanup


def checked(run: Callable[[str], Timed], query: str, expected: Rows) -> float:
    seconds, rows = run(query)
    if not tpch.agree(rows, expected):
        raise Failure(f"a wrong answer: {rows[:1]}, where DuckDB has {expected[:1]}")
    return seconds


def tune(ballista: Ballista, query: str, expected: Rows) -> None:
    times = []
    for number, settings in enumerate(BALLISTA_SETTINGS):
        ballista.settings = settings
        try:
            times.append((checked(ballista.run, query, expected), number))
        except Failure as failure:
            print(f"Ballista's settings {number} give {str(failure)[:200]}")
    ballista.settings = BALLISTA_SETTINGS[min(times)[1]]


def all_queries(tables: Path, args: argparse.Namespace) -> None:
    with workplace() as (root, cleanup):
        duck = DuckDB(tables)
        sides: dict[str, Callable[[str], Timed]] = {
            "Allot": Allot(root, cleanup, tables, CORES).run,
            "DataFusion alone": DataFusion(root, cleanup, tables).run,
            "DuckDB": duck.run,
        }
        ballista = None if args.no_ballista else Ballista(root, cleanup, tables, [None, None])
        if ballista:
            sides["Ballista"] = ballista.run
        print(f"| Query | {' | '.join(sides)} |\n|---|{'---|' * len(sides)}")
        medians = []
        for number, query in enumerate(tpch.queries(args.scale), 1):
            if args.queries and number not in args.queries:
                continue
            expected = duck.run(query)[1]
            if ballista:
                tune(ballista, query, expected)
            # The sides take turns, so that a slow minute of the machine is slow for all.
            turns = range(args.runs)
            rounds = [[checked(run, query, expected) for run in sides.values()] for _ in turns]
            medians.append([median(times) for times in zip(*rounds, strict=True)])
            print(f"| Q{number} | {' | '.join(f'{it:.2f}' for it in medians[-1])} |", flush=True)
        means = [geometric_mean(times) for times in zip(*medians, strict=True)]
        print(f"| Geometric mean | {' | '.join(f'{it:.2f}' for it in means)} |\n")


def small_file(tables: Path, args: argparse.Namespace) -> None:
    query = "select n_regionkey, count(*) from nation group by 1 order by 1"
    with workplace() as (root, cleanup):
        small = root / "small"
        shutil.copytree(tables / "nation", small / "nation")

        def new_process(query: str) -> Timed:
            began = time.monotonic()
            text = subprocess.check_output(["datafusion-alone", small], input=query, text=True)
            return time.monotonic() - began, tpch.rows_of_csv(text.removesuffix("\f\n"))

        expected = DuckDB(small).run(query)[1]
        sides = {
            "Allot, a new process": Allot(root, cleanup, small, CORES).run,
            "DataFusion alone, a new process": new_process,
            "DataFusion alone, a process that stays up": DataFusion(root, cleanup, small).run,
        }
        rounds = [[checked(run, query, expected) for run in sides.values()] for _ in range(200)]
        for name, times in zip(sides, zip(*rounds, strict=True), strict=True):
            typical, high = median(times) * 1000, sorted(times)[-10] * 1000
            print(f"One small file. {name}: median {typical:.1f} ms, 95th percentile {high:.1f} ms")


def kill_halfway(tables: Path, args: argparse.Namespace) -> None:
    """The two that are left can use both cores, so the ideal is the time with no kill."""
    query = tpch.queries(args.scale)[0]
    expected = DuckDB(tables).run(query)[1]

    def trial(kind: type[Allot] | type[Ballista], victim: str) -> None:
        with workplace() as (root, cleanup):
            side = kind(root, cleanup, tables, [None] * 3)
            if isinstance(side, Ballista):
                # With small tasks it loses little to a kill.
                side.settings = {"datafusion.execution.target_partitions": 48}
            ideal = median(checked(side.run, query, expected) for _ in range(args.runs))
            kill = side.workers[0].kill if victim == "a worker" else side.head_killer()
            Timer(ideal / 2, kill).start()
            began = time.monotonic()
            try:
                seconds = checked(side.run, query, expected)
                outcome = f"{seconds:.2f} s, or {seconds / ideal:.2f} times that"
            except (Failure, TimeoutError) as failure:
                outcome = f"it fails after {time.monotonic() - began:.1f} s: {str(failure)[:200]}"
            print(f"Q1 on {kind.__name__} takes {ideal:.2f} s. With {victim} killed, {outcome}")

    for victim in ["a worker", "the leader or scheduler"]:
        for _ in range(args.runs):
            trial(Allot, victim)
        if not args.no_ballista:
            trial(Ballista, victim)


def main() -> None:
    cases = {"queries": all_queries, "small": small_file, "kills": kill_halfway}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=10, help="TPC-H's scale factor")
    parser.add_argument("--runs", type=int, default=3, help="of which the median counts")
    parser.add_argument("--only", choices=cases, action="append", help="runs only this case")
    parser.add_argument("--queries", type=int, nargs="+", help="runs only these of the 22")
    parser.add_argument("--no-ballista", action="store_true")
    args = parser.parse_args()
    os.sched_setaffinity(0, map(int, CORES))
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with TemporaryDirectory() as folder:
        tpch.generate(Path(folder), args.scale, 8)
        for name in args.only or cases:
            cases[name](Path(folder), args)


if __name__ == "__main__":
    main()
