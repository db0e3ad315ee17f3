"""The exceptions, and the text of a task's failure."""

import re
import traceback
from collections.abc import Sequence
from dataclasses import dataclass

# The cluster cuts off the rest.
KEPT_ERROR_BYTES = 1024

# The code that `map` shares with `allot run` words its advice for that.
ARGUMENTS = {
    "--allow-empty": "allow_empty=True",
    "--attempts": "attempts",
    "--fresh": "fresh=True",
    "--keep-going": "keep_going",
    "--output-dir": "output_dir",
    "--replicas": "replicas",
}


class Error(Exception):
    """The base of Allot's exceptions. `kind` names the cause for programs, as in "too_large"."""

    kind = "other"


class Unavailable(Error):
    """No coordinator answered in time. If `kind` is "outcome_unknown", the call may have acted."""


class NotFound(Error):
    """There is no such scan or move."""


class AlreadyExists(Error):
    """The scan's id is in use."""


class LeaseExpired(Error):
    """The lease that held the ref or move has ended, so others may have been let in."""


class TimedOut(Error):
    """A ref or move was not granted in time. The message names who was in its way."""


class Incomplete(Error):
    """A scan or job has ended early. What it has yielded is not the whole answer."""


class ScanCancelled(Incomplete):
    """Somebody has cancelled it."""


class ScanFailed(Incomplete):
    """It has failed."""


@dataclass(frozen=True)
class Failure:
    """An input that has used up its attempts."""

    name: str
    row_groups: range | None
    error: str
    """Why its last attempt failed. For an exception, that is the traceback."""


class JobFailed(ScanFailed):
    """A job of `map` is not whole. `failures` has the inputs that have used up their attempts."""

    kind = "scan_failed"
    failures: Sequence[Failure] = ()


CLASSES: dict[str, type[Error]] = {
    "unavailable": Unavailable,
    "outcome_unknown": Unavailable,
    "not_found": NotFound,
    "already_exists": AlreadyExists,
    "lease_expired": LeaseExpired,
    "timed_out": TimedOut,
    "scan_cancelled": ScanCancelled,
    "scan_failed": ScanFailed,
}


def of_kind(kind: str, message: str) -> Error:
    """`kind` is spelt as in Rust."""
    kind = re.sub(r"(?<=.)(?=[A-Z])", "_", kind).lower()
    message = re.sub(r"(?<= )--[a-z-]+", lambda flag: ARGUMENTS.get(flag[0], flag[0]), message)
    error = CLASSES.get(kind, Error)(message)
    error.kind = kind
    return error


def full_traceback(error: BaseException) -> str:
    text = "".join(traceback.format_exception(error)).rstrip()
    return text.encode(errors="backslashreplace").decode()


def short_traceback(error: BaseException) -> str:
    """As much as the cluster keeps: the innermost calls, and the start of the exception's text."""
    whole = full_traceback(error).encode()
    if len(whole) <= KEPT_ERROR_BYTES:
        return whole.decode()
    last = "".join(traceback.format_exception_only(error)).strip().encode(errors="backslashreplace")
    start = whole.rfind(last) if last in whole else len(whole)
    last, gap = last[: KEPT_ERROR_BYTES // 2], b"...\n"
    calls = whole[:start][-(KEPT_ERROR_BYTES - len(last) - len(gap)) :]
    return (gap + calls.partition(b"\n")[2] + last).decode(errors="ignore")
