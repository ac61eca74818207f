"""Facts about this machine's processor, memory and file systems, read without torch.

psutil is imported only where it is used, since a hooked program needs none of those.
"""

import functools
import os
import platform
from pathlib import Path

from tuned.machine import cgroups
from tuned.machine.files import mounts

_MODEL_FIELDS = ("model name", "cpu family", "model", "CPU implementer", "CPU part")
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


def threads_asked_for() -> int:
    """The thread count that torch would take from this process's variables. 0 if they name none."""
    import psutil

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
    kinds = {mount.place: mount.kind for mount in mounts()}
    nearest = next((kinds[each] for each in (real, *real.parents) if each in kinds), "")
    return nearest in _NETWORK_FILE_SYSTEMS


def memory() -> tuple[int, int]:
    """The total and the free bytes, under the tightest of the host's and the cgroups' limits."""
    import psutil

    host = psutil.virtual_memory()
    return cgroups.own().memory(host.total, host.available)
