"""The one owner of a device's worker: it alone starts, replaces and retires it."""

import asyncio
import time

from tuned.daemon.devices.hardware import Hardware
from tuned.daemon.store.journal import Journal
from tuned.daemon.workers.process import Assignment, Sentence, Worker, WorkerLost
from tuned.errors import Refused, TuningFailed
from tuned.orders import Check, Ready, Reply, Tune, Usage
from tuned.protocol import Fault
from tuned.units import size

_BOOT_TIMEOUT_S = 180
_BOOT_BYTES = 16 * 2**30
_BOOT_TRIES = 3
_BROKEN_FOR_S = 30
_BURST = 20
"""After this many deaths with no job finished, each restart waits as long as a broken worker."""
_WARM_JOBS = 3
_SPARE_DESCRIPTORS = 32


def backoff_s(deaths: int) -> float:
    if deaths >= _BURST:
        return _BROKEN_FOR_S
    return 0 if deaths < 2 else min(0.025 * 2.0**deaths, 2)


def leak_between(warm: Usage, now: Usage, allowed_bytes: int, threads: int) -> str | None:
    """What a worker has kept since it warmed up. `threads` is the most that a job has asked for."""
    if now.native_bytes:
        return f"{size(now.native_bytes)} of the tuner's own memory"
    if now.memory_bytes - warm.memory_bytes > allowed_bytes:
        return f"{size(now.memory_bytes - warm.memory_bytes)} of host memory"
    if now.device_bytes is not None and warm.device_bytes is not None:
        grown = now.device_bytes - warm.device_bytes
        if grown > allowed_bytes:
            return f"{size(grown)} of device memory"
    if now.descriptors - warm.descriptors > _SPARE_DESCRIPTORS:
        return f"{now.descriptors - warm.descriptors} file descriptors"
    if now.threads - warm.threads > 3 * threads + 16:
        return f"{now.threads - warm.threads} threads"
    return None


