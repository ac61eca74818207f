"""How much sooner the program gets its work done than under stock PyTorch, at least.

A program runs only once, so this is a lower bound, in three steps.

1. A winner saves time in its calls. The native module knows the least that it does, once the
   program has timed it against PyTorch's kernel often enough.
2. Time in calls is not the program's time. Threads work side by side, so each second or so the
   saving is divided among those that made calls. Threads that wait, for input, for the GIL or for
   a core, might only have waited less under stock PyTorch, so their waiting is taken off.
3. What we have cost is taken off: starting, trials, the audit, and tuning beside the program.

If nothing is left, or most of the tuned calls lack the evidence, the saving is not measured.
"""

import contextlib
import functools
import math
import os
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

from tuned.hook import audit
from tuned.hook.statistics import LEAST_MEASURED_SHARE
from tuned.machine import cgroups
from tuned.native.bridge import _native
from tuned.protocol import Rule

_PERIOD_S = 0.9
_CALLS_FOR_EACH_THREAD = 8
"""A period with fewer may have missed a thread that was in the middle of a long call."""
_UNSEEN_COST_S = 0.25
"""For what no clock here can time: importing the package, starting a daemon, and the exit."""
_CALL_COST_S = 1e-6
"""The hook's part in any call. docs/benchmarks.md has 0.24 to 0.55 us."""


class Saving(NamedTuple):
    seconds: float
    """0 if it is not measured."""
    is_measured: bool
    least_call_speedup: float
    """0 if that is not measured."""
    covered_s: float
    """The program's time in calls that we cover, as the mean of the threads that made them."""
    replaced_s: float
    """A guess at what the tuned calls would have taken on PyTorch's kernels."""
    share_kept: float
    """Of what was saved in calls, how much is in `seconds`."""


class _Reading(NamedTuple):
    clock_s: float
    processor_s: float
    totals: _native.Totals

    @classmethod
    def now(cls) -> "_Reading":
        return cls(time.monotonic(), time.process_time(), _native.all_totals())


class _Periods(NamedTuple):
    """Sums over some periods, in the program's time."""

    covered_s: float = 0
    guessed_s: float = 0
    hidden_s: float = 0
    """The part of `guessed_s` that waiting may have hidden."""

    def with_period(self, start: _Reading, end: _Reading) -> "_Periods":
        def change(*names: str) -> float:
            return float(sum(getattr(end.totals, n) - getattr(start.totals, n) for n in names))

        passed_s = max(end.clock_s - start.clock_s, 1e-9)
        in_calls_s = change("tuned_seconds", "default_seconds")
        threads = max(change("callers"), in_calls_s / passed_s, 1)
        # Each is a share of the time in which a slower kernel would have held the program up.
        busy_share = max(
            in_calls_s / threads / passed_s,
            change("caller_running_seconds") / (change("caller_seconds") or 1),
            (end.processor_s - start.processor_s) / passed_s / _cores(),
        )
        guessed_s = change("guessed_saved_seconds") / threads
        return _Periods(
            self.covered_s + in_calls_s / threads,
            self.guessed_s + guessed_s,
            self.hidden_s + max(min((1 - busy_share) * passed_s, guessed_s), 0),
        )


@functools.cache
def _cores() -> float:
    """Not by the affinity mask, since OpenMP may have bound the thread that asks to one core."""
    return min(os.cpu_count() or 1, cgroups.own().cores() or math.inf)


class Ledger:
    def __init__(self) -> None:
        self._cost_s = _UNSEEN_COST_S
        self._tuning_s: dict[str, tuple[float, float]] = {}
        self._start_again()
        os.register_at_fork(after_in_child=self._start_again)

    def _start_again(self) -> None:
        """A child has no calls yet, but has had to wait for what its parent has paid."""
        self._lock = threading.RLock()  # a signal handler may ask for `stats()`
        self._created = time.time()
        self._closed = _Periods()
        self._start = _Reading(time.monotonic(), time.process_time(), _native.Totals())

    @contextlib.contextmanager
    def charging(self) -> Iterator[None]:
        """Goes around work of ours that the program waits for."""
        began = time.monotonic()
        try:
            yield
        finally:
            self._cost_s += time.monotonic() - began

    def charge_tuning(self, rule: Rule) -> None:
        """If it was tuned while the program ran, the worker may have taken the program's cores."""
        job = (rule.created or 0, rule.tuning_s or 0)
        if job[0] > self._created and self._tuning_s.get(rule.key) != job:
            self._tuning_s[rule.key] = job
            self._cost_s += job[1]

    def _read(self) -> tuple[_Periods, _native.Totals]:
        with self._lock:
            start, end = self._start, _Reading.now()
            if _calls(end.totals) < _calls(start.totals):  # the counts have been reset
                start = self._start = start._replace(totals=_native.Totals())
                self._closed = _Periods()
            periods = self._closed.with_period(start, end)
            calls = _calls(end.totals) - _calls(start.totals)
            callers = end.totals.callers - start.totals.callers
            if (
                end.clock_s - start.clock_s >= _PERIOD_S
                and calls >= _CALLS_FOR_EACH_THREAD * callers
            ):
                self._closed, self._start = periods, end
                _native.begin_period()
            return periods, end.totals

    def tick(self) -> None:
        """About once a second, so that a program's busy and idle times are told apart."""
        self._read()

    def saving(self) -> Saving:
        periods, totals = self._read()
        least_s, guessed_s = totals.least_saved_seconds, totals.guessed_saved_seconds
        times = periods.covered_s, max(totals.tuned_seconds + guessed_s, 0)
        has_evidence = totals.measured_seconds > LEAST_MEASURED_SHARE * totals.tuned_seconds
        if not has_evidence or least_s <= 0:
            return Saving(0, totals.tuned_calls == 0, 0, *times, 0)
        gained_s = periods.guessed_s * least_s / max(guessed_s, least_s) - periods.hidden_s
        cost_s = self._cost_s + _native.trial_seconds() + audit.totals().seconds
        cost_s += _CALL_COST_S * _calls(totals)
        # A program that has a GPU may spin while it waits for that, and so look busy.
        seconds = 0 if totals.has_gpu_calls else max(gained_s - cost_s, 0)
        speedup = 1 + least_s / totals.tuned_seconds
        return Saving(seconds, seconds > 0, speedup, *times, seconds / least_s)


def _calls(totals: _native.Totals) -> int:
    return totals.tuned_calls + totals.default_calls


ledger = Ledger()
