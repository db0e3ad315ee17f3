"""The scan that docs/how-it-works.md follows, one step at a time, on a real coordinator.

Replicas a and b take turns in this process. Replica c is a process of its own, so that it can be
killed while it holds a task.
"""

import multiprocessing
import signal
import tempfile
from multiprocessing.connection import Connection

import allot

# Block N has 2 marks, and each of its marks adds up to N.
PARTS = {
    "a": ["all_1_1_0", "all_2_2_0", "all_3_3_0"],
    "b": ["all_1_2_1", "all_3_3_0", "all_4_4_0"],
    "c": ["all_1_1_0", "all_2_2_0", "all_3_3_0", "all_4_4_0"],
}


def marks_of(part: str) -> list[int]:
    _, first, last, _ = part.split("_")
    return [block for block in range(int(first), int(last) + 1) for _ in range(2)]


def join(scan: allot.Scan, name: str) -> allot.Replica:
    """It claims one task at a time and only when asked, so that every run tells the same story."""
    parts = [allot.Part(it, marks=len(marks_of(it)), bytes=1000) for it in PARTS[name]]
    return scan.join(
        name,
        lambda: parts,
        names="merge-tree",
        byte_budget=1,
        short_scan_bytes=0,
        prefetch=False,
        backups=False,
    )


def describe(task: allot.Task) -> str:
    return f"{task.part}[{task.marks.start}..{task.marks.stop}] with token {task.token}"


def work(name: str, replica: allot.Replica) -> None:
    task = next(replica)
    output = sum(marks_of(task.part)[mark] for mark in task.marks)
    assert task.commit(str(output))
    print(f"{name} is granted {describe(task)}, and commits {output}")


def claim_and_hang(state: str, pipe: Connection) -> None:
    replica = join(allot.local(state, lease=2).scan("total"), "c")
    task = next(replica)
    pipe.send(describe(task))
    signal.pause()


def main() -> None:
    with tempfile.TemporaryDirectory() as state, allot.local(state) as client:
        scan = client.start_scan("total", replicas=3, task_marks=2)
        a, b = join(scan, "a"), join(scan, "b")
        ours, theirs = multiprocessing.Pipe()
        context = multiprocessing.get_context("spawn")
        c = context.Process(target=claim_and_hang, args=(state, theirs), daemon=True)
        c.start()

        print(f"c is granted {ours.recv()}")
        work("a", a)
        work("b", b)
        c.kill()
        c.join()
        print("c is killed")
        work("b", b)
        work("a", a)
        print("the total is", sum(int(commit.output) for commit in scan))


if __name__ == "__main__":
    main()
