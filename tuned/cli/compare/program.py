"""Running the user's program many times, each time with the same input, and timing it."""

import contextlib
import os
import select
import signal
import stat
import subprocess
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from typing import IO

from tuned.cli.output import complain
from tuned.errors import BadInput, TunedError
from tuned.units import size

MOST_INPUT_BYTES = 2**30
_INPUT_WAIT_S = 2
_CHUNK_BYTES = 2**16
_LAST_BYTES = 2000
"""Of the program's stderr, to show if it fails."""
_END_S = 5
"""How long an interrupted program has to end, before it is killed."""
_ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """The first signal that would end this process raises Interrupted instead."""
    heard: list[int] = []

    def interrupt(number: int, _: object) -> None:
        heard.append(number)
        if len(heard) == 1:  # a second one must not cut the program's end short
            raise Interrupted(number)

    numbers = [each for each in _ENDING if signal.getsignal(each) is not signal.SIG_IGN]
    before = {number: signal.signal(number, interrupt) for number in numbers}
    before[signal.SIGCHLD] = signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # or statuses are lost
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def repeatable_input() -> Iterator[int | None]:
    """A file with what stdin holds, or None if there is no input. A terminal has none."""
    try:
        kind = os.fstat(0).st_mode
    except OSError:
        kind = stat.S_IFCHR
    if stat.S_ISREG(kind):
        yield 0
    elif not (stat.S_ISFIFO(kind) or stat.S_ISSOCK(kind)):
        yield None
    elif not select.select([0], [], [], _INPUT_WAIT_S)[0]:
        complain(
            f"Nothing came on stdin within {_INPUT_WAIT_S} s, so the program gets no input. "
            "If it needs some, give it a file with `< FILE`."
        )
        yield None
    else:
        with tempfile.TemporaryFile() as copy:
            _copy_stdin(copy)
            yield copy.fileno()


def _copy_stdin(copy: IO[bytes]) -> None:
    while chunk := os.read(0, _CHUNK_BYTES):
        if copy.tell() == 0:
            complain("Reading stdin to its end, so that every run gets the same input")
        if copy.tell() + len(chunk) > MOST_INPUT_BYTES:
            raise BadInput(
                f"stdin has more than the {size(MOST_INPUT_BYTES)} that can be kept from a pipe: "
                "put it in a file, and give that with `< FILE`"
            )
        copy.write(chunk)
    copy.seek(0)


class Program:
    def __init__(self, command: list[str], stdin: int | None) -> None:
        self._command, self._stdin = command, stdin
        self._input_begins = 0 if stdin is None else os.lseek(stdin, 0, os.SEEK_CUR)

    def run(self, environment: Mapping[str, str], title: str) -> float:
        """Returns the seconds from its start to its exit. Raises TunedError if it fails."""
        if self._stdin is not None:
            os.lseek(self._stdin, self._input_begins, os.SEEK_SET)
        began = time.monotonic()
        try:
            # In a session of its own, so that all of its processes can be ended together.
            process = subprocess.Popen(
                self._command,
                env=environment,
                stdin=subprocess.DEVNULL if self._stdin is None else self._stdin,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                bufsize=0,
                start_new_session=True,
            )
        except OSError as error:
            raise BadInput(f"cannot run {self._command[0]}: {error.strerror}") from None
        last: deque[int] = deque(maxlen=_LAST_BYTES)
        try:
            # A process that it leaves behind may hold the pipe open, so only the exit is awaited.
            reader = threading.Thread(target=_keep_end, args=(process.stderr, last), daemon=True)
            reader.start()
            status = process.wait()
        except Interrupted as interruption:
            _end(process, interruption.number)
            raise
        seconds = time.monotonic() - began
        if status != 0:
            reader.join(1)
            raise TunedError(_failure(title, status, bytes(last.copy())), "program_failed")
        return seconds


def _keep_end(pipe: IO[bytes], last: deque[int]) -> None:
    with pipe:
        while chunk := pipe.read(_CHUNK_BYTES):
            last.extend(chunk[-_LAST_BYTES:])


def _end(process: subprocess.Popen[bytes], number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_END_S)
        os.killpg(process.pid, signal.SIGKILL)


def _failure(title: str, status: int, said: bytes) -> str:
    how = f"exited with status {status}"
    if status < 0:
        how = f"died of signal {-status} ({signal.strsignal(-status)})"
    message = f"the program {how} in {title}, so there is nothing to compare."
    lines = said.decode(errors="replace").strip().splitlines()
    return "\n  ".join([f"{message} Its stderr ended with:", *lines]) if lines else message
