"""What `map` returns: the iteration that drives a job, and its results."""

import contextvars
import json
import logging
import os
import re
import textwrap
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _native, _values
from ._calls import Caller, key_of
from ._errors import Error, Failure, JobFailed

if TYPE_CHECKING:
    from typing_extensions import Self

# After a call, its result is awaited for this share of its time, and for so many seconds at most.
PATIENCE_SHARE = 0.2
MOST_PATIENCE = 1.0
# The message names the rest without their tracebacks.
MOST_SHOWN_TRACEBACKS = 20
TOO_LARGE = re.compile(r"its output (has|of) \d+ bytes")


@dataclass(frozen=True)
class Result:
    """The one result that counts for an input, or for some of its row groups."""

    name: str
    """The input's name in the job."""
    input: Any
    """Its key, path or URL. None for a file that only another replica holds."""
    row_groups: range | None
    output: Path | str | None
    """The path or URL of its file in `output_dir`. It is there, if its maker shares that."""
    replica: str
    """The process that made it."""
    kept: bool
    """Whether it was there already when the job was last resumed."""
    _commit: bytes = field(repr=False)

    @cached_property
    def value(self) -> Any:
        """What the function returned. If that is the output, it is read on first use."""
        if self.output is None:
            return _values.from_commit(self._commit)
        remark = json.loads(self._commit)["remark"]
        if remark.startswith(_values.OWN_FILE):
            return _values.from_remark(remark)
        try:
            if isinstance(self.output, str):
                return _values.from_file(_native.fetch_output(self.output), remark)
            return _values.from_file(self.output.read_bytes(), remark)
        except (OSError, _values.UnfitValue) as error:
            raise Error(f"cannot read {self.output}, which {self.replica} made: {error}") from None


class Results(Iterator[Result]):
    """The results of `Client.map`. The job runs while you iterate over them.

    This process leaves the job when the iteration is dropped or closed, as at the end of a `with`
    block. Its tasks go back to the others, or to the next run.
    """

    def __init__(self, run: "Run") -> None:
        self._id, self._run, self._steps, self._process = run.id, run, run.steps(), os.getpid()
        self._was_used = self._is_whole = self._has_ended = False

    def __next__(self) -> Result:
        # A generator that was interrupted would look like one that is done.
        if self._has_ended and not self._is_whole:
            raise Error(f"this iteration over job {self._id!r} was cut short. Call map again")
        self._was_used = True
        try:
            return next(self._steps)
        except BaseException as end:
            self._has_ended, self._is_whole = True, isinstance(end, StopIteration)
            raise

    def wait(self) -> None:
        """Runs the job to its end, and drops the results that are left."""
        for _ in self:
            pass

    def close(self) -> None:
        """Leaves the job. Calls that are under way in other threads end there, and do not count."""
        self._was_used = self._has_ended = True
        if self._run.job:
            self._run.job.close()
        # It is running in another thread, or has called this one. It then raises there.
        with suppress(ValueError):
            self._steps.close()

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._was_used or exception[0] is not None:
            self.close()

    def __del__(self) -> None:
        if not self._was_used and self._process == os.getpid():
            advice = "Iterate over what map returns, or call its wait()"
            warnings.warn(f"job {self._id!r} was never run. {advice}", RuntimeWarning, stacklevel=2)


@dataclass
class Run:
    """This process's part in a job."""

    id: str
    start: Callable[[], AbstractContextManager[_native.Job]]
    caller: Caller
    jobs: int
    keep_going: bool
    has_keys: bool
    output_dir: Path | str | None
    interruptions: list[BaseException] = field(default_factory=list)
    job: _native.Job | None = None

    def steps(self) -> Generator[Result, None, None]:
        with self.start() as job:
            self.job = job
            for _ in range(self.jobs if self.jobs > 1 else 0):
                serve = contextvars.copy_context().run
                threading.Thread(target=serve, args=(self.serve, job), daemon=True).start()
            patience = 0.0
            while (batch := job.next_results(patience)) is not None:
                for committed in batch:
                    yield self.result(*committed)
                patience = 0.0
                if self.jobs == 1 and (request := job.take_request()):
                    began = time.monotonic()
                    self.caller.serve(request)
                    patience = min((time.monotonic() - began) * PATIENCE_SHARE, MOST_PATIENCE)
            if self.interruptions:
                raise self.interruptions[0]
            report = job.report()
        if (resumed := report["resumption"]) and resumed["gone_parts"]:
            logging.getLogger("allot").warning(
                "job %r has dropped the results of %d inputs that are gone, such as %r",
                *(self.id, resumed["gone_parts"], resumed["gone_names"][0]),
            )
        if report["state"] != "done":
            raise self.failure(report)

    def serve(self, job: _native.Job) -> None:
        try:
            while request := job.next_request():
                self.caller.serve(request)
        except BaseException as interruption:  # noqa: BLE001 - The iteration raises it.
            self.interruptions.append(interruption)
            job.close()

    def result(self, input: "_native._Input", commit: bytes, replica: str, kept: bool) -> Result:
        name, checksum, place, begin, end = input
        given: object = place
        if self.has_keys:
            given = key_of(name, checksum)
        elif place and place.startswith("/"):
            given = Path(place)
        output = self.output_dir
        if output is not None:
            file = json.loads(commit)["file"]
            output = output / file if isinstance(output, Path) else f"{output.rstrip('/')}/{file}"
        return Result(name, given, self.row_groups(begin, end), output, replica, kept, commit)

    def row_groups(self, begin: int, end: int) -> range | None:
        return range(begin, end) if self.caller.has_row_groups else None

    def failure(self, report: dict[str, Any]) -> JobFailed:
        failures = [
            Failure(
                task["part"],
                self.row_groups(task["begin"], task["end"]),
                self.caller.tracebacks.get(task["error"], task["error"]),
            )
            for task in report["failed_tasks"]
        ]
        done, tasks = report["committed_tasks"], report["tasks"]
        lines = [
            f"job {self.id!r} is not whole: {done} done and {len(failures)} failed, of {tasks}"
        ]
        for position, failure in enumerate(failures):
            groups = f", row groups {list(failure.row_groups)}" if failure.row_groups else ""
            shown = failure.error.splitlines()
            shown = shown if position < MOST_SHOWN_TRACEBACKS else shown[-1:]
            lines += [
                f"failed: {failure.name!r}{groups}",
                textwrap.indent("\n".join(shown), "    "),
            ]
        if any(TOO_LARGE.match(failure.error) for failure in failures):
            lines.append("A value that becomes a file in an output_dir may have any size.")
        if not failures or (self.keep_going and done + len(failures) < tasks):
            lines.append(report["error"])
        elif done + len(failures) < tasks:
            lines.append("With keep_going=True, a failed input does not stop the rest.")
        error = JobFailed(printable("\n".join([*lines, "Run it again to go on."])))
        error.failures = failures
        return error


def printable(text: str) -> str:
    """An input's error must not drive the terminal."""
    return re.sub(r"[\0-\x08\x0b-\x1f\x7f-\x9f]", lambda it: repr(it[0])[1:-1], text)
