"""Every search ends, for every operator, whatever the clock and the times do."""

import math
import random
from collections import Counter

import pytest

from tuned import Problem
from tuned.native.bridge import _native, native_of
from tuned.operators import OPERATORS

MOST_CALLS = 30_000
"""Above what the bounds of a search's loops add up to, for eight candidates."""
BUDGET_S = 1.8


def llama(tokens, **more):
    return Problem.attention(tokens, tokens, 128, heads=32, kv_heads=8, causal=True, **more)


def round_up(size, unit):
    return -(-size // unit) * unit


def problems(rng):
    def size(most):
        return round(most ** rng.random())

    m, n, k, batch = size(8192), size(8192), size(8192), size(16)
    attention = {"heads": 8, "kv_heads": 2, "batch": batch, "backward": rng.random() < 0.5}
    int4 = {"dtype": "bfloat16", "weights": "int4", "group_size": 32}
    conv = {"kernel_size": 3, "padding": 1, "batch": batch}
    return [
        Problem.mm(m, n, k, batch=batch),
        Problem.linear(m, n, k, "float16"),
        Problem.mm(m, n, k, "int8"),
        Problem(op="linear", m=m, n=n, k=k, dtype="bfloat16", weights="int8"),
        Problem(op="linear", m=m, n=round_up(n, 16), k=round_up(k, 32), **int4),
        Problem(op="mv", m=m, n=1, k=k),
        Problem.attention(m, n, size(256), **attention),
        Problem.attention(m, n, size(256), causal=True, **attention),
        llama(size(8192)),
        Problem(op="conv1d", m=m, n=size(512), k=size(512), **conv),
        Problem(op="conv2d", m=size(256), n=size(512), k=size(512), width=size(256), **conv),
    ]


ODD = (0, -1, 1e-320, 1e300, math.inf, math.nan)
# A call's seconds, from what a sound machine would take for the whole, and its share of the work.
TIMES = {
    "sound": lambda rng, whole, share: whole * share,
    "noisy": lambda rng, whole, share: whole * share * rng.lognormvariate(0, 1),
    "quadratic": lambda rng, whole, share: whole * share**2,
    "constant": lambda rng, whole, share: 0.04,
    "now and then odd": lambda rng, whole, share: rng.choice((*ODD, *[whole * share] * 20)),
    **{f"always {odd}": lambda rng, whole, share, odd=odd: odd for odd in ODD},
}
# The clock's reading, from the seconds that calls have taken.
CLOCKS = {
    "sound": lambda rng, spent: spent,
    "still": lambda rng, spent: 0,
    "backwards": lambda rng, spent: -spent,
    "jumping": lambda rng, spent: rng.choice((*ODD, spent)),
    "NaN": lambda rng, spent: math.nan,
}


class MadeUp(_native.Bench):
    """It counts calls, and runs none. Its parts are those that the CPU's bench would take."""

    def __init__(self, problem, seconds, times="sound", clock="sound", seed=0):
        super().__init__()
        self.native, self.seconds, self.rng = native_of(problem), seconds, random.Random(seed)
        self.times, self.clock = TIMES[times], CLOCKS[clock]
        self.calls, self.spent = Counter(), 0
        self.disturbs = lambda name: False
        self.holdings = lambda: 0
        self.is_on_a_gpu = False

    def call(self, name, share=1):
        self.calls[name] += 1
        assert self.calls.total() < MOST_CALLS, "the search goes on and on"
        self.spent += self.seconds[name] * share
        return self.times(self.rng, self.seconds[name], share)

    def wall_seconds(self):
        return self.clock(self.rng, self.spent)

    def origin(self, name):
        return _native.Origin.user if name == "library" else _native.Origin.ours

    def verify(self, name):
        self.call(name)
        return self.check(name, 1)

    def check(self, name, turn):
        self.call(name)
        return _native.Finding(_native.Verdict.ok, "")

    def time(self, name):
        return _native.Sample(self.call(name), self.disturbs(name))

    time_host = time

    def time_part_of_default(self, share):
        work = _native.work_in_part(self.native, share)
        return self.call("default", work), work

    def time_provisionally(self):
        return not self.is_on_a_gpu

    def is_short(self, seconds):
        return self.is_on_a_gpu

    def device_bytes(self):
        return self.holdings()

    def search(self, flops):
        names = [name for name in self.seconds if name != "default"]
        return _native.search(self, flops, names, BUDGET_S, 1.03, False, 0)


def test_the_sweep_has_every_operator():
    assert {each.operator for each in problems(random.Random(0))} >= set(OPERATORS.values())


@pytest.mark.parametrize("times", TIMES)
@pytest.mark.parametrize("clock", CLOCKS)
def test_every_search_ends_with_times_that_can_be_stored(times, clock):
    rng = random.Random(f"{times} {clock}")
    for problem in problems(rng) + problems(rng):
        default_s = problem.flops / 10 ** rng.uniform(8, 12)
        names = rng.sample(["library", *"abcdefg"], rng.randint(0, 8))
        seconds = {name: default_s * 10 ** rng.uniform(-2, 0.5) for name in names}
        bench = MadeUp(problem, seconds | {"default": default_s}, times, clock, rng.random())
        bench.is_on_a_gpu = rng.random() < 0.2
        bench.disturbs = rng.choice(
            [lambda _: False, lambda _: True, lambda _: rng.random() < 0.3, "a".__eq__]
        )
        outcome = bench.search(problem.flops)
        assert 0 < outcome.best_seconds < math.inf and 0 < outcome.default_seconds < math.inf
        assert outcome.winner in ("default", *names)
        if times.startswith("always"):
            assert outcome.winner == "default"


def test_one_candidate_among_many_that_is_always_disturbed_ends_the_race():
    calls = Counter()

    def sample(contestant):
        calls["all"] += 1
        assert calls["all"] < MOST_CALLS
        return _native.Sample(1e-3, contestant == 0)

    assert _native.race(100, sample, lambda: False) is None


@pytest.mark.parametrize("clock", CLOCKS)
def test_examining_ends_though_memory_grows_in_fits_and_starts(clock):
    bench = MadeUp(llama(8), {"library": 1e-3}, clock=clock)
    readings = iter(range(MOST_CALLS))
    bench.holdings = lambda: (turn := next(readings)) - (turn % 10 == 9)
    assert bench.examine("library", math.inf, 100).verdict == "ok"
    assert 100 <= bench.calls["library"] <= 900


@pytest.mark.parametrize("tokens", [900, 1024, 2048, 3000, 4096, 8192])
@pytest.mark.parametrize("gain", [0.8, 1, 1.02, 1.1, 1.4, 2.5, 10, 100])
def test_long_calls_are_decided_within_the_budget_and_ten_calls_of_the_default(tokens, gain):
    problem = llama(tokens)
    default_s = problem.flops / 1e11
    seconds = dict.fromkeys("abcdefgh", default_s / gain)
    bench = MadeUp(problem, seconds | {"default": default_s})
    outcome = bench.search(problem.flops)
    assert bench.spent <= BUDGET_S + 10 * default_s
    assert (outcome.winner != "default") == (gain > 1.03)
