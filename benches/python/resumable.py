"""Makes an output for each file in `in`, notes each call, and prints the outputs' number."""

import os
import sys
import time
from pathlib import Path
from typing import Any

CALLS = Path("calls").absolute()


def work(path: Path) -> str:
    with CALLS.open("a") as calls:
        print(path.name, file=calls)
    time.sleep(0.1)
    return path.read_text()


def on_allot(jobs: int) -> int:
    import allot

    with allot.local() as client:
        client.map("j", work, allot.files("in/*"), output_dir="out", jobs=jobs).wait()
    return len(os.listdir("out"))


def on_ray_data(has_checkpoints: bool) -> int:
    import pyarrow.dataset
    import ray
    from ray.data.checkpoint import CheckpointConfig

    def work_on_row(row: dict[str, Any]) -> dict[str, Any]:
        return {"path": row["path"], "text": work(Path(row["path"]))}

    # On a rerun the checkpoints' filter is an actor, which gets a slot of its own.
    ray.init(
        num_cpus=3 if has_checkpoints and os.path.exists("out") else 2, include_dashboard=False
    )
    if has_checkpoints:
        config = CheckpointConfig("path", os.path.abspath("checkpoints"))
        ray.data.DataContext.get_current().checkpoint_config = config
    # It records a block at a time, so a block for each file loses the least.
    count = len(os.listdir("in"))
    files = ray.data.read_binary_files(
        os.path.abspath("in"), include_paths=True, override_num_blocks=count
    )
    mode = "append" if has_checkpoints else "overwrite"
    files.map(work_on_row).write_parquet(os.path.abspath("out"), mode=mode)
    return int(pyarrow.dataset.dataset("out").count_rows())


if __name__ == "__main__":
    engine, _, shape = sys.argv[1].rpartition("-")
    print(on_allot(int(shape)) if engine == "allot" else on_ray_data(shape == "checkpoints"))
