"""Runs a function once for each of many inputs, resumably and on many machines.

    import allot

    with allot.local() as client:  # or allot.connect(), for a cluster
        for result in client.map("sizes", os.path.getsize, allot.files("in/*.jsonl")):
            print(result.name, result.value)

Run it again and it goes on where it stopped. Run it in more processes and they share the work.
Below `Client.map` are scans, replicas, tasks, refs and moves, which `Client` leads to.
"""

import pkgutil

from . import _native
from ._calls import Call, current
from ._client import Client, connect, local
from ._errors import (
    AlreadyExists,
    Error,
    Failure,
    Incomplete,
    JobFailed,
    LeaseExpired,
    NotFound,
    ScanCancelled,
    ScanFailed,
    TimedOut,
    Unavailable,
)
from ._native import Hold, Replica, Scan, Task
from ._records import Commit, Part, TaskRange
from ._results import Result, Results
from ._sources import RowGroups, Source, delta, files, iceberg, keys, row_groups

# Code that is generated from the .proto files is `allot.v1`, in another folder.
__path__ = pkgutil.extend_path(__path__, __name__)
__version__ = _native.VERSION

__all__ = [
    "AlreadyExists",
    "Call",
    "Client",
    "Commit",
    "Error",
    "Failure",
    "Hold",
    "Incomplete",
    "JobFailed",
    "LeaseExpired",
    "NotFound",
    "Part",
    "Replica",
    "Result",
    "Results",
    "RowGroups",
    "Scan",
    "ScanCancelled",
    "ScanFailed",
    "Source",
    "Task",
    "TaskRange",
    "TimedOut",
    "Unavailable",
    "connect",
    "current",
    "delta",
    "files",
    "iceberg",
    "keys",
    "local",
    "row_groups",
]

# Tracebacks and pickles then have the names that last.
for _name in __all__:
    if globals()[_name].__module__ != __name__:
        globals()[_name].__module__ = __name__
