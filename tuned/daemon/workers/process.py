"""One worker process: starting it, asking it, and knowing how it ended."""

import asyncio
import contextlib
import os
import signal
import socket
import time
from dataclasses import dataclass
from typing import Literal

import msgspec

from tuned.connection import launcher
from tuned.daemon.workers.clock import JobClock
from tuned.daemon.workers.marker import Announcement, Marker
from tuned.orders import CONTEXT_LOST, Check, Confirmed, Ready, Reply, Tune
from tuned.results import Result

Cause = Literal[
    "crash", "timeout", "overdue", "runaway", "killed", "stopped", "cancelled", "pressure"
]

_KEPT_OUTPUT = 16 * 1024
_MESSAGES: msgspec.json.Decoder[Ready | Reply | Confirmed] = msgspec.json.Decoder(
    Ready | Reply | Confirmed
)
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


@dataclass
class WorkerLost(Exception):
    cause: Cause
    how: str
    announced: Announcement
    signal: str | None
    output: str
    confirmed: Result | None = None
    """The best that it had confirmed for its order."""

    @property
    def may_be_its_own_doing(self) -> bool:
        return self.cause in ("crash", "timeout", "runaway")


@dataclass(frozen=True)
class Assignment:
    """What the watchdog holds a worker to."""

    since: float
    subject: str | None
    candidate_timeout_s: float
    timeout_s: float
    memory_bytes: int
    clock: JobClock | None = None
    """Of the job that the order is a part of."""


@dataclass(frozen=True)
class Sentence:
    cause: Cause
    why: str
    since: float


class Worker:
    def __init__(self, device: str) -> None:
        self.device = device
        self.marker = Marker()
        self.assignment: Assignment | None = None
        self.sentence: Sentence | None = None
        self.cancelled_at: float | None = None
        self.ready = False
        self._output = b""
        self._confirmed: Result | None = None
        self._loop = asyncio.get_running_loop()
        self._ended = asyncio.Event()

    async def start(self, environment: dict[str, str]) -> None:
        ours, theirs = socket.socketpair()
        self._pipe, output = os.pipe()
        inherited = (theirs.fileno(), self.marker.descriptor)
        try:
            self._process = await asyncio.create_subprocess_exec(
                *launcher.helper_command(
                    "tuned.worker", self.device, *map(str, (os.getpid(), *inherited))
                ),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=inherited,
                env=environment,
                start_new_session=True,
            )
        except OSError:
            ours.close()
            os.close(self._pipe)
            raise
        finally:
            theirs.close()
            os.close(output)
            os.close(self.marker.descriptor)
        self.pid = self._process.pid
        os.set_blocking(self._pipe, False)
        self._loop.add_reader(self._pipe, self._keep_output)
        self._reader, self._writer = await asyncio.open_connection(sock=ours, limit=2**24)
        self.exited = asyncio.create_task(self._reap())

    def _keep_output(self) -> bool:
        try:
            text = os.read(self._pipe, 2**16)
        except BlockingIOError:
            return False
        if not text:
            self._loop.remove_reader(self._pipe)
        self._output = (self._output + text)[-_KEPT_OUTPUT:]
        return bool(text)

    async def _reap(self) -> None:
        await self._process.wait()
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)  # whatever a library may have forked
        self._keep_output()
        self._loop.remove_reader(self._pipe)
        os.close(self._pipe)
        self._ended.set()
        await asyncio.sleep(0.1)  # a last message may still be on its way
        self._writer.close()

    @property
    def alive(self) -> bool:
        return self._process.returncode is None

    async def ask(self, order: Tune | Check | None, assignment: Assignment) -> Ready | Reply:
        """Sends the order, or with None waits for the greeting. Raises WorkerLost."""
        self.marker.set_cancel(False)
        self.assignment, self.cancelled_at, self._confirmed = assignment, None, None
        if order is not None:
            self._output = b""
            self._writer.write(msgspec.json.encode(order) + b"\n")
        answer = asyncio.create_task(self._read_answer())
        ended = asyncio.create_task(self._ended.wait())
        try:
            await asyncio.wait((answer, ended), return_when=asyncio.FIRST_COMPLETED)
            if ended.done() and not self.alive:
                await asyncio.wait((answer,), timeout=0.02)
            if answer.done() and not answer.exception() and self.sentence is None:
                return answer.result()
            if not (await asyncio.wait((ended,), timeout=1))[0]:
                self.condemn("crash", "broke its channel to the daemon")
                await ended
            raise self.loss()
        finally:
            self.assignment = None
            answer.cancel()
            ended.cancel()

    async def _read_answer(self) -> Ready | Reply:
        """Raises if the channel ends, or holds anything else."""
        while isinstance(message := _MESSAGES.decode(await self._reader.readline()), Confirmed):
            self._confirmed = message.result
        return message

    def loss(self) -> WorkerLost:
        code = self._process.returncode or 0
        name = signal.Signals(-code).name if -code in tuple(signal.Signals) else None
        output = self._output.decode(errors="replace")
        cause: Cause
        if self.sentence:
            cause, how = self.sentence.cause, self.sentence.why
        elif -code in _FROM_OUTSIDE:
            cause, how = "killed", f"was killed from outside ({name})"
        elif code == CONTEXT_LOST:
            said = output.strip().rpartition("\n")[2]
            cause, how = "crash", f"lost its GPU context ({said})"
        else:
            cause, how = "crash", f"crashed ({name})" if name else f"exited with status {code}"
        return WorkerLost(cause, how, self.marker.read(), name, output, self._confirmed)

    def cancel(self) -> None:
        self.marker.set_cancel(True)
        self.cancelled_at = time.monotonic()

    # The rest may be called from the watchdog's thread.

    def condemn(self, cause: Cause, why: str) -> None:
        """SIGABRT makes the worker print its stacks. The watchdog follows up with `kill`."""
        if self.sentence is None:
            self.sentence = Sentence(cause, why, time.monotonic())
            self._signal(signal.SIGABRT)
            self._signal(signal.SIGCONT)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def abandon(self) -> None:
        """Stops waiting for a process that will not die."""
        self._loop.call_soon_threadsafe(self._ended.set)

    def _signal(self, number: int) -> None:
        if self.alive:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)
