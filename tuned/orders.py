"""What the daemon and a worker say to each other: one JSON object a line, over a socketpair."""

from collections import Counter
from pathlib import Path
from typing import Literal

import msgspec

from tuned.problem import Problem
from tuned.results import Candidate, Environment, Mode, Result, Span

SPENT = "spent"
"""The error code of a worker that needs replacing before it can carry out an order."""
LIGHT = "GEMM_TUNED_LIGHT_WORKER"
OWN_GPU = "GEMM_TUNED_OWN_GPU"
CONTEXT_LOST = 86
"""The exit status of a worker whose GPU no longer serves it."""
SLOWDOWNS = 0x08 | 0x20 | 0x40 | 0x80
"""NVML's harmful reasons to throttle. Not the power cap, which any large multiply reaches."""

Method = Literal["race", "provisional", "verify"]
"""A race needs a quiet device. A provisional one is timed in a way that others cannot disturb, and
says less. Verifying times nothing, and leaves the judging to a program."""


def library_names(paths: tuple[str, ...]) -> dict[str, str]:
    """Each library's path by its candidate's name, which carries the file's name."""
    seen: Counter[str] = Counter()
    names = {}
    for path in paths:
        file = Path(path).name
        seen[file] += 1
        names[f"cblas:{file}" + (f"#{seen[file]}" if seen[file] > 1 else "")] = path
    return names


class _Order(msgspec.Struct, kw_only=True, tag=True):
    problem: Problem
    mode: Mode
    libraries: dict[str, str]


class Room(msgspec.Struct, frozen=True):
    """What else is running on the CPU."""

    free_cpus: list[int] = []
    """Those to keep to, so as to stay off others' cores. Empty is any."""
    is_crowded: bool = False
    """There are more threads than cores, or than the quota allows."""


class Tune(_Order):
    budget_s: float
    margin: float
    rotation_bytes: int
    method: Method = "race"
    trials: bool = False
    """Whether a race that was disturbed leaves verified candidates to the program."""
    default_s: float = 0
    """What a call has taken in that program."""
    least_free_bytes: int = 0
    """Set if the daemon cannot read the device's memory, so that the worker must look."""
    bucket: Span | None = None
    hints: list[str] = []
    """Winners to start from, the likeliest first."""
    trusts_first_hint: bool = False
    """It won this shape at this thread count, in an earlier release: verify only that one."""
    room: Room = Room()
    excluded: list[Candidate] = []
    """Candidates that must not run, with the verdict to report for each."""


class Check(_Order):
    """Run one candidate alone: to repeat a fault, or to verify another machine's winner."""

    candidate: str
    calls: int = 0
    covers: Span | None = None
    portable: bool = False


class Usage(msgspec.Struct):
    """What a worker holds between jobs."""

    native_bytes: int
    memory_bytes: int
    device_bytes: int | None
    descriptors: int
    threads: int


class GpuFacts(msgspec.Struct):
    uuid: str
    """On AMD, the PCI address."""
    model: str
    architecture: str
    amd: bool
    cache_bytes: int


class Ready(msgspec.Struct, tag=True):
    environment: Environment
    threads: int
    """torch's default. 0 from a light worker, which has no torch and can only verify."""
    mode: Mode = Mode()
    """Its defaults on a GPU."""


class Confirmed(msgspec.Struct, tag=True):
    """Ahead of a reply: the result to keep if the job runs out of time before that."""

    result: Result


class Reply(msgspec.Struct, tag=True):
    usage: Usage | None = None
    result: Result | None = None
    verdict: Candidate | None = None
    error: str | None = None
    error_code: str | None = None
