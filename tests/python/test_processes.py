"""Kills, signals, forks and the GIL, in scripts that run in a fresh virtual environment."""

import json
import os
import pty
import signal
from contextlib import suppress
from pathlib import Path

import allot
import pytest

from support import coordinator_pid, lines, until, write

SHARED = """
    def square(path):
        with open("calls", "a") as calls:
            print(path.name, file=calls)
        while os.path.exists(f"stop-{sys.argv[2]}"):
            print("stopped")
            time.sleep(0.05)
        return int(path.read_text()) ** 2

    with getattr(allot, sys.argv[1])(lease=2) as client:
        for result in client.map("j", square, allot.files("in/*"), output_dir=sys.argv[3] or None):
            print("result", result.name, result.value)
            open("stop-victim", "w")
"""


def results_in(output):
    return sorted(line for line in output.splitlines() if line.startswith("result"))


@pytest.mark.parametrize(("way", "output_dir"), [("connect", ""), ("local", "out")])
def test_two_processes_share_a_map_and_the_survivor_yields_every_result_once(
    home, request, way, output_dir
):
    if way == "connect":
        request.getfixturevalue("cluster")
    write({f"in/{number}": str(number) for number in range(150)} | {"stop-survivor": ""})
    victim = home.script(SHARED, way, "victim", output_dir)
    victim.says("stopped")
    survivor = home.script(SHARED, way, "survivor", output_dir)
    survivor.says("stopped")
    victim.kill()
    os.remove("stop-survivor")
    expected = sorted(f"result {number} {number**2}" for number in range(150))
    assert results_in(survivor.ends()) == expected
    assert len(lines("calls")) == 151
    if output_dir:
        assert len(os.listdir(output_dir)) == 150


def test_a_function_that_holds_the_gil_for_three_leases_keeps_its_lease(home, cluster):
    script = home.script("""
        import ctypes

        def hold_the_gil(key):
            print("called")
            ctypes.PyDLL(None).sleep(9)
            return allot.current().is_wanted

        with allot.connect(lease=3) as client, client.hold_ref("s"):
            print([result.value for result in client.map("j", hold_the_gil, allot.keys([1]))])
    """)
    assert (script.ends(), script.err()) == ("called\n[True]\n", "")


WAITS = {
    "a call": "client.map('j', block, keys).wait()",
    "calls in threads": "client.map('j', block, keys, jobs=3).wait()",
    "the loop's body": "for _ in client.map('j', abs, allot.keys(range(999)), jobs=3): block(0)",
    "other replicas": "waiting(); client.map('j', abs, keys, replicas=2, replica='a').wait()",
    "a scan": "waiting(); client.wait_for_scan('none')",
    "a commit": "scan = client.start_scan('j', 1); waiting(); list(scan)",
    "a task": """
            replica = client.start_scan('j', 1).join('a', lambda: [allot.Part('p', 1, 1)])
            task = next(replica); waiting(); next(replica)""".strip(),
    "a move": "ref = client.hold_ref('s'); waiting(); client.hold_move('s', '')",
}


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_ends_a_wait_and_gives_everything_back(home, client, wait):
    script = home.script(f"""
        import threading

        def waiting():
            threading.Timer(0.3, print, ["waiting"]).start()

        def block(key):
            print("waiting")
            time.sleep(3600)

        keys = allot.keys(range(9))
        with allot.local(lease=3600) as client:
            {WAITS[wait]}
    """)
    script.says("waiting")
    os.killpg(script.pid, signal.SIGINT)
    script.ends(-signal.SIGINT)
    assert script.err().endswith("KeyboardInterrupt\n")
    until(lambda: client.storage("s")["holds"] == [])
    for scan in client.scans():
        until(lambda scan=scan: not any(it["live"] for it in scan.report()["replicas"]))
        assert (scan.report()["grants"], scan.report()["failed_tasks"]) == ([], [])


def test_ctrl_c_ends_the_wait_for_a_cluster_that_is_down(home, cluster):
    script = home.script("""
        with allot.connect(request_timeout=3600) as client, client.start_scan("q", 1) as scan:
            print("waiting")
            list(scan)
    """)
    script.says("waiting")
    os.killpg(cluster.pid, signal.SIGSTOP)
    script.send_signal(signal.SIGINT)
    script.ends(-signal.SIGINT)


def test_an_input_that_crashes_the_interpreter_is_set_aside_after_some_runs(home):
    code = """
        import ctypes, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        crash = lambda key: ctypes.string_at(0) if key == 3 else key
        with allot.local() as client:
            for result in client.map("j", crash, allot.keys(range(8)), keep_going=True, attempts=3):
                print(result.value)
    """
    for _ in range(10):
        script = home.script(code)
        if script.wait() != -signal.SIGSEGV:
            break
    assert sorted(script.ends(1).split()) == list("0124567")
    assert "7 done and 1 failed, of 8\nfailed: '3'\n" in script.err()


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_function_may_use_a_pool_and_a_pools_workers_may_share_a_job(home, method):
    write({f"in/{number}": "x" * number for number in range(20)})
    script = home.script(f"""
        import multiprocessing

        def share(_):
            with allot.local() as client:
                results = client.map("shared", os.path.getsize, allot.files("in/*"))
                return sum(result.value for result in results)

        if __name__ == "__main__":
            with allot.local() as client:
                client.map("before", os.path.getsize, allot.files("in/*")).wait()
                with multiprocessing.get_context("{method}").Pool(3) as pool:
                    in_pool = lambda path: pool.apply(os.path.getsize, [path])
                    results = client.map("pool", in_pool, allot.files("in/*"), jobs=3)
                    print(sum(result.value for result in results), *pool.map(share, range(3), 1))
    """)
    assert script.ends() == "190 190 190 190\n"


