"""A speed-up and its confidence interval, from rounds in which each side ran once.

A round's two runs share the state of the machine, so the samples are the rounds' ratios. Noise
scales a time, so Student's t goes over their logarithms.
"""

import math
import statistics
from collections.abc import Sequence

CONFIDENCE = 0.95


def speedup(stock_s: Sequence[float], tuned_s: Sequence[float]) -> tuple[float, float, float]:
    """The geometric mean, and the two ends of its interval. It takes two rounds or more."""
    logs = [math.log(stock / tuned) for stock, tuned in zip(stock_s, tuned_s, strict=True)]
    mean, error = statistics.fmean(logs), statistics.stdev(logs) / math.sqrt(len(logs))
    reach = critical_t(len(logs) - 1) * error
    return math.exp(mean), math.exp(mean - reach), math.exp(mean + reach)


def critical_t(degrees: int) -> float:
    """Student's t lies within this of zero with a chance of CONFIDENCE."""
    # With t = sqrt(degrees) * tan(angle), the density is cos(angle) ** (degrees - 1), up to a
    # factor. So the interval ends where that has covered its share of the area.
    low, high = 0.0, math.pi / 2
    wanted = CONFIDENCE * _area_under_cosine(degrees - 1, high)
    for _ in range(50):
        middle = (low + high) / 2
        is_short = _area_under_cosine(degrees - 1, middle) < wanted
        low, high = (middle, high) if is_short else (low, middle)
    return math.sqrt(degrees) * math.tan(high)


def _area_under_cosine(power: int, angle: float) -> float:
    """From 0 to `angle`, by the reduction formula for the integral of a cosine's power."""
    area = math.sin(angle) if power % 2 else angle
    for each in range(2 + power % 2, power + 1, 2):
        area = (math.cos(angle) ** (each - 1) * math.sin(angle) + (each - 1) * area) / each
    return area
