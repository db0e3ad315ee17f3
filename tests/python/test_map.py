"""What `map` yields, keeps and refuses, within one process."""

import functools
import itertools
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import allot
import pytest

from support import PATIENCE, until, values, write

VALUES = {
    "bytes": b"\0\xff",
    "no bytes": b"",
    "text": "é\n\0",
    "no text": "",
    "none": None,
    "number": 2**70,
    "nested": {"a": [1.5, True, {"\udc80": None}]},
}


class Counted:
    def __init__(self, function):
        self.function, self.calls = function, []

    def __call__(self, argument):
        self.calls.append(getattr(argument, "name", argument))
        return self.function(argument)

    def take(self):
        calls, self.calls = self.calls, []
        return sorted(calls)


def test_a_rerun_yields_everything_and_does_only_what_is_new_or_changed():
    write({"in/a": "1", "in/deep/b": "2", "in/c": "3"})
    read = Counted(Path.read_text)
    with allot.local() as client:
        first = values(client.map("j", read, allot.files("in/**/*")))
    assert (first, read.take()) == ({"a": "1", "deep/b": "2", "c": "3"}, ["a", "b", "c"])

    write({"in/a": "4", "in/d": "5"})
    os.remove("in/c")
    with allot.local() as client:
        results = list(client.map("j", read, allot.files("in/**/*")))
    assert (values(results), read.take()) == ({"a": "4", "deep/b": "2", "d": "5"}, ["a", "d"])
    assert [it.input for it in results if it.kept] == [Path("in/deep/b").absolute()]


@pytest.mark.parametrize("output_dir", [None, "out"])
def test_each_kind_of_value_comes_back_as_it_was_returned(client, output_dir):
    for _ in "first", "kept":
        results = list(client.map("j", VALUES.get, allot.keys(VALUES), output_dir=output_dir))
        assert values(pickle.loads(pickle.dumps(results))) == VALUES


def test_keys_keep_their_types_and_those_that_are_gone_are_named(client, caplog):
    results = list(client.map("j", repr, allot.keys([7, "8", "-x\n"])))
    assert {it.input: it.value for it in results} == {7: "7", "8": "'8'", "-x\n": r"'-x\n'"}
    assert values(client.map("j", repr, allot.keys(["7"]))) == {"7": "'7'"}
    assert list(client.map("j", repr, allot.keys([]))) == []
    assert "dropped the results of 1 inputs that are gone, such as '7'" in caplog.text


def test_an_output_is_in_its_place_when_it_is_yielded_and_is_made_again_if_it_is_lost(client):
    make = Counted(lambda key: key.encode() * 1_000_000)
    job = functools.partial(client.map, "j", make, allot.keys(["a", "b/c", "d"]), output_dir="out")
    for result in job():
        assert result.output == Path("out", result.name).absolute()
        assert result.output.read_bytes() == result.name.encode() * 1_000_000
    assert sorted(os.listdir("out")) == ["a", "b", "d"]

    os.remove("out/d")
    make.take()
    results = {result.name: result for result in job()}
    assert (len(results), make.take()) == (3, ["d"])
    Path("out/a").write_text("x" * 1_000_000)
    with pytest.raises(allot.Error, match="has been changed"):
        _ = results["a"].value


