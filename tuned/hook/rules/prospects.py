"""The most that tuning could have saved on a miss, so that we pay only where it can pay back.

Our kernels cannot go faster than they have on this machine. That is known from the winners so far,
and before there are any, from a short measurement. A miss that is held back by memory is always
worth a try, since its speed depends on which cache its weights happen to be in.
"""

import contextlib
import math
import subprocess
from collections import defaultdict

from tuned.connection import launcher
from tuned.hook import threads
from tuned.problem import Problem
from tuned.results import Mode

_LEAST_GAIN = 0.05
"""As a share of the default's time. A trial could hardly confirm less."""
_WORTH_MEASURING_S = 0.7
"""Of the program's time in misses. The measurement takes about 0.03 s."""
_MEASURING_S = 30
_LEAST_FLOPS_A_BYTE = 32
_LEAST_FLOPS_A_THREAD = 1e7
"""A smaller problem says little about how fast our kernels can go."""

_MOST_AT_PRECISION_HIGH = 2
"""Times our usual pace."""

_Kind = tuple[str, float, str, int, bool]


def _kind_of(problem: Problem, mode: Mode) -> _Kind | None:
    """None where the default is ours, or nothing is known of our pace."""
    share = problem.operator.share_of_pace(problem)
    if mode.reproducible or not mode.threads or not share:
        return None
    return problem.operator.name, share, problem.dtype, mode.threads, mode.precision_high


class Prospects:
    def __init__(self) -> None:
        self._reached: dict[_Kind, float] = defaultdict(float)
        """Operations a second, by our fastest winner."""
        self._beaten_at: dict[_Kind, float] = defaultdict(float)
        """The same, by the fastest default that none of ours could beat."""
        self._paces: dict[str, float] | None = None

    def learn(self, problem: Problem, mode: Mode, best_s: float, has_winner: bool) -> None:
        """From a race, or a trial that has ended."""
        if (kind := _kind_of(problem, mode)) is None or best_s <= 0:
            return
        flops = problem.flops
        if flops >= max(_LEAST_FLOPS_A_THREAD * mode.threads, _LEAST_FLOPS_A_BYTE * problem.nbytes):
            rates = self._reached if has_winner else self._beaten_at
            rates[kind] = max(rates[kind], flops / best_s)

    def prepare(self, missed_s: float) -> None:
        """May wait for another process, once, so it is only for the hook's own threads."""
        if self._paces is None and missed_s >= _WORTH_MEASURING_S:
            self._paces = {}
            with contextlib.suppress(OSError, subprocess.SubprocessError), threads.waiting():
                printed = subprocess.check_output(
                    launcher.helper_command("tuned.native.pace"),
                    stdin=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    env=launcher.helper_environment(),
                    timeout=_MEASURING_S,
                    text=True,
                )
                self._paces = {d: float(pace) for d, pace in map(str.split, printed.splitlines())}

    def gain_s(self, problem: Problem, mode: Mode, seconds: float, cost: float) -> float | None:
        """Of `seconds` in the default, at `cost` seconds an operation. None if it is not known."""
        kind, pace = _kind_of(problem, mode), (self._paces or {}).get(problem.dtype)
        if kind is None or pace is None or cost <= 0:
            return None
        expected = pace * problem.operator.share_of_pace(problem) * mode.threads
        expected *= _MOST_AT_PRECISION_HIGH if mode.precision_high else 1
        rate = max(self._reached[kind], min(expected, self._beaten_at[kind] or math.inf))
        share = 1 - 1 / (rate * cost)
        return seconds * share if share >= _LEAST_GAIN else 0


prospects = Prospects()
