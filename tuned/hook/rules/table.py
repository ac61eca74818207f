"""The rules that this process holds, and the misses that it has counted."""

import ctypes
import functools
import os
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator

import msgspec
import torch

from tuned.errors import TunedError
from tuned.hook import threads
from tuned.hook.rules.prospects import prospects
from tuned.hook.saving import ledger
from tuned.hook.warn import carrying_on, warn_once
from tuned.machine.files import file_stamp
from tuned.native import gpu_code
from tuned.native.bridge import (
    OPENBLAS_TIMEOUT,
    PRECISIONS,
    _native,
    cpu_mode_of,
    describe_topology,
    libraries_of,
    native_of,
    native_span,
    problem_of,
    sizes_of,
)
from tuned.native.gpus import Workspaces
from tuned.protocol import Judged, Miss, Rule
from tuned.results import DEFAULT, REDUCTIONS, Live, Mode, Span

CPU = -1
"""In place of a GPU's ordinal."""
_PAGE = 500
"""The most rules or shapes for one native call, which holds the GIL."""
_OWN_THREADS = 1
"""From openblas_get_parallel(): neither a single thread, nor OpenMP's."""


def tallies() -> Iterator[_native.Tally]:
    for first in range(0, _native.shape_count(), _PAGE):
        yield from _native.tallies(first, _PAGE)


def _gpu_code(rule: Rule, names: list[str], gpu: int) -> _native.Code | None:
    """Our own kernels, for a rule that has more than cuBLASLt's."""
    if gpu == CPU or all(name == DEFAULT or _native.is_cublaslts(name) for name in names):
        return None
    try:
        return gpu_code.for_problem(rule.problem, gpu)
    except TunedError as error:
        warn_once(f"{error}. The default runs in place of the winners that need it.")
        return None


def _native_rule(rule: Rule, gpu: int, libraries: dict[str, str]) -> _native.Rule:
    mode, trials = rule.mode, list(rule.trials.names) if rule.trials else []
    # A GPU's events cannot see what a winner saves the host.
    gains_on_host = gpu != CPU and rule.winner != DEFAULT and rule.speedup < rule.margin
    # An earlier release may have given a user's library a range, which nothing has verified.
    covers = None if rule.winner in libraries else rule.covers
    return _native.Rule(
        key=rule.key,
        problem=native_of(rule.problem),
        mode=_native.Mode(
            threads=mode.threads,
            precision=PRECISIONS.index(mode.precision),
            onednn=mode.onednn,
            gpu=gpu,
            reduction=REDUCTIONS.index(mode.reduction),
            fast_accumulation=mode.fast_accumulation,
            prefers_lt=mode.blas == "cublaslt",
            reproducible=mode.reproducible,
            precision_high=mode.precision_high,
        ),
        winner=None if rule.winner == DEFAULT else rule.winner,
        speedup=rule.speedup,
        seconds=rule.best_us / 1e6 if rule.is_timed or gpu != CPU else None,
        covers=native_span(rule.problem, covers) if covers else None,
        bucket=native_span(rule.problem, rule.bucket) if rule.bucket else None,
        trials=trials,
        margin=rule.margin if rule.may_judge and not gains_on_host else None,
        created=rule.created or 0,
        code=_gpu_code(rule, [rule.winner, *trials], gpu),
    )


def miss_of(tally: _native.Tally, workspaces: Workspaces | None = None) -> Miss:
    """A GPU's needs its workspaces."""
    problem, seen = problem_of(tally), tally.mode
    low, high = sizes_of(problem, tally.low), sizes_of(problem, tally.high)
    bucket = Span(low, high, keeps_strides=seen.gpu != CPU)
    if workspaces is None:
        mode = cpu_mode_of(seen)
    else:
        mode = Mode(
            **workspaces._asdict(),
            blas="cublaslt" if seen.prefers_lt else "cublas",
            reduction=REDUCTIONS[seen.reduction],
            fast_accumulation=seen.fast_accumulation,
        )
    return Miss(
        problem=problem,
        mode=mode,
        bucket=bucket if seen.gpu == CPU or bucket.low != bucket.high else None,
        calls=tally.missed_calls,
        seconds=tally.missed_seconds,
        may_try=not (tally.held or table.frozen),
        gain_s=prospects.gain_s(problem, mode, tally.missed_seconds, tally.missed_cost),
    )


@functools.cache
def _would_spin(library: str) -> bool:
    """Whether its threads would hold the cores after each call, which no timing of the call shows.
    Only a variable prevents that, and setting one can crash a thread that is reading another."""
    name, value = OPENBLAS_TIMEOUT
    if name in os.environ:
        return False
    loaded = ctypes.CDLL(library)
    if not hasattr(loaded, "openblas_get_parallel"):
        return False
    if loaded.openblas_get_parallel() != _OWN_THREADS or loaded.openblas_get_num_threads() == 1:
        return False
    warn_once(
        f"the winners from {library} are left out, because its threads would spin on PyTorch's "
        f"cores after each call. Start the program with {name}={value} to use them."
    )
    return True


class _Held(msgspec.Struct, gc=False):
    """Out of the garbage collector's sight: many objects would bring on a full collection."""

    encoded_rule: bytes
    mode: Mode
    staged: int
    """The native copy, or 0 if the rule is left out."""


