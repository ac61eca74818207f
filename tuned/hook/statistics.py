"""What the hook has done, in one process or summed over several."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any, get_args

import msgspec

from tuned.problem import Problem
from tuned.protocol import Reason, WrongOutput
from tuned.units import counted, duration

REASONS: tuple[Reason, ...] = get_args(Reason)
LEAST_MEASURED_SHARE = 0.5
"""Of the time in tuned calls. A saving that rests on less says too little of the whole."""


class Untuned(msgspec.Struct, frozen=True):
    problem: Problem
    calls: int
    seconds: float


class Uncovered(msgspec.Struct, frozen=True):
    operator: str
    calls: int
    seconds: float
    """Summed over threads, and without the operators that it calls."""


class Stats(msgspec.Struct, frozen=True):
    tuned_calls: int = 0
    default_calls: int = 0
    bypassed: dict[str, int] = msgspec.field(default_factory=lambda: dict.fromkeys(REASONS, 0))
    """`default_calls`, by the reason."""
    tuned_s: float = 0
    default_s: float = 0
    """In calls that were untuned, or that the default wins. Others are not timed."""
    saved_s: float = 0
    """How much longer stock PyTorch would have taken over the same work, at least, after all that
    we have cost. 0 unless `is_saving_measured`."""
    untuned: list[Untuned] = []
    """Costliest first."""
    mismatch: list[str] = []
    """How this process's environment differs from the daemon's."""
    elapsed_s: float = 0
    """Since the process began."""
    trial_s: float = 0
    """What trying other kernels than the best has cost."""
    on_trial: int = 0
    """Shapes whose candidates have yet to be judged."""
    to_come_s: float = 0
    """Spent in the default on shapes that are untuned or on trial: a later run may save some."""
    uncovered_calls: int = 0
    """Those that the reproducible mode had to leave to PyTorch, and whose bits may vary."""
    pinned: bool = False
    """Its winners are a file's, so nothing is to come, and the default is not timed beside them."""
    unfit: list[str] = []
    """Where that file does not fit the program, and what to do."""
    audited_calls: int = 0
    """Calls of our kernels of which some outputs were compared with float64."""
    audit_s: float = 0
    largest_error: float = 0
    """Among those outputs, relative to the size of the terms that each one sums."""
    wrong_outputs: list[WrongOutput] = []
    """The first of each kernel that has given one."""
    is_saving_measured: bool = False
    """If not, `saved_s` says nothing, and is to be shown as "not measured"."""
    least_call_speedup: float = 0
    """Of the tuned calls alone, over PyTorch's kernels. 0 if that is not measured either."""
    replaced_s: float = 0
    """A guess at what PyTorch's kernels would have taken in place of `tuned_s`."""
    covered_s: float = 0
    """The part of `elapsed_s` in calls that we cover, as the mean of the threads that made them.
    `tuned_s` and `default_s` are sums over those threads."""
    began: float = 0
    """When the process did, in seconds since the machine started."""
    unfinished: int = 0
    """In a summary: the processes that did not exit normally, whose last calls may be missing."""
    advice: list[str] = []
    """What slows the program down, apart from its kernels, and what else it could gain from."""

    @classmethod
    def total(cls, parts: Sequence["Stats"]) -> "Stats":
        bypassed: Counter[str] = Counter()
        untuned: dict[Problem, Untuned] = {}
        for part in parts:
            bypassed.update(part.bypassed)
            for shape in part.untuned:
                so_far = untuned.get(shape.problem, Untuned(shape.problem, 0, 0))
                calls, seconds = so_far.calls + shape.calls, so_far.seconds + shape.seconds
                untuned[shape.problem] = Untuned(shape.problem, calls, seconds)
        unfit = list(dict.fromkeys(line for part in parts for line in part.unfit))
        counting = [p for p in parts if p.tuned_calls + p.default_calls or p.mismatch]
        pinned = bool(parts) and all(part.pinned for part in counting or parts)
        sums = set(cls.__struct_fields__) - {"bypassed", "untuned", "mismatch", "pinned", "unfit"}
        sums -= {"largest_error", "wrong_outputs", "advice"}
        figures: dict[str, Any] = {n: sum(getattr(part, n) for part in counting) for n in sums}
        return cls(
            **figures | _in_programs_time(counting),
            bypassed=dict(bypassed),
            untuned=sorted(untuned.values(), key=lambda shape: -shape.seconds),
            mismatch=list(dict.fromkeys(line for part in parts for line in part.mismatch)),
            pinned=pinned,
            unfit=unfit,
            advice=list(dict.fromkeys(line for part in parts for line in part.advice)),
            largest_error=max((part.largest_error for part in parts), default=0),
            wrong_outputs=list(dict.fromkeys(w for part in parts for w in part.wrong_outputs)),
        )

    def _saving(self) -> str:
        if not self.tuned_calls:
            return "saved nothing" if self.pinned else "saved nothing yet"
        if not self.is_saving_measured:
            return "time saved: not measured"
        return f"saved at least {duration(self.saved_s)}"

    def __str__(self) -> str:
        calls = self.tuned_calls + self.default_calls
        if calls == 0:
            return "\n  ".join(["no matrix multiply reached the hook", *self.unfit])
        # By the time that stock PyTorch would have taken, so that a faster kernel counts no less.
        replaced = self.replaced_s or self.tuned_s
        lines = [
            f"hit rate {self.tuned_calls / calls:.0%} of {counted(calls, 'call')}, "
            f"{replaced / (replaced + self.default_s or 1):.0%} by time; {self._saving()}"
        ]
        if self.least_call_speedup:
            lines.append(
                f"tuned calls ran at least {self.least_call_speedup:.2f}x as fast as PyTorch's"
            )
        if self.elapsed_s:
            lines.append(
                f"{min(self.covered_s / self.elapsed_s, 1):.0%} of the program's "
                f"{duration(self.elapsed_s)} was in operators that we cover"
            )
        if self.pinned and self.untuned:
            lines.append(
                f"not in the pinned file: {counted(len(self.untuned), 'shape')}, on which the "
                f"default took {duration(sum(shape.seconds for shape in self.untuned))}"
            )
        elif self.untuned or self.on_trial:
            lines.append(
                f"still to come: {counted(len(self.untuned) + self.on_trial, 'shape')} untuned or "
                f"on trial, on which the default took {duration(self.to_come_s)}"
            )
        if reasons := [f"{why} {count:,}" for why, count in self.bypassed.items() if count]:
            lines.append(f"bypassed: {', '.join(reasons)}")
        if self.audited_calls:
            lines.append(
                f"audited: {counted(self.audited_calls, 'call')}, with errors of at most "
                f"{self.largest_error:.1e}"
                + (" apart from the wrong outputs" if self.wrong_outputs else "")
            )
        lines += [f"WRONG: {wrong}" for wrong in self.wrong_outputs]
        if self.uncovered_calls:
            lines.append(f"not reproducible: {counted(self.uncovered_calls, 'call')}")
        if self.untuned:
            lines.append(f"costliest of {counted(len(self.untuned), 'untuned shape')}:")
        for shape in self.untuned[:3]:
            lines.append(
                f"  {shape.problem}: {counted(shape.calls, 'call')}, {duration(shape.seconds)}"
            )
        if self.unfinished:
            lines.append(
                f"the last calls may be missing from {self.unfinished:,} of the processes, which "
                "did not exit normally"
            )
        lines += [f"differs from the daemon in {line}" for line in self.mismatch]
        return "\n  ".join(lines + self.unfit + self.advice)


