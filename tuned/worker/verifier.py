"""What can be done on the CPU without torch: verifying our own kernels, for programs to judge.

A light worker has only this, and so starts in a fraction of the time that importing torch takes.
"""

import contextlib
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from tuned.machine import topology
from tuned.native.bridge import (
    OPENBLAS_TIMEOUT,
    _native,
    describe_topology,
    expected_cpu_environment,
    libraries_of,
    native_of,
)
from tuned.orders import Check, Ready, Tune
from tuned.problem import Problem
from tuned.results import DEFAULT, Result, largest_of
from tuned.worker.tuner import MOST_ON_TRIAL, Tuner, Won

_LARGE_FLOPS = 2e8
"""From here on the best plans differ little, and each one takes long to verify."""
_LIKELY_PLANS = 10
"""A neighbour's winner that the planner ranks among so many needs no rival."""
_MOST_FLOPS_A_SECOND = 2e11
"""On any one core."""
_PROVISIONAL_MARGIN = 1.5


def _native_for(order: Tune | Check, problem: Problem) -> _native.Problem:
    native = native_of(problem)
    native.reproducible = order.mode.reproducible
    native.precision_high = order.mode.precision_high
    return native


def _libraries(order: Tune | Check) -> list[_native.Library]:
    if order.libraries:
        os.environ.setdefault(*OPENBLAS_TIMEOUT)
    return libraries_of(order.libraries)


def _keep_to(cpus: Collection[int]) -> None:
    for thread in Path("/proc/self/task").iterdir() if cpus else ():
        with contextlib.suppress(OSError):  # it has ended, or the cgroup has taken those cpus away
            os.sched_setaffinity(int(thread.name), cpus)


class CpuVerifier(Tuner):
    can_time = False

    def __init__(self, marker: _native.Marker) -> None:
        super().__init__(marker)
        describe_topology(topology.own())

    @contextlib.contextmanager
    def guarded(self, order: Tune | Check) -> Iterator[None]:
        free_cpus = order.room.free_cpus if isinstance(order, Tune) else []
        _keep_to(free_cpus)
        try:
            yield
        finally:
            _keep_to(free_cpus and topology.own().cpus)

    def ready(self) -> Ready:
        return Ready(expected_cpu_environment(), threads=0)

    def threads_for(self, order: Tune | Check) -> int:
        return order.mode.threads

    def baseline_for(self, order: Tune | Check) -> _native.Baseline | None:
        return None

    def bench(self, order: Tune | Check, problem: Problem, rotation_bytes: int) -> _native.Bench:
        return _native.cpu_bench(
            problem=_native_for(order, problem),
            threads=self.threads_for(order),
            rotation_bytes=rotation_bytes,
            libraries=_libraries(order),
            baseline=self.baseline_for(order),
            marker=self.marker,
        )

    def candidates(self, order: Tune, bench: _native.Bench) -> list[str]:
        threads, libraries = self.threads_for(order), _libraries(order)
        return _native.candidate_names(
            _native_for(order, order.problem), threads, libraries, order.hints
        )

    def tune(self, order: Tune) -> Result:
        result = self._untimed(order) if order.method == "verify" else super().tune(order)
        may_do_better = result.winner == DEFAULT or self.threads_for(order) > 1
        if may_do_better and result.provisional and order.trials and order.bucket:
            bench = self.bench(order, order.problem, 0)
            ours = [c for c in result.candidates if bench.origin(c.name) == _native.Origin.ours]
            self.put_on_trial(order, result, [c for c in ours if c.name != result.winner])
        return result

    def _untimed(self, order: Tune) -> Result:
        """The first hint, then the planner's best guesses. None of them has run yet."""
        bench = self.bench(order, order.problem, 0)
        planned = _native.candidate_names(
            _native_for(order, order.problem), self.threads_for(order), [], []
        )
        # A neighbour may have been tuned for the other precision.
        hints = [
            name
            for name in order.hints
            if bench.origin(name) == _native.Origin.ours
            and _native.is_coarse(name) == any(map(_native.is_coarse, planned[:1]))
        ]
        excluded = {candidate.name for candidate in order.excluded}
        names = [name for name in dict.fromkeys((*hints[:1], *planned)) if name not in excluded]
        is_large = largest_of(order.problem, order.bucket).flops > _LARGE_FLOPS
        chosen = names[: MOST_ON_TRIAL - is_large]
        if order.trusts_first_hint and names[:1] == order.hints[:1]:
            chosen = names[:1]
        elif hints and names[:1] == hints[:1]:
            chosen = names[: 1 if hints[0] in planned[:_LIKELY_PLANS] else 2]
        smaller = self._with_smaller_team(order, planned)
        if smaller and smaller not in (*chosen, *excluded):
            chosen = [*chosen[: MOST_ON_TRIAL - 1], smaller]
        result = self.untimed(order, chosen, max(order.default_s, 1e-7))
        result.default_estimated = True
        return result

    def _with_smaller_team(self, order: Tune, planned: list[str]) -> str | None:
        """A plan on fewer threads, if that could win: by the planner's count, or because a whole
        team would keep waiting for a core, and one thread is enough to beat that."""
        if self.threads_for(order) == 1:
            return None
        if order.room.is_crowded and order.problem.flops < order.default_s * _MOST_FLOPS_A_SECOND:
            alone = _native.candidate_names(_native_for(order, order.problem), 1, [], [])
            return _native.with_team(alone[0], 1)
        limited = (name for name in planned[:_LIKELY_PLANS] if _native.with_team(name, 0) != name)
        return next(limited, None)

    def stand_by(self, order: Tune, bench: _native.Bench, outcome: _native.Outcome) -> Won:
        """A provisional race times one thread, and says nothing of how either side scales. So its
        winner gets that one thread, and must beat a default that scales perfectly."""
        won, threads = super().stand_by(order, bench, outcome), self.threads_for(order)
        if not outcome.provisional or threads == 1 or outcome.winner == DEFAULT:
            return won
        default_s, alone = won.default_s / threads, _native.with_team(won.name, 1)
        is_excluded = alone in [candidate.name for candidate in order.excluded]
        is_clear = default_s > _PROVISIONAL_MARGIN * won.best_s and not is_excluded
        if alone and is_clear and bench.verify(alone).verdict == "ok":
            return Won(alone, default_s, won.best_s)
        return Won(DEFAULT, default_s, default_s)

    def problems_for_trial(self, order: Tune) -> list[Problem]:
        """The edges stand for all sizes between them, but not for gaps in an operand, nor for a
        cache that is longer than the one that stands for its bucket's end."""
        seen, *edges = super().problems_for_trial(order)
        has_gaps = seen.resized(seen.sizes).identity != seen.identity
        return [*edges, seen] if has_gaps or not edges or seen.n > edges[-1].n else edges

    def verify_for_trial(
        self, bench: _native.Bench, name: str, turn: int, turns: int
    ) -> _native.Finding:
        """One call for each size: the sizes take turns at the kinds of call and the guards."""
        return bench.check(name, turn) if turns > 1 else bench.verify(name)
