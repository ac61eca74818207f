"""Misses out, winners in. A background thread does this about once a second, so no GEMM call ever
waits for the daemon, and a daemon that is absent, dead or hung costs the program nothing."""

import contextlib
import threading
import time

from tuned import launcher, paths
from tuned.errors import DaemonUnavailable, TunedError
from tuned.hook.table import miss_of, table
from tuned.hook.warn import warn_once
from tuned.native import _native, cpu_environment
from tuned.protocol import MAX_PROBLEMS, RETRY_FAILED_S, Miss, Sync, Synced, Use
from tuned.transport import Transport

_TIMEOUT_S = 5
_REPEAT_S = 5
"""How often a pending miss is reported again, with what it has cost by then."""
_USES_S = 30


class Exchange:
    """One thread at a time may use it: hold `turn`."""

    def __init__(self) -> None:
        self.turn = threading.Lock()
        self.mismatch: list[str] = []
        self.answered = False
        self._environment = cpu_environment()
        self._transport = Transport(paths.client_socket(), _TIMEOUT_S)
        self._cursor = ""
        self._due: dict[int, float] = {}
        self._used: dict[int, tuple[int, float]] = {}
        self._uses_due = time.monotonic() + _USES_S

    def for_child(self) -> "Exchange":
        """After a fork: the rules are inherited, and the lock, connection and counts are not."""
        child = Exchange()
        child._cursor = "" if self.turn.locked() else self._cursor
        return child

    def has_daemon(self) -> bool:
        with contextlib.suppress(OSError):
            return launcher.is_listening(self._transport.path)
        return False

    def start_daemon(self) -> bool:
        # A launcher's thread limit is for this process; the daemon's default must stay torch's.
        environment = launcher.helper_environment("OMP_NUM_THREADS", "MKL_NUM_THREADS")
        try:
            launcher.start_daemon(self._transport.path, environment)
        except DaemonUnavailable as error:
            warn_once(f"{error}. Nothing is tuned until a daemon answers.")
            return False
        return True

    def run(
        self, urgent: bool = False, last: bool = False, extra: list[Miss] | None = None
    ) -> bool:
        """One round. True if the daemon answered and has no work left for these misses."""
        now, tallies = time.monotonic(), _native.tallies()
        untuned = sorted((t for t in tallies if t.untuned), key=lambda t: -t.missed_seconds)
        horizon = now + _REPEAT_S * (urgent or last)
        due = [t for t in untuned if self._due.get(t.id, 0) <= horizon]
        misses = [*map(miss_of, due[: MAX_PROBLEMS // 2]), *(extra or ())[: MAX_PROBLEMS // 2]]
        used = [t for t in tallies if t.tuned_calls] if last or now > self._uses_due else []
        try:
            reply = self._sync(misses, urgent, [self._use(t) for t in used[:MAX_PROBLEMS]])
        except TunedError:
            self._due.clear()
            self.answered = False
            return False
        self.answered = True
        if used:
            self._uses_due = now + _USES_S
            self._used.update({t.id: (t.tuned_calls, t.saved_seconds) for t in used})
        for tally, fate in zip(due, reply.misses, strict=False):
            pauses = {"settled": float("inf"), "failed": RETRY_FAILED_S}
            self._due[tally.id] = now + pauses.get(fate, _REPEAT_S)
        self.mismatch = reply.mismatch
        if self.mismatch:
            warn_once(
                "this program's environment differs from the daemon's, so nothing is tuned for it: "
                f"{'; '.join(self.mismatch)}. Run the daemon from this Python environment."
            )
        return len(due) <= MAX_PROBLEMS // 2 and not {"pending", "later"} & set(reply.misses)

    def _use(self, tally: _native.Tally) -> Use:
        calls, saved_s = self._used.get(tally.id, (0, 0.0))
        saved_s = max(tally.saved_seconds - saved_s, 0)
        return Use(key=tally.key, calls=tally.tuned_calls - calls, saved_s=saved_s)

    def _sync(self, misses: list[Miss], urgent: bool, uses: list[Use]) -> Synced:
        def ask(request: Sync) -> Synced:
            reply = self._transport.call("POST", "/v1/sync", Synced, request)
            self._cursor = reply.cursor
            table.update(reply.rules, reply.libraries, reply.reset)
            if reply.reset:
                self._due.clear()
            return reply

        here = self._environment
        first = reply = ask(
            Sync(environment=here, cursor=self._cursor, misses=misses, uses=uses, urgent=urgent)
        )
        while reply.more:
            reply = ask(Sync(environment=here, cursor=self._cursor))
        table.apply()
        return first