def test_a_function_that_writes_its_output_has_a_value_too_and_a_failed_attempt_leaves_nothing(
    client,
):
    def write_output(key):
        allot.current().output.write_text(key)
        return {"rows": len(key) // len(key.strip("-"))}

    results = []
    with pytest.raises(allot.JobFailed, match="ZeroDivisionError"):
        keys = allot.keys(["a", "-"])
        results.extend(
            client.map("j", write_output, keys, output_dir="out", keep_going=True, attempts=1)
        )
    assert values(results) == {"a": {"rows": 1}}
    assert (os.listdir("out"), Path("out/a").read_text()) == (["a"], "a")


def test_a_function_that_writes_beside_its_output_fails(client):
    def save(key):
        Path(f"{allot.current().output}.npy").write_text(key)

    with pytest.raises(allot.JobFailed, match="wrote no file of that very name"):
        client.map("j", save, allot.keys(["a"]), output_dir="out", attempts=1).wait()


def test_a_kept_value_whose_output_is_made_again_with_another_is_not_taken_for_whole(client):
    serial = itertools.count()

    def make(key):
        allot.current().output.touch()
        if key == "new":
            os.remove("out/old")
        return next(serial)

    client.map("j", make, allot.keys(["old"]), output_dir="out").wait()
    with pytest.raises(allot.Error, match="no longer its own"):
        client.map("j", make, allot.keys(["old", "new"]), output_dir="out").wait()


def test_failed_inputs_are_named_with_their_tracebacks_and_tried_again_by_the_next_run(
    client, caplog
):
    broken = {3, 7}

    def halve(key):
        if key in broken:
            raise KeyError(f"no half of {key}\x1b[2J")
        return key / 2

    halve, results = Counted(halve), []
    with pytest.raises(allot.JobFailed, match="8 done and 2 failed, of 10") as raised:
        results.extend(client.map("j", halve, allot.keys(range(10)), keep_going=True, attempts=2))
    assert values(results) == {str(key): key / 2 for key in range(10) if key not in broken}
    assert halve.take().count(3) == 2
    error = pickle.loads(pickle.dumps(raised.value))
    assert sorted(failure.name for failure in error.failures) == ["3", "7"]
    for failure in error.failures:
        assert "in halve\n" in failure.error and f"no half of {failure.name}" in failure.error
        assert f"failed: '{failure.name}'\n    Traceback" in str(error)
    assert 'an attempt at "3" failed: KeyError' in caplog.text

    broken.clear()
    assert len(values(client.map("j", halve, allot.keys(range(10))))) == 10
    assert halve.take() == [3, 7]


def test_a_long_traceback_is_whole_here_and_keeps_its_end_in_the_record(client):
    def descend(depth):
        if depth == 0:
            raise ValueError("the cause\x1b[2J" + "é" * 2000)
        return eval("descend(depth - 1)", {"descend": descend, "depth": depth})

    with pytest.raises(allot.JobFailed, match="keep_going=True") as raised:
        client.map("j", descend, allot.keys([30, 31]), attempts=1).wait()
    assert "é" * 2000 in raised.value.failures[0].error and "\x1b" not in str(raised.value)
    recorded = client.scan("j").report()["failed_tasks"][0]["error"]
    assert "raise ValueError(" in recorded and "\nValueError: the cause" in recorded


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ({1, 2}, "set is not JSON serializable"),
        ([b"x"], "bytes is not JSON serializable"),
        (float("nan"), "neither JSON nor bytes"),
        ([{"a": {1: "x", "1": "y"}}], "the key 1 is no str"),
        ("x" * 600_000, "in an output_dir may have any size"),
        (b"x" * 6_000_000, "in an output_dir may have any size"),
    ],
    ids=lambda it: str(it)[:12],
)
def test_a_value_that_cannot_travel_fails_its_input_alone(client, value, reason):
    results = []
    with pytest.raises(allot.JobFailed, match=reason) as raised:
        function = {"bad": value, "good": 1}.get
        keys = allot.keys(["bad", "good"])
        results.extend(client.map("j", function, keys, keep_going=True, attempts=1))
    assert values(results) == {"good": 1}
    assert [failure.name for failure in raised.value.failures] == ["bad"]


def test_a_file_that_changes_under_the_function_fails(client):
    write({"in/a": "1"})
    with pytest.raises(allot.JobFailed, match="has changed since it was listed"):
        client.map("j", lambda path: path.write_text("22"), allot.files("in/*"), attempts=1).wait()


def test_a_job_is_refused_to_another_function_until_it_is_started_afresh(client):
    keys = allot.keys([-1])
    client.map("j", abs, keys).wait()
    for function, options in [(str, {}), (abs, {"version": "2"}), (abs, {"output_dir": "out"})]:
        with pytest.raises(allot.Error, match=r"was run with(out output_dir| another).*fresh=True"):
            client.map("j", function, keys, **options).wait()
    assert values(client.map("j", str, keys, version="abs")) == {"-1": 1}
    assert values(client.map("j", str, keys, fresh=True)) == {"-1": "-1"}

    client.start_scan("other", 1)
    with pytest.raises(allot.Error, match="`map` did not start"):
        client.map("other", abs, keys, fresh=True).wait()


