"""One device as the daemon sees it: its environment, its worker, and what it can take on."""

import contextlib
import time
from collections.abc import Callable, Iterator

import msgspec

from tuned import life
from tuned.buckets import buckets_of
from tuned.config import Config
from tuned.daemon.devices.hardware import Hardware, most_scratch_bytes
from tuned.daemon.devices.policy import DevicePolicy
from tuned.daemon.store.journal import Journal
from tuned.daemon.store.records import PAGE, Store
from tuned.daemon.store.task import Purpose, Task
from tuned.daemon.workers.supervisor import Supervisor
from tuned.errors import StoreError
from tuned.orders import Ready
from tuned.problem import Problem
from tuned.results import (
    Environment,
    Mode,
    Result,
    Span,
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
    def policy(self) -> DevicePolicy:
        return self.hardware.policy(self.config)

    @property
    def environment(self) -> Environment | None:
        """None until a worker has run here."""
        return self.likely_environment if self._ready else None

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
                    return environment, self.hardware.resolve(task.mode, ready)
        environment = await self.learn_environment()
        return environment, self.resolve(task.mode)

    def resolve(self, mode: Mode) -> Mode:
        return self.hardware.resolve(mode, self._ready) if self._ready else mode

    def stored(self, task: Task) -> Result | None:
        if (environment := self.likely_environment) is None:
            return None
        fingerprint = fingerprint_of(environment, self.resolve(task.mode))
        return self.store.result(key_of(fingerprint, task.subject))

    def to_revisit(self) -> Iterator[Result]:
        environment = self.likely_environment
        keys = self.store.to_revisit(environment, PAGE) if environment else ()
        return filter(None, map(self.store.result, keys))

    def revisit_of(self, stored: Result) -> Task:
        """An import needs only what a miss gets: its winner is verified."""
        purpose = Purpose.REVISIT if life.is_usable(stored) else Purpose.MISS
        where = stored.problem, self.name, stored.mode or Mode(), stored.bucket
        return Task(*where, purpose=purpose, pool=self.hardware.pool)

    def buckets_of(self, problem: Problem) -> list[Span]:
        """Those that programs here put it in."""
        on_gpu = self.hardware.kind == "cuda"
        return buckets_of(problem, on_gpu) if self.policy.tunes_buckets else []

    def stamped(self, result: Result, environment: Environment, mode: Mode) -> Result:
        fingerprint = fingerprint_of(environment, mode)
        key = key_of(fingerprint, subject_of(result.problem, result.bucket))
        placed = msgspec.structs.replace(result, key=key, fingerprint=fingerprint, mode=mode)
        return msgspec.structs.replace(placed, device=self.name, created=time.time())

    def refusal(self, task: Task, memory: tuple[int, int] | None) -> Result | None:
        """Someone who asks hears at once that memory is short. A program's miss can wait for it."""
        needed = self.hardware.task_bytes(task)
        # A GPU's last reading may still count our own last job.
        can_wait = task.purpose.is_background or (self.policy.echo_s and self.supervisor.worker)
        if memory and needed > memory[0 if can_wait else 1]:
            return task.unfinished(
                "refused",
                f"it is too large: tuning it needs {size(needed)} of memory, and {self.name} has "
                f"{size(memory[1])} free. Tune a smaller problem, or free some memory",
                "too_large",
            )
        is_gpu = self.hardware.kind == "cuda"
        if task.bucket and task.bucket.keeps_strides != is_gpu:
            return task.unfinished("refused", "its bucket is another device's", "unsupported")
        if task.mode.reproducible and (is_gpu or task.problem.backward):
            limit = "the reproducible mode covers neither GPUs nor problems with `backward`"
            return task.unfinished("refused", limit, "unsupported")
        if task.mode.precision_high and (is_gpu or task.mode.reproducible):
            limit = "precision high is for the CPU, and not for the reproducible mode: leave it out"
            return task.unfinished("refused", limit, "unsupported")
        if reason := self.hardware.refusal(task.problem, self.config):
            return task.unfinished("refused", reason, "unsupported")
        return None

    def spare_bytes(self) -> int | None:
        memory = self.hardware.memory()
        return memory and memory[1] - self.policy.reserve_bytes

    def least_free_bytes(self, task: Task) -> int:
        """What the worker must find free, where we have no reading to go by."""
        needed = self.hardware.task_bytes(task) + self.policy.reserve_bytes
        return 0 if self.hardware.memory() else needed

    def rotation_bytes(self, task: Task) -> int:
        wanted, spare = self.config.tuning.rotation_mb * 2**20, self.spare_bytes()
        if wanted < 0:
            wanted = 2 * self.hardware.cache_bytes(task.mode)
        if spare is None:
            return min(wanted, self.policy.reserve_bytes // 2)
        return max(min(wanted, (spare - self.hardware.task_bytes(task)) // 2), 0)

    def deadline_s(self, task: Task) -> float:
        """For the whole job. Each of the user's libraries may make it start again."""
        tuning, largest = self.config.tuning, largest_of(task.problem, task.bucket)
        search_s = tuning.budget_s + self.policy.timeout.seconds(largest)
        starts = 1 + len(self.hardware.libraries(self.config))
        return tuning.job_timeout_s + starts * _SEARCHES * search_s

    def host_allowance(self, task: Task) -> int:
        """How much the worker may grow during the task."""
        slack = self.config.memory.runaway_mb * 2**20
        if library_bytes := self.policy.library_bytes:
            return library_bytes + slack
        needed = self.hardware.task_bytes(task) + 2 * self.rotation_bytes(task)
        # A checked call has guarded working memory, beside what the timed calls have kept.
        needed += 2 * most_scratch_bytes(task.mode.threads)
        # Where memory is short, a runaway must be caught while it can still be blamed.
        return needed + min(slack, max(((self.spare_bytes() or 0) - needed) // 2, _LEAST_SLACK))

    def count_quarantined(self) -> None:
        here = self.likely_environment and digest(self.likely_environment)
        names = (ban.candidate for ban in self.store.quarantine() if ban.environment == here)
        self.quarantined = tuple(dict.fromkeys(names))
        self.journal.changed()
