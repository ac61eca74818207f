"""Facts about this machine's processor, memory and file systems, read without torch."""

import functools
import os
import platform
from collections.abc import Iterator
from pathlib import Path

import psutil

_MODEL_FIELDS = ("model name", "cpu family", "model", "CPU implementer", "CPU part")
# A cgroup's limit, its use, and the part of that use which is cache and can be reclaimed.
_V2 = ("memory.max", "memory.current", "inactive_file")
_V1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")
_NETWORK_FILE_SYSTEMS = {
    *("nfs", "nfs4", "cifs", "smb3", "afs", "lustre", "gpfs", "beegfs", "ceph", "panfs", "wekafs"),
    *("fuse.glusterfs", "fuse.ceph-fuse", "fuse.sshfs", "fuse.juicefs", "fuse.quobyte"),
}


@functools.cache
def processor() -> str:
    first = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
    pairs = (line.partition(":") for line in first.splitlines())
    fields = {name.strip(): value.strip() for name, _, value in pairs}
    name, *numbers = [fields[key] for key in _MODEL_FIELDS if key in fields] or [platform.machine()]
    return f"{name} ({'.'.join(numbers)})" if numbers else name


@functools.cache
def cache_bytes() -> int:
    """The last-level caches together."""
    caches: dict[tuple[int, str], int] = {}
    for index in Path("/sys/devices/system/cpu").glob("cpu*/cache/index*/size"):
        level, shared = ((index.parent / f).read_text() for f in ("level", "shared_cpu_list"))
        caches[int(level), shared] = int(index.read_text().strip().removesuffix("K")) * 1024
    last = max((level for level, _ in caches), default=0)
    return sum(size for (level, _), size in caches.items() if level == last) or 32 * 2**20


def threads_asked_for() -> int:
    """The thread count that torch would take from this process's variables. 0 if they name none."""
    for name in ("MKL_NUM_THREADS", "OMP_NUM_THREADS"):
        first = os.environ.get(name, "").partition(",")[0].strip()
        if first.isdecimal() and (threads := int(first[:9])):
            has_mkl = platform.machine() == "x86_64"  # which starts no more than one for each core
            return min(threads, (has_mkl and psutil.cpu_count(logical=False)) or threads, 1024)
    return 0


def process_began() -> float:
    """When this process did, in seconds since the machine started."""
    fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    return int(fields[19]) / os.sysconf("SC_CLK_TCK")


def pid_namespace() -> int:
    """A number that is the same for all processes that mean the same by a pid. 0 if unknown."""
    try:
        return Path("/proc/self/ns/pid").stat().st_ino
    except OSError:
        return 0


def is_shared(path: Path) -> bool:
    """Whether it is, or would be made, on a file system that other machines mount."""
    real = Path(os.path.realpath(path))  # first, since looking is what mounts an automounted home
    try:
        kinds = {Path(each.mountpoint): each.fstype for each in psutil.disk_partitions(all=True)}
    except OSError:
        return False
    nearest = next((kinds[each] for each in (real, *real.parents) if each in kinds), "")
    return nearest in _NETWORK_FILE_SYSTEMS


def memory(
    membership: Path = Path("/proc/self/cgroup"), mount: Path = Path("/sys/fs/cgroup")
) -> tuple[int, int]:
    """The total and the free bytes, under the tightest of the host's and the cgroups' limits."""
    host = psutil.virtual_memory()
    total, free = host.total, host.available
    for folder, (limit_file, used_file, cache_field) in _cgroups(membership, mount):
        try:
            limit = int((folder / limit_file).read_text())
            if limit >= host.total:
                continue
            used = int((folder / used_file).read_text())
            stat = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
        except (OSError, ValueError):  # no such controller here, or the limit is "max"
            continue
        total = min(total, limit)
        free = min(free, max(limit - used + int(stat.get(cache_field, 0)), 0))
    return total, free


def _cgroups(membership: Path, mount: Path) -> Iterator[tuple[Path, tuple[str, str, str]]]:
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        root, files = (mount / "memory", _V1) if controllers else (mount, _V2)
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):
            yield root / level, files
