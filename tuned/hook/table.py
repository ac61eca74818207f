"""The rules that this process holds, and the misses that it has counted."""

import os
import threading
from collections.abc import Iterable

import torch

from tuned.hook.warn import warn_once
from tuned.native import PRECISIONS, _native, gemm_of, libraries_of, problem_of
from tuned.problem import Sizes
from tuned.protocol import Miss, Rule
from tuned.results import DEFAULT, Mode, Span


def _native_rule(rule: Rule) -> _native.Rule:
    mode, own = rule.mode, Span(rule.problem.sizes, rule.problem.sizes)
    covers, bucket = rule.covers or own, rule.bucket or own
    return _native.Rule(
        rule.key,
        gemm_of(rule.problem),
        _native.Mode(mode.threads, PRECISIONS.index(mode.precision), mode.onednn),
        "" if rule.winner == DEFAULT else rule.winner,
        rule.speedup,
        *(rule.covers is not None, covers.low, covers.high),
        *(rule.bucket is not None, bucket.low),
    )


def miss_of(tally: _native.Tally) -> Miss:
    return Miss(
        problem=problem_of(tally.problem),
        mode=Mode(tally.mode.threads, PRECISIONS[tally.mode.precision], tally.mode.onednn),
        bucket=Span(Sizes(*tally.low), Sizes(*tally.high)),
        calls=tally.missed_calls,
        seconds=tally.missed_seconds,
    )


class Table:
    def __init__(self) -> None:
        self.rules: dict[str, Rule] = {}
        self._native: dict[str, _native.Rule] = {}
        self._libraries: dict[str, str] = {}
        self._frozen = False
        self._stale = False
        self._lock = threading.Lock()
        os.register_at_fork(after_in_child=lambda: setattr(self, "_lock", threading.Lock()))

    def freeze(self) -> None:
        with self._lock:
            self._frozen = True

    def update(self, rules: Iterable[Rule], libraries: dict[str, str], reset: bool) -> None:
        if reset:
            self.rules, self._native, self._stale = {}, {}, True
        for rule in rules:
            self.rules[rule.key], self._native[rule.key] = rule, _native_rule(rule)
            self._stale = True
        self._libraries = libraries

    def apply(self) -> None:
        """Hands the rules to the native table, unless kernels must not change now."""
        with self._lock:
            if self._frozen or not self._stale:
                return
            if torch.are_deterministic_algorithms_enabled() and _native.tallies():
                return
            self._stale = False
            for error in _native.publish(
                list(self._native.values()), libraries_of(self._libraries)
            ):
                warn_once(f"a winner is left out: {error}")


table = Table()
