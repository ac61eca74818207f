"""The hook's life in one process: loading, the background thread, forks and the exit."""

import atexit
import contextlib
import ctypes
import os
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

from tuned.connection import unsent
from tuned.errors import BadInput, TunedError
from tuned.hook import audit, checkpoints, reproducible, threads
from tuned.hook.advice import advice_for
from tuned.hook.attachment import Attachment
from tuned.hook.binary import build, library
from tuned.hook.exchange import EAGER_S, Exchange, unevenly
from tuned.hook.freed_memory import FreedMemory
from tuned.hook.rules.table import table, tallies
from tuned.hook.saving import ledger
from tuned.hook.statistics import REASONS, Stats, Untuned
from tuned.hook.under_run import notes
from tuned.hook.under_run.dormant import Dormancy
from tuned.hook.under_run.reporter import Reporter
from tuned.hook.warn import carrying_on
from tuned.machine import host, paths
from tuned.native import gpus
from tuned.native.bridge import _native, problem_of

if TYPE_CHECKING:
    from tuned.hook.rules.pinned import Pinned
    from tuned.hook.rules.tunable import Switch

_PERIOD_S = 1
_URGENT_PERIOD_S = 0.25
_ANSWER_S = 1.5
"""How long `enable` waits for stored winners, and the exit for the last report."""
_START_S = 4
"""The same, while a daemon is being started."""
_SILENT_S = 60
"""How long a `wait` with no time limit goes on without an answer from the daemon."""
_WANTED_SHARE = 0.005
"""Of the time, for keeping `run --tune` up to date in case the program ends without notice."""
_DORMANT_SHARE = 0.002
_LONGEST_LOOK_S = 60
"""Between two looks at whether a pinned file fits the program's calls."""
_OMP_PAUSE_SOFT = 1


