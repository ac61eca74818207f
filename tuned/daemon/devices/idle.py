"""Whether a race on the CPU would take anything from anyone: a core, its sibling or a quota."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tuned.machine.cgroups import Quota
from tuned.machine.topology import Topology

_WINDOW_S = 0.3
_TAKEN = 0.5
"""A core that is busier than this is someone's."""
_NOISE, _NOISE_OF_A_CORE = 0.26, 0.02
"""What an idle machine does anyway, in cores: in all, and on each."""
_QUOTA_NOISE = 0.1


class Usage(NamedTuple):
    clock_s: float
    busy_s: Mapping[int, float]
    """By cpu."""
    quotas: Sequence[Quota]

    @classmethod
    def now(cls, machine: Topology) -> "Usage":
        # psutil's list has no numbers, so a cpu that is offline would shift all after it.
        rows = (line.split() for line in Path("/proc/stat").read_text().splitlines())
        busy_s = {
            int(name[3:]): sum(int(ticks[column]) for column in (0, 1, 2, 5, 6)) / 100
            for name, *ticks in rows
            if name.startswith("cpu") and name != "cpu"
        }
        return cls(time.monotonic(), busy_s, machine.limits.quotas())


def free_cpus(machine: Topology, threads: int, before: Usage, after: Usage) -> frozenset[int]:
    """Where that many threads can race, or nowhere. 0 threads are one for each core. Pure."""
    seconds = after.clock_s - before.clock_s
    wanted = min(threads or len(machine.cores), len(machine.cores))
    for earlier, quota in zip(before.quotas, after.quotas, strict=False):
        used = ((quota.used_s or 0) - (earlier.used_s or 0)) / seconds
        is_in_use = used > min(_QUOTA_NOISE * quota.cores, _NOISE) + _NOISE_OF_A_CORE
        has_room = quota.cores - used >= (threads or wanted)
        if quota.throttled > earlier.throttled or (is_in_use and not has_room):
            return frozenset()

    def load_of(cpus: frozenset[int]) -> float:
        return sum(after.busy_s.get(cpu, 0) - before.busy_s.get(cpu, 0) for cpu in cpus) / seconds

    loads = {core.cpus: load for core in machine.cores if (load := load_of(core.cpus)) < _TAKEN}
    least = sorted(loads.values())[:wanted]
    if len(least) < wanted or sum(least) > _NOISE + _NOISE_OF_A_CORE * wanted:
        return frozenset()
    return machine.cpus & frozenset().union(*loads)


async def look(machine: Topology, threads: int) -> frozenset[int]:
    before = Usage.now(machine)
    await asyncio.sleep(_WINDOW_S)
    return free_cpus(machine, threads, before, Usage.now(machine))


def is_crowded(machine: Topology, threads: int) -> bool:
    """Whether a team of that size would keep waiting for one of its threads."""
    running = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0])
    return threads > machine.usable_cpus() or running - 1 > machine.online
