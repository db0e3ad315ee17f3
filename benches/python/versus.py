"""`Client.map` beside Ray and Dask. Run `make bench-python`.

It needs a network namespace of its own. Each run is a new process of a script in this folder.
"""

import argparse
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

HERE = Path(__file__).absolute().parent
TASKS = 20_000
# Their tasks are so much slower that more would only take longer.
DASK_TASKS = 5_000
FILES = 200
# All that a script starts lives in this namespace, and is killed with it.
CONTAINED = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]


@contextmanager
def workplace() -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        yield Path(folder)


def start(folder: Path, script: str, *arguments: object) -> subprocess.Popen[str]:
    command = [*CONTAINED, sys.executable, "-B", str(HERE / script), *map(str, arguments)]
    settings = {name: value for name, value in os.environ.items() if not name.startswith("ALLOT_")}
    settings |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": str(folder)}
    settings |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with (folder / "log").open("w") as log:
        return subprocess.Popen(
            command, cwd=folder, env=settings, stdout=subprocess.PIPE, stderr=log, text=True
        )


def run(folder: Path, script: str, *arguments: object) -> str:
    """Returns the last line that it printed."""
    process = start(folder, script, *arguments)
    output = process.communicate()[0]
    if process.returncode != 0:
        sys.exit((folder / "log").read_text())
    return (output.splitlines() or [""])[-1]


def show(name: str, figures: list[float], digits: int) -> None:
    middle, least, most = (f"{pick(figures):,.{digits}f}" for pick in (median, min, max))
    print(f"| {name} | {middle} ({least} to {most}) |", flush=True)


def trivial_tasks(runs: int) -> None:
    print("\n| Tasks a second | |\n|---|---|")
    cases = [("allot-local", TASKS), ("allot-files", TASKS), ("allot-cluster", TASKS)]
    cases += [(f"ray-{slots}", TASKS) for slots in (1, 2, 4)]
    cases += [(f"dask-{shape}", DASK_TASKS) for shape in ("1x1", "1x2", "2x1", "inside")]
    rates: dict[str, list[float]] = {case: [] for case, _ in cases}
    for _ in range(runs):
        for case, tasks in cases:
            with workplace() as folder:
                rates[case].append(tasks / float(run(folder, "trivial.py", case, tasks)))
    for case, figures in rates.items():
        show(case, figures, 0)


def first_call(runs: int) -> None:
    print("\n| Seconds to the first call | |\n|---|---|")
    for engine, count in ("allot", 4 * runs), ("ray", runs), ("dask", runs):
        times = []
        for _ in range(count):
            with workplace() as folder:
                make_files(folder, 100)
                began = time.time()
                times.append(float(run(folder, "first_call.py", engine)) - began)
        show(engine, times, 2)


def work_done_again(runs: int) -> None:
    print(f"\n| Calls made again, of {FILES} | |\n|---|---|")
    for engine in "allot-1", "allot-2", "ray-data", "ray-data-checkpoints":
        repeats = []
        for _ in range(runs):
            with workplace() as folder:
                make_files(folder, FILES)
                calls = folder / "calls"
                calls.touch()
                doomed = start(folder, "resumable.py", engine)
                while len(calls.read_text().split()) < FILES // 2:
                    if doomed.poll() is not None:
                        sys.exit((folder / "log").read_text())
                    time.sleep(0.037)
                doomed.kill()
                doomed.communicate()
                rows = int(run(folder, "resumable.py", engine))
                counts = Counter(calls.read_text().split())
                if len(counts) != FILES or rows != FILES:
                    print(f"{engine} did {len(counts)} inputs, and has {rows} outputs")
                repeats.append(float(counts.total() - FILES))
        show(engine, repeats, 0)


def make_files(folder: Path, count: int) -> None:
    (folder / "in").mkdir()
    for number in range(count):
        (folder / "in" / f"{number:05}").write_text(str(number))


def main() -> None:
    cases: dict[str, Callable[[int], None]]
    cases = {"tasks": trivial_tasks, "start": first_call, "kill": work_done_again}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="of which the median counts")
    parser.add_argument("--only", choices=cases, action="append", help="runs only this case")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    for name in arguments.only or cases:
        cases[name](arguments.runs)


if __name__ == "__main__":
    main()