class Supervisor:
    def __init__(self, hardware: Hardware, journal: Journal) -> None:
        self._hardware = hardware
        self.device = hardware.name
        self.worker: Worker | None = None
        self.deaths = 0
        """In a row, with no order carried out between them."""
        self.broken: str | None = None
        """Why workers cannot start."""
        self._journal = journal
        self._broken_at = 0.0
        self._ready: Ready | None = None
        self._warm: Usage | None = None
        self._jobs = 0
        self._threads = 0

    @property
    def is_down(self) -> bool:
        """Whether a job would fail at once."""
        lately = time.monotonic() - self._broken_at < _BROKEN_FOR_S
        return bool((self.broken and lately) or (self.worker and self.worker.sentence))

    async def ready(self, may_be_light: bool = False) -> Ready:
        """Makes sure of a worker. Raises Refused if there is no such device, or TuningFailed."""
        await self.notice_idle_death()
        if self._ready and not self._ready.threads and not may_be_light:
            await self.retire("it can only verify")
        await self._see_off_condemned()
        if self.worker and self._ready:
            return self._ready
        if self.broken and time.monotonic() - self._broken_at < _BROKEN_FOR_S:
            raise TuningFailed(self.broken, "no_worker")
        failures, reason = 0, ""
        for _ in range(_BURST):  # one that is killed from outside each time cannot start either
            await asyncio.sleep(backoff_s(self.deaths))
            try:
                return await self._boot(may_be_light)
            except WorkerLost as lost:
                await self.record(lost, None)
                failures += lost.may_be_its_own_doing
                reason = " ".join([lost.how, *lost.output.strip().splitlines()[-1:]])
                await self._see_off_condemned()
            except OSError as error:
                failures, reason = failures + 1, f"could not be run: {error}"
            if failures >= _BOOT_TRIES:
                break
        self.broken = f"the {self.device} worker cannot start: it {reason}"
        self._broken_at = time.monotonic()
        self._journal.changed()
        raise TuningFailed(f"{self.broken}. See `gemm-tuned faults`", "no_worker")

    async def _see_off_condemned(self) -> None:
        if self.worker and self.worker.sentence:
            await asyncio.wait((self.worker.exited,), timeout=1)
            if self.worker.alive:
                raise TuningFailed(
                    f"{self.device} is wedged: its worker will not die. See `gemm-tuned health`",
                    "wedged",
                )
            self.worker = None

    async def _boot(self, may_be_light: bool) -> Ready:
        worker = Worker(self.device)
        light = self._hardware.light_environment() if may_be_light else None
        await worker.start(light or self._hardware.worker_environment())
        self.worker, self._ready, self._warm, self._jobs = worker, None, None, 0
        worker.exited.add_done_callback(lambda _: self._journal.changed())
        self._journal.note("worker started", device=self.device, pid=worker.pid)
        boot = Assignment(time.monotonic(), None, _BOOT_TIMEOUT_S, _BOOT_TIMEOUT_S, _BOOT_BYTES)
        greeting = await self._exchange(worker, None, boot)
        if isinstance(greeting, Reply):
            await self.retire("it has no device")
            raise Refused(greeting.error or "", greeting.error_code)
        self._ready, self.broken, worker.ready = greeting, None, True
        self._threads = greeting.threads
        return greeting

    async def _exchange(
        self, worker: Worker, order: Tune | Check | None, assignment: Assignment
    ) -> Ready | Reply:
        asyncio.get_running_loop().call_soon(self._journal.changed)
        try:
            return await worker.ask(order, assignment)
        except WorkerLost:
            self.deaths += 1
            if not worker.alive:
                self.worker = None
            raise

    async def ask(self, order: Tune | Check, assignment: Assignment, recycle_bytes: int) -> Reply:
        """Call `ready` first. Raises WorkerLost."""
        assert self.worker is not None
        reply = await self._exchange(self.worker, order, assignment)
        assert isinstance(reply, Reply) and reply.usage is not None
        self.deaths = 0
        self._jobs += 1
        self._threads = max(self._threads, order.mode.threads)
        if self._warm is None or self._jobs <= _WARM_JOBS:
            self._warm = reply.usage
        if (
            self._hardware.loads_lazily
            and reply.usage.memory_bytes - self._warm.memory_bytes > recycle_bytes
        ):
            await self.retire("it has loaded many kernels")
        elif leak := leak_between(self._warm, reply.usage, recycle_bytes, self._threads):
            message = f"the {self.device} worker kept {leak} between jobs, and was replaced"
            await self._journal.record(
                Fault(time=time.time(), kind="worker_leak", message=message, device=self.device)
            )
            await self.retire("it leaks")
        return reply

    async def record(self, lost: WorkerLost, order: Tune | Check | None) -> Fault:
        announced = lost.announced
        doing = f" while running {announced.candidate}" if announced.candidate else ""
        fault = Fault(
            time=time.time(),
            kind=lost.cause,
            message=f"the {self.device} worker {lost.how}{doing}",
            device=self.device,
            candidate=announced.candidate,
            phase=announced.phase,
            calls=announced.calls,
            signal=lost.signal,
            stack=lost.output,
        )
        if order:
            fault.problem, fault.mode, fault.libraries = order.problem, order.mode, order.libraries
            fault.message += f" on {order.problem}"
        await self._journal.record(fault)
        return fault

    async def notice_idle_death(self) -> None:
        worker = self.worker
        if worker and not worker.alive:
            self.worker = None
            await asyncio.shield(worker.exited)
            if worker.sentence is None or worker.sentence.cause != "cancelled":
                await self.record(worker.loss(), None)

    async def retire(self, why: str) -> None:
        """Ends the worker. It holds nothing that would be lost."""
        if (worker := self.worker) and worker.sentence is None:
            self._journal.note("worker retired", device=self.device, pid=worker.pid, why=why)
            worker.sentence = Sentence("cancelled", why, time.monotonic())
        if worker:
            worker.kill()
            await asyncio.wait((worker.exited,), timeout=2)
            if not worker.alive:
                self.worker = None
