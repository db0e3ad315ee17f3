"""Prints the seconds from handing over so many trivial tasks to having all their results.

    trivial.py ENGINE-SHAPE TASKS

Each engine is up by then, and has run a job of 500 tasks.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

Job = Callable[[int], list[int]]


def double(number: int) -> int:
    return 2 * number


def double_name(path: Path) -> int:
    return 2 * int(path.name)


def on_allot(shape: str, most_tasks: int) -> Job:
    import allot

    if shape == "cluster":
        dev = subprocess.Popen(["allot", "dev", "--port", "0"], stdout=subprocess.PIPE, text=True)
        assert dev.stdout
        client = allot.connect(dev.stdout.readline().strip().partition("=")[2])
    else:
        client = allot.local()
    if shape != "files":
        return lambda n: [it.value for it in client.map(f"j{n}", double, allot.keys(range(n)))]
    for tasks in 500, most_tasks:
        os.mkdir(str(tasks))
        for number in range(tasks):
            Path(str(tasks), str(number)).touch()
    os.sync()
    return lambda n: [it.value for it in client.map(f"j{n}", double_name, allot.files(f"{n}/*"))]


def on_ray(slots: str, _: int) -> Job:
    import ray

    ray.init(num_cpus=int(slots), include_dashboard=False, log_to_driver=False)
    remote = ray.remote(double).options(enable_task_events=False)
    return lambda tasks: list(ray.get([remote.remote(number) for number in range(tasks)]))


def on_dask(shape: str, _: int) -> Job:
    # Each of these is work for its scheduler that trivial tasks gain nothing from.
    os.environ["DASK_DISTRIBUTED__SCHEDULER__WORKER_SATURATION"] = "inf"
    os.environ["DASK_DISTRIBUTED__SCHEDULER__WORK_STEALING"] = "False"
    os.environ["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"
    from distributed import Client

    workers, threads = (1, 2) if shape == "inside" else map(int, shape.split("x"))
    client = Client(
        n_workers=workers,
        threads_per_worker=threads,
        processes=shape != "inside",
        dashboard_address=None,
    )
    return lambda tasks: list(client.gather(client.map(double, range(tasks), pure=False)))


def main() -> None:
    (engine, _, shape), tasks = sys.argv[1].partition("-"), int(sys.argv[2])
    job = {"allot": on_allot, "ray": on_ray, "dask": on_dask}[engine](shape, tasks)
    job(500)
    began = time.perf_counter()
    values = job(tasks)
    seconds = time.perf_counter() - began
    assert sorted(values) == [2 * number for number in range(tasks)]
    print(seconds, flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
