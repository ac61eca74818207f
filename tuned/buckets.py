"""Which calls of a running program share one result, and the buckets that make up a range.

The hook decides this in C++, on every call. This is the same rule for the processes that have no
native module, and tests/test_operators.py holds the two together.
"""

import math
from itertools import product
from typing import NamedTuple

import msgspec

from tuned.errors import BadInput
from tuned.operators.views import Ends, bucket_ends
from tuned.problem import Problem, Sizes
from tuned.results import Span

LARGEST_END = 65_536
"""Of a size that varies."""
MOST_BUCKETS = 256
"""In one range."""
_USUAL_CACHE = 2048


def bucket_of(problem: Problem, on_gpu: bool = False, wide: bool = False) -> Span | None:
    """The bucket that a program reports for this call. None if it is matched exactly, or not at
    all. In a wide one every size varies: the CPU turns to those when it sees many shapes alike."""
    operator = problem.operator
    ends = operator.bucket(problem, on_gpu, wide) if operator.is_routed(problem) else None
    if ends is None:
        return None
    low, high = (Sizes(*each) for each in zip(*ends, strict=True))
    return None if on_gpu and low == high else Span(low, high, keeps_strides=on_gpu)


def buckets_of(problem: Problem, on_gpu: bool = False) -> list[Span]:
    """Those that may hold a result for this call, in the order that a program tries them."""
    both = (bucket_of(problem, on_gpu, wide) for wide in (False, True))
    return list(dict.fromkeys(filter(None, both)))


def holds(span: Span, sizes: Sizes) -> bool:
    return all(a <= size <= b for a, size, b in zip(span.low, sizes, span.high, strict=True))


def _between(low: Sizes, high: Sizes) -> list[str]:
    return [f"{a}..{b}" if a != b else str(a) for a, b in zip(low, high, strict=True)]


def spelled(span: Span) -> str:
    """As `tune` reads it: 5..8x3072x768."""
    batch, *sizes = _between(span.low, span.high)
    return "x".join(sizes) + (f" batch {batch}" if batch != "1" else "")


def named(problem: Problem, bucket: Span | None) -> str:
    """The problem in words, with its bucket's sizes in place of its own."""
    if bucket is None:
        return str(problem)
    batch, *sizes = _between(bucket.low, bucket.high)
    words = str(problem).replace(f"{problem.m}x{problem.n}x{problem.k}", "x".join(sizes), 1)
    return words.replace(f"batch {problem.batch}", f"batch {batch}", 1)


class Range(NamedTuple):
    """A problem at every size from its own up to `high`."""

    problem: Problem
    high: Sizes

    def buckets(self, on_gpu: bool = False) -> list[tuple[Problem, Span | None]]:
        """Each with the problem that stands for it. That is the one in the middle, since a winner
        is stretched from there to either end."""
        ends = dict(
            zip(Sizes._fields, zip(self.problem.sizes, self.high, strict=True), strict=True)
        )
        varying = {axis for axis, (low, high) in ends.items() if low != high}
        if exact := varying.intersection(self.problem.operator.exact_sizes):
            raise BadInput(
                f"for {self.problem.op}, {min(exact)} cannot be a range: list its values"
            )
        wide = bool(varying & {"n", "k"})
        last = bucket_of(self._at(self.problem.sizes._replace(m=max(self.high.m, 1))), on_gpu, wide)
        spans = zip(last.low, last.high, strict=True) if last else [(0, 0)] * len(ends)
        middles = [_middles(*each, span) for each, span in zip(ends.items(), spans, strict=True)]
        if (count := math.prod(map(len, middles))) > MOST_BUCKETS:
            raise BadInput(
                f"the range has {count:,} buckets, and the limit is {MOST_BUCKETS}: "
                "let fewer sizes vary, or split it"
            )
        if on_gpu and (self.high.batch > 1 or varying - {"m"}):
            raise BadInput(
                "on a GPU only m can be a range, and not in a batch: list the shapes instead"
            )
        parts: dict[object, tuple[Problem, Span | None]] = {}
        for problem in (self._at(Sizes(*sizes)) for sizes in product(*middles)):
            bucket = bucket_of(problem, on_gpu, wide)
            parts[bucket or problem] = problem, bucket
        return list(parts.values())

    def _at(self, sizes: Sizes) -> Problem:
        return msgspec.structs.replace(self.problem, **sizes._asdict())


def _middles(axis: str, ends: Ends, bucket: Ends) -> list[int]:
    """Of each bucket's part of the sizes between `ends`. `bucket` is the ends of the one
    that holds the range's most rows."""
    low, high = ends
    if low < 1:
        raise BadInput(f"{axis} is {low} in a range: start from 1 or more")
    if low > high:
        raise BadInput(f"{axis} runs backwards: write {high}..{low}")
    if bucket[0] == 1 < high <= bucket[1]:  # a cache's holds every length
        return [(low + min(high, _USUAL_CACHE + low)) // 2]
    if low < high > LARGEST_END:
        raise BadInput(
            f"{axis} runs to {high:,}, and a range's limit is {LARGEST_END:,}: end it there, "
            "and tune larger shapes by name"
        )
    middles = []
    while low <= high:
        end = min(bucket_ends(low)[1], high)
        middles.append((low + end) // 2)
        low = end + 1
    return middles
