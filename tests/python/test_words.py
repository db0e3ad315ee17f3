"""Scans, replicas, tasks, commits, refs and moves."""

import threading
from concurrent.futures import ThreadPoolExecutor

import allot
import pytest

from support import until


def one_part(marks=1):
    return lambda: [allot.Part("p", marks, 100 * marks)]


def holds(client, storage="s"):
    return [(hold["kind"], hold["state"]) for hold in client.storage(storage)["holds"]]


def test_replicas_with_merged_and_filtered_parts_read_each_mark_once(client):
    parts = {
        "a": [allot.Part("all_1_1_0", 4, 400), allot.Part("all_3_3_0", 2, 200)],
        "b": [allot.Part("all_1_2_1", 9, 900, "c1", [range(2), range(6, 9)])],
    }

    def serve(name):
        scan = client.wait_for_scan("q")
        with scan.join(name, lambda: parts[name], names="merge-tree", backups=False) as replica:
            for task in replica:
                task.commit(f"{scan.spec.decode()} {task.token}")

    with ThreadPoolExecutor() as pool:
        replicas = pool.map(serve, parts)
        with client.start_scan("q", list(parts), spec="sum", task_marks=3) as scan:
            commits = list(scan)
            assert list(scan.commits(after=2)) == commits[2:]
            list(replicas)
    assert {(it.replica, it.tasks[0].part, it.tasks[0].marks) for it in commits} == {
        ("b", "all_1_2_1", range(2)),
        ("b", "all_1_2_1", range(6, 9)),
        ("a", "all_3_3_0", range(2)),
    }
    assert all(it.output == f"sum {it.tasks[0].token}".encode() for it in commits)
    with pytest.raises(allot.NotFound):
        client.scan("q")


def test_a_tasks_block_gives_it_back_or_fails_it_and_a_resumed_scan_inherits(client):
    scan = client.start_scan("q", 1, task_marks=1, attempts=1)
    with scan.join("a", one_part(2)) as replica:
        assert next(replica).commit(b"first")
        with next(replica) as given_back:
            assert given_back.is_wanted
        assert not given_back.is_wanted
        with pytest.raises(ZeroDivisionError), next(replica) as task:
            assert (task.marks, task.token > given_back.token) == (given_back.marks, True)
            task.commit(str(1 / 0))
        with pytest.raises(allot.ScanFailed, match="ZeroDivisionError"):
            next(replica)
    with pytest.raises(allot.Incomplete):
        list(scan)

    with scan.resume() as scan, scan.join("a", one_part(2)) as replica:
        for task in replica:
            assert task.pin() and task.commit("second")
        assert [(it.output, it.inherited) for it in scan] == [(b"first", True), (b"second", False)]


def test_a_commit_that_comes_too_late_is_false_and_one_that_is_too_large_raises(client):
    scan = client.start_scan("q", 1)
    replica = scan.join("a", one_part())
    with pytest.raises(allot.Error) as raised:
        next(replica).commit(b"x" * 600_000)
    assert raised.value.kind == "output_too_large"
    task = next(replica)
    scan.cancel()
    assert task.commit("late") is False
    with pytest.raises(allot.ScanCancelled):
        list(scan)


def test_parts_are_listed_only_under_the_scans_ref_and_a_failure_to_list_is_reported(client):
    listed = threading.Event()

    def parts():
        listed.set()
        raise OSError("the disk is gone")

    with ThreadPoolExecutor() as pool:
        with client.hold_move("s", "a to b"):
            scan = client.start_scan("q", 1, ref=["s"])
            joining = pool.submit(scan.join, "a", parts)
            until(lambda: holds(client) == [("move", "begun"), ("ref", "waiting")])
            assert not listed.is_set()
        with pytest.raises(OSError):
            joining.result()
    assert scan.report()["excuses"] == [{"replica": "a", "reason": "OSError: the disk is gone"}]
    assert client.start_scan("join", 1, ref=scan).report()["storages"] == ["s"]


def test_a_scans_block_keeps_it_for_a_resume_only_after_an_exception(client):
    watch = client.watch_scans("q")
    with pytest.raises(KeyError), client.start_scan("q1", 1) as scan:
        assert next(watch).number == scan.number
        raise KeyError
    with client.start_scan("q2", 1), pytest.raises(allot.AlreadyExists):
        client.start_scan("q2", 1)
    assert [(it.id, it.report()["state"]) for it in client.scans("q")] == [("q1", "cancelled")]
    with pytest.raises(TypeError, match="started or resumed here"), client.scan("q1"):
        pass


def test_a_move_waits_for_a_ref_and_is_abandoned_by_an_exception(client):
    with client.hold_ref(["s", "t"], label="a report") as ref:
        assert not ref.is_in_doubt
        with pytest.raises(allot.TimedOut, match="a report"):
            client.hold_move("s", "never", timeout=0.1)
    with pytest.raises(KeyError), client.hold_move("s", "a to b") as move:
        assert move.token > ref.token
        raise KeyError
    until(lambda: holds(client) == [("move", "abandoned")])
    with client.adopt_move(move.number) as adopted:
        assert adopted.note == "a to b"
    assert holds(client) == []


def test_a_ref_whose_lease_has_ended_raises_at_the_end_of_its_block(client, home):
    with pytest.raises(allot.LeaseExpired), client.hold_ref("s") as ref:
        lease = client.storage("s")["holds"][0]["lease"]
        home.start(
            "allot", "lease", "end", str(lease), "--force", "--endpoints", *client.endpoints
        ).ends()
        until(lambda: ref.is_in_doubt)


def test_closing_a_client_frees_all_that_it_holds_and_ends_its_waits(client):
    other = allot.local()
    scan = other.start_scan("q", 1)
    replica = scan.join("a", one_part())
    held = next(replica), other.hold_ref("s")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(list, scan)
        other.close()
        with pytest.raises(allot.Error, match="the client is closed"):
            waiting.result()
    assert (holds(client), client.scan("q").report()["grants"]) == ([], [])
    assert not held[0].is_wanted


def test_a_wrong_setting_is_named(client):
    with pytest.raises(TypeError, match="task_mark.*no such setting"):
        client.start_scan("q", 1, task_mark=1)
    with pytest.raises(ValueError, match="grace"):
        client.start_scan("q", 1, grace=-1)
    scan = client.start_scan("q", 1)
    with pytest.raises(TypeError, match="must be a function"):
        scan.join("a", [])
    with pytest.raises(ValueError, match="has a step"):
        scan.join("a", lambda: [allot.Part("p", 9, 9, ranges=[range(0, 9, 2)])])
