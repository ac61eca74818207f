"""The hook's life in one process: loading, the background thread, forks and the exit."""

import atexit
import contextlib
import ctypes
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from tuned.errors import TunedError
from tuned.hook import afterwards, build, checkpoints, reproducible
from tuned.hook.exchange import EAGER_S, Exchange
from tuned.hook.statistics import REASONS, Stats, Untuned
from tuned.hook.table import table, tallies
from tuned.hook.warn import warn_once
from tuned.machine import host, paths
from tuned.native import gpus
from tuned.native.bridge import _native, problem_of

if TYPE_CHECKING:
    from tuned.hook.tunable import Switch

_PERIOD_S = 1
_URGENT_PERIOD_S = 0.25
_ANSWER_S = 1.5
"""How long `enable` waits for stored winners, and the exit for the last report."""
_START_S = 4
"""The same, while a daemon is being started."""
_SILENT_S = 60
"""How long a `wait` with no time limit goes on without an answer from the daemon."""
_STATS_SHARE = 0.005
"""Of the time, for keeping `run` up to date in case the program ends without notice."""
_OMP_PAUSE_SOFT = 1


def _within(seconds: float | None, work: Callable[[], object]) -> None:
    """Runs `work` on a thread, and waits for it no longer than this."""
    thread = threading.Thread(target=work, name="gemm-tuned", daemon=True)
    thread.start()
    thread.join(seconds)