def test_a_lambda_is_known_by_its_code(client):
    keys = allot.keys([2])
    client.map("j", lambda key: [key + n for n in [1] if n in {1, "a"}], keys).wait()
    (result,) = client.map("j", lambda key: [key + n for n in [1] if n in {1, "a"}], keys)
    assert result.kept
    with pytest.raises(allot.Error, match="another function"):
        client.map("j", lambda key: [key * n for n in [1] if n in {1, "a"}], keys).wait()


def test_another_thread_can_close_the_iteration(client):
    called = threading.Event()

    def work(key):
        called.set()
        until(lambda: not allot.current().is_wanted)

    results = client.map("j", work, allot.keys(range(3)))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(results.wait)
        called.wait()
        results.close()
        with pytest.raises(allot.Error, match="has ended"):
            waiting.result()


def test_files_are_not_listed_again_in_another_working_folder(client):
    write({f"in/{number}": "x" * 20_000 for number in range(700)})

    client.map("j", Path.read_text, allot.files("in/*"), jobs=4).wait()
    slow = client.map("j", Path.read_text, allot.files("in/*", allow_empty=True))
    next(slow)
    # Before the job is resumed, since `slow` may notice that at once.
    os.chdir("in")
    client.map("j", Path.read_text, allot.files("*")).wait()
    with pytest.raises(allot.Error, match="working folder has changed"):
        slow.wait()


def test_leaving_the_loop_gives_the_tasks_back_and_the_next_run_goes_on(client, monkeypatch):
    # So each result is awaited before the next call, however slow this machine is.
    monkeypatch.setattr(allot._results, "PATIENCE_SHARE", 1e9)
    monkeypatch.setattr(allot._results, "MOST_PATIENCE", PATIENCE)
    double = Counted(lambda key: 2 * key)
    for _ in client.map("j", double, allot.keys(range(3))):
        break
    assert double.take() == [0]
    until(lambda: not any(it["live"] for it in client.scan("j").report()["replicas"]))

    monkeypatch.setattr(allot._results, "MOST_PATIENCE", 0)
    assert values(client.map("j", double, allot.keys(range(3)))) == {"0": 0, "1": 2, "2": 4}
    assert double.take() == [1, 2]


@pytest.mark.parametrize("jobs", [1, 3])
def test_an_iteration_that_was_cut_short_never_looks_whole(client, jobs):
    def interrupt(key):
        raise KeyboardInterrupt

    results = client.map("j", interrupt, allot.keys(range(9)), jobs=jobs)
    with pytest.raises(KeyboardInterrupt):
        results.wait()
    with pytest.raises(allot.Error, match="cut short"):
        results.wait()
    assert client.scan("j").report()["failed_tasks"] == []


def test_a_job_that_is_never_iterated_over_warns(client):
    with pytest.warns(RuntimeWarning, match="never run"):
        client.map("j", abs, allot.keys([1]))


def test_one_job_runs_in_the_callers_thread_and_more_run_at_once(client):
    ours = threading.get_ident()
    results = client.map("one", lambda _: threading.get_ident(), allot.keys(range(3)))
    assert set(values(results).values()) == {ours}

    everyone = threading.Barrier(4, timeout=PATIENCE)
    results = client.map("four", lambda _: everyone.wait(), allot.keys(range(4)), jobs=4)
    assert sorted(values(results).values()) == [0, 1, 2, 3]


def test_a_caller_that_stays_away_holds_up_nobody(client):
    keys = allot.keys(range(200))
    idle = client.map("j", abs, keys)
    first = next(idle)
    until(lambda: client.scan("j").report()["held_tasks"])
    expected = {str(key): key for key in range(200)}
    assert values(client.map("j", abs, keys)) == expected
    assert values([first, *idle]) == expected


