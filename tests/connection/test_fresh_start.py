"""A daemon serves all of its user's programs, so it keeps nothing of the one that started it."""

import os
import resource
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from support.site import until

from tuned import Problem

CORES = os.sched_getaffinity(0)
CONFINED = f"""
import ctypes, os, pathlib, psutil, resource, signal, tuned
os.sched_setaffinity(0, [{min(CORES)}])
os.nice(5)
os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
psutil.Process().ionice(psutil.IOPRIO_CLASS_IDLE)
os.umask(0)
signal.signal(signal.SIGUSR1, signal.SIG_IGN)
for name, soft in dict(AS=2**33, DATA=2**33, CPU=999, FSIZE=2**30, STACK=2**20).items():
    which = getattr(resource, "RLIMIT_" + name)
    resource.setrlimit(which, (soft, resource.getrlimit(which)[1]))
os.environ.update(OMP_NUM_THREADS="1", OMP_THREAD_LIMIT="1", MKL_NUM_THREADS="1", KMP_BLOCKTIME="0")
"""
WITHOUT_PRIVILEGE = """
import ctypes
for capability in (23, 24):  # CAP_SYS_NICE and CAP_SYS_RESOURCE, for what root goes on to start
    ctypes.CDLL(None).prctl(24, capability, 0, 0, 0)
"""


def status_of(pid, field):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(line.split()[1] for line in lines if line.startswith(f"{field}:"))


def inherited(site):
    return [each for each in site.health().findings if each.kind == "inherited_limit"]


@pytest.mark.slow
def test_a_daemon_and_its_worker_shed_their_first_programs_limits(site):
    site.python(CONFINED + "tuned.Client().submit(tuned.Problem.mm(2, 2, 2))")
    for pid in (site.health().daemon.pid, site.worker().pid):
        process = psutil.Process(pid)
        assert all(os.sched_getaffinity(thread.id) >= CORES for thread in process.threads())
        assert os.sched_getscheduler(pid) == os.SCHED_OTHER
        assert process.ionice().ioclass != psutil.IOPRIO_CLASS_IDLE
        for name in ("AS", "DATA", "CPU", "FSIZE"):
            soft, hard = process.rlimit(getattr(resource, f"RLIMIT_{name}"))
            assert soft == hard, name
        assert process.rlimit(resource.RLIMIT_STACK)[0] == 8 * 2**20
        assert status_of(pid, "Umask") == "0077"
        assert not int(status_of(pid, "SigIgn"), 16) & 1 << (signal.SIGUSR1 - 1)
        names = [name for name in process.environ() if name.startswith(("OMP_", "MKL_", "KMP_"))]
        assert names == ["OMP_WAIT_POLICY"]
        # Only a privileged process can raise its priority again.
        assert process.nice() == 0 or until(lambda: "nice" in str(inherited(site)))


def test_limits_that_cannot_be_lifted_are_findings_with_the_remedy(site):
    site.python(
        WITHOUT_PRIVILEGE + "import os, resource, tuned\n"
        "resource.setrlimit(resource.RLIMIT_AS, (2**33, 2**34))\n"
        "resource.setrlimit(resource.RLIMIT_NICE, (0, 0))\n"
        "os.nice(19)\n"
        "tuned.Client().faults()"
    )
    found = {each.message.rpartition(": ")[2]: each for each in until(lambda: inherited(site))}
    assert found["a nice value of 19"].severity == "info"
    assert found["address space (ulimit -v), 16 GiB"].severity == site.health().status == "degraded"
    assert all("gemm-tuned stop" in each.action for each in found.values())
    assert psutil.Process(site.health().daemon.pid).rlimit(resource.RLIMIT_AS) == (2**34, 2**34)


def test_a_daemon_that_was_confined_on_purpose_stays_so(site):
    serve = "os.execv(sys.executable, [sys.executable, '-m', 'tuned', 'serve'])"
    daemon = site.start(site.script(f"{CONFINED}import sys\n{serve}"), stderr=subprocess.DEVNULL)
    until(site.health)
    process = psutil.Process(daemon.pid)
    assert (process.cpu_affinity(), process.nice() >= 5) == ([min(CORES)], True)
    assert process.rlimit(resource.RLIMIT_AS)[0] == 2**33
    assert (process.environ()["OMP_NUM_THREADS"], inherited(site)) == ("1", [])


@pytest.mark.by_fork
@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "MKL_NUM_THREADS"])
def test_a_request_is_for_its_own_callers_thread_count(site, monkeypatch, variable):
    site.configure(tuning={"budget_s": 0.01})
    site.serve()
    monkeypatch.setenv(variable, "1")
    assert site.client().tune(Problem.mm(2, 2, 2)).mode.threads == 1
    assert site.client().tune(Problem.mm(2, 2, 2), threads=3).mode.threads == 3
