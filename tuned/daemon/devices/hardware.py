"""What the daemon can know about a device without opening it."""

import asyncio
import hashlib
import math
import os
import sys
from abc import ABC, abstractmethod
from importlib.util import find_spec
from pathlib import Path

import msgspec
import psutil

from tuned.config import Config
from tuned.connection import launcher
from tuned.daemon.store.task import Task
from tuned.machine import host
from tuned.machine.files import file_stamp
from tuned.orders import LIGHT, Method, Ready, library_names
from tuned.problem import Problem
from tuned.results import Environment, Mode, Result, digest, largest_of

_LARGEST_ROTATION = 512 * 2**20
_IDLE_WINDOW_S = 0.3
_SPARE_CORES = 0.3


def installation_stamp() -> str:
    """Changes whenever a worker might report another environment than the last one did."""
    modules = [find_spec(name) for name in ("torch", "tuned._native")]
    prefixes = ("OMP_", "MKL_", "ATEN_")
    return digest(
        sys.executable,
        [file_stamp(spec.origin if spec else None) for spec in modules],
        host.processor(),
        len(os.sched_getaffinity(0)),
        sorted(item for item in os.environ.items() if item[0].startswith(prefixes)),
    )


class Hardware(ABC):
    name: str
    model = ""
    uuid: str | None = None
    pool: str | None = None
    """What identical devices have in common, if they share their work."""
    searches_itself = False
    """Its backend hands over one candidate, so a faulty one means searching again, and blame would
    fall on a whole library."""
    has_own_memory = False
    """A program may well fill it, and even a worker that only waits holds some of it."""
    readings_lag = False
    """They go on showing a job that has ended."""
    loads_lazily = False
    """A worker keeps every kernel that it has tried, so it must grow."""
    buckets_keep_strides = False
    beside_a_program: Method = "provisional"
    """What is done for a miss whose patience has run out."""

    @abstractmethod
    def refusal(self, problem: Problem, config: Config) -> str | None:
        """Why this device can never run the problem."""

    @abstractmethod
    def memory(self) -> tuple[int, int] | None:
        """The total and the free bytes."""

    @abstractmethod
    def bytes_needed(self, problem: Problem) -> int:
        """The least that tuning the problem takes on the device."""

    @abstractmethod
    def timeout_s(self, problem: Problem, config: Config) -> float:
        """What the problem's size adds to a deadline."""

    @abstractmethod
    async def is_idle(self, mode: Mode) -> bool: ...

    @abstractmethod
    def resolve(self, mode: Mode, ready: Ready, config: Config) -> Mode:
        """Fills in what the caller left to us, and drops what means nothing here."""

    @abstractmethod
    def puts_on_trial(self, config: Config) -> bool:
        """Whether programs are given candidates to judge."""

    def patience_s(self, config: Config) -> float | None:
        """How long a miss waits for an idle device before it runs beside a program. None is for
        ever."""
        return config.background.patience_s if config.background.busy_share > 0 else None

    def bytes_beside_a_program(self) -> float:
        return math.inf

    def verify_s(self, task: Task) -> float | None:
        """About what verifying takes, where that is done at once for a running program."""
        return None

    def spent_s(self, result: Result, elapsed_s: float) -> float:
        """What a job that took this long, its worker's start included, has cost the device."""
        return elapsed_s

    def is_of_its_kind(self, environment: Environment) -> bool:
        """Whether that could be a device like this one's, as a CPU's cannot be a GPU's."""
        return not environment.validators

    def unknown(self) -> str | None:
        """What is missing before it can be seen to be idle."""
        return None

    def light_environment(self) -> dict[str, str] | None:
        """For a worker that can only verify and starts quickly, if the device has one."""
        return None

    def is_free(self) -> bool:
        """Whether it may take on work that was meant for another of its pool."""
        return False

    def trouble(self) -> str | None:
        """Why nothing should run on it now."""
        return None

    def reserve_bytes(self, config: Config) -> int:
        return config.memory.reserve_mb * 2**20

    def cache_bytes(self) -> int:
        return host.cache_bytes()

    def stamp(self) -> str:
        return installation_stamp()

    def libraries(self, config: Config) -> dict[str, str]:
        return {}

    def environment(self, reported: Environment, config: Config) -> Environment:
        return reported

    def worker_environment(self) -> dict[str, str]:
        return launcher.helper_environment()

    def task_bytes(self, task: Task) -> int:
        return max(map(self.bytes_needed, (task.problem, largest_of(task.problem, task.bucket))))

    def rotation_bytes(self, config: Config) -> int:
        if config.tuning.rotation_mb < 0:
            return min(2 * self.cache_bytes(), _LARGEST_ROTATION)
        return config.tuning.rotation_mb * 2**20


