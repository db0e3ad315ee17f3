"""The client, and the two ways to get one."""

import atexit
import functools
import inspect
import os
import socket
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any, TypeVar

from . import _native
from ._calls import Caller
from ._results import Results, Run
from ._sources import PathOrUrl, Source
from ._tether import Tether
from ._values import checksum

if TYPE_CHECKING:
    from typing_extensions import Self

Input = TypeVar("Input")

# Those of `allot dev`.
DEFAULT_ENDPOINTS = "127.0.0.1:7400,127.0.0.1:7401,127.0.0.1:7402"
# As the command line reads ALLOT_INSECURE.
YES = {"1", "on", "t", "true", "y", "yes"}

OPEN: "weakref.WeakSet[Client]" = weakref.WeakSet()


class Client(_native.Connection):
    """A connection with one lease, from `connect` or `local`. Threads may share it, processes not.

    A `with` block closes it, and so do its collection as garbage and the interpreter's exit.
    """

    _endpoints: list[str]
    _state: Path
    _tether: Tether | None = None
    _is_closed = False

    @property
    def endpoints(self) -> list[str]:
        """The addresses that it has connected through, as for `allot --endpoints`."""
        return list(self._endpoints)

    def map(
        self,
        id: str,
        function: Callable[[Input], object],
        source: Source[Input],
        *,
        output_dir: PathOrUrl | None = None,
        jobs: int = 1,
        keep_going: bool = False,
        attempts: int = 5,
        version: str | None = None,
        fresh: bool = False,
        progress: bool = True,
        replicas: int | Sequence[str] = 1,
        replica: str | None = None,
    ) -> Results:
        """Has `function` called for each input of `source`, and yields each input's `Result` once.

        All processes that give the same `id` share the work, and each yields all results, in the
        order in which they were made. A later run does only what is new, changed or unfinished.
        The iteration ends only if the job is whole, and otherwise raises: `JobFailed`, if inputs
        have failed. The function may run more than once for an input, and one value counts.

        Args:
            id: The job's name.
            function: It returns bytes, or what JSON can hold. An exception fails the attempt.
            source: From `files`, `keys`, `row_groups`, `delta` or `iceberg`.
            output_dir: A folder or URL in which each value becomes a file, of any size, under its
                input's name. The function may also write that itself, at `current().output`.
            jobs: How many calls run at once. One runs in the thread that iterates, and more run in
                threads of their own.
            keep_going: Whether the rest goes on when an input has used up its attempts.
            attempts: How often the function may fail for one input.
            version: What the results mean, such as a model's name. A job that was run with another
                is refused. By default it is a lambda's code or another function's name, so a
                change inside that goes unnoticed.
            fresh: Whether to drop the job's record first, and do every input again.
            progress: Whether to draw a bar, if standard error is a terminal.
            replicas: For machines that hold different inputs: their number or their names. The job
                waits for them all, and does every input that any of them has.
            replica: This process's name in the job. It is needed with `replicas`.
        """
        check_arguments(id, function, source, jobs, attempts)
        if replica is None and replicas != 1:
            raise ValueError("with replicas, each process needs a name that lasts: give it replica")
        if output_dir is not None and not os.fspath(output_dir):
            raise ValueError("output_dir is empty")
        folder = output_dir if output_dir is None else absolute(output_dir)
        settings = {
            "id": id,
            "function": name_of(function) if version is None else str(version),
            "files": source._globs,
            "keys": source._keys,
            "row_groups": source._row_groups,
            "allow_empty": source._allow_empty,
            "hash_contents": source._hash_contents,
            "output_dir": folder and os.fspath(folder),
            "state": self._state,
            "jobs": jobs,
            "keep_going": keep_going,
            "attempts": attempts,
            "fresh": fresh,
            "replicas": replicas,
            "replica": replica or f"{socket.gethostname()}-{os.getpid()}-{os.urandom(3).hex()}",
        }
        start = functools.partial(self._job, settings, source._table, progress)
        caller = Caller(function, has_row_groups=source._row_groups is not None)
        run = Run(id, start, caller, jobs, keep_going, source._globs is None, folder)
        return Results(run)

    @contextmanager
    def _job(
        self, settings: dict[str, Any], table: bytes | None, progress: bool
    ) -> Iterator[_native.Job]:
        with ExitStack() as cleanup:
            if table is not None:
                # It has no name, so a kill leaves nothing behind.
                listing = cleanup.enter_context(tempfile.TemporaryFile())
                listing.write(table)
                listing.flush()
                settings = settings | {"files": [f"@/proc/self/fd/{listing.fileno()}"]}
            job = _native.Job(self, settings, progress)
            cleanup.callback(job.close)
            yield job

    def close(self) -> None:
        """Leaves every job and scan, and ends the lease, which frees at once whatever it holds."""
        self.__exit__(None)

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *exception: object) -> None:
        self._is_closed, hurry = True, exception[0] is KeyboardInterrupt
        try:
            self._close(hurry or bool(self._tether and self._tether.is_cut()))
        finally:
            if self._tether:
                self._tether.close(hurry)

    def __del__(self) -> None:
        # A local coordinator would otherwise still write to its folder after the script's end.
        if not self._is_closed:
            self.close()