class Table:
    def __init__(self) -> None:
        self.frozen = False
        self.is_paused = False
        self.began_late = False
        """The program has made calls that the hook did not see."""
        self._rules: dict[int, dict[str, _Held]] = defaultdict(dict)
        self._published: dict[int, None] = {}
        """In their order, which decides between two rules for one shape."""
        self._workspaces: dict[int, Workspaces] = {}
        self._stamps: dict[str, object] = {}
        self._judged: dict[str, float] = {}
        """By key, when each result that this process has a verdict on was made."""
        self._unsent: dict[str, Judged] = {}
        self._stale = self._knows_topology = False
        self._lock = threading.Lock()
        os.register_at_fork(after_in_child=lambda: setattr(self, "_lock", threading.Lock()))

    def freeze(self) -> None:
        with self._lock:
            self.frozen = True
            _native.stop_trials()

    def set_paused(self, paused: bool, force: bool, is_starting: bool = False) -> None:
        """Unless kernels must not change now. The rules stay, and go on arriving."""
        with self._lock:
            if paused == self.is_paused:
                return
            has_begun = not is_starting or self._has_made_calls()
            is_held = self.frozen or (torch.are_deterministic_algorithms_enabled() and has_begun)
            if force or not is_held:
                _native.set_paused(paused)
                self.is_paused = paused

    def _has_made_calls(self) -> bool:
        return self.began_late or any(tallies())

    def clear(self) -> None:
        self._rules.clear()
        self._stale = True

    def rules_for(self, gpu: int) -> Iterator[Rule]:
        all_held = list(self._rules[gpu].values())
        return (msgspec.msgpack.decode(held.encoded_rule, type=Rule) for held in all_held)

    def use_workspaces(self, gpu: int, workspaces: Workspaces) -> None:
        self._stale |= workspaces != self._workspaces.get(gpu)
        self._workspaces[gpu] = workspaces

    def _fits(self, mode: Mode, gpu: int) -> bool:
        here = self._workspaces[gpu]._asdict() if gpu in self._workspaces else {}
        return all(getattr(mode, name) in (None, here.get(name)) for name in Workspaces._fields)

    def _may_load(self, library: str) -> bool:
        """A process keeps the code that it loaded first, whatever becomes of the file."""
        stamp = file_stamp(library)
        if self._stamps.setdefault(library, stamp) == stamp:
            return not _would_spin(library)
        warn_once(f"{library} has changed, so its new winners are left out until the next run.")
        return False

    def update(
        self, rules: Iterable[Rule], libraries: dict[str, str], reset: bool, gpu: int = CPU
    ) -> None:
        if reset:
            self._stale = True
            while self._rules[gpu]:  # freeing them all at once would hold the GIL
                self._rules[gpu].popitem()
        loadable: list[_native.Library] = []
        for rule in rules:
            ledger.charge_tuning(rule)
            if rule.is_timed and not (rule.trials and rule.trials.names):
                prospects.learn(rule.problem, rule.mode, rule.best_us / 1e6, rule.winner != DEFAULT)
            # What this process has seen for itself counts for more than what it hears.
            if self._judged.get(rule.key, -1) == rule.created and rule.key in self._rules[gpu]:
                continue
            loadable = loadable or libraries_of(libraries)
            staged = 0
            try:
                library = libraries.get(rule.winner)
                if not self.frozen and (library is None or self._may_load(library)):
                    staged = _native.stage(_native_rule(rule, gpu, libraries), loadable)
            except Exception as error:  # the rules after it must still arrive
                warn_once(f"a winner is left out: {error}")
            self._rules[gpu][rule.key] = _Held(msgspec.msgpack.encode(rule), rule.mode, staged)
            self._stale = True

    def verdicts(self, figures_too: bool) -> dict[str, Judged]:
        """Those that the daemon has yet to hear. The caller removes what it has passed on."""
        for found in _native.take_verdicts(_PAGE, figures_too):
            live = Live(
                winner=found.winner or DEFAULT,
                speedup=min(max(round(found.speedup, 3), 1e-3), 1e6),
                default_us=max(round((found.default_seconds or 0) * 1e6, 3), 1e-3),
                pairs=found.pairs,
                beaten=tuple(found.beaten),
            )
            self._unsent[found.key] = Judged(key=found.key, created=found.created, live=live)
            self._judged[found.key] = found.created
            if (held := self._rules[CPU].get(found.key)) and (found.winner or found.beaten):
                rule = msgspec.msgpack.decode(held.encoded_rule, type=Rule)
                prospects.learn(rule.problem, rule.mode, live.best_us / 1e6, bool(found.winner))
        return self._unsent

    def apply(self) -> None:
        """Hands what has changed to the native table, unless kernels must not change now."""
        with self._lock:
            if self.frozen or not self._stale:
                return
            if torch.are_deterministic_algorithms_enabled() and self._has_made_calls():
                return
            self._stale = False
            wanted = {
                held.staged: None
                for gpu, rules in self._rules.items()
                for held in rules.values()
                if held.staged and (gpu == CPU or self._fits(held.mode, gpu))
            }
            added = [staged for staged in wanted if staged not in self._published]
            removed = [staged for staged in self._published if staged not in wanted]
            for first in range(0, max(len(added), len(removed)), _PAGE):
                _native.publish(added[first : first + _PAGE], removed[first : first + _PAGE])
            self._published = wanted
        if wanted and not self._knows_topology:
            self._knows_topology = True
            threads.start(_describe_topology)


def _describe_topology() -> None:
    """Of the whole machine, since OpenMP may have bound this thread to one core."""
    from tuned.machine import topology

    with carrying_on():
        describe_topology(topology.read(range(os.cpu_count() or 1)))


table = Table()