class Session:
    def __init__(self) -> None:
        self._activate: Callable[[int | None], bytes | None] | None = None
        checkpoints.install()
        self._exchange: Exchange | None = None
        self._results_file: Path | None = None
        self._amd: Switch | None = None
        if gpus.is_amd():
            from tuned.hook import tunable

            self._amd = tunable.Switch()
        self._may_start = True
        self.is_reproducible = False
        self._make_locks()
        self._daemon_up = False
        # GNU OpenMP's threads do not survive a fork, and a child that uses them hangs. Ending them
        # first lets both sides start new ones.
        if pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None):
            os.register_at_fork(before=lambda: pause(_OMP_PAUSE_SOFT))
        os.register_at_fork(after_in_child=self._after_fork)
        atexit.register(self._leave)

    def _make_locks(self) -> None:
        self._synced, self._leaving, self._left = (threading.Event() for _ in range(3))
        self._writing = threading.Lock()

    @property
    def has_hook(self) -> bool:
        return self._activate is not None

    def enable(
        self, results: str | os.PathLike[str] | None, start_daemon: bool, in_order: bool
    ) -> None:
        if self._activate is None:
            activate = build.load().gemm_tuned_activate
            activate.argtypes, activate.restype = [ctypes.c_void_p], ctypes.c_char_p
            self._activate = activate
        if in_order:
            reproducible.prepare()
        if self._amd:
            self._amd.turn(not in_order)
        if results is not None and Path(results) != self._results_file:
            from tuned.hook import pinned  # the file formats are slow to import

            loaded = pinned.load(Path(results), self._amd)
            with self._exchange.turn if self._exchange else contextlib.nullcontext():
                self._results_file, self._exchange = Path(results), None
                table.clear()
                for source, rules, libraries in loaded:
                    source.update(rules, libraries, reset=True)
                    source.apply()
        elif self._exchange is None and self._results_file is None:
            self._may_start = start_daemon
            self._connect()
        if error := self._activate(_native.router_api(in_order)):
            raise TunedError(f"cannot install the hook: {error.decode(errors='replace')}")
        self.is_reproducible = in_order

    def disable(self) -> None:
        self._look_for_overrides()
        self.is_reproducible = False
        if self._activate:
            self._activate(None)
        if self._amd:
            self._amd.turn(False)

    def _look_for_overrides(self) -> None:
        if self.is_reproducible:
            reproducible.warn_of_later_overrides()

    def _connect(self) -> None:
        exchange = self._exchange = Exchange(self._amd)
        self._daemon_up = exchange.has_daemon()
        _within(0, lambda: self._keep_exchanging(exchange, self._may_start))
        if self._daemon_up:
            self._synced.wait(_ANSWER_S)
        elif self._may_start and os.access(paths.state_dir() / "store.sqlite", os.F_OK):
            self._synced.wait(_START_S)

    def _keep_exchanging(self, exchange: Exchange, start: bool) -> None:
        try:
            if start and not self._daemon_up:
                exchange.start_daemon()
            self._daemon_up, stats_due = True, 0.0
            while True:
                last = self._leaving.is_set()
                with exchange.turn:
                    if exchange is not self._exchange:
                        return
                    exchange.run(last=last)
                self._synced.set()
                if last:
                    return
                if (start_s := time.monotonic()) > stats_due:
                    self._leave_stats()
                    stats_due = start_s + (time.monotonic() - start_s) / _STATS_SHARE
                for _ in range(round(_PERIOD_S / EAGER_S)):
                    if self._leaving.wait(EAGER_S) or exchange.is_eager():
                        break
        except Exception as error:
            warn_once(f"reporting stopped ({error!r}). The program keeps its winners.")
        finally:
            self._synced.set()
            self._left.set()

    def _after_fork(self) -> None:
        _native.reset_counts()
        self._make_locks()
        if self._exchange:
            exchange = self._exchange = self._exchange.for_child()

            def later() -> None:  # most children exec or exit long before
                self._leaving.wait(_PERIOD_S)
                self._keep_exchanging(exchange, start=False)

            _within(0, later)

    def _leave(self) -> None:
        """Misses outlive the program, so that its next run is fast."""
        self._look_for_overrides()
        self._leave_stats()
        self._leaving.set()
        if self._exchange and (any(tallies()) or (self._amd and self._amd.source)):
            self._left.wait(_ANSWER_S if self._daemon_up else _START_S)

    def _leave_stats(self) -> None:
        """For `gemm-tuned run`: its summary, and with `--tune` the shapes that are left to do."""
        if not (folder := os.environ.get("GEMM_TUNED_RUN")):
            return
        with self._writing, contextlib.suppress(OSError):
            notes: dict[str, object] = {".json": self.stats()}
            if os.environ.get(afterwards.VARIABLE) and (exchange := self._exchange):
                with exchange.turn:
                    notes[afterwards.SUFFIX] = exchange.wanted()
            for suffix, note in notes.items():
                part = Path(folder, f"{os.getpid()}.part")
                part.write_bytes(msgspec.json.encode(note))
                part.replace(part.with_suffix(suffix))

    def wait(self, timeout: float | None) -> bool:
        if (exchange := self._exchange) is None:
            return not any(tally.untuned for tally in tallies())
        finished, abandoned = threading.Event(), threading.Event()

        def hurry() -> None:
            with exchange.turn:  # the program is quiet while it waits, which is the time for that
                exchange.measure_again()
            began = time.monotonic()
            while not abandoned.is_set():
                if timeout is None and time.monotonic() - max(began, exchange.answered) > _SILENT_S:
                    return
                if self._may_start and not (exchange.has_daemon() or exchange.start_daemon()):
                    return
                with exchange.turn:
                    if exchange.run(urgent=True):
                        finished.set()
                        return
                time.sleep(_URGENT_PERIOD_S)

        try:
            _within(timeout, hurry)
        finally:
            abandoned.set()
        return finished.is_set() and not exchange.mismatch

    def stats(self) -> Stats:
        self._look_for_overrides()
        shapes, bypassed = list(tallies()), _native.bypass_counts()
        untuned = sorted((t for t in shapes if t.untuned), key=lambda t: -t.missed_seconds)
        on_trial = [t for t in shapes if t.on_trial and not t.untuned]
        return Stats(
            tuned_calls=sum(t.tuned_calls for t in shapes),
            default_calls=sum(bypassed),
            bypassed=dict(zip(REASONS, bypassed, strict=True)),
            tuned_s=sum(t.tuned_seconds for t in shapes),
            default_s=sum(t.missed_seconds + t.default_seconds for t in shapes),
            saved_s=max(sum(t.saved_seconds for t in shapes), 0),
            untuned=[Untuned(problem_of(t), t.missed_calls, t.missed_seconds) for t in untuned],
            mismatch=self._exchange.mismatch if self._exchange else [],
            elapsed_s=time.clock_gettime(time.CLOCK_BOOTTIME) - host.process_began(),
            trial_s=_native.trial_seconds(),
            on_trial=len(on_trial),
            to_come_s=sum(t.missed_seconds + t.default_seconds for t in (*untuned, *on_trial)),
            uncovered_calls=_native.uncovered_calls(),
        )
