"""One description of the machine: the cores that this process may use, and its limits.

The idle test, the planner, the rotation and the watchdog all go by it. A *core* is a physical one,
and a *cpu* is one of its hardware threads, as Linux numbers them. psutil has only their counts, and
hwloc would be a native dependency for a few files, so this reads sysfs itself.
"""

import functools
import math
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from tuned.machine import cgroups

_USUAL_CACHES = {1: 32 << 10, 2: 1 << 20, 3: 32 << 20}
"""For a virtual machine that shows none."""
_ATOM_SPEED = 0.5
"""Intel's efficiency cores have half of the multipliers, which Linux's capacities leave out."""
_SAME_SPEED = 0.85


class Core(NamedTuple):
    cpus: frozenset[int]
    """Including any that this process may not use."""
    speed: float
    """As a share of the fastest kind's."""
    domain: int
    """The place of its last-level cache in `Topology.domain_bytes`."""
    node: int
    level1: int
    level2: int
    """Its share, where several cores have one."""


class Topology(NamedTuple):
    cpus: frozenset[int]
    """Those that this process may use."""
    cores: tuple[Core, ...]
    """Those with one of them."""
    domain_bytes: tuple[int, ...]
    online: int
    """All of the machine's cpus."""
    limits: cgroups.Cgroups

    def usable_cpus(self) -> float:
        return min(len(self.cpus), self.limits.cores() or math.inf)

    def cache_bytes(self, threads: int) -> int:
        """The most last-level cache that so many threads can have between them. 0 is all."""
        return sum(sorted(self.domain_bytes, reverse=True)[: threads or None])

    def for_planner(self) -> dict[str, Any]:
        """As csrc/simd/topology.h has it."""
        fast = [core for core in self.cores if core.speed > _SAME_SPEED] or self.cores
        domain_of = {cpu: core.domain for core in self.cores for cpu in core.cpus}
        return {
            "level1": min(core.level1 for core in fast),
            "level2": min(core.level2 for core in fast),
            "cores": len(self.cores),
            "fast_cores": len(fast),
            "slow_speed": min(c.speed for c in self.cores) / max(c.speed for c in self.cores),
            "nodes": len({core.node for core in self.cores}),
            "domains": len(self.domain_bytes),
            "domain_of_cpu": [domain_of.get(cpu, 0) for cpu in range(max(domain_of) + 1)],
        }


def _word(file: Path) -> str:
    try:
        return file.read_text().strip()
    except OSError:  # what sysfs shows depends on the kernel, the architecture and the hypervisor
        return ""


def _cpus(file: Path) -> frozenset[int]:
    """From a list such as 0-3,8."""
    spans = (span.partition("-") for span in _word(file).split(",") if span)
    return frozenset(cpu for low, _, high in spans for cpu in range(int(low), int(high or low) + 1))


def _caches(folder: Path) -> dict[int, tuple[int, frozenset[int]]]:
    """By level: the bytes for data, and the cpus that share them."""
    caches = {}
    for index in folder.glob("cache/index*"):
        size, level = _word(index / "size").removesuffix("K"), _word(index / "level")
        if size.isdecimal() and int(size) and level and _word(index / "type") != "Instruction":
            caches[int(level)] = int(size) << 10, _cpus(index / "shared_cpu_list")
    return caches


def read(allowed: Collection[int], root: Path = Path("/")) -> Topology:
    system = root / "sys/devices/system"
    atoms = _cpus(root / "sys/devices/cpu_atom/cpus")
    nodes = {int(each.name[4:]): _cpus(each / "cpulist") for each in system.glob("node/node[0-9]*")}
    cores: list[Core] = []
    domains: dict[frozenset[int], int] = {}
    seen: set[int] = set()
    for cpu in sorted(allowed):
        if cpu in seen:
            continue
        folder = system / f"cpu/cpu{cpu}"
        siblings = _cpus(folder / "topology/thread_siblings_list") | {cpu}
        seen |= siblings
        caches = _caches(folder)
        last_bytes, sharers = caches[max(caches)] if caches else (_USUAL_CACHES[3], frozenset())
        node = next((number for number, cpus in nodes.items() if cpu in cpus), 0)
        # In sub-NUMA mode, a cache that sysfs shows whole is cut among its nodes.
        domain = sharers & nodes.get(node, sharers)
        domains.setdefault(domain, last_bytes * len(domain) // len(sharers or [0]) or last_bytes)
        level1, level2 = (caches.get(level, (_USUAL_CACHES[level], siblings)) for level in (1, 2))
        capacity = int(_word(folder / "cpu_capacity") or 1024) / 1024
        speed = min(capacity, _ATOM_SPEED) if cpu in atoms else capacity
        own_level2 = level2[0] * len(siblings) // len(level2[1] | siblings)
        place = list(domains).index(domain)
        cores.append(Core(siblings, speed, place, node, level1[0], own_level2))
    online = len(_cpus(system / "cpu/online") | set(allowed))
    limits = cgroups.Cgroups(root)
    return Topology(frozenset(allowed), tuple(cores), tuple(domains.values()), online, limits)


@functools.cache
def own() -> Topology:
    """As it was when it was first asked for."""
    return read(os.sched_getaffinity(0))
