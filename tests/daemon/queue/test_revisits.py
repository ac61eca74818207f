"""Provisional results, and when they are raced again.

The daemon has one core and races on four threads, which wait for each other. So every race is
disturbed. Whether the machine looks idle is up to the test, since other tests run beside it.
"""

import os
import resource

import msgspec
import psutil
import pytest
from support.site import until

from tuned import Problem
from tuned.buckets import buckets_of
from tuned.protocol import Judged, Miss, Sync, Synced
from tuned.results import DEFAULT, Live, Mode, Result, Trials

pytestmark = [pytest.mark.by_fork]

PROBLEM = Problem.linear(128, 256, 256)
MISS = Miss(problem=PROBLEM, mode=Mode(4), bucket=buckets_of(PROBLEM, False)[0], calls=1, seconds=9)
DAEMON = """
    import os, sys
    from tuned.daemon import main
    from tuned.daemon.devices.hardware import Cpu
    from tuned.daemon.queue import policy, revisits
    async def is_idle(self, mode):
        return os.path.exists(sys.argv[1])
    Cpu.is_idle, revisits._FIRST_PAUSE_S = is_idle, 0.1
    policy._RACE_AGAIN_AFTER_S = policy._RACE_AFTER_S = float(sys.argv[2])
    policy._REVISIT_AGAIN_S = 0.1
    main.serve(None)
"""


class Crowded:
    def __init__(self, site, revisit_after_s=1e9):
        self.site, self.idle = site, site.folder / "idle"
        site.configure(tuning={"budget_s": 0.05})
        site.start([*site.script(DAEMON), str(self.idle), str(revisit_after_s)])
        until(site.health)
        self.environment = site.client().environment()
        for thread in psutil.Process(site.worker().pid).threads():
            os.sched_setaffinity(thread.id, [min(os.sched_getaffinity(0))])

    def sync(self, **fields):
        request = msgspec.json.encode(Sync(environment=self.environment, cursor=None, **fields))
        return msgspec.json.decode(self.site.http("POST", "/v1/sync", request)[1], type=Synced)

    def wait(self):
        """As `tuned.wait()` does."""
        self.sync(misses=[msgspec.structs.replace(MISS, refresh=True)], urgent=True)
        until(lambda: self.sync(misses=[MISS], urgent=True).misses == ["settled"])
        return self.result()

    def result(self):
        (result,) = until(lambda: list(self.site.client().results()))
        return result

    def races(self):
        return self.site.health().queue.done


@pytest.mark.slow
def test_waiting_again_races_again_only_if_the_machine_is_idle_and_then_three_times(site):
    daemon = Crowded(site)
    assert daemon.wait().provisional
    for _ in range(3):
        daemon.wait()
        *_, progress = site.client().wait_for_all()
        assert (progress.finished, progress.provisional) == (True, 1)
    assert daemon.races() == 1
    daemon.idle.touch()
    for _ in range(6):
        daemon.wait()
    assert daemon.races() == 4


@pytest.mark.slow
def test_a_disturbed_race_leaves_a_programs_verdict_standing(site):
    daemon = Crowded(site)
    daemon.sync(misses=[msgspec.structs.replace(MISS, may_try=True)])
    on_trial = daemon.result()
    live = Live(on_trial.trials.names[-1], speedup=1.25, default_us=100, pairs=20)
    daemon.sync(verdicts=[Judged(key=on_trial.key, created=on_trial.created, live=live)])
    raced = daemon.wait()
    assert (daemon.races(), raced.is_unraced, raced.created) == (2, False, on_trial.created)
    assert (raced.as_judged().winner, raced.as_judged().speedup) == (live.winner, 1.25)


@pytest.mark.slow
def test_a_revisit_that_finds_no_memory_is_tried_again(site):
    daemon = Crowded(site, revisit_after_s=0)
    first, worker = daemon.wait(), psutil.Process(site.worker().pid)
    worker.rlimit(resource.RLIMIT_AS, (worker.memory_info().vms + 2**20, resource.RLIM_INFINITY))
    daemon.idle.touch()
    until(lambda: site.health().queue.failed)
    worker.rlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
    until(lambda: daemon.result().created > first.created, timeout=30)


def result(winner=DEFAULT, **fields):
    fields = {"provisional": True, "trials": Trials(("a", "b"), 1.03, raced=True)} | fields
    return Result(problem=PROBLEM, state="done", cached=False, winner=winner, **fields)


@pytest.mark.parametrize(
    ("live", "new", "stands"),
    [
        (Live("a", 2, 1, 9), result(), True),
        (Live("a", 2, 1, 9), result("c"), True),
        (Live(DEFAULT, 1, 1, 9, ("a", "b")), result(), True),
        (Live(DEFAULT, 1, 1, 9, ("a", "b")), result("b"), True),
        (Live(DEFAULT, 1, 1, 9, ("a", "b")), result("c"), False),
        (Live(DEFAULT, 1, 1, 2), result("a"), False),
        (Live("a", 2, 1, 9), result(provisional=False), False),
    ],
)
def test_which_verdicts_outweigh_a_new_race(live, new, stands):
    stored = result(live=[live])
    assert new.after(stored) == (stored if stands else new)
