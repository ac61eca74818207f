"""One device as the daemon sees it: its environment, its worker, and what it can take on."""

import contextlib
import time
from collections.abc import Callable, Iterator

import msgspec

from tuned.config import Config
from tuned.daemon.devices.hardware import Hardware, most_scratch_bytes
from tuned.daemon.store.journal import Journal
from tuned.daemon.store.records import Store
from tuned.daemon.store.task import Task
from tuned.daemon.workers.supervisor import Supervisor
from tuned.errors import StoreError
from tuned.orders import Ready
from tuned.protocol import Ban
from tuned.results import (
    Environment,
    Mode,
    Result,
    digest,
    fingerprint_of,
    key_of,
    largest_of,
    subject_of,
)
from tuned.units import size

_SEARCHES = 4
"""What a job may come to: its problem, two edges of a bucket, and once more on a busy device."""
_LEAST_SLACK = 128 * 2**20
_GPU_LIBRARY_BYTES = 4 * 2**30
"""Of kernels, which are read in as they are first used."""


class Device:
    def __init__(
        self, hardware: Hardware, store: Store, journal: Journal, config: Callable[[], Config]
    ) -> None:
        self.hardware = hardware
        self.name = hardware.name
        self.store = store
        self.journal = journal
        self.supervisor = Supervisor(hardware, journal)
        self._config = config
        # Remembered, so that stored results are served without starting a worker.
        self._ready = store.known_device(self.name, hardware.stamp())
        self._light: Ready | None = None
        self._loaded: Environment | None = None
        self.quarantined: tuple[str, ...] = ()
        self.count_quarantined()

    @property
    def config(self) -> Config:
        return self._config()

    @property
    def environment(self) -> Environment | None:
        """None until a worker has run here."""
        ready = self._ready
        return self.hardware.environment(ready.environment, self.config) if ready else None

    @property
    def likely_environment(self) -> Environment | None:
        """Until then, what a light worker expects of torch, without having imported it."""
        ready = self._ready or self._light
        return self.hardware.environment(ready.environment, self.config) if ready else None

    async def learn_environment(self) -> Environment:
        """Starts a worker, if there is none, and takes its word. Only the runner calls this."""
        if self._loaded and self._loaded != self.environment:
            await self.supervisor.retire("its libraries have changed")
        ready = await self.supervisor.ready()
        if ready != self._ready:
            self._ready = ready
            with contextlib.suppress(StoreError):  # it only saves time
                await self.store.remember_device(self.name, self.hardware.stamp(), ready)
            self.count_quarantined()
        self._loaded = self.hardware.environment(ready.environment, self.config)
        return self._loaded

    async def prepare(self, task: Task, only_verifies: bool) -> tuple[Environment, Mode]:
        if only_verifies and task.mode.threads:
            ready = await self.supervisor.ready(may_be_light=True)
            if not ready.threads:
                self._light = ready
                environment = self.hardware.environment(ready.environment, self.config)
                if environment == self.likely_environment:
                    return environment, self.hardware.resolve(task.mode, ready, self.config)
        environment = await self.learn_environment()
        return environment, self.resolve(task.mode)

    def resolve(self, mode: Mode) -> Mode:
        return self.hardware.resolve(mode, self._ready, self.config) if self._ready else mode

    def stored(self, task: Task) -> Result | None:
        if (environment := self.likely_environment) is None:
            return None
        fingerprint = fingerprint_of(environment, self.resolve(task.mode))
        return self.store.result(key_of(fingerprint, task.subject))

    def to_revisit(self) -> Iterator[Result]:
        environment = self.likely_environment
        return self.store.to_revisit(environment) if environment else iter(())

    def stamped(self, result: Result, environment: Environment, mode: Mode) -> Result:
        fingerprint = fingerprint_of(environment, mode)
        key = key_of(fingerprint, subject_of(result.problem, result.bucket))
        return msgspec.structs.replace(
            result,
            key=key,
            fingerprint=fingerprint,
            device=self.name,
            mode=mode,
            created=time.time(),
        )

    def refusal(self, task: Task, memory: tuple[int, int] | None) -> Result | None:
        """Someone who asks hears at once that memory is short. A program's miss can wait for it."""
        needed = self.hardware.task_bytes(task)
        # A GPU's last reading may still count our own last job.
        can_wait = task.background or (self.hardware.readings_lag and self.supervisor.worker)
        if memory and needed > memory[0 if can_wait else 1]:
            return task.unfinished(
                "refused",
                f"it is too large: tuning it needs {size(needed)} of memory, and {self.name} has "
                f"{size(memory[1])} free. Tune a smaller problem, or free some memory",
                "too_large",
            )
        if task.bucket and task.bucket.keeps_strides != self.hardware.buckets_keep_strides:
            return task.unfinished("refused", "its bucket is another device's", "unsupported")
        if task.mode.reproducible and (self.hardware.has_own_memory or task.problem.backward):
            limit = "the reproducible mode covers neither GPUs nor attention's backward pass"
            return task.unfinished("refused", limit, "unsupported")
        if reason := self.hardware.refusal(task.problem, self.config):
            return task.unfinished("refused", reason, "unsupported")
        return None

    def spare_bytes(self) -> int | None:
        memory = self.hardware.memory()
        return memory and memory[1] - self.hardware.reserve_bytes(self.config)

    def least_free_bytes(self, task: Task) -> int:
        """What the worker must find free, where we have no reading to go by."""
        needed = self.hardware.task_bytes(task) + self.hardware.reserve_bytes(self.config)
        return 0 if self.hardware.memory() else needed

    def rotation_bytes(self, task: Task) -> int:
        wanted, spare = self.hardware.rotation_bytes(self.config), self.spare_bytes()
        if spare is None:
            return min(wanted, self.hardware.reserve_bytes(self.config) // 2)
        return max(min(wanted, (spare - self.hardware.task_bytes(task)) // 2), 0)

    def deadline_s(self, task: Task) -> float:
        """For the whole job. Each of the user's libraries may make it start again."""
        tuning, largest = self.config.tuning, largest_of(task.problem, task.bucket)
        search_s = tuning.budget_s + self.hardware.timeout_s(largest, self.config)
        starts = 1 + len(self.hardware.libraries(self.config))
        return tuning.job_timeout_s + starts * _SEARCHES * search_s

    def host_allowance(self, task: Task) -> int:
        """How much the worker may grow during the task."""
        slack = self.config.memory.runaway_mb * 2**20
        if self.hardware.has_own_memory:
            return _GPU_LIBRARY_BYTES + slack
        needed = self.hardware.task_bytes(task) + 2 * self.rotation_bytes(task)
        # A checked call has guarded working memory, beside what the timed calls have kept.
        needed += 2 * most_scratch_bytes(task.mode.threads)
        # Where memory is short, a runaway must be caught while it can still be blamed.
        return needed + min(slack, max(((self.spare_bytes() or 0) - needed) // 2, _LEAST_SLACK))

    async def ban(self, bans: list[Ban]) -> None:
        await self.store.ban(bans, may_spread=not self.hardware.searches_itself)
        self.count_quarantined()

    def count_quarantined(self) -> None:
        here = self.likely_environment and digest(self.likely_environment)
        names = (ban.candidate for ban in self.store.quarantine() if ban.environment == here)
        self.quarantined = tuple(dict.fromkeys(names))
        self.journal.changed()