def _in_programs_time(parts: Sequence[Stats]) -> dict[str, Any]:
    """Processes that run side by side share their time, as threads do."""
    lives = [(part.began, part.began + part.elapsed_s) for part in parts]
    changes = sorted(change for began, ended in lives for change in ((began, 1), (ended, -1)))
    at_once = max([1, *itertools.accumulate(step for _, step in changes)])
    began, ended = (changes[0][0], changes[-1][0]) if changes else (0, 0)
    tuned_s = sum(part.tuned_s for part in parts)
    measured = [part for part in parts if part.is_saving_measured]
    timed = [part for part in parts if part.least_call_speedup]

    def stand_for_all(some: list[Stats]) -> bool:
        return sum(part.tuned_s for part in some) > LEAST_MEASURED_SHARE * tuned_s

    is_measured = stand_for_all(measured) or len(measured) == len(parts)
    gained_s = sum(part.tuned_s * (part.least_call_speedup - 1) for part in timed)
    return {
        "began": began,
        "elapsed_s": ended - began,
        "covered_s": sum(part.covered_s for part in parts) / at_once,
        "saved_s": sum(part.saved_s for part in measured) / at_once if is_measured else 0,
        "is_saving_measured": is_measured,
        "least_call_speedup": 1 + gained_s / tuned_s if stand_for_all(timed) else 0,
    }
