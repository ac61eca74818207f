"""Keeps a process's notes for `run` and `compare` up to date, since it may end without notice.

A server's workers die of SIGTERM, and multiprocessing's end by `os._exit()`, so neither reaches an
exit handler. This has a thread of its own, because the exchange may be waiting for a daemon.
"""

import ctypes
import multiprocessing.util
import threading
import time
from collections.abc import Callable

import msgspec

from tuned.hook import threads
from tuned.hook.binary import library
from tuned.hook.statistics import REASONS, Stats
from tuned.hook.under_run import notes
from tuned.hook.warn import carrying_on
from tuned.native.bridge import _native

_COUNTS_S = 0.2
_STATS_S = 1
"""All of the figures take longer to collect than the counts of calls do."""
_SHARE = 0.0025
"""Of a core, for each of the two. Only a program with thousands of shapes reaches it."""


class Reporter:
    """It serves one process, and does nothing unless someone will read the notes."""

    def __init__(self, stats: Callable[[], Stats], hook: ctypes.CDLL) -> None:
        self._stats, self._hook = stats, hook
        self._writing = threading.Lock()
        self._is_finished = False
        if notes.are_read():
            if notes.are_operators_timed():
                library.time_operators(hook)
            threads.start(self._keep_reporting)
            # A new worker drops its finalizers once, which may be before this or after it.
            self._finish_with_worker()
            multiprocessing.util.register_after_fork(self, Reporter._finish_with_worker)

    def _finish_with_worker(self) -> None:
        if multiprocessing.parent_process():
            multiprocessing.util.Finalize(None, self.finish, exitpriority=0)

    def abandon(self) -> None:
        """In the child of a fork, which needs a reporter of its own."""
        self._is_finished, self._writing = True, threading.Lock()

    def finish(self) -> None:
        if notes.are_read() and not self._is_finished:
            with carrying_on(), self._writing:
                self._leave(stats := self._stats())
                notes.leave_summary(str(Stats.total([stats])))
                self._is_finished = True

    def _leave(self, stats: Stats) -> None:
        notes.leave(notes.STATS, stats)
        if notes.are_operators_timed():
            notes.leave(notes.OPERATORS, library.operator_times(self._hook))

    def _keep_reporting(self) -> None:
        stats, left, stats_due, pause_s = Stats(), Stats(), 0.0, _COUNTS_S
        while not self._is_finished:
            with threads.waiting():
                time.sleep(pause_s)
            with carrying_on(), threads.holding(self._writing):
                if self._is_finished:
                    return
                # By this thread's own clock, or a busy machine would make for long gaps.
                if time.monotonic() >= stats_due:
                    began_s, stats = time.thread_time(), self._stats()
                    rest_s = max((time.thread_time() - began_s) / _SHARE, _STATS_S)
                    stats_due = time.monotonic() + rest_s
                began_s, latest = time.thread_time(), _with_latest_counts(stats)
                if latest != left:
                    self._leave(left := latest)
                pause_s = max((time.thread_time() - began_s) / _SHARE, _COUNTS_S)


def _with_latest_counts(stats: Stats) -> Stats:
    bypassed = _native.bypass_counts()
    return msgspec.structs.replace(
        stats,
        tuned_calls=_native.all_totals().tuned_calls,
        default_calls=sum(bypassed),
        bypassed=dict(zip(REASONS, bypassed, strict=True)),
        unfinished=1,
    )
