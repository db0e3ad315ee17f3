"""The `allot` command, whose binary lies in this package."""

import os
import signal
import sys
from pathlib import Path

from ._errors import Error


def binary() -> Path:
    path = Path(__file__).with_name("_bin") / "allot"
    if not path.exists():
        raise Error(
            "this build of allot-client has no `allot` binary. Install that of `make wheel`"
        )
    return path


def main() -> None:
    # Python ignores these, and every COMMAND would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    # Python may have added a locale to os.environ, which would change what a COMMAND computes.
    given = [pair.partition(b"=") for pair in Path("/proc/self/environ").read_bytes().split(b"\0")]
    os.execve(binary(), ["allot", *sys.argv[1:]], {name: value for name, _, value in given if name})
