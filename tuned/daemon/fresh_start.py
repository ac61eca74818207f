"""Shedding what a daemon has inherited from the program that happened to start it.

Such a daemon outlives that program, and serves all of the user's others. One that somebody ran with
`serve`, or that systemd runs, was confined on purpose, and is left as it is.

Cores, priorities and the memory policy belong to each thread, so this must precede any other.
"""

import contextlib
import ctypes
import os
import platform
import resource
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from tuned.connection.launcher import ON_DEMAND
from tuned.units import duration, size

_SHED = "shed"
_NONE = resource.RLIM_INFINITY
_STACK_BYTES = 8 * 2**20
"""The usual limit, which is also the size of every thread's stack."""
_SET_MEMPOLICY = {"x86_64": 238, "aarch64": 237}
_PR_SET_THP_DISABLE = 41
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
# For each: what it limits, with its flag in `ulimit`; how to print it; and how much is enough.
_RESOURCES = {
    resource.RLIMIT_AS: ("address space (ulimit -v)", size, _NONE),
    resource.RLIMIT_DATA: ("data (ulimit -d)", size, _NONE),
    resource.RLIMIT_FSIZE: ("file size (ulimit -f)", size, _NONE),
    resource.RLIMIT_CPU: ("processor time (ulimit -t)", duration, _NONE),
    resource.RLIMIT_STACK: ("stack (ulimit -s)", size, _STACK_BYTES),
    resource.RLIMIT_NOFILE: ("open files (ulimit -n)", str, 1024),
    resource.RLIMIT_NPROC: ("processes and threads (ulimit -u)", str, 1024),
}


class Limit(NamedTuple):
    what: str
    fails_jobs: bool
    """Otherwise it only slows them down."""


def shed() -> list[Limit]:
    """Returns what could not be lifted."""
    if ON_DEMAND not in os.environ:
        return []
    if os.environ[ON_DEMAND] != _SHED:  # what is set on it after that outlasts an upgrade
        os.environ[ON_DEMAND] = _SHED
        _lift_resources()
        _reset_scheduling()
        _reset_memory()
        os.umask(0o077)
        for number in signal.valid_signals() - set(_IGNORED_BY_PYTHON):
            if signal.getsignal(number) is signal.SIG_IGN:
                signal.signal(number, signal.SIG_DFL)
    return [*_resource_limits(), *_scheduling_limits()]


def _is_below(limit: int, enough: int) -> bool:
    return limit != _NONE and (enough == _NONE or limit < enough)


def _lift_resources() -> None:
    for which, (_, _, enough) in _RESOURCES.items():
        if _is_below(resource.getrlimit(which)[1], enough):
            with contextlib.suppress(ValueError, OSError):  # it takes a privilege
                resource.setrlimit(which, (enough, enough))
        _, hard = resource.getrlimit(which)
        is_stack = which == resource.RLIMIT_STACK and not _is_below(hard, enough)
        resource.setrlimit(which, (enough if is_stack else hard, hard))


def _resource_limits() -> Iterator[Limit]:
    for which, (name, shown, enough) in _RESOURCES.items():
        if _is_below(hard := resource.getrlimit(which)[1], enough):
            yield Limit(f"{name}, {shown(hard)}", fails_jobs=True)


def _usual_cores() -> set[int]:
    """Those that an administrator has not set aside, by systemd's CPUAffinity= or by isolcpus.
    In a container the first process may be any program, whose own cores say nothing."""
    with contextlib.suppress(OSError):
        if Path("/proc/1/comm").read_text().strip() == "systemd":
            return os.sched_getaffinity(1)
    cores = set(range(os.sysconf("SC_NPROCESSORS_CONF"))) | os.sched_getaffinity(0)
    with contextlib.suppress(OSError, ValueError):
        for part in Path("/sys/devices/system/cpu/isolated").read_text().split(","):
            first, _, last = part.partition("-")
            cores -= set(range(int(first), int(last or first) + 1))
    return cores


def _reset_scheduling() -> None:
    with contextlib.suppress(OSError):  # the kernel leaves out what the cgroup does not allow
        os.sched_setaffinity(0, _usual_cores())
    with contextlib.suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, 0, 0)
    with contextlib.suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    with contextlib.suppress(OSError, psutil.Error):
        psutil.Process().ionice(psutil.IOPRIO_CLASS_NONE)


def _scheduling_limits() -> Iterator[Limit]:
    with contextlib.suppress(OSError):
        own, usual = os.sched_getaffinity(0), os.sched_getaffinity(1)
        if len(own) < len(usual):
            yield Limit(f"{len(own)} of {len(usual)} cores, by its cgroup", fails_jobs=False)
    if (nice := os.getpriority(os.PRIO_PROCESS, 0)) > 0:
        yield Limit(f"a nice value of {nice}", fails_jobs=False)
    if os.sched_getscheduler(0) == os.SCHED_IDLE:
        yield Limit("the idle scheduling policy", fails_jobs=False)


def _reset_memory() -> None:
    """numactl's binding, a ban on huge pages, and the OOM killer's preference."""
    libc, zero = ctypes.CDLL(None), ctypes.c_ulong(0)
    if number := _SET_MEMPOLICY.get(platform.machine()):
        libc.syscall(ctypes.c_long(number), zero, None, zero)
    libc.prctl(_PR_SET_THP_DISABLE, zero, zero, zero, zero)
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("0")
