"""The race's rules, on made-up samples."""

import itertools
import random
from collections import Counter

import pytest

from tuned.native.bridge import _native

MOST_WINS = 140
"""In 10,000, at one in a hundred, plus four standard deviations: the race shuffles with no seed."""


class Track:
    def __init__(self, times, noise=0.0, disturbed=0.0, seed=0):
        self.times, self.noise, self.disturbed = times, noise, disturbed
        self.random, self.order = random.Random(seed), []

    def __call__(self, contestant):
        self.order.append(contestant)
        if self.random.random() < self.disturbed:  # and misleading: the slowest looks fastest
            return _native.Sample(1 / self.times[contestant], True)
        return _native.Sample(self.times[contestant] * self.random.gauss(1, self.noise), False)


def never():
    return False


def test_the_fastest_wins_and_losers_are_dropped_early():
    track = Track([1.1e-3, 1e-3, 5e-3, 1.2e-3], noise=0.01)
    assert [s.contestant for s in _native.race(4, track, never)] == [1, 0, 3, 2]
    samples = Counter(track.order)
    assert samples[2] == 1 < samples[3] < samples[1]


def test_rounds_are_shuffled():
    track = Track([1e-3] * 5)
    _native.race(5, track, never)
    rounds = [tuple(track.order[i : i + 5]) for i in range(0, len(track.order), 5)]
    assert all(sorted(order) == list(range(5)) for order in rounds)
    assert len(set(rounds)) > 5


def test_disturbed_samples_count_for_nothing():
    standings = _native.race(3, Track([3e-3, 1e-3, 2e-3], disturbed=0.2), never)
    assert [(s.contestant, s.seconds) for s in standings] == [(1, 1e-3), (2, 2e-3), (0, 3e-3)]


def test_a_busy_machine_gives_no_answer():
    assert _native.race(3, Track([3e-3, 1e-3, 2e-3], disturbed=0.95), never) is None
    assert _native.confirm(1.03, Track([3e-3, 1e-3], disturbed=0.95), never) is None


def test_with_no_time_the_best_so_far_is_returned():
    track = Track([1.01e-3, 1e-3])
    assert _native.race(2, track, lambda: True)[0].contestant == 1
    assert len(track.order) == 2


@pytest.mark.parametrize(("gain", "wins"), [(0.9, False), (1, False), (1.02, False), (1.05, True)])
def test_a_gain_under_the_margin_goes_to_the_default(gain, wins):
    assert _native.confirm(1.03, Track([gain * 1e-3, 1e-3], noise=0.001), never).wins is wins


@pytest.mark.parametrize("noise", [0.003, 0.1])
@pytest.mark.parametrize("time_is_up", [never, lambda: True])
def test_a_finalist_exactly_at_the_margin_wins_under_one_time_in_a_hundred(noise, time_is_up):
    track = Track([1.03e-3, 1e-3], noise=noise)
    assert sum(_native.confirm(1.03, track, time_is_up).wins for _ in range(10000)) < MOST_WINS


@pytest.mark.parametrize("noise", [0.003, 0.03, 0.1])
def test_nor_does_it_when_calls_are_long_and_three_pairs_must_do(noise):
    track = Track([1.03, 1], noise=noise)
    assert sum(_native.confirm(1.03, track, lambda: True).wins for _ in range(10000)) < MOST_WINS


@pytest.mark.parametrize(("noise", "least", "most"), [(0.005, 99, 100), (0.2, 0, 10)])
def test_three_long_pairs_win_only_if_they_agree(noise, least, most):
    tracks = [Track([1.2, 1], noise=noise, seed=seed) for seed in range(100)]
    assert least <= sum(_native.confirm(1.03, each, lambda: True).wins for each in tracks) <= most
    assert max(len(each.order) for each in tracks) == 6


def test_the_defaults_cold_first_call_is_not_taken_for_its_time():
    class Cold(_native.Bench):
        default_times = itertools.chain([0.5], itertools.repeat(0.025))

        def verify(self, name, turn=0):
            return _native.Finding(_native.Verdict.ok, "")

        check = verify

        def time(self, name):
            return _native.Sample(next(self.default_times) if name == "default" else 0.01, False)

        def is_short(self, seconds):
            return False

        def device_bytes(self):
            return 0

    outcome = _native.search(Cold(), 1, ["ours"], 0, 1.03, False, 0)
    assert outcome.default_seconds / outcome.best_seconds == pytest.approx(2.5)


def test_a_slow_default_is_run_once():
    track = Track([60.0, 0.2])
    outcome = _native.confirm(1.03, track, never)
    assert (outcome.wins, outcome.default_seconds, track.order.count(0)) == (True, 60, 1)
