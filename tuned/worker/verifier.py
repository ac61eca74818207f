"""What can be done on the CPU without torch: verifying our own kernels, for programs to judge.

A light worker has only this, and so starts in a fraction of the time that importing torch takes.
"""

import os

from tuned.native.bridge import (
    OPENBLAS_TIMEOUT,
    _native,
    expected_cpu_environment,
    libraries_of,
    native_of,
)
from tuned.orders import Check, Ready, Tune
from tuned.problem import Problem
from tuned.results import DEFAULT, Result, largest_of
from tuned.worker.tuner import MOST_ON_TRIAL, Tuner

_LARGE_FLOPS = 2e8
"""From here on the best plans differ little, and each one takes long to verify."""


def _native_for(order: Tune | Check, problem: Problem) -> _native.Problem:
    native = native_of(problem)
    native.reproducible = order.mode.reproducible
    return native


def _libraries(order: Tune | Check) -> list[_native.Library]:
    if order.libraries:
        os.environ.setdefault(*OPENBLAS_TIMEOUT)
    return libraries_of(order.libraries)


class CpuVerifier(Tuner):
    can_time = False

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
        if result.winner == DEFAULT and result.provisional and order.trials and order.bucket:
            bench = self.bench(order, order.problem, 0)
            ours = [c for c in result.candidates if bench.origin(c.name) == _native.Origin.ours]
            self.put_on_trial(order, result, ours)
        return result

    def _untimed(self, order: Tune) -> Result:
        """The first hint, then the planner's best guesses. None of them has run yet."""
        bench = self.bench(order, order.problem, 0)
        hints = [name for name in order.hints if bench.origin(name) == _native.Origin.ours]
        planned = _native.candidate_names(
            _native_for(order, order.problem), self.threads_for(order), [], []
        )
        excluded = {candidate.name for candidate in order.excluded}
        names = [name for name in dict.fromkeys((*hints[:1], *planned)) if name not in excluded]
        is_large = largest_of(order.problem, order.bucket).flops > _LARGE_FLOPS
        is_known = order.trusts_first_hint and names[:1] == order.hints[:1]
        chosen = names[: 1 if is_known else MOST_ON_TRIAL - is_large]
        result = self.untimed(order, chosen, max(order.default_s, 1e-7))
        result.default_estimated = True
        return result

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