def test_a_caller_that_comes_back_works_again(client):
    keys, release = allot.keys(range(200)), threading.Event()

    def work(key):
        return key if threading.current_thread() is threading.main_thread() else release.wait()

    def held():
        return len(client.scan("j").report()["grants"])

    idle = client.map("j", work, keys)
    results = [next(idle)]
    until(held)
    with ThreadPoolExecutor() as pool:
        other = pool.submit(client.map("j", work, keys).wait)
        until(lambda: [it["held_tasks"] for it in client.scan("j").report()["replicas"]] == [0, 1])
        results += [next(idle) for _ in range(198)]
        release.set()
        other.result()
    assert len(values([*results, *idle])) == 200


def test_a_caller_that_has_given_way_holds_a_task_again_once_the_others_leave(client):
    def held():
        return client.scan("j").report()["held_tasks"]

    with client.map("j", abs, allot.keys(range(200))) as first:
        next(first)
        with client.map("j", abs, allot.keys(range(200))) as second:
            next(second)
            until(lambda: client.scan("j").report()["replicas"][0]["held_tasks"] == 0)
        until(lambda: [it["live"] for it in client.scan("j").report()["replicas"]] == [1, 0])
        until(held)


def test_a_slow_reader_gets_each_result_once_if_the_job_is_resumed_under_it(client):
    # More than it can have fetched ahead.
    keys, large = allot.keys(range(700)), lambda key: "x" * 20_000
    client.map("j", large, keys, jobs=4).wait()
    slow = client.map("j", large, keys)
    first = next(slow)
    client.map("j", large, keys).wait()
    assert len(values([first, *slow])) == 700


def test_results_that_a_change_has_outdated_are_not_taken_for_whole(client):
    write({f"in/{number:03}": "old" for number in range(700)})
    files, read = allot.files("in/*"), lambda path: path.read_text() * 7_000
    client.map("j", read, files, jobs=4).wait()
    for change in lambda path: path.write_text("new"), Path.unlink:
        slow = client.map("j", read, files)
        change(next(slow).input)
        client.map("j", read, files).wait()
        with pytest.raises(allot.Error, match="no longer its own"):
            slow.wait()


def test_a_process_that_joins_with_fewer_inputs_yields_only_its_own(client):
    whole = client.map("j", abs, allot.keys(range(200)))
    first = next(whole)
    with ThreadPoolExecutor() as pool:
        fewer = pool.submit(values, client.map("j", abs, allot.keys([98, 99])))
        until(
            lambda: sum(
                it["committed_tasks"] == 2 for it in client.scan("j").report()["replicas"][1:]
            )
        )
        assert len(values([first, *whole])) == 200
    assert fewer.result() == {"98": 98, "99": 99}


def test_replicas_with_different_files_do_each_file_once(client):
    write({"a/1": "x", "a/2": "y", "b/2": "y", "b/3": "z"})
    read = Counted(Path.read_text)

    def run(name):
        files = allot.files(f"{name}/*")
        return values(client.map("j", read, files, replicas=["a", "b"], replica=name))

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(run, "ab")) == [{"1": "x", "2": "y", "3": "z"}] * 2
    assert read.take() == ["1", "2", "3"]


def test_bad_arguments_are_refused_by_name(client):
    async def coroutine(key): ...

    keys = allot.keys([1])
    for call, error, reason in [
        (lambda: client.map("j", abs, [1]), TypeError, "allot.keys"),
        (lambda: client.map("", abs, keys), ValueError, "id"),
        (lambda: client.map("j", coroutine, keys), TypeError, "asyncio.run"),
        (lambda: client.map("j", abs, keys, jobs=0), ValueError, "jobs"),
        (lambda: client.map("j", abs, keys, replicas=2), ValueError, "replica"),
        (lambda: allot.keys("abc"), TypeError, "list of keys"),
        (lambda: allot.keys([1.5]), TypeError, "1.5"),
        (lambda: allot.row_groups(keys), TypeError, "whole files"),
        (lambda: client.map("j", str, allot.keys([1, "1"])).wait(), allot.Error, "twice"),
        (lambda: client.map("j", str, allot.files("no/*")).wait(), allot.Error, "no file matches"),
        (
            lambda: client.map("j", str, allot.keys(["../x"]), output_dir="out").wait(),
            allot.Error,
            "cannot name an output",
        ),
        (allot.current, RuntimeError, "only in a function"),
    ]:
        with pytest.raises(error, match=reason):
            call()
    assert client.scans() == []
