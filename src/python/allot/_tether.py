"""Finds or starts the coordinator of a state folder, and keeps it alive.

That is a process of the `allot` binary, which lives while any connection to its Unix socket does.
The socket's name is abstract, so no file outlives it. Whoever binds it starts the coordinator.
"""

import errno
import os
import select
import socket
import subprocess
import threading
import weakref
from contextlib import suppress
from pathlib import Path

from ._command import binary
from ._errors import Error, of_kind

SOCKETS: "weakref.WeakSet[socket.socket]" = weakref.WeakSet()


def new_socket() -> socket.socket:
    made = socket.socket(socket.AF_UNIX)
    made.settimeout(None)
    SOCKETS.add(made)
    return made


def close_copies() -> None:
    """A child that outlives its parent must not keep the coordinator, and the dead lease, alive."""
    for copy in list(SOCKETS):
        copy.close()


os.register_at_fork(after_in_child=close_copies)


def is_passed_on(variable: str) -> bool:
    """Settings that are meant for a cluster must not reach the coordinator."""
    return variable == "ALLOT_LOG" or not variable.startswith("ALLOT_")


class Tether:
    def __init__(self, state: Path) -> None:
        # No job of `allot run` has a folder that begins with a dot.
        self.folder = state / ".local"
        self.folder.mkdir(parents=True, exist_ok=True)
        found = self.folder.stat()
        name = f"\0allot-local-{found.st_dev}-{found.st_ino}"
        self.address = ""
        while not self.address:
            self.socket = new_socket()
            has_started = False
            # A coordinator that is ending takes no connection, and the next try starts another.
            with suppress(ConnectionError):
                has_started = self.start_unless_there(name)
                self.address = self.socket.recv(1024).decode().strip()
            if not self.address:
                self.socket.close()
                if has_started:
                    raise Error(f"the local coordinator did not start: {self.last_words()}")

    def start_unless_there(self, name: str) -> bool:
        """Connects, and returns whether it had to start the coordinator."""
        with new_socket() as listener:
            try:
                listener.bind(name)
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
                self.socket.connect(name)
                return False
            listener.listen(socket.SOMAXCONN)
            self.socket.connect(name)
            with (self.folder / "log").open("w") as log:
                # In a session of its own it outlives Ctrl-C, and can take the tasks back.
                process = subprocess.Popen(
                    [binary(), "tethered", self.folder],
                    stdin=listener.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=log,
                    env={name: value for name, value in os.environ.items() if is_passed_on(name)},
                    start_new_session=True,
                )
        threading.Thread(target=process.wait, daemon=True).start()
        return True

    def is_cut(self) -> bool:
        """After its address the coordinator sends nothing, so anything to read is its end."""
        if self.socket.fileno() < 0:
            return False
        poll = select.poll()
        poll.register(self.socket, select.POLLIN)
        return bool(poll.poll(0))

    def check(self) -> None:
        """A client would otherwise wait for ever for the coordinator to come back."""
        if self.is_cut():
            why = f"the local coordinator has stopped: {self.last_words()}. Run it again to go on"
            raise of_kind("Unavailable", why)

    def close(self, hurry: bool) -> None:
        """If no other process needs the coordinator, this waits until it has left its folder."""
        with self.socket, suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)
            if not hurry:
                self.socket.recv(1)

    def last_words(self) -> str:
        with suppress(OSError, IndexError):
            lines = (self.folder / "log").read_text(errors="replace").splitlines()
            return lines[-1].removeprefix("error: ")
        return "it was killed"
