"""Claiming the state folder and the socket, so that each has exactly one daemon."""

import contextlib
import fcntl
import os
import socket
from collections.abc import Iterator
from pathlib import Path

from tuned import launcher
from tuned.errors import BadInput, Refused


@contextlib.contextmanager
def locked(path: Path, what: str) -> Iterator[None]:
    """The kernel drops the lock however the process ends, so it is never stale."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _taken(what) from None
        yield


def _taken(what: str) -> Refused:
    message = f"a daemon is already running with {what}: use it, or run `gemm-tuned stop`"
    return Refused(message, "already_running")


@contextlib.contextmanager
def bound(path: Path, group: int | None) -> Iterator[socket.socket]:
    """A socket that only its owner, and `group`, can reach. The server makes it listen."""
    with locked(path.with_name(f"{path.name}.lock"), f"the socket {path}"):
        if path.is_socket():
            if launcher.is_listening(path):
                raise _taken(f"the socket {path}")
            path.unlink()
        elif os.path.lexists(path):
            raise BadInput(f"{path} exists and is not a socket: set GEMM_TUNED_SOCKET elsewhere")
        with socket.socket(socket.AF_UNIX) as listener:
            os.fchmod(listener.fileno(), 0o600)  # the file is created with this mode
            listener.bind(str(path))
            try:
                if group is not None:
                    os.chown(path, -1, group)
                    path.chmod(0o660)
                yield listener
            finally:
                path.unlink(missing_ok=True)