def most_scratch_bytes(threads: int) -> int:
    """The cap on our CPU kernels' working memory, as the native module has it, which the daemon
    does not load. 0 threads are torch's default, which is at most one for each processor."""
    return (256 + 8 * (threads or os.cpu_count() or 1)) * 2**20


class Cpu(Hardware):
    name = "cpu"

    def __init__(self) -> None:
        self._digests: dict[str, tuple[object, str]] = {}

    def refusal(self, problem: Problem, config: Config) -> str | None:
        if problem.out_dtype or problem.tf32:
            what = "tf32" if problem.tf32 else f"{problem.dtype} to {problem.out_dtype}"
            return f"the CPU does not multiply {what}: choose another dtype"
        if problem.alignment:
            return "alignment matters only on a GPU: leave it out"
        if problem.flops > config.cpu.max_teraflop * 1e12:
            return (
                f"it takes {problem.flops / 1e12:.3g} TFLOP, which is too large for the limit of "
                f"{config.cpu.max_teraflop:g}: tune a smaller problem, or raise cpu.max_teraflop"
            )
        return None

    def memory(self) -> tuple[int, int]:
        return host.memory()

    def bytes_needed(self, problem: Problem) -> int:
        """Two guarded sets of operands, and the reference."""
        return 2 * problem.nbytes + problem.operator.reference_bytes(problem, is_whole=False)

    def task_bytes(self, task: Task) -> int:
        """With a guess at the working memory. Its cap would refuse small problems for nothing."""
        operands = largest_of(task.problem, task.bucket).nbytes
        return super().task_bytes(task) + min(operands, most_scratch_bytes(task.mode.threads))

    def timeout_s(self, problem: Problem, config: Config) -> float:
        return problem.flops / 5e8 + problem.nbytes / 5e7

    def puts_on_trial(self, config: Config) -> bool:
        return config.tuning.trials

    def verify_s(self, task: Task) -> float:
        largest = largest_of(task.problem, task.bucket)
        return 0.005 + largest.flops / 3e10 + largest.nbytes / 3e8

    def light_environment(self) -> dict[str, str]:
        # Threads that spin while they wait would take a program's cores for nothing.
        return launcher.helper_environment("GOMP_SPIN") | {LIGHT: "1", "OMP_WAIT_POLICY": "passive"}

    async def is_idle(self, mode: Mode) -> bool:
        """Whether there is a free core for every thread."""
        cores = os.sched_getaffinity(0)

        def busy() -> float:
            times = [t for core, t in enumerate(psutil.cpu_times(percpu=True)) if core in cores]
            return sum(t.user + t.nice + t.system + t.irq + t.softirq for t in times)

        before = busy()
        await asyncio.sleep(_IDLE_WINDOW_S)
        free = len(cores) - (busy() - before) / _IDLE_WINDOW_S
        wanted = mode.threads or psutil.cpu_count(logical=False) or 1
        return free >= min(wanted, len(cores)) - _SPARE_CORES

    def resolve(self, mode: Mode, ready: Ready, config: Config) -> Mode:
        return Mode(
            mode.threads or ready.threads,
            mode.precision,
            mode.onednn,
            reproducible=mode.reproducible,
        )

    def libraries(self, config: Config) -> dict[str, str]:
        return library_names(config.cpu.blas_libraries)

    def environment(self, reported: Environment, config: Config) -> Environment:
        digests = [f"{name} {self._digest(path)}" for name, path in self.libraries(config).items()]
        return msgspec.structs.replace(reported, libraries=", ".join(digests))

    def _digest(self, path: str) -> str:
        """Of the file as it is now: a library that is rebuilt is a new candidate."""
        stamp = file_stamp(path)
        if path not in self._digests or self._digests[path][0] != stamp:
            try:
                with Path(path).open("rb") as file:
                    content = hashlib.file_digest(file, "sha256").hexdigest()[:12]
            except OSError:
                content = "unreadable"
            self._digests[path] = stamp, content
        return self._digests[path][1]
