"""A program pays for tuning only where that can pay back."""

import json
import subprocess
import sys

import pytest
from support.machines import write
from support.programs import program
from support.site import until

from tuned import Problem
from tuned.hook.rules.prospects import Prospects
from tuned.hook.under_run.dormant import could_repay
from tuned.results import Mode

LARGE, FEW_ROWS, TWO = Problem.linear(512, 512, 512), Problem.linear(4, 4096, 4096), Mode(2)


@pytest.fixture(scope="module")
def paces():
    measured = Prospects()
    measured.prepare(missed_s=0.1)
    assert measured.gain_s(LARGE, TWO, 10, 1) is None  # not yet worth measuring
    measured.prepare(missed_s=10)
    return measured._paces


@pytest.fixture
def gain_at(paces):
    """Of 10 s in a default that has that share of our pace."""
    prospects, ours = Prospects(), 2 * paces["float32"]
    prospects._paces = paces

    def gain(share, problem=LARGE, mode=TWO):
        return prospects.gain_s(problem, mode, 10, 1 / (share * ours))

    gain.learn = lambda problem, share, has_winner: prospects.learn(
        problem, TWO, problem.flops / (share * ours), has_winner
    )
    return gain


def test_a_default_at_our_pace_has_nothing_to_gain(gain_at):
    assert [gain_at(1.5), gain_at(0.97), gain_at(0.5)] == [0, 0, pytest.approx(5)]
    assert gain_at(1.5, mode=Mode(2, reproducible=True)) is None
    assert gain_at(1.5, Problem.linear(512, 512, 512, "int8")) is None


def test_what_our_kernels_have_reached_moves_the_bar_both_ways(gain_at):
    gain_at.learn(FEW_ROWS, 0.1, has_winner=False)  # memory held it back
    assert gain_at(0.7) > 0
    gain_at.learn(LARGE, 0.7, has_winner=False)
    assert gain_at(0.7) == 0 and gain_at(0.35) == pytest.approx(5)
    gain_at.learn(LARGE, 2, has_winner=True)
    assert gain_at(1) == pytest.approx(5)


@pytest.mark.parametrize(
    ("missed_s", "gain_s", "cores", "starts"),
    [
        (1, 0.8, 2, True),
        (1, 0.8, 0.25, False),  # under a quota, the start would take seconds
        (1, 0.26, 128, False),
        (20, 2, 2, False),
        (60, 6, 2, True),
        (1e6, 0, 2, False),
    ],
)
def test_a_small_gain_must_add_up_before_it_starts_a_daemon(missed_s, gain_s, cores, starts):
    assert could_repay(missed_s, gain_s, cores) == starts


@pytest.mark.parametrize(
    ("missed_s", "gain_s", "starts"), [(4, 2, False), (4, 3.2, True), (30, 15, True)]
)
def test_waiting_half_of_the_time_for_a_core_is_no_sign_of_a_gain(missed_s, gain_s, starts):
    assert could_repay(missed_s, gain_s, 2)
    assert could_repay(missed_s, gain_s, 2, share_run=0.5) == starts


def test_threads_that_share_a_core_are_seen_to_wait():
    source = """
import hashlib, os, threading
from tuned.machine.crowding import Crowding

os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
crowding, data, done = Crowding(), bytes(20_000_000), threading.Barrier(5)

def work():
    for _ in range(3):
        hashlib.sha512(data)  # without the GIL
    done.wait()
    threading.Event().wait()

for _ in range(4):
    threading.Thread(target=work, daemon=True).start()
done.wait()
print(crowding.share_run())
"""
    assert 0 < float(subprocess.check_output([sys.executable, "-c", source], timeout=60)) < 0.6


def run(site, source):
    said = site.run("run", "--json", "--", *site.script(program(source))).stderr
    return json.loads(said.splitlines()[-1])


@pytest.mark.slow
@pytest.mark.by_fork
def test_a_short_run_starts_no_daemon_and_the_next_daemon_tunes_its_shapes(site, built_hook):
    for _ in range(2):
        assert run(site, "is_tuned()")["default_calls"] == 1
    assert site.health() is None and [each.name for each in site.state.iterdir()] == ["unsent.json"]
    site.run("wait")
    site.run("stop")
    assert run(site, "assert any([is_tuned(), is_tuned()])")["tuned_calls"]


@pytest.mark.slow
@pytest.mark.by_fork
@pytest.mark.parametrize("first", ["", "if os.fork(): sys.exit(os.wait()[1])"])
def test_a_longer_one_starts_it_and_gains_even_in_a_forked_worker(site, built_hook, first):
    run(site, f"{first}\nuntil(lambda: any([is_tuned() for _ in range(50)]), 200, period=0)")


@pytest.mark.slow
@pytest.mark.by_fork
def test_a_dormant_program_finds_a_daemon_that_someone_else_starts(site, built_hook):
    source = """
        until(lambda: tuned.Client().pause().programs)
        assert not is_tuned() and tuned.stats().bypassed["paused"] == 1
    """
    run(site, source)


@pytest.mark.slow
@pytest.mark.by_fork
def test_enable_starts_a_daemon_at_once(site, built_hook):
    site.python(program("tuned.enable(); is_tuned()"))
    until(site.health)


@pytest.mark.slow
@pytest.mark.by_fork
@pytest.mark.parametrize(("threads", "advice"), [(2, 0), (3, 1)])
def test_more_threads_than_the_quota_allows_are_told_of(site, built_hook, threads, advice):
    mount = "3 0 0:3 / /cg rw - cgroup2 none rw"
    files = {"proc/self/cgroup": "0::/", "proc/self/mountinfo": mount, "cg/cpu.max": "150 100"}
    write(site.folder, files)
    source = f"""
        import pathlib
        from tuned.machine import cgroups
        cgroups.own = lambda: cgroups.Cgroups(pathlib.Path({str(site.folder)!r}))
        torch.set_num_threads({threads})
        a @ b
    """
    said = site.run("run", "--", *site.script(program(source))).stderr
    assert said.count("quota is 1.5 cores") == said.count("OMP_NUM_THREADS=2") == advice


@pytest.mark.slow
@pytest.mark.by_fork
def test_the_counts_of_many_threads_are_exact(site, has_a_winner):
    source = """
        from concurrent.futures import ThreadPoolExecutor
        tuned.enable(), until(is_tuned)
        tuned.freeze()
        before, small = tuned.stats(), torch.ones(2, 2)
        def work(_):
            torch.set_num_threads(1)
            for _ in range(100):
                a @ b, small @ small, small.long() @ small.long()
        with ThreadPoolExecutor(70) as pool:
            list(pool.map(work, range(70)))
        after = tuned.stats()
        assert after.tuned_calls - before.tuned_calls == after.bypassed["dtype"] == 7000
        assert after.untuned[0].calls == 7000
    """
    site.python(program(source))
