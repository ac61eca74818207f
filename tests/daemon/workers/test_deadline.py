"""A whole job's deadline: what counts towards it, and what becomes of a job that passes it."""

import os
import subprocess
import sys
import time

import pytest
from support.site import until

from tuned import Problem, TuningFailed
from tuned.daemon.watchdog.contention import Contention
from tuned.daemon.workers.clock import JobClock

pytestmark = pytest.mark.by_fork

SMALL = Problem.linear(6, 96, 80, "float16")
SOON = {"job_timeout_s": 2, "budget_s": 0.01}


def used_after(stretches):
    clock = JobClock(0, 60)
    for stretch in stretches:
        clock.advance(*stretch)
    return clock.used_s


@pytest.mark.parametrize(
    ("stretches", "used_s"),
    [
        pytest.param([(1, 0, step) for step in range(100)], 100, id="step after step"),
        pytest.param([(0, 0, 7), *[(1, 0, 7)] * 100], 0, id="one step that goes on"),
        pytest.param([(0, 0, 7), *[(1, 0, 7)] * 99, (1, 0, 8)], 100, id="and then ends"),
        pytest.param([(1, 0.75, step) for step in range(100)], 25, id="a busy machine"),
        pytest.param([(1, 1, step) for step in range(100)], 5, id="no core at all"),
        pytest.param([(3600, 0, 1)], 2, id="a paused container"),
    ],
)
def test_what_counts_towards_the_deadline(stretches, used_s):
    assert used_after(stretches) == pytest.approx(used_s)


@pytest.mark.skipif(not os.access("/proc/self/schedstat", os.R_OK), reason="needs schedstat")
def test_waiting_for_a_core_is_told_from_sleeping(site):
    core = min(os.sched_getaffinity(0))
    begin = f"import os, time; os.sched_setaffinity(0, [{core}]); print(flush=True)\n"
    works = ["time.sleep(60)", *["while time.process_time() < 60: pass"] * 3]
    started = [site.start([sys.executable, "-c", begin + w], stdout=subprocess.PIPE) for w in works]
    assert all(each.stdout.readline() for each in started)
    sleeper, spinner = (Contention(each.pid, time.monotonic()) for each in started[:2])
    until(lambda: spinner.share(time.monotonic()) > 0.5)
    until(lambda: sleeper.share(time.monotonic()) < 0.01)


@pytest.mark.slow
def test_a_job_that_gets_nowhere_is_ended_with_a_stack_and_the_queue_goes_on(site):
    site.use_libraries("crawl", tuning=SOON)
    site.serve()
    client = site.client()
    stuck, after = client.submit([SMALL, Problem.mm(2, 2, 2, "float64")], threads=1)
    (shown,) = until(lambda: [job for job in site.health().jobs if job.used_s >= 0.5])
    assert (shown.id, shown.problem, shown.device) == (stuck.id, str(SMALL), "cpu")
    assert shown.elapsed_s >= shown.used_s and 2 < shown.deadline_s < 3
    with pytest.raises(TuningFailed, match=r"deadline.*job_timeout_s") as failure:
        client.wait(stuck)
    assert failure.value.code == "overdue" and client.wait(after).state == "done"
    (fault,) = client.faults()
    assert (fault.kind, fault.problem, fault.blamed) == ("overdue", SMALL, False)
    assert "Native stack" in fault.stack and "tuner.py" in fault.stack
    assert (site.kinds(), client.quarantine(), site.health().jobs) == ({"overdue"}, [], [])


@pytest.mark.slow
def test_the_deadline_outlasts_workers_and_health_shows_it(site):
    site.use_libraries("crawl", tuning=SOON | {"job_timeout_s": 1000})
    site.serve()
    site.client().submit(SMALL, threads=1)
    (before,) = until(lambda: [job for job in site.health().jobs if job.used_s >= 0.5])
    first = site.worker().pid
    os.kill(first, 9)
    until(lambda: [each for each in site.health().workers if each.pid != first])
    (now,) = site.health().jobs
    assert now.id == before.id and now.used_s >= before.used_s
    shown = " ".join(site.run("health", status=1).stdout.split())
    assert f"job cpu, {SMALL}, for " in shown and "with a deadline of 16.7 min" in shown


@pytest.mark.slow
def test_a_hang_that_outlasts_the_jobs_deadline_is_still_blamed_on_its_candidate(site):
    site.use_libraries("spin", tuning=SOON | {"candidate_timeout_s": 2.5})
    site.serve()
    result = site.client().tune(SMALL, threads=1)
    assert [each.verdict for each in result.candidates if "spin" in each.name] == ["timeout"]


@pytest.mark.slow
def test_an_overdue_job_keeps_the_winner_that_it_had_confirmed(site):
    """No kernel of ours can be made to go round in circles, so the worker is given such a loop."""
    (site.folder / "sitecustomize.py").write_text(
        "import sys, time\n"
        "if 'tuned.worker' in sys.orig_argv:\n"
        "    import torch, tuned.worker.tuner\n"
        "    def circle(self, *_):\n"
        "        while True: self.marker.announce('time'), time.sleep(0.01)\n"
        "    tuned.worker.tuner.Tuner._cover = circle\n"
    )
    site.env["PYTHONPATH"] = str(site.folder)
    site.configure(tuning=SOON | {"job_timeout_s": 3})
    site.serve()
    # Without oneDNN, our 16-bit kernels win on any processor.
    request = {
        "problems": [{"op": "mm", "m": 48, "n": 80, "k": 96, "dtype": "float16"}],
        "buckets": [{"low": [1, 33, 80, 96], "high": [1, 64, 80, 96]}],
        "mode": {"threads": 1, "onednn": False},
    }
    assert site.http("POST", "/v1/jobs", request)[0] == 202
    (result,) = until(lambda: list(site.client().results()))
    assert result.winner != "default" and result.speedup > 1 and result.covers is None
    assert [fault.kind for fault in site.client().faults()] == ["overdue"]
