"""Timing a whole model in stock PyTorch, at both of our precisions and in other runtimes."""

import functools
import statistics
import time
from collections.abc import Callable, Mapping

import harness
from harness import seconds

import tuned

Work = Callable[[], object]
SWITCHES: dict[str, Work] = {
    "stock": tuned.disable,
    "ours": functools.partial(tuned.enable, precision="highest"),
    "high": functools.partial(tuned.enable, precision="high"),
}
_SAMPLE_S = 0.15
_SPINNING_S = 0.03
"""Each runtime's threads spin for a while after a call, on the cores that the next one needs."""


def tune(work: Work, side: str) -> None:
    SWITCHES[side]()
    work()
    assert tuned.wait(1800)


def sampler(work: Work, switch: Work) -> Callable[[], float]:
    switch()
    repeats = max(int(_SAMPLE_S / min(seconds(work), seconds(work))), 1)

    def sample() -> float:
        switch()
        time.sleep(_SPINNING_S)
        if repeats > 1:
            work()
        return seconds(work, repeats)

    return sample


def timed(work: Work, others: Mapping[str, Work], rounds: int) -> dict[str, list[float]]:
    """Once it is tuned. The rounds are interleaved."""
    for side in ("ours", "high"):
        tune(work, side)
    samplers = {side: sampler(work, switch) for side, switch in SWITCHES.items()}
    samplers |= {name: sampler(other, tuned.disable) for name, other in others.items()}
    return harness.interleave(samplers, rounds)


def in_words(times: Mapping[str, list[float]]) -> str:
    return ", ".join(f"{side} {statistics.median(each) * 1e3:.1f}" for side, each in times.items())
