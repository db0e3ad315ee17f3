"""Calls the user's function for one request, and answers that."""

import os
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from . import _values
from ._errors import full_traceback, short_traceback
from ._native import Request
from ._sources import RowGroups

# Past so many, a failure has only the part of its traceback that the cluster keeps.
MOST_FULL_TRACEBACKS = 1000

CURRENT: ContextVar["Call"] = ContextVar("allot.current")


class Call:
    """One attempt at an input, as `current()` gives it to the function."""

    def __init__(self, request: Request) -> None:
        self._request, self._process, self._owes_output = request, os.getpid(), False

    @property
    def name(self) -> str:
        """The input's name."""
        return self._request.input[0]

    @property
    def output(self) -> Path:
        """Where to write the output, in a job with an `output_dir`. Whoever asks must write it."""
        if (path := self._request.output) is None:
            raise RuntimeError("the job has no output_dir")
        self._owes_output = True
        return path

    @property
    def token(self) -> int:
        """Names this attempt. It is higher for every later one in the cluster."""
        return self._request.token

    @property
    def is_wanted(self) -> bool:
        """False once the value would be dropped, as after a cancel. A long call may then return."""
        return self._request.is_wanted


def current() -> Call:
    """The attempt that `map` has called this function for."""
    call = CURRENT.get(None)
    # A pool's worker would keep the call under which it was forked.
    if call is None or call._process != os.getpid():
        raise RuntimeError(
            "current() works only in a function that map has called, in that thread and process"
        )
    return call


def key_of(name: str, checksum: str) -> str | int:
    return int(name) if checksum == "int" else name


class Caller:
    def __init__(self, function: Callable[[Any], object], has_row_groups: bool) -> None:
        self.function, self.has_row_groups = function, has_row_groups
        # By the short form.
        self.tracebacks: dict[str, str] = {}

    def serve(self, request: Request) -> None:
        """What is no `Exception`, such as Ctrl-C, is raised on, and the request unanswered."""
        call = Call(request)
        outer = CURRENT.set(call)
        try:
            answer = encode(self.function(self.argument(request)), call)
        except _values.UnfitValue as error:
            request.fail(str(error))
        except Exception as error:  # noqa: BLE001 - Any of them fails the attempt.
            # This frame is of no interest.
            error = error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)
            short = short_traceback(error)
            if len(self.tracebacks) < MOST_FULL_TRACEBACKS:
                self.tracebacks[short] = full_traceback(error)
            request.fail(short)
        else:
            request.succeed(*answer)
        finally:
            CURRENT.reset(outer)

    def argument(self, request: Request) -> object:
        (name, checksum, _, begin, end), path = request.input, request.path
        if path is None:
            return key_of(name, checksum)
        return RowGroups(path, range(begin, end)) if self.has_row_groups else path


def encode(value: object, call: Call) -> tuple[bytes, str | None]:
    output = call._request.output
    if output is None:
        return _values.to_commit(value), None
    if os.path.lexists(output):
        return b"", _values.to_remark(value)
    if call._owes_output:
        raise _values.UnfitValue(
            "the function asked for current().output, and wrote no file of that very name. "
            "Give an open file to a library that adds an extension"
        )
    return _values.to_file(value)