def test_after_a_fork_the_parents_objects_raise_and_stay_the_parents(home):
    script = home.script("""
        client = allot.local()
        with client, client.hold_ref("s") as ref, client.start_scan("q", 1) as scan:
            replica = scan.join("a", lambda: [allot.Part("p", 1, 1)])
            task, results = next(replica), client.map("j", abs, allot.keys(range(999)))
            next(results)
            if os.fork() == 0:
                uses = [client.scans, scan.report, replica.__next__, task.pin, ref.release]
                for use in [*uses, results.wait, client.map("k", abs, allot.keys([1])).wait]:
                    try:
                        use()
                    except allot.Error as error:
                        print(error.kind)
                sys.exit()
            assert os.wait()[1] == 0
            print(task.commit(""), len(list(results)))
    """)
    assert script.ends() == "forked\n" * 7 + "True 998\n"


def test_a_child_does_not_take_its_parents_call_for_its_own(home):
    script = home.script("""
        import multiprocessing

        def name(_):
            return allot.current().name

        def work(key):
            with multiprocessing.get_context("fork").Pool(1) as pool:
                return pool.apply(name, [key])

        allot.local().map("j", work, allot.keys([1]), attempts=1).wait()
    """)
    script.ends(1)
    assert "in that thread and process" in script.err()


def test_the_command_line_watches_and_cancels_a_job(home):
    script = home.script("""
        def work(key):
            while key > 1 and allot.current().is_wanted:
                print("at work")
                time.sleep(0.05)
            return {"key": key}

        with allot.local() as client:
            client.map("j", work, allot.keys(range(4))).wait()
    """)
    script.says("at work")
    command = ["allot", "--endpoints", *lines(".allot/.local/address")]

    def progress():
        report = json.loads(home.start(*command, "scan", "show", "j", "--json").ends())
        return report["committed_tasks"], report["tasks"]

    until(lambda: progress() == (2, 4))
    watcher = home.start(*command, "scan", "wait", "j", "--json")
    watcher.says(json.dumps('{"key":1}'))
    intruder = home.start(
        *command, "work", "j", "--replica", "x", "--files", "script_0.py", "--", "cat"
    )
    intruder.ends(1)
    assert "of a Python function" in intruder.err()
    home.start(*command, "scan", "cancel", "j").ends()
    script.ends(1)
    assert "allot.ScanCancelled" in script.err()
    watcher.ends(1)


def test_the_local_coordinator_lives_as_long_as_its_last_client():
    with allot.local() as first:
        pid, second = coordinator_pid(), allot.local()
        first.start_scan("q", 1)
    assert (second.scan("q").id, coordinator_pid()) == ("q", pid)
    del second
    assert not Path(".allot/.local/address").exists()
    until(lambda: coordinator_pid() is None)


def test_a_killed_script_leaves_no_coordinator_even_if_its_child_lives_on(home):
    script = home.script("""
        client = allot.local()
        if os.fork() == 0:
            print(os.getpid())
        time.sleep(3600)
    """)
    script.says("\n")
    try:
        assert coordinator_pid()
        script.kill()
        until(lambda: coordinator_pid() is None)
    finally:
        os.kill(int(script.out()), signal.SIGKILL)


def test_the_death_of_the_local_coordinator_raises_and_the_next_run_goes_on():
    def work(key):
        if key == 5 and doomed:
            os.kill(doomed.pop(), signal.SIGKILL)
        return key

    with allot.local() as client, pytest.raises(allot.Unavailable, match="it was killed"):
        doomed = [coordinator_pid()]
        client.map("j", work, allot.keys(range(9))).wait()
    with allot.local() as client:
        assert sorted(it.value for it in client.map("j", work, allot.keys(range(9)))) == [*range(9)]


def test_a_local_coordinator_that_cannot_start_says_why():
    write({".allot/.local/record": "no folder"})
    with pytest.raises(allot.Error, match="did not start: cannot keep the record in"):
        allot.local()


def test_a_script_that_ends_in_the_middle_of_a_job_exits_cleanly_and_holds_nothing(home, client):
    script = home.script("""
        results = allot.local(lease=3600).map("j", abs, allot.keys(range(9999)), jobs=8)
        next(results)
    """)
    assert (script.ends(), script.err()) == ("", "")
    assert not any(it["live"] for it in client.scan("j").report()["replicas"])


@pytest.mark.parametrize("progress", [True, False])
def test_a_terminal_shows_a_bar_that_makes_way_for_what_the_loop_prints(
    home, monkeypatch, progress
):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    code = f"""
        pause, keys = lambda _: time.sleep(0.1), allot.keys(range(7))
        for result in allot.local().map("j", pause, keys, progress={progress}):
            print(result.name)
    """
    script, shown = home.script(code, stdout=terminal, stderr=terminal), b""
    os.close(terminal)
    with suppress(OSError), open(screen, "rb", buffering=0) as file:
        while piece := file.read(4096):
            shown += piece
    script.ends()
    assert (b"/7, " in shown) == progress
    last_texts = [line.rpartition(b"\x1b[2K")[2] for line in shown.split(b"\r\n")]
    assert last_texts[:7] == [b"%d" % key for key in range(7)]
