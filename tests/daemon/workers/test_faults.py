"""Kernels that really crash, hang and leak, behind a real daemon."""

import ctypes
import os
import signal

import pytest
from support.site import is_gone, until

from tuned import Problem, TuningFailed

pytestmark = [pytest.mark.slow, pytest.mark.by_fork]

SMALL = Problem.linear(4, 24, 16)
ROOMY = {"candidate_timeout_s": 2, "budget_s": 20}


def verdicts(result):
    named = (c for c in result.candidates if c.name.startswith("cblas:"))
    return {c.name.removeprefix("cblas:lib").removesuffix(".so"): c.verdict for c in named}


def tune(site, problem=SMALL, **options):
    return site.client().tune(problem, threads=1, **options)


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [
        *((f, "crashed") for f in ("segfault", "abort", "exit", "late_crash", "crash_on_load")),
        *((f, "timeout") for f in ("spin", "deadlock")),
        *((f, "leaked") for f in ("leak", "leak_mapping", "leak_descriptor", "leak_thread")),
        ("runaway", "leaked"),
        *((f, "out_of_bounds") for f in ("write_after", "read_before")),
        *((f, "wrong") for f in ("modify_input", "unwritten", "ignore_beta", "late_wrong")),
    ],
)
def test_each_fault_gets_its_verdict_and_the_job_its_winner(site, fault, verdict):
    timeout = {"candidate_timeout_s": 2 if verdict == "timeout" else 60}
    site.use_libraries("none", fault, tuning=ROOMY | timeout, memory={"runaway_mb": 128})
    site.serve()
    result = tune(site)
    assert verdicts(result) == {"none": "ok", fault: verdict}
    assert fault not in result.winner
    name, client = f"cblas:lib{fault}.so", site.client()
    assert [(f.candidate, f.blamed, f.problem) for f in client.faults()] == [(name, True, SMALL)]
    where = None if verdict in ("wrong", "out_of_bounds") else SMALL
    assert [(ban.candidate, ban.problem) for ban in client.quarantine()] == [(name, where)]
    assert site.health().status == "degraded"


def test_warming_up_and_printing_are_no_faults(site):
    site.use_libraries("warm_up", "chatty", tuning=ROOMY)
    site.serve()
    assert verdicts(tune(site)) == {"warm_up": "ok", "chatty": "ok"}
    assert (site.health().findings, site.client().faults()) == ([], [])


def test_working_memory_and_converted_operands_are_no_runaway(site):
    """A batch that shares its weight is stacked, and goes to the library as one float32 copy."""
    site.use_libraries("none", memory={"runaway_mb": 16})
    site.serve()
    stacked = Problem.linear(256, 2, 4096, "bfloat16", batch=32, b_strides=(0, 4096, 1))
    assert verdicts(tune(site, stacked))["none"] in ("ok", "skipped")
    assert site.client().faults() == []


def test_a_crash_that_does_not_repeat_blames_nobody(site):
    site.env["CRASH_ONCE_FLAG"] = str(site.folder / "flag")
    site.use_libraries("crash_once", tuning=ROOMY)
    site.serve()
    assert verdicts(tune(site)) == {"crash_once": "ok"}
    assert [(f.signal, f.blamed) for f in site.client().faults()] == [("SIGABRT", False)]
    assert site.client().quarantine() == []


@pytest.mark.parametrize(("how", "kind"), [(signal.SIGKILL, "killed"), (signal.SIGSTOP, "stopped")])
def test_harm_from_outside_blames_nobody(site, how, kind):
    site.use_libraries("slow", tuning={"budget_s": 5})
    site.serve()
    job = site.client().submit(SMALL, threads=1)
    worker = site.worker(candidate="cblas:libslow.so", phase="verify")
    os.kill(worker.pid, how)
    assert verdicts(site.client().wait(job)) == {"slow": "ok"}
    assert [(f.kind, f.blamed) for f in site.client().faults()] == [(kind, False)]
    assert is_gone(worker.pid) and site.client().quarantine() == []


def test_a_hang_is_told_at_once_and_keeps_both_stacks(site):
    site.use_libraries("spin", tuning=ROOMY)
    site.serve()
    client, heard = site.client(), []

    def notify(message):
        heard.append((message, client.health().queue.running))

    list(client.tune_many([SMALL], threads=1, notify=notify))
    assert "hung" in heard[0][0] and "libspin" in heard[0][0] and heard[0][1] == 1
    (fault,) = client.faults()
    assert "cblas_sgemm" in fault.stack and "tuner.py" in fault.stack
    assert any("job started" in event for event in fault.events)
    assert "cblas_sgemm" in site.run("faults", fault.id).stdout


def test_the_quarantine_lasts_spreads_and_clears(site):
    site.use_libraries("segfault", tuning=ROOMY)
    daemon = site.serve()
    changes = site.client().watch()
    assert next(changes).status == "ok"
    for m in (1, 2, 3):
        assert verdicts(tune(site, Problem.mm(m, 8, 8))) == {"segfault": "crashed"}
    finding = next(health for health in changes if health.findings).findings[0]
    assert (finding.kind, finding.device, "libsegfault" in finding.message) == (
        "crash",
        "cpu",
        True,
    )
    assert "libsegfault" in site.run("health", status=1).stdout
    daemon.kill()
    daemon.wait()

    site.serve()
    assert verdicts(tune(site)) == {"segfault": "quarantined"}
    assert "every problem" in site.run("quarantine", "list").stdout
    assert len(site.json("faults")) == 3
    site.run("replay", 1, status=-signal.SIGSEGV)
    site.run("quarantine", "clear")
    until(lambda: site.health().findings == [])
    assert verdicts(tune(site, force=True)) == {"segfault": "crashed"}


def test_a_worker_that_cannot_start_fails_jobs_and_says_why(site):
    (site.folder / "torch").mkdir()
    (site.folder / "torch/__init__.py").write_text("raise ImportError('a broken torch')")
    site.env["PYTHONPATH"] = str(site.folder)
    site.serve()
    for _ in range(2):
        with pytest.raises(TuningFailed, match="a broken torch"):
            tune(site)
    assert len(site.client().faults()) == 3
    until(lambda: "no_worker" in site.kinds())
    site.run("health", status=2)


def test_a_worker_that_survives_sigkill_wedges_its_device_until_it_goes(site):
    site.use_libraries("spin", tuning={"candidate_timeout_s": 3})
    site.serve(short_waits=True)
    job = site.client().submit(SMALL)
    worker = site.worker(candidate="cblas:libspin.so", phase="verify")
    # While a tracer holds a process and does not reap it, its parent never sees it end.
    seize = 0x4206
    if ctypes.CDLL(None).ptrace(seize, worker.pid, None, None) != 0:
        pytest.skip("needs ptrace")
    with pytest.raises(TuningFailed, match="wedged"):
        site.client().wait(job)
    health = site.health()
    assert (health.status, health.devices[0].status) == ("failing", "failing")
    while os.WIFSTOPPED(os.waitpid(worker.pid, 0)[1]):
        pass
    until(lambda: "wedged" not in site.kinds())
    assert tune(site, Problem.mm(2, 2, 2, "f64")).state == "done"
