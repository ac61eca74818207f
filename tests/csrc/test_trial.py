"""A program's trials, played through on made-up times."""

import random
from collections import Counter

import pytest

from tuned.native.bridge import _native


class Program:
    """Its calls vary in size, and take each contestant `costs` milliseconds for each unit."""

    def __init__(self, costs, in_use=0, seed=0, noise=0.02, age_s=1000):
        self.costs, self.noise, self.chance = costs, noise, random.Random(seed)
        self.now, self.allowance = age_s, _native.Allowance(0)
        known = (costs[0] / costs[in_use], costs[0] / 1e3) if in_use else ()
        self.trial = _native.Trial(len(costs), in_use, 1.03, self.allowance, seed, *known)
        self.saved_s = self.stock_s = 0

    def call(self, size=None):
        trial, size = self.trial, size or self.chance.uniform(1, 2)
        timed = trial.begin(self.now, size) if trial.is_due() else None
        runs = trial.in_use if timed is None else timed
        seconds = self.costs[runs] * size * self.chance.lognormvariate(0, self.noise) / 1e3
        self.now += seconds
        self.stock_s += self.costs[0] * size / 1e3
        if runs:
            trial.ran(runs, seconds, size)
            self.saved_s += trial.saved_by(runs, seconds, size)
        if timed is not None:
            trial.end(self.now, True)
        return runs

    def calls(self, count):
        return Counter(self.call() for _ in range(count))


def test_the_fastest_wins_and_a_loser_gets_four_calls():
    program = Program([3, 2, 5, 1])
    assert program.calls(48) == {0: 10, 1: 24, 2: 4, 3: 10}
    assert program.trial.in_use == 3


def test_a_challenger_at_the_margin_wins_under_one_time_in_a_hundred():
    wins = 0
    for seed in range(4000):
        program = Program([1.03, 1], seed=seed, noise=0.2)
        while not program.trial.judged:
            program.call()
        wins += program.trial.in_use
    assert 0 < wins < 40


def test_a_rhythm_in_the_calls_makes_no_winner():
    """The first of every two calls is slower, whichever kernel runs it."""
    wins = 0
    for seed in range(300):
        program = Program([1, 1], seed=seed)
        for place in range(130):
            program.costs = [1 + place % 2] * 2
            program.call()
        wins += program.trial.in_use
    assert wins <= 3


def test_trials_cost_at_most_two_percent():
    program = Program([1] + [10] * 60, age_s=0)
    for _ in range(20):
        program.calls(1000)
        assert program.now < 1.02 * program.stock_s + 0.02
    assert 5 < program.trial.judged < 60


def test_a_winner_that_has_become_slower_is_demoted():
    program = Program([2, 1], in_use=1)
    assert 0 < program.calls(10_000)[0] < 100 and program.trial.in_use == 1
    program.costs = [2, 3]
    program.calls(300)
    assert program.calls(1000) == {0: 1000}


@pytest.mark.parametrize("speedup", [1.2, 3, 10, 50, 200])
def test_watching_never_takes_more_than_its_share_of_the_shapes_time(speedup):
    program = Program([speedup / 10, 0.1], in_use=1, noise=0)
    tuned_ms = watched_ms = 0
    for _ in range(60_000):
        if program.call(1):
            tuned_ms += 0.1
        else:
            watched_ms += (speedup - 1) / 10
        assert watched_ms <= 0.00501 * tuned_ms
    assert watched_ms > 0


def test_a_default_that_would_stall_a_call_is_never_watched():
    assert Program([3000, 60], in_use=1).calls(50_000) == {1: 50_000}


def test_one_slow_call_of_the_winner_does_not_make_the_default_look_cheap():
    program = Program([3000, 60], in_use=1)
    for _ in range(100):
        program.costs = [3000, 4000]
        assert program.call() == 1
        program.costs = [3000, 60]
        assert program.calls(60) == {1: 60}


def test_a_pair_is_dropped_if_its_second_call_is_too_large_for_the_default():
    program = Program([10, 1], in_use=1)
    runs = Counter((size, program.call(size)) for size in [0.01, 0.01, 1000] * 20_000)
    assert runs[0.01, 0] > 0 and runs[1000, 0] == 0


def test_a_challenger_that_has_been_very_slow_waits_until_it_fits_the_allowance():
    program = Program([10, 2000], age_s=0)
    program.calls(2)
    overshoot = program.allowance.spent
    for _ in range(200):
        program.calls(200)
        assert program.allowance.spent <= max(overshoot, 0.0185 * program.now)
    assert program.allowance.spent > overshoot > 1


def test_the_saving_follows_the_programs_own_times():
    program = Program([3, 2, 1.5])
    for costs in ([3, 2, 1.5], [12, 8, 6], [8, 8, 6]):
        program.costs, program.saved_s, program.stock_s, began = costs, 0, 0, program.now
        program.calls(20_000)
        assert program.saved_s == pytest.approx(program.stock_s - (program.now - began), rel=0.25)


def test_fewer_than_five_timings_of_the_default_are_no_evidence():
    program, timings = Program([2, 1], in_use=1), 0
    while program.trial.least_speedup is None:
        timings += program.call() == 0
    assert timings == 5 and 1.8 < program.trial.least_speedup <= 2


@pytest.mark.parametrize("in_use", [0, 1])
def test_a_default_that_is_slow_when_it_runs_rarely_does_not_raise_the_least_speedup(in_use):
    program = Program([2, 1], in_use=in_use, noise=0)
    program.calls(20)
    program.costs = [5, 1]
    assert program.calls(20_000)[0] > 15
    assert program.trial.least_speedup == pytest.approx(2)


def test_the_least_speedup_is_seldom_above_the_true_one_on_a_busy_machine():
    too_high = 0
    for seed in range(200):
        program = Program([4, 1], in_use=1, seed=seed, noise=0.5)
        program.costs = [1.1, 1]  # the race's figure holds for another size
        while program.trial.least_speedup is None:
            program.call()
        too_high += program.trial.least_speedup > 1.1
    assert too_high <= 14


def test_a_stopped_trial_changes_nothing_even_in_its_deciding_call():
    program = Program([2, 1])
    program.calls(19)
    runs = program.trial.begin(program.now, 1)
    program.trial.stop()
    program.trial.end(program.now + program.costs[runs] / 1e3, True)
    assert program.trial.judged == 1 and program.calls(100) == {0: 100}


def test_a_challenger_that_cannot_run_loses_and_one_call_is_timed_at_a_time():
    trial = Program([2, 1]).trial
    for _ in range(100):
        if (runs := trial.begin(1000, 1)) is not None:
            assert trial.begin(1000, 1) is None
            trial.end(1001, not runs)
    assert (trial.judged, trial.in_use) == (1, 0)
