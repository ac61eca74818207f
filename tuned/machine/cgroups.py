"""The limits that a container or a service has on its processor time and memory.

Any of a process's cgroups, or of their parents, may hold the tightest one, in cgroups v1 or v2. The
folders are found once, and the limits are read each time, since a running pod can be resized.
"""

import contextlib
import functools
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from tuned.machine.files import mounts

_MEMORY_LIMITS = ("memory.max", "memory.high", "memory.limit_in_bytes")
"""Above memory.high, the kernel slows all of the cgroup's processes down."""


class Quota(NamedTuple):
    cores: float
    used_s: float | None
    """The processor time of all that share it, so far."""
    throttled: int
    """How often they have used it up."""


def _text(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:  # this cgroup, or this version, has no such controller
        return ""


def _number(file: Path) -> int | None:
    """None for "max" and -1 too."""
    word = _text(file).strip()
    return int(word) if word.isdecimal() else None


def _table(file: Path) -> dict[str, int]:
    return {name: int(value) for name, value in map(str.split, _text(file).splitlines())}


class Cgroups:
    def __init__(self, root: Path = Path("/")) -> None:
        self._folders: dict[str, list[Path]] = {}
        """By the controller, which is "" in v2. The process's own comes first."""
        memberships = (line.split(":", 2) for line in _text(root / "proc/self/cgroup").splitlines())
        names = {each: name for _, listed, name in memberships for each in listed.split(",")}
        for mount in mounts(root):
            controllers = {"cgroup": mount.options, "cgroup2": [""]}.get(mount.kind, [])
            top = root / mount.place.relative_to("/")
            for controller in (names.keys() & controllers) - self._folders.keys():
                # A container's mount shows only a part of the tree, with its own cgroup on top.
                below = PurePosixPath()
                with contextlib.suppress(ValueError):
                    below = PurePosixPath(names[controller]).relative_to(mount.shown)
                self._folders[controller] = [top / level for level in (below, *below.parents)]

    def _levels(self, controller: str) -> list[Path]:
        return self._folders.get(controller) or self._folders.get("", [])

    def quotas(self) -> list[Quota]:
        quotas = []
        accounts = self._folders.get("cpuacct", [])
        for depth, folder in enumerate(reversed(levels := self._levels("cpu")), 1):
            in_v1 = _text(folder / "cpu.cfs_quota_us"), _text(folder / "cpu.cfs_period_us")
            quota, period, *_ = *_text(folder / "cpu.max").split(), *in_v1
            if not quota.strip().isdecimal():
                continue
            stat = _table(folder / "cpu.stat")
            used_s = stat["usage_usec"] / 1e6 if "usage_usec" in stat else None
            if len(accounts) == len(levels):
                used_s = (_number(accounts[-depth] / "cpuacct.usage") or 0) / 1e9
            quotas.append(Quota(int(quota) / int(period), used_s, stat.get("nr_throttled", 0)))
        return quotas

    def cores(self) -> float | None:
        """The tightest quota, if there is one."""
        return min((quota.cores for quota in self.quotas()), default=None)

    def memory(self, total: int, free: int) -> tuple[int, int]:
        """The host's total and free bytes, cut down to the tightest limit."""
        of_host = total
        for folder in self._levels("memory"):
            limits = (_number(folder / name) for name in _MEMORY_LIMITS)
            limit = min((each for each in limits if each is not None), default=of_host)
            if limit >= of_host:
                continue
            used = _number(folder / "memory.current") or _number(folder / "memory.usage_in_bytes")
            stat = _table(folder / "memory.stat")
            reclaimable = stat.get("total_inactive_file", stat.get("inactive_file", 0))
            total, free = min(total, limit), min(free, max(limit - (used or 0) + reclaimable, 0))
        return total, free


@functools.cache
def own() -> Cgroups:
    return Cgroups()
