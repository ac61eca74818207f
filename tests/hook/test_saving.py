"""The time saved is a lower bound, or is said not to be measured."""

import json
import os
from types import SimpleNamespace

import pytest
from support.programs import program
from support.site import new_site

from tuned import Stats
from tuned.hook.saving import _Periods, _Reading

SUMS = ("tuned_seconds", "default_seconds", "guessed_saved_seconds", "callers", "caller_seconds")


def saved_in_a_second(threads, in_calls_s, running_share, processor_s=0):
    """Each thread spends `in_calls_s` in calls that would have taken twice as long."""
    whole_s = threads * in_calls_s
    totals = dict(zip(SUMS, (whole_s, 0, whole_s, threads, threads), strict=True))
    totals["caller_running_seconds"] = threads * running_share
    start = _Reading(0, 0, SimpleNamespace(**dict.fromkeys(totals, 0)))
    periods = _Periods().with_period(start, _Reading(1, processor_s, SimpleNamespace(**totals)))
    assert periods.covered_s == pytest.approx(in_calls_s)
    return periods.guessed_s - periods.hidden_s


@pytest.mark.parametrize(
    ("second", "saved_s"),
    [
        pytest.param((1, 0.6, 1), 0.6, id="one busy thread"),
        pytest.param((64, 0.6, 1), 0.6, id="a core for each thread"),
        pytest.param((256, 0.6, 0.01, os.cpu_count()), 0.6, id="threads that fill every core"),
        pytest.param((8, 0.1, 0.2), 0, id="threads that queue for the GIL"),
        pytest.param((1, 0.3, 0.4), 0, id="a thread that mostly waits for input"),
        pytest.param((1, 0.6, 0.8), 0.4, id="a thread that waits a little"),
    ],
)
def test_time_in_calls_becomes_the_programs_time(second, saved_s):
    assert saved_in_a_second(*second) == pytest.approx(saved_s)


def process(began, **changes):
    usual = {"tuned_calls": 9, "tuned_s": 8, "covered_s": 8, "elapsed_s": 10, "began": began}
    measured = {"saved_s": 4, "is_saving_measured": True, "least_call_speedup": 1.5}
    return Stats(**usual | measured | changes)


def test_processes_side_by_side_share_their_saving_and_those_in_a_row_add_theirs():
    together = Stats.total([process(100), process(100), process(100), Stats(elapsed_s=500)])
    assert (together.saved_s, together.elapsed_s, together.covered_s) == (4, 10, 8)
    in_a_row = Stats.total([process(100), process(110), process(120)])
    assert (in_a_row.saved_s, in_a_row.elapsed_s, in_a_row.covered_s) == (12, 30, 24)
    assert "saved at least 12 s" in str(in_a_row) and "80% of the program's 30 s" in str(in_a_row)
    assert "at least 1.50x as fast" in str(in_a_row)


def test_a_saving_that_most_of_the_calls_have_no_part_in_is_not_measured():
    unmeasured = process(0, tuned_s=90, saved_s=0, is_saving_measured=False, least_call_speedup=0)
    total = Stats.total([process(0), unmeasured])
    assert (total.saved_s, total.is_saving_measured, total.least_call_speedup) == (0, False, 0)
    assert "time saved: not measured" in str(total) and "at least" not in str(total)


@pytest.fixture(scope="module")
def on_trial_once():
    """Its one result is verified, so that a program times the default in a trial at once."""
    with new_site(by_fork=True) as made:
        made.configure(background={"patience_s": 0})
        made.python(program("tuned.enable(); is_tuned(); until(lambda: tuned.stats().on_trial)"))
        made.client().stop()
        yield made


@pytest.mark.slow
@pytest.mark.by_fork
def test_a_thread_pools_saving_is_in_the_programs_time_wherever_it_is_shown(site, on_trial_once):
    site.copy_store(on_trial_once)
    site.configure(background={"busy_share": 0})
    site.serve()
    source = """
        import msgspec
        from concurrent.futures import ThreadPoolExecutor
        tuned.enable()
        until(lambda: all([is_tuned() for _ in range(4)]), period=0)
        assert not tuned.stats().is_saving_measured  # starting has cost more
        def work(_):
            torch.set_num_threads(1)
            while tuned.stats().saved_s < 1:
                for _ in range(300):
                    a @ b
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
        print(msgspec.json.encode(tuned.stats()).decode())
    """
    stats = Stats(**json.loads(site.python(program(source)).stdout))
    assert stats.is_saving_measured and stats.covered_s < stats.elapsed_s
    in_calls_s = stats.tuned_s * (stats.least_call_speedup - 1)
    assert stats.saved_s < in_calls_s / 2

    (result,) = site.client().results()
    metrics = dict(line.rsplit(" ", 1) for line in site.http("GET", "/metrics")[1].splitlines())
    assert float(metrics["gemm_tuned_program_saved_seconds_total"]) == result.saved_s
    assert result.saved_s == pytest.approx(stats.saved_s, rel=0.5)
    assert "time saved: at least" in site.run("explain", result.key).stdout


@pytest.mark.slow
@pytest.mark.by_fork
def test_a_frozen_program_never_times_the_default_and_so_claims_nothing(site, on_trial_once):
    site.copy_store(on_trial_once)
    site.run("wait")
    source = """
        tuned.enable()
        until(is_tuned)
        tuned.freeze()
        for _ in range(20_000):
            a @ b
        print(tuned.stats())
        assert tuned.stats().saved_s == 0
    """
    assert "time saved: not measured" in site.python(program(source)).stdout
    (result,) = site.client().results()
    assert "time saved: not measured" in site.run("explain", result.key).stdout
    site.run("report", site.folder / "report.html")
    assert "saved is not measured" in (site.folder / "report.html").read_text()
