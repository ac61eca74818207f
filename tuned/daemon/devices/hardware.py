"""What the daemon can know about a device without opening it."""

import hashlib
import os
import sys
import time
from abc import ABC, abstractmethod
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from tuned.config import Config
from tuned.connection import launcher
from tuned.daemon.devices import idle
from tuned.daemon.devices.policy import DevicePolicy, for_cpu
from tuned.daemon.store.task import Task
from tuned.machine import host, topology
from tuned.machine.files import file_stamp
from tuned.orders import LIGHT, Ready, Room, library_names
from tuned.problem import Problem
from tuned.results import Environment, Mode, digest, largest_of

_FREE_FOR_S = 1
"""How long cores that were seen to be free are taken to stay so."""


def installation_stamp() -> str:
    """Changes whenever a worker might report another environment than the last one did."""
    modules = [find_spec(name) for name in ("torch", "tuned._native")]
    prefixes = ("OMP_", "MKL_", "ATEN_")
    return digest(
        sys.executable,
        [file_stamp(spec.origin if spec else None) for spec in modules],
        host.processor(),
        len(topology.own().cpus),
        sorted(item for item in os.environ.items() if item[0].startswith(prefixes)),
    )


class Condition(NamedTuple):
    is_free: bool = False
    """It may take on work that was meant for another of its pool."""
    unknown: str | None = None
    """What is missing before it can be seen to be idle."""
    trouble: str | None = None
    """Why nothing should run on it now."""


class Hardware(ABC):
    name: str
    kind: Literal["cpu", "cuda"]
    model = ""
    uuid: str | None = None
    pool: str | None = None
    """What identical devices have in common, if they share their work."""

    @abstractmethod
    def policy(self, config: Config) -> DevicePolicy: ...

    @abstractmethod
    def refusal(self, problem: Problem, config: Config) -> str | None:
        """Why this device can never run the problem."""

    @abstractmethod
    def bytes_needed(self, problem: Problem) -> int:
        """The least that tuning the problem takes on the device."""

    def task_bytes(self, task: Task) -> int:
        return max(map(self.bytes_needed, (task.problem, largest_of(task.problem, task.bucket))))

    @abstractmethod
    def resolve(self, mode: Mode, ready: Ready) -> Mode:
        """Fills in what the caller left to us, and drops what means nothing here."""

    # Readings

    @abstractmethod
    def memory(self) -> tuple[int, int] | None:
        """The total and the free bytes."""

    def cache_bytes(self, mode: Mode) -> int:
        return topology.own().cache_bytes(mode.threads)

    def condition(self) -> Condition:
        return Condition()

    async def is_idle(self, mode: Mode) -> bool:
        return self.condition().is_free

    def room_for(self, mode: Mode) -> Room:
        return Room()

    # What its worker runs with

    def stamp(self) -> str:
        return installation_stamp()

    def libraries(self, config: Config) -> dict[str, str]:
        return {}

    def environment(self, reported: Environment, config: Config) -> Environment:
        return reported

    @abstractmethod
    def worker_environment(self, may_be_light: bool) -> dict[str, str]:
        """A light worker can only verify, and starts quickly."""


def most_scratch_bytes(threads: int) -> int:
    """The cap on our CPU kernels' working memory, as the native module has it, which the daemon
    does not load. 0 threads are torch's default, which is at most one for each processor."""
    return (256 + 8 * (threads or topology.own().online)) * 2**20


class Cpu(Hardware):
    name = kind = "cpu"

    def __init__(self) -> None:
        self._digests: dict[str, tuple[object, str]] = {}
        self._free: frozenset[int] = frozenset()
        self._looked = 0.0

    def policy(self, config: Config) -> DevicePolicy:
        return for_cpu(config)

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

    def worker_environment(self, may_be_light: bool) -> dict[str, str]:
        if not may_be_light:
            return launcher.helper_environment()
        # Threads that spin while they wait would take a program's cores for nothing.
        return launcher.helper_environment("GOMP_SPIN") | {LIGHT: "1", "OMP_WAIT_POLICY": "passive"}

    async def is_idle(self, mode: Mode) -> bool:
        self._free = await idle.look(topology.own(), mode.threads)
        self._looked = time.monotonic()
        return bool(self._free)

    def room_for(self, mode: Mode) -> Room:
        is_fresh = time.monotonic() - self._looked < _FREE_FOR_S and len(self._free) >= mode.threads
        is_crowded = idle.is_crowded(topology.own(), mode.threads)
        return Room(sorted(self._free) if is_fresh else [], is_crowded)

    def resolve(self, mode: Mode, ready: Ready) -> Mode:
        return Mode(
            mode.threads or ready.threads,
            mode.precision,
            mode.onednn,
            reproducible=mode.reproducible,
            precision_high=mode.precision_high,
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
