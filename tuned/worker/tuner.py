"""Carrying out orders on any device. A subclass says how to set a problem up on its own."""

import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple, cast

from msgspec.structs import replace

from tuned.errors import TunedError
from tuned.native.bridge import _native
from tuned.orders import Check, Ready, Tune
from tuned.problem import Problem
from tuned.results import DEFAULT, Candidate, Result, Span, Trials, Verdict

MOST_ON_TRIAL = 3
_EDGE_BUDGET = 0.25  # of the problem's
_LONGEST_REPEAT_S = 20


class ContextLost(TunedError):
    """The process can no longer use its GPU."""

    code = "context_lost"


class Won(NamedTuple):
    name: str
    default_s: float
    best_s: float


class Tuner(ABC):
    can_time = True

    def __init__(self, marker: _native.Marker) -> None:
        self.marker = marker
        self.on_confirmed: Callable[[Result], object] = lambda _: None
        """Hears of a bucket's result whenever it is fit to be stored, with more work to come."""

    @abstractmethod
    def ready(self) -> Ready: ...

    @abstractmethod
    def bench(
        self, order: Tune | Check, problem: Problem, rotation_bytes: int
    ) -> _native.Bench: ...

    @abstractmethod
    def candidates(self, order: Tune, bench: _native.Bench) -> list[str]: ...

    def prepare(self, order: Tune | Check) -> None:  # noqa: B027
        """What must be done once before an order, and is no part of its time."""

    def guarded(self, order: Tune | Check) -> contextlib.AbstractContextManager[None]:
        """Around an order, so that the device's failures raise what says whose they are."""
        return contextlib.nullcontext()

    def device_bytes(self) -> int | None:
        """What this process holds on the device, if that is not the host and can be known."""
        return None

    def tidy(self) -> None:  # noqa: B027
        """Gives back what the last order has left cached on the device."""

    @staticmethod
    def candidate_of(name: str, finding: _native.Finding, seconds: float) -> Candidate:
        verdict = cast(Verdict, finding.verdict)
        return Candidate(name, verdict, microseconds(seconds) or None, finding.detail)

    def tune(self, order: Tune) -> Result:
        is_provisional = order.method != "race"
        outcome, won = self._search(order, order.problem, None, order.budget_s, is_provisional)
        tried = [self.candidate_of(t.name, t.finding, t.seconds) for t in outcome.candidates]
        if won.name not in (DEFAULT, *(each.name for each in tried)):
            tried.append(Candidate(won.name, "ok", microseconds(won.best_s)))
        result = replace(
            self.untimed(order, tried, won.default_s),
            winner=won.name,
            best_us=microseconds(won.best_s),
            speedup=round(won.default_s / won.best_s, 3),
            provisional=outcome.provisional,
            default_estimated=outcome.default_estimated,
            host_speedup=round(outcome.host_speedup, 3) or None,
        )
        if order.bucket:
            self.on_confirmed(result)
        if order.bucket and won.name != DEFAULT:
            result.covers = self._cover(order, order.bucket, result)
        return result

    def untimed(self, order: Tune, tried: Sequence[Candidate | str], default_s: float) -> Result:
        """The default wins. A candidate that is only named has not run yet."""
        us = microseconds(default_s)
        listed = [Candidate(each, "skipped") if isinstance(each, str) else each for each in tried]
        return Result(
            problem=order.problem,
            state="done",
            cached=False,
            winner=DEFAULT,
            default_us=us,
            best_us=us,
            speedup=1,
            candidates=[Candidate(DEFAULT, "ok", us), *listed, *order.excluded],
            bucket=order.bucket,
            provisional=True,
            # The reproducible mode's default is not PyTorch's.
            stock=None if order.mode.reproducible else order.problem.operator.stock(order.problem),
        )

    def put_on_trial(self, order: Tune, result: Result, among: list[Candidate]) -> None:
        """Verifies the first few of these, at the bucket's edges too."""
        usable = (c for c in among if c not in order.excluded and c.verdict in ("ok", "skipped"))
        timed = {candidate.name: candidate for candidate in islice(usable, MOST_ON_TRIAL)}
        names = list(timed)
        problems = {each.identity: each for each in self.problems_for_trial(order)}.values()
        for turn, problem in enumerate(problems):
            bench = self.bench(order, problem, 0) if names else None
            for name in list(names):
                assert bench is not None
                finding = self.verify_for_trial(bench, name, turn, len(problems))
                result.record(replace(self.candidate_of(name, finding, 0), us=timed[name].us))
                if finding.verdict != "ok":
                    names.remove(name)
            del bench  # before the next one takes its memory
        result.trials = Trials(tuple(names), order.margin, raced=order.method != "verify")
        if result.winner == DEFAULT or result.covers == order.bucket:
            result.covers = order.bucket
        else:  # candidates on trial would run only where the winner does
            result.trials = None

    def problems_for_trial(self, order: Tune) -> list[Problem]:
        return [order.problem, *(order.bucket.edges(order.problem) if order.bucket else ())]

    def verify_for_trial(
        self, bench: _native.Bench, name: str, turn: int, turns: int
    ) -> _native.Finding:
        """On one of `turns` problems."""
        finding = bench.verify(name)
        return bench.examine(name, 0, 0) if finding.verdict == "ok" and turn == 0 else finding

    def _search(
        self, order: Tune, problem: Problem, only: str | None, budget_s: float, provisional: bool
    ) -> tuple[_native.Outcome, Won]:
        started = time.monotonic()
        bench = self.bench(order, problem, order.rotation_bytes)
        try:
            excluded = {candidate.name for candidate in order.excluded}
            listing = time.monotonic()
            names = [only] if only else self.candidates(order, bench)
            names = [name for name in names if name not in excluded]
            # On a GPU, finding the candidates is itself a search. The race gets what is left.
            spent_s = time.monotonic() - listing
            flops, started = problem.flops, started + spent_s
            budget_s = max(budget_s - spent_s, budget_s / 3)
            found = _native.search(
                bench, flops, names, budget_s, order.margin, provisional, started
            )
            return found, self.stand_by(order, bench, found)
        finally:
            del bench  # a traceback would keep its memory alive

    def stand_by(self, order: Tune, bench: _native.Bench, outcome: _native.Outcome) -> Won:
        """What a search has really shown."""
        return Won(outcome.winner, outcome.default_seconds, outcome.best_seconds)

    def _cover(self, order: Tune, bucket: Span, result: Result) -> Span | None:
        """Stretches the winner from its own sizes to each edge where it is confirmed too."""
        seen = order.problem.sizes
        confirmed = {order.problem.identity: True}

        def holds(edge: Problem) -> bool:
            if edge.identity not in confirmed and result.winner != DEFAULT:
                budget_s = order.budget_s * _EDGE_BUDGET
                outcome, won = self._search(
                    order, edge, result.winner, budget_s, result.provisional
                )
                result.provisional |= outcome.provisional
                confirmed[edge.identity] = won.name == result.winner
                (tried,) = outcome.candidates
                if tried.finding.verdict not in ("ok", "unsupported"):
                    verdict = self.candidate_of(tried.name, tried.finding, 0)
                    result.record(replace(verdict, detail=f"on {edge}: {verdict.detail}"))
                    self.on_confirmed(result)
            return confirmed.get(edge.identity, False)

        low, high = map(holds, bucket.edges(order.problem))
        # Only our own kernels are known to hold between the sizes that were verified.
        if result.winner in (DEFAULT, *order.libraries) or not (low or high):
            return None
        return replace(bucket, low=bucket.low if low else seen, high=bucket.high if high else seen)

    def check(self, order: Check) -> Candidate:
        problems = [order.problem]
        if order.covers:
            problems += order.covers.edges(order.problem)
        for problem in dict.fromkeys(problems):
            verdict = self._check(order, problem)
            if verdict.verdict != "ok":
                break
        return verdict

    def _check(self, order: Check, problem: Problem) -> Candidate:
        name = order.candidate
        bench = self.bench(order, problem, 0)
        try:
            if name == DEFAULT and not order.mode.reproducible:  # or it is our plain kernel
                return Candidate(name, "ok", microseconds(bench.time(name).seconds))
            started = time.monotonic()
            finding = bench.verify(name)
            affordable = int(2 * _LONGEST_REPEAT_S / max(time.monotonic() - started, 1e-6))
            if finding.verdict == "ok":
                finding = bench.examine(name, 0.02, min(order.calls, affordable))
            seconds = bench.time(name).seconds if finding.verdict == "ok" and self.can_time else 0
            return self.candidate_of(name, finding, seconds)
        finally:
            del bench


def microseconds(seconds: float) -> float:
    return round(seconds * 1e6, 3)
