"""The daemon without its socket: devices, queue, store and watchdog, started and stopped as one."""

import asyncio
import contextlib
import math
import re
import time
from collections.abc import AsyncIterator, Awaitable
from pathlib import Path

from tuned.config import Config
from tuned.daemon import gpu
from tuned.daemon.amd import AmdProbe
from tuned.daemon.device import Device
from tuned.daemon.hardware import Cpu, Hardware
from tuned.daemon.journal import Journal
from tuned.daemon.nvidia import NvidiaProbe
from tuned.daemon.probe import HostProbe, Probe
from tuned.daemon.runner import Runner
from tuned.daemon.scheduler import Scheduler
from tuned.daemon.store import Store
from tuned.daemon.watchdog import Watchdog
from tuned.errors import BadInput, Refused, StoreError, TunedError

_BEAT_S = 1
_NO_GPU_HOLDS_S = 10


class Service:
    def __init__(self, config: Config, state_dir: Path) -> None:
        self.config = config
        self.config_trouble: str | None = None
        self.started = time.monotonic()
        self.store = Store(state_dir)
        self.journal = Journal(self.store)
        self.scheduler = Scheduler()
        self.runners: dict[str, Runner] = {}
        self.probes: list[Probe] = [HostProbe(), NvidiaProbe(), AmdProbe()]
        self.watchdog = Watchdog(
            lambda: list(self.runners.values()), self.probes, self.journal, self._troubles
        )
        self.stopping = False
        self._tasks: list[asyncio.Task[None]] = []
        self._census: asyncio.Task[list[Runner]] | None = None
        self._census_expires = math.inf

    def _troubles(self) -> dict[str, str]:
        troubles = {"store": self.store.database.trouble, "config": self.config_trouble}
        return {kind: message for kind, message in troubles.items() if message}

    async def find(self, name: str, uuid: str = "", model: str = "") -> Runner:
        """Raises BadInput or Refused if there is no such device.

        Plain `cuda` is the GPU with this UUID, or else the first of this model, or else the first.
        """
        if name == "cpu":
            return self.runners[name]
        if not re.fullmatch(r"cuda(:(0|[1-9][0-9]{0,3}))?", name):
            raise BadInput(f"unknown device {name!r}: use cpu, cuda or cuda:N", "unknown_device")
        gpus = await self._gpus()
        if name == "cuda":
            facts = {runner: runner.device.hardware for runner in gpus}
            return max(gpus, key=lambda gpu: (facts[gpu].uuid == uuid, facts[gpu].model == model))
        if name not in self.runners:
            names = ", ".join(runner.device.name for runner in gpus)
            raise Refused(f"there is no {name}: the daemon sees {names}", "no_device")
        return self.runners[name]

    @property
    def has_listed_gpus(self) -> bool:
        return bool(
            self._census and self._census.done() and time.monotonic() < self._census_expires
        )

    def see_through(self, work: Awaitable[object]) -> None:
        """Finishes work that nobody waits for."""

        async def quietly() -> None:
            with contextlib.suppress(TunedError):
                await work

        self._tasks = [task for task in self._tasks if not task.done()]
        self._tasks.append(asyncio.create_task(quietly()))

    async def _gpus(self) -> list[Runner]:
        """They are listed when one is first asked for, since that takes a process with torch."""

        async def add_all() -> list[Runner]:
            try:
                found = await gpu.census()
            except Refused:
                self._census_expires = time.monotonic() + _NO_GPU_HOLDS_S
                raise
            return [self._add(gpu.Gpu(*each, self.probes)) for each in enumerate(found)]

        if self._census is None or time.monotonic() > self._census_expires:
            self._census, self._census_expires = asyncio.create_task(add_all()), math.inf
            self._census.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(self._census)

    def _add(self, hardware: Hardware) -> Runner:
        device = Device(hardware, self.store, self.journal, lambda: self.config)
        runner = self.runners[hardware.name] = Runner(device, self.scheduler, self.runners.values())
        self._tasks.append(asyncio.create_task(runner.run()))
        return runner

    async def _find_devices_of_old_jobs(self) -> None:
        for ticket in list(self.scheduler.tickets):
            try:
                await self.find(ticket.task.device)
            except Refused as error:
                result = ticket.task.unfinished("failed", str(error), error.code)
                if self.scheduler.move(ticket, "failed", result):
                    with contextlib.suppress(StoreError):
                        await self.store.finish_jobs([ticket.job])

    def wake(self) -> None:
        self.watchdog.poke()
        for runner in self.runners.values():
            runner.wake.set()

    def reconfigure(self, config: Config) -> None:
        self.config, self.config_trouble = config, None
        for runner in self.runners.values():
            runner.device.count_quarantined()
        self.wake()

    async def _beat(self) -> None:
        while True:
            self.watchdog.loop_beat = time.monotonic()
            await asyncio.sleep(_BEAT_S)

    async def _mend_store(self) -> None:
        while True:
            await asyncio.sleep(2 * _BEAT_S)
            if self.store.database.trouble:
                with contextlib.suppress(StoreError):
                    await self.store.probe()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        for probe in self.probes:
            probe.start()
        self.probes[0].sampled.wait(1)
        self.watchdog.start()
        try:
            with self.journal.listening(self.wake):
                self._add(Cpu())
                for job_id, task in self.store.unfinished_jobs().items():
                    self.scheduler.add(task, time.monotonic(), job_id).detached = True
                chores = self._beat(), self._mend_store(), self._find_devices_of_old_jobs()
                self._tasks += map(asyncio.create_task, chores)
                yield
        finally:
            self.stopping = True
            if self._census:
                self._census.cancel()
            for running in self._tasks:
                running.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            for runner in self.runners.values():
                await runner.device.supervisor.retire("the daemon is stopping")
            self.watchdog.stop()
            for probe in self.probes:
                probe.stop()
            self.store.database.close()
