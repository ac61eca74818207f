"""Checking in with the daemon: what `ps` shows of this program goes out, and a pause comes in.

It has a thread of its own, since a round of the exchange can take seconds. The daemon holds each
answer back for a second or two unless it has news, so a pause arrives at once.
"""

import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING

import torch

from tuned.connection.transport import Transport, client_socket
from tuned.errors import DaemonUnavailable, TunedError
from tuned.hook import audit, threads, warn
from tuned.hook.rules.table import table, tallies
from tuned.hook.statistics import REASONS, Stats
from tuned.machine import host
from tuned.native.bridge import _native
from tuned.protocol import CHECK_IN_S, MOST_REMARKS, REMARK_LENGTH, CheckIn, Directive

if TYPE_CHECKING:
    from tuned.hook.rules.tunable import Switch

_TIMEOUT_S = CHECK_IN_S + 4
_RETRY_S = 0.5
_FIGURES_SHARE = 0.002
"""Of the time, for the figures that take a look at every shape."""


def command_of(words: Sequence[str]) -> str:
    """Python and its script or module, from a command line. Nothing else: a program's arguments,
    and the code after -c, can hold secrets."""
    python, rest = PurePath(words[0] if words else "").name, iter(words[1:])
    if not python.startswith("python"):  # it embeds Python, and has arguments of its own kind
        return python or "python"
    for word in rest:
        if word == "--" or not word.startswith("-"):
            script = PurePath(next(rest, "") if word == "--" else word)
            is_installed = script.parent.name == "bin" and not script.suffix
            return script.name if is_installed else f"python {script.name}".strip()
        if word == "-":
            break
        if word == "--check-hash-based-pycs":
            next(rest, "")
        elif (at := next((i for i, flag in enumerate(word) if flag in "cmWX"), None)) is not None:
            value = word[at + 1 :] or next(rest, "")
            if word[at] in "cm":
                return "python -c" if word[at] == "c" else f"python -m {value}"
    return "python"


def _command() -> str:
    main = sys.modules.get("__main__")
    if getattr(main, "__name__", "") == "__mp_main__":  # multiprocessing has spawned it, with -c
        return command_of(["python", "--", str(getattr(main, "__file__", ""))])
    return command_of(sys.orig_argv)


def _remark(text: str) -> str:
    """As JSON can hold it, which a file's name need not be."""
    return text.encode(errors="replace").decode()[:REMARK_LENGTH]


def _remarks(texts: Sequence[str]) -> list[str]:
    return [_remark(text) for text in texts[-MOST_REMARKS:]]


