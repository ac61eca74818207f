"""The daemon without its socket: devices, queue, store and watchdog, started and stopped as one."""

import asyncio
import contextlib
import re
import time
from collections.abc import AsyncIterator
from pathlib import Path

from tuned.config import Config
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
from tuned.errors import BadInput, Refused, StoreError

_BEAT_S = 1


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

    def _troubles(self) -> dict[str, str]:
        troubles = {"store": self.store.database.trouble, "config": self.config_trouble}
        return {kind: message for kind, message in troubles.items() if message}

    def runner(self, name: str) -> Runner:
        """Raises BadInput or Refused if there is no such device."""
        if re.fullmatch(r"cuda(:\d+)?", name):
            raise Refused("this version has no GPU backend: use --device cpu", "no_device")
        if name not in self.runners:
            raise BadInput(f"unknown device {name!r}: use cpu", "unknown_device")
        return self.runners[name]

    def _add(self, hardware: Hardware) -> None:
        device = Device(hardware, self.store, self.journal, lambda: self.config)
        runner = self.runners[hardware.name] = Runner(
            device, self.scheduler, lambda: (device.name,)
        )
        self._tasks.append(asyncio.create_task(runner.run()))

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
                self._tasks += map(asyncio.create_task, (self._beat(), self._mend_store()))
                yield
        finally:
            self.stopping = True
            for running in self._tasks:
                running.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            for runner in self.runners.values():
                await runner.device.supervisor.retire("the daemon is stopping")
            self.watchdog.stop()
            for probe in self.probes:
                probe.stop()
            self.store.database.close()
