"""What a comparison has found, and how it is told."""

import statistics
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import msgspec

from tuned.cli.compare import interval
from tuned.hook.statistics import Stats, Uncovered
from tuned.protocol import WrongOutput
from tuned.units import counted, duration

Subject = Literal["tuned", "first run", "pinned"]
Verdict = Literal["faster", "slower", "no measurable difference"]

_MOST_OPERATORS = 10
_SHOWN_OPERATORS = 5
_SUBJECTS: dict[Subject, str] = {
    "tuned": "This is for the program once it is tuned. For its first run, add --first-run.",
    "first run": "This is for a first run: each tuned run began with an empty store.",
    "pinned": "This is for the program with the winners of its pinned file.",
}


class Round(NamedTuple):
    stock_s: float
    tuned_s: float
    stats: Stats
    was_disturbed: bool


class Comparison(msgspec.Struct, kw_only=True):
    """What `--json` prints. docs/how-to/compare.md explains each field."""

    verdict: Verdict
    speedup: float
    interval: tuple[float, float]
    confidence: float
    subject: Subject
    stock_s: list[float]
    tuned_s: list[float]
    saved_s: list[float | None]
    tuned_calls: int
    default_calls: int
    audited_calls: int
    largest_error: float | None
    wrong_outputs: list[WrongOutput]
    uncovered: list[Uncovered]
    warnings: list[str]

    def lines(self) -> Iterator[str]:
        for wrong in self.wrong_outputs:
            yield f"WRONG: {wrong}. See `gemm-tuned faults`"
        low, high = self.interval
        spread = (
            f"{self.confidence:.0%} interval {low:.2f}x to {high:.2f}x, "
            f"from {counted(len(self.stock_s), 'round')}"
        )
        if self.verdict == "no measurable difference":
            yield f"no measurable difference ({spread})"
        else:
            yield f"{self.verdict}: {self.speedup:.2f}x the speed of stock PyTorch ({spread})"
        yield _SUBJECTS[self.subject]
        yield ""
        for side, times in (("stock", self.stock_s), ("tuned", self.tuned_s)):
            extremes = f"{duration(min(times))} to {duration(max(times))}"
            yield f"{side:10} {duration(statistics.median(times))} ({extremes})"
        calls = self.tuned_calls + self.default_calls
        yield f"{'hit rate':10} {self.tuned_calls / (calls or 1):.0%} of {counted(calls, 'call')}"
        if self.largest_error is None:
            yield f"{'audit':10} no call was audited"
        else:
            audited = counted(self.audited_calls, "call")
            yield f"{'audit':10} {audited}, with a largest error of {self.largest_error:.1e}"
        if shown := self.uncovered[:_SHOWN_OPERATORS]:
            yield ""
            yield "The costliest operators that gemm-tuned does not cover:"
            width = max(len(each.operator) for each in shown)
            for each in shown:
                time, count = duration(each.seconds), counted(each.calls, "call")
                yield f"  {each.operator:{width}}  {time:>8}  in {count}"
        if self.warnings:
            yield ""
            yield from (f"warning: {warning}" for warning in self.warnings)


@dataclass
class Findings:
    subject: Subject
    rounds: list[Round] = field(default_factory=list)
    checked: Stats = field(default_factory=Stats)
    """Of the run in which every call was audited."""
    operators: list[Uncovered] = field(default_factory=list)
    """Of each of that run's processes."""
    hooked_runs: list[Stats] = field(default_factory=list)
    """Timed or not."""
    warnings: list[str] = field(default_factory=list)

    def wrong_outputs(self) -> list[WrongOutput]:
        found = (wrong for stats in self.hooked_runs for wrong in stats.wrong_outputs)
        return list({(wrong.kernel, wrong.problem): wrong for wrong in found}.values())

    def comparison(self) -> Comparison:
        """It takes two rounds or more."""
        stock_s = [each.stock_s for each in self.rounds]
        tuned_s = [each.tuned_s for each in self.rounds]
        timed = [each.stats for each in self.rounds]
        speedup, low, high = interval.speedup(stock_s, tuned_s)
        errors = [stats.largest_error for stats in self.hooked_runs if stats.audited_calls]
        return Comparison(
            verdict="faster" if low > 1 else "slower" if high < 1 else "no measurable difference",
            speedup=speedup,
            interval=(low, high),
            confidence=interval.CONFIDENCE,
            subject=self.subject,
            stock_s=stock_s,
            tuned_s=tuned_s,
            saved_s=[stats.saved_s if stats.is_saving_measured else None for stats in timed],
            tuned_calls=timed[-1].tuned_calls,
            default_calls=timed[-1].default_calls,
            audited_calls=sum(stats.audited_calls for stats in self.hooked_runs),
            largest_error=max(errors, default=None),
            wrong_outputs=self.wrong_outputs(),
            uncovered=self._costliest_operators(),
            warnings=[*self.warnings, *self._warnings_of_rounds()],
        )

    def _costliest_operators(self) -> list[Uncovered]:
        calls: Counter[str] = Counter()
        seconds: dict[str, float] = {}
        for each in self.operators:
            calls[each.operator] += each.calls
            seconds[each.operator] = seconds.get(each.operator, 0) + each.seconds
        names = sorted(seconds, key=lambda name: -seconds[name])[:_MOST_OPERATORS]
        return [Uncovered(name, calls[name], seconds[name]) for name in names]

    def _warnings_of_rounds(self) -> Iterator[str]:
        total = Stats.total([each.stats for each in self.rounds])
        if disturbed := sum(each.was_disturbed for each in self.rounds):
            yield (
                f"the daemon was tuning beside {counted(disturbed, 'stock run')}, which flatters "
                "the speed-up: compare again once `gemm-tuned wait` finds no work"
            )
        if total.bypassed.get("paused"):
            yield "the program was paused, and so ran as stock: run `gemm-tuned resume`"
        elif not total.tuned_calls:
            yield "no call ran a tuned kernel: `gemm-tuned run -- COMMAND` says why"
        yield from (f"the program differs from the daemon in {line}" for line in total.mismatch)
        yield from total.unfit