class Attachment:
    def __init__(
        self, amd: "Switch | None", stats: Callable[[], Stats], mismatch: Callable[[], list[str]]
    ) -> None:
        self.state = "starting"
        """What the hook is doing, apart from a pause."""
        self.is_pinned = False
        self._amd, self._stats, self._mismatch = amd, stats, mismatch
        self._directive = Directive()
        self._is_reproducible = False
        self._was_forced = False
        """The program's guarantee was overruled to pause it, so nothing holds back the resuming."""
        self._has_met = False
        self._transport: Transport | None = None
        self._begin()

    def _begin(self) -> None:
        self._meeting, self._following = threading.Lock(), threading.Lock()
        self._figures, self._figures_at, self._figures_due = Stats(), -1, 0.0
        self._threads = 0

    def start(self, after_s: float = 0) -> None:
        """On one of the program's threads: no other can ask torch for the thread count."""
        if self._transport is None:
            self._threads = torch.get_num_threads()
            transport = self._transport = Transport(client_socket(), _TIMEOUT_S)
            threads.start(lambda: self._keep_checking_in(transport, after_s))

    def after_fork(self) -> None:
        self._begin()
        if self._transport:
            self._transport = None
            with warn.carrying_on():
                self.start(_RETRY_S)  # most children exec or exit long before

    def meet(self) -> None:
        """Goes before a daemon's rules are applied, so that a pause holds from the first call.
        Raises DaemonUnavailable."""
        if self._has_met or self._transport is None:
            return
        with threads.holding(self._meeting):
            if not self._has_met:
                self._check_in(self._transport, wait=False)
                self._has_met = True

    def _keep_checking_in(self, transport: Transport, rest_s: float) -> None:
        while True:
            with threads.waiting():
                time.sleep(rest_s)
            began, before = time.monotonic(), self._directive
            with warn.carrying_on():
                try:
                    self.meet()
                    self._check_in(transport, wait=True)
                except DaemonUnavailable:
                    pass
            has_news = self._directive != before
            rest_s = 0 if has_news else max(began + _RETRY_S - time.monotonic(), 0)

    def _check_in(self, transport: Transport, wait: bool) -> None:
        self.follow()  # what held it back may have ended
        said = self._describe(wait)
        try:
            with threads.waiting():
                self._directive = transport.call("POST", "/v1/check-in", Directive, said)
        except DaemonUnavailable:
            raise
        except TunedError:  # a daemon of an earlier release, which pauses nothing
            return
        self.follow()

    def set_reproducible(self, is_reproducible: bool) -> None:
        self._is_reproducible = is_reproducible
        self.follow()

    def follow(self) -> None:
        """Does as directed, as far as the program's guarantee allows."""
        with self._following:
            wanted = self._directive.paused
            is_forced = self._directive.force or self._was_forced
            if self._is_reproducible:  # its bits are those of our kernels, from the first call
                table.set_paused(wanted and is_forced, force=True)
            else:
                table.set_paused(wanted, is_forced, is_starting=not self._has_met)
            self._was_forced = table.is_paused and is_forced
            if self._amd:
                self._amd.set_paused(table.is_paused)

    def _mode(self) -> str:
        holds = {
            "reproducible": self._is_reproducible,
            "frozen": table.frozen,
            "deterministic": torch.are_deterministic_algorithms_enabled(),
            "pinned": self.is_pinned,
        }
        return next((name for name, is_so in holds.items() if is_so), "normal")

    def _renew_figures(self, calls: int) -> None:
        if calls == self._figures_at or time.monotonic() < self._figures_due:
            return
        start_s = time.thread_time()
        self._figures, self._figures_at = self._stats(), calls
        by_threads: Counter[int] = Counter()
        for tally in tallies():
            if tally.mode.threads:
                by_threads[tally.mode.threads] += tally.tuned_calls + tally.missed_calls
        self._threads = max(by_threads, key=by_threads.__getitem__, default=self._threads)
        self._figures_due = time.monotonic() + (time.thread_time() - start_s) / _FIGURES_SHARE

    def _describe(self, wait: bool) -> CheckIn:
        is_on = self.state == "active"
        said = CheckIn(
            pid=os.getpid(),
            pid_namespace=host.pid_namespace(),
            began=host.process_began(),
            directive=self._directive,
            wait=wait,
            command=_remark(_command()),
            state="paused" if is_on and table.is_paused else self.state,
            mode=self._mode(),
            keeps_guarantee=is_on and table.is_paused != self._directive.paused,
        )
        with warn.carrying_on():  # a pause must arrive whatever becomes of the figures
            bypassed = dict(zip(REASONS, _native.bypass_counts(), strict=True))
            said.tuned_calls, said.default_calls = _native.totals()[0], sum(bypassed.values())
            said.usual_bypass = max(bypassed, key=bypassed.__getitem__)
            self._renew_figures(said.tuned_calls + said.default_calls)
            said.threads = self._threads
            said.saved_s = self._figures.saved_s if self._figures.is_saving_measured else None
            said.wrong_outputs = _remarks([str(each) for each in audit.wrong_outputs()])
            said.mismatch = _remarks(self._mismatch())
            said.warnings = _remarks(warn.recent())
        return said
