"""What a program's summary suggests, besides tuning."""

import functools
import math

from tuned.machine import cgroups
from tuned.native.bridge import _native

_WORTH_MENTIONING_S = 0.5
_WORTH_MENTIONING_SHARE = 0.1
"""Of the program's time, that precision="high" may save."""


def advice_for(shapes: list[_native.Tally], covered_share: float) -> list[str]:
    """`covered_share` is the part of the program's time that was spent on these shapes."""
    threads = max((shape.mode.threads for shape in shapes), default=0)
    return _on_threads(threads) + _on_precision(shapes, covered_share)


@functools.cache
def _on_threads(threads: int) -> list[str]:
    if (quota := cgroups.own().cores()) is None or threads <= math.ceil(quota):
        return []
    return [
        f"the program has {threads} threads, and its CPU quota is {quota:g} cores, so they are "
        f"often stopped: set OMP_NUM_THREADS={math.ceil(quota)}, or raise the quota"
    ]


def _on_precision(shapes: list[_native.Tally], covered_share: float) -> list[str]:
    all_s = saved_s = 0.0
    for shape in shapes:
        seconds = shape.missed_seconds + shape.default_seconds + shape.tuned_seconds
        all_s += seconds
        saved_s += seconds * (1 - 1 / max(shape.gain_at_precision_high, 1))
    if (
        any(shape.mode.precision_high for shape in shapes)
        or saved_s < _WORTH_MENTIONING_S
        or saved_s / all_s * covered_share < _WORTH_MENTIONING_SHARE
    ):
        return []
    return [
        "its large multiplies could be faster with `--precision high`, at about TF32's error: "
        "`gemm-tuned compare --precision high` measures both"
    ]