class Session:
    def __init__(self) -> None:
        self._hook: ctypes.CDLL | None = None
        self._reporter: Reporter | None = None
        checkpoints.install()
        audit.prepare()
        self._exchange: Exchange | None = None
        self._pinned: Pinned | None = None
        self._amd: Switch | None = None
        if gpus.is_amd():
            from tuned.hook.rules import tunable

            self._amd = tunable.Switch()
        self._attachment = Attachment(self._amd, self.stats, self._mismatch)
        self._freed_memory = FreedMemory(lambda: self.is_active and not table.is_paused)
        self._may_start = True
        self._dormancy: Dormancy | None = None
        self.is_reproducible = self.is_precision_high = False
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

    @property
    def has_hook(self) -> bool:
        return self._hook is not None

    @property
    def is_active(self) -> bool:
        return self._attachment.state == "active"

    @property
    def pinned(self) -> "Pinned | None":
        return self._pinned

    def expect_hook(self) -> None:
        """A background thread will call `enable`. TunableOp's set-up writes to the environment,
        so it is left to the program's thread that first opens a GPU."""
        self._attachment.start()
        if self._amd:
            self._amd.turn(True)

    @ledger.charging()
    def enable(
        self,
        results: str | os.PathLike[str] | None,
        start_daemon: bool,
        in_order: bool,
        precision_high: bool,
        may_lie_dormant: bool = False,
    ) -> None:
        if results is None and self._pinned is None:  # even without a hook, so that `ps` shows that
            self._attachment.start()
        try:
            self._hook = self._hook or build.load()
        except Exception:
            self.give_up()
            raise
        self._reporter = self._reporter or Reporter(self.stats, self._hook)
        if in_order:
            reproducible.prepare()
        if self._amd:
            self._amd.turn(not in_order)
        if results is not None and not (self._pinned and self._pinned.path == Path(results)):
            self._pin(Path(results))
        elif self._exchange is None and self._pinned is None:
            self._may_start = start_daemon
            self._connect(may_lie_dormant and not self._amd)
        elif not may_lie_dormant:
            self._dormancy = None
        self._attachment.set_reproducible(in_order)
        library.activate(self._hook, _native.router_api(in_order, precision_high))
        self.is_precision_high = precision_high
        self.is_reproducible, self._attachment.state = in_order, "active"
        self._freed_memory.start()

    def give_up(self) -> None:
        """The hook could not be built or loaded."""
        self.disable()
        self._attachment.state = "no_hook"

    def disable(self) -> None:
        self._look_for_overrides()
        self.is_reproducible, self._attachment.state = False, "disabled"
        self.is_precision_high = False
        if self._hook:
            with contextlib.suppress(TunedError):  # it could not be installed, and so is off
                library.activate(self._hook, None)
        if self._amd:
            self._amd.turn(False)
        self._attachment.set_reproducible(False)

    def _look_for_overrides(self) -> None:
        if self.is_reproducible and self._hook:
            reproducible.warn_of_later_overrides(library.overloads(self._hook))

    def _pin(self, path: Path) -> None:
        from tuned.hook.rules.pinned import Pinned  # the file formats are slow to import

        pinned = Pinned(path, self._amd)
        with self._exchange.turn() if self._exchange else contextlib.nullcontext():
            self._pinned, self._exchange = pinned, None
            pinned.apply()
        self._attachment.is_pinned = True
        notes.leave_obstacle(f"the program pins {path}, and so uses no daemon. Run it without that")
        self._watch(pinned)

    def _watch(self, pinned: "Pinned") -> None:
        """Only calls show a program's settings, and a service should not hear at its exit."""

        def look() -> None:
            pause_s = _PERIOD_S
            with carrying_on():
                while pinned is self._pinned:
                    with threads.waiting():
                        time.sleep(pause_s)
                    pinned.unfit()
                    pause_s = min(2 * pause_s, _LONGEST_LOOK_S)

        threads.start(look)

    def _connect(self, may_lie_dormant: bool) -> None:
        exchange = self._exchange = Exchange(self._amd, self._attachment.meet)
        self._daemon_up = exchange.has_daemon()
        has_store = paths.has_store()
        if may_lie_dormant and not (self._daemon_up or has_store):
            self._dormancy = Dormancy()
        threads.start(lambda: self._keep_exchanging(exchange, self._may_start))
        with threads.waiting():
            if self._daemon_up:
                self._synced.wait(_ANSWER_S)
            elif self._may_start and has_store:
                self._synced.wait(_START_S)

    def _lie_dormant(self, exchange: Exchange) -> bool:
        """Until a daemon is there, or is worth starting. False if the program ends first."""
        due = 0.0
        while dormancy := self._dormancy:
            if self._is_leaving(EAGER_S):
                return False
            if time.monotonic() > due:
                is_over, start_s = True, time.thread_time()
                with carrying_on():
                    ledger.tick()
                    is_over = exchange.has_daemon() or dormancy.is_over()
                if is_over:
                    self._dormancy = None
                due = time.monotonic() + (time.thread_time() - start_s) / _DORMANT_SHARE
        return True

    def _keep_exchanging(self, exchange: Exchange, start: bool) -> None:
        try:
            if not self._lie_dormant(exchange):
                return
            with carrying_on():
                if start and not self._daemon_up:
                    exchange.start_daemon()
            self._daemon_up, notes_due = True, 0.0
            while True:
                last = self._leaving.is_set()
                with exchange.turn():
                    if exchange is not self._exchange:
                        return
                    exchange.run(last=last)
                    self._synced.set()
                    if last:
                        return
                    if (start_s := time.monotonic()) > notes_due:
                        with carrying_on():
                            self._leave_wanted()
                        notes_due = start_s + (time.monotonic() - start_s) / _WANTED_SHARE
                for _ in range(round(_PERIOD_S / EAGER_S)):
                    if self._is_leaving(unevenly(EAGER_S)) or exchange.is_eager():
                        break
        finally:
            self._synced.set()
            self._left.set()

    def _is_leaving(self, within_s: float) -> bool:
        with threads.waiting():
            return self._leaving.wait(within_s)

    def _after_fork(self) -> None:
        _native.reset_counts()
        self._make_locks()
        self._attachment.after_fork()
        self._freed_memory.after_fork()
        if self._reporter and self._hook:
            self._reporter.abandon()
            self._reporter = Reporter(self.stats, self._hook)
        if self._pinned:
            self._watch(self._pinned)
        if self._exchange:
            exchange = self._exchange = self._exchange.for_child()

            def later() -> None:  # most children exec or exit long before
                self._is_leaving(_PERIOD_S)
                self._keep_exchanging(exchange, start=self._dormancy is not None)

            threads.start(later)

    def _leave(self) -> None:
        """Misses outlive the program, so that its next run is fast."""
        try:
            self._look_for_overrides()
            if self._pinned:
                self._pinned.unfit()
            if self._reporter:
                self._reporter.finish()
            has_news = any(tallies()) or audit.wrong_outputs() or (self._amd and self._amd.source)
            if self._exchange and has_news and self._dormancy:
                self._leaving.set()
                with carrying_on():
                    unsent.add(self._exchange.wanted())
            elif self._exchange and has_news:
                self._leaving.set()
                self._left.wait(_ANSWER_S if self._daemon_up else _START_S)
        finally:
            threads.end_all()
        try:
            self._leave_wanted()
        except Exception as error:
            notes.leave_obstacle(f"the program's shapes could not be listed ({error!r}). Try again")

    def _leave_wanted(self) -> None:
        """For `run --tune`. Only in the exchange's turn, or once the threads have ended."""
        if notes.is_tuned_afterwards() and (exchange := self._exchange):
            notes.leave(notes.WANTED, exchange.wanted())
            if obstacle := exchange.obstacle:
                notes.leave_obstacle(obstacle)

    @ledger.charging()
    def wait(self, timeout: float | None) -> bool:
        if (exchange := self._exchange) is None:
            if self._pinned:
                self._pinned.unfit()
            return not any(tally.untuned for tally in tallies())
        self._dormancy = None
        tuned, abandoned = threading.Event(), threading.Event()
        began = time.monotonic()

        def deadline() -> float:
            return max(began, exchange.answered) + _SILENT_S if timeout is None else began + timeout

        def hurry() -> None:
            with exchange.turn():  # the program is quiet while it waits, which is the time for that
                exchange.measure_again()
            while not abandoned.is_set() and time.monotonic() <= deadline():
                if self._may_start and not (exchange.has_daemon() or exchange.start_daemon()):
                    return
                with exchange.turn():
                    fate = exchange.run(urgent=True)
                if fate == "settled":
                    tuned.set()
                if fate != "pending":
                    return
                with threads.waiting():
                    time.sleep(_URGENT_PERIOD_S)

        try:
            if threads.have_ended():  # the caller is an exit handler that runs after ours
                hurry()
            else:
                threads.start(hurry).join(timeout)
        finally:
            abandoned.set()
        return tuned.is_set() and not exchange.mismatch

    def _mismatch(self) -> list[str]:
        return exchange.mismatch if (exchange := self._exchange) else []

    def stats(self) -> Stats:
        self._look_for_overrides()
        shapes, bypassed = list(tallies()), _native.bypass_counts()
        untuned = []
        for tally in sorted((t for t in shapes if t.untuned), key=lambda t: -t.missed_seconds):
            with contextlib.suppress(BadInput):  # the exchange warns of a shape that is refused
                untuned.append(Untuned(problem_of(tally), tally.missed_calls, tally.missed_seconds))
        to_come = [t for t in shapes if (t.untuned or t.on_trial) and not self._pinned]
        audited = audit.totals()
        saving, began = ledger.saving(), host.process_began()
        elapsed_s = time.clock_gettime(time.CLOCK_BOOTTIME) - began
        return Stats(
            tuned_calls=sum(t.tuned_calls for t in shapes),
            default_calls=sum(bypassed),
            bypassed=dict(zip(REASONS, bypassed, strict=True)),
            tuned_s=sum(t.tuned_seconds for t in shapes),
            default_s=sum(t.missed_seconds + t.default_seconds for t in shapes),
            saved_s=saving.seconds,
            is_saving_measured=saving.is_measured,
            least_call_speedup=saving.least_call_speedup,
            replaced_s=saving.replaced_s,
            covered_s=saving.covered_s,
            began=began,
            untuned=untuned,
            mismatch=self._mismatch(),
            elapsed_s=elapsed_s,
            trial_s=_native.trial_seconds(),
            on_trial=sum(not t.untuned for t in to_come),
            to_come_s=sum(t.missed_seconds + t.default_seconds for t in to_come),
            uncovered_calls=_native.uncovered_calls(),
            pinned=self._pinned is not None,
            unfit=self._pinned.unfit() if self._pinned else [],
            advice=advice_for(shapes, saving.covered_s / elapsed_s),
            audited_calls=audited.calls,
            audit_s=audited.seconds,
            largest_error=audited.largest_error,
            wrong_outputs=audit.wrong_outputs(),
        )