def connect(
    endpoints: str | Sequence[str] | None = None,
    *,
    tls_dir: PathOrUrl | None = None,
    insecure: bool | None = None,
    lease: float | None = None,
    connect_timeout: float | None = None,
    request_timeout: float | None = None,
    state: PathOrUrl = ".allot",
) -> Client:
    """Connects to a cluster. Times are in seconds.

    Args:
        endpoints: Any of the coordinators, as "host:port". By default they are those in
            ALLOT_ENDPOINTS, or else those of `allot dev`.
        tls_dir: The folder with ca.crt, tls.crt and tls.key, for mutual TLS. By default it is
            ALLOT_TLS_DIR.
        insecure: Whether to allow plain text off loopback. By default it is ALLOT_INSECURE.
        lease: How long after this process's death the cluster takes back what it holds: 10.
        connect_timeout: How long it looks for a leader: 4.
        request_timeout: How long a call that waits for nothing is retried: 15.
        state: The folder in which `map` remembers the checksums of files.
    """
    if endpoints is None:
        endpoints = os.environ.get("ALLOT_ENDPOINTS", DEFAULT_ENDPOINTS)
    if insecure is None:
        insecure = os.environ.get("ALLOT_INSECURE", "").lower() in YES
    return open_client(
        endpoints.split(",") if isinstance(endpoints, str) else list(endpoints),
        Path(state).absolute(),
        None,
        tls_dir=tls_dir or os.environ.get("ALLOT_TLS_DIR"),
        insecure=insecure,
        lease=lease,
        connect_timeout=connect_timeout,
        request_timeout=request_timeout,
    )


def local(state: PathOrUrl = ".allot", *, lease: float | None = None) -> Client:
    """Connects to a coordinator on this machine, which keeps its record in the folder `state`.

    The first process to ask starts it, others share it, and it ends with the last. `lease` is as in
    `connect`.
    """
    folder = Path(state).absolute()
    tether = Tether(folder)
    try:
        return open_client([tether.address], folder, tether, lease=lease)
    except BaseException:
        tether.close(hurry=True)
        raise


def open_client(endpoints: list[str], state: Path, tether: Tether | None, **given: Any) -> Client:
    unset = dict.fromkeys(["tls_dir", "connect_timeout", "request_timeout"]) | {"insecure": False}
    client = Client(endpoints, unset | given, tether.check if tether else None)
    client._endpoints, client._state, client._tether = endpoints, state, tether
    OPEN.add(client)
    return client


@atexit.register
def close_all() -> None:
    for client in list(OPEN):
        client.close()


def check_arguments(id: str, function: object, source: object, jobs: int, attempts: int) -> None:
    if not isinstance(id, str) or not id:
        raise ValueError("the job's id must be a str that is not empty")
    if not callable(function):
        raise TypeError(f"{function!r} is no function")
    if inspect.iscoroutinefunction(function):
        raise TypeError("map cannot await a function. Call asyncio.run in a plain one")
    if not isinstance(source, Source):
        raise TypeError("the inputs must come from allot.files(GLOB), allot.keys(LIST) or the like")
    for name, count in [("jobs", jobs), ("attempts", attempts)]:
        if not 1 <= count <= 1000:
            raise ValueError(f"{name} must be from 1 to 1,000, not {count}")


def name_of(function: object) -> str:
    """It leaves out the module, which is another when a script is imported."""
    while isinstance(function, functools.partial):
        function = function.func
    if isinstance(function, FunctionType) and function.__name__ == "<lambda>":
        return f"<lambda {checksum(repr(essence(function.__code__)).encode())}>"
    return str(getattr(function, "__qualname__", type(function).__qualname__))


def essence(code: object) -> object:
    """What a lambda does, without its place in the file or in memory."""
    if isinstance(code, CodeType):
        return code.co_code, code.co_names, code.co_freevars, [*map(essence, code.co_consts)]
    return sorted(map(repr, code)) if isinstance(code, frozenset) else code


def absolute(place: PathOrUrl) -> Path | str:
    """The function may change the working folder."""
    return place if isinstance(place, str) and "://" in place else Path(place).absolute()
