"""The daemon without its socket: devices, queue, store and watchdog, started and stopped as one."""

import asyncio
import contextlib
import functools
import math
import re
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from tuned.config import Config
from tuned.daemon.chores import Chores
from tuned.daemon.devices import gpu
from tuned.daemon.devices.amd import AmdProbe
from tuned.daemon.devices.hardware import Cpu, Hardware
from tuned.daemon.devices.nvidia import NvidiaProbe
from tuned.daemon.devices.probe import HostProbe, Probe
from tuned.daemon.queue.runner import Runner
from tuned.daemon.queue.scheduler import Scheduler
from tuned.daemon.store.journal import Journal
from tuned.daemon.store.pauses import Pauses
from tuned.daemon.store.records import Store
from tuned.daemon.upgrade import Installation
from tuned.daemon.watchdog.assess import EVENT_HOLDS_S
from tuned.daemon.watchdog.roster import Roster
from tuned.daemon.watchdog.thread import Watchdog
from tuned.daemon.workers.device import Device
from tuned.errors import BadInput, Refused, StoreError
from tuned.machine import paths
from tuned.protocol import Activity, Job

_BEAT_S = 1
_NO_GPU_HOLDS_S = 10


class Service:
    def __init__(
        self, config: Config, state_dir: Path, claim: Callable[[], object] = lambda: None
    ) -> None:
        """`claim` makes sure that the state folder exists and is this daemon's."""
        self.config = config
        self.config_trouble: str | None = None
        self.started = time.monotonic()
        self.installation = Installation()
        self._events: dict[str, tuple[str, float]] = {}
        """By kind, the latest message and its time."""
        self.store = Store(state_dir, claim, functools.partial(self._note, "bad_row"))
        self._replacements = 0
        self.journal = Journal(self.store)
        self.scheduler = Scheduler()
        self.runners: dict[str, Runner] = {}
        self.probes: list[Probe] = [HostProbe(), NvidiaProbe(), AmdProbe()]
        self.watchdog = Watchdog(
            lambda: list(self.runners.values()), self.probes, self.journal, self._troubles
        )
        self.activity = Activity()
        """What programs have reported since the start."""
        self.roster = Roster(Pauses(state_dir))
        self.stopping = False
        self.chores = Chores(functools.partial(self._note, "task_died"))
        self._census: asyncio.Task[list[Runner]] | None = None
        self._census_expires = math.inf

    def _note(self, kind: str, message: str) -> None:
        self._events[kind] = message, time.monotonic()
        self.watchdog.poke()

    def _troubles(self) -> dict[str, str]:
        troubles = {"store": self.store.database.trouble, "config": self.config_trouble}
        for kind, (message, when) in self._events.copy().items():
            if time.monotonic() - when < EVENT_HOLDS_S:
                troubles[kind] = message
        return {kind: paths.shown(message) for kind, message in troubles.items() if message}

    async def find(self, name: str, uuid: str = "", model: str = "") -> Runner:
        """Raises BadInput or Refused if there is no such device.

        A bare `cuda` is the GPU with this UUID, or else the first of this model, or else the first.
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

    async def _gpus(self) -> list[Runner]:
        """They are listed when one is first asked for, since that takes a process with torch."""

        async def add_all() -> list[Runner]:
            try:
                found = await gpu.census()
                return [self._add(gpu.Gpu(*each, self.probes)) for each in enumerate(found)]
            except Exception:
                self._census_expires = time.monotonic() + _NO_GPU_HOLDS_S
                raise

        if self._census is None or time.monotonic() > self._census_expires:
            self._census, self._census_expires = asyncio.create_task(add_all()), math.inf
            self._census.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(self._census)

    def _add(self, hardware: Hardware) -> Runner:
        if hardware.name in self.runners:  # by a census that then broke
            return self.runners[hardware.name]
        device = Device(hardware, self.store, self.journal, lambda: self.config)
        runner = self.runners[hardware.name] = Runner(device, self.scheduler, self.runners.values())
        self.chores.keep(f"the queue of {hardware.name}", runner.run)
        return runner

    async def _find_devices_of_old_jobs(self) -> None:
        for ticket in list(self.scheduler.tickets):
            try:
                await self.find(ticket.task.device)
            except (BadInput, Refused) as error:
                result = ticket.task.unfinished("failed", str(error), error.code)
                if ticket.state != "queued":  # cancelled meanwhile
                    continue
                with contextlib.suppress(StoreError):  # first, or for a moment it is nowhere
                    await self.store.finish_jobs([Job(ticket.id, "failed", result.problem, result)])
                self.scheduler.move(ticket, "failed", result)

    def wake(self) -> None:
        self.watchdog.poke()
        for runner in self.runners.values():
            runner.wake.set()

    def count_quarantined(self) -> None:
        for runner in self.runners.values():
            runner.device.count_quarantined()

    def reconfigure(self, config: Config) -> None:
        self.config, self.config_trouble = config, None
        self.count_quarantined()
        self.wake()

    async def _beat(self) -> None:
        while True:
            self.watchdog.loop_beat = time.monotonic()
            self.roster.drop_the_gone()
            await asyncio.sleep(_BEAT_S)

    async def _tend_store(self) -> None:
        database = self.store.database
        while True:
            await asyncio.sleep(_BEAT_S)
            with contextlib.suppress(StoreError):  # it is the database's trouble by then
                database.look()
                if database.trouble:
                    await self.store.probe()
                if (replacements := database.replacements) != self._replacements:
                    await self._move_in()
                    self._replacements = replacements

    async def _move_in(self) -> None:
        """A store that has taken the old one's place knows nothing of the jobs in the queue."""
        self._note("store_replaced", f"{self.store.database.path} was deleted or replaced")
        # A running job's last write may be on its way already, and must stay the last.
        await self.store.add_jobs(
            {t.id: t.task for t in self.scheduler.tickets if t.state == "queued"}
        )
        self.count_quarantined()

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
                self.chores.keep("the heartbeat", self._beat)
                self.chores.keep("the store's upkeep", self._tend_store)
                self.chores.keep("the resuming of jobs", self._find_devices_of_old_jobs)
                yield
        finally:
            self.stopping = True
            if self._census:
                self._census.cancel()
            await self.chores.cancel()
            for runner in self.runners.values():
                await runner.device.supervisor.retire("the daemon is stopping")
            self.watchdog.stop()
            for probe in self.probes:
                probe.stop()
            self.store.database.close()
