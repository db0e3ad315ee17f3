"""Starts an engine, maps over the files in `in`, and prints the time of the first call."""

import glob
import os
import sys
import time


def now(_: object) -> float:
    return time.time()


def main() -> None:
    if sys.argv[1] == "allot":
        import allot

        with allot.local() as client:
            times = [result.value for result in client.map("j", now, allot.files("in/*"))]
    elif sys.argv[1] == "ray":
        import ray

        ray.init(num_cpus=2, include_dashboard=False)
        remote = ray.remote(now)
        times = ray.get([remote.remote(path) for path in glob.glob("in/*")])
    else:
        from distributed import Client

        # Workers inside the process start soonest.
        dask = Client(processes=False, dashboard_address=None)
        times = dask.gather(dask.map(now, glob.glob("in/*")))
    print(min(times), flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
