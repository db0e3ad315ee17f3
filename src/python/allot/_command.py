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
    os.execv(binary(), ["allot", *sys.argv[1:]])
