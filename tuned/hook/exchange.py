"""Misses out, winners in. A background thread does this about once a second, so no GEMM call ever
waits for the daemon, and a daemon that is absent, dead or hung costs the program nothing."""

import contextlib
import threading
import time
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

import msgspec

from tuned.connection import launcher
from tuned.connection.transport import Transport, client_socket
from tuned.errors import DaemonUnavailable, TunedError
from tuned.hook.sources import Hooked, Source, gpus_in_use
from tuned.hook.statistics import REASONS
from tuned.hook.table import CPU, table
from tuned.hook.warn import warn_once
from tuned.native import gpus
from tuned.native.bridge import _native
from tuned.protocol import MAX_PROBLEMS, RETRY_FAILED_S, Activity, Miss, Rule, Sync, Synced, Use

if TYPE_CHECKING:
    from tuned.hook.tunable import Switch

_TIMEOUT_S = 5
EAGER_S = 0.25
_REPEAT_S = 5
"""A pending miss is reported again with what it has cost by then, ever less often up to this."""
_EAGER_FOR_S = 3
"""After a new miss or a new rule, rounds follow each other quickly for this long."""
_USES_S = 30


def _miss_of(rule: Rule, refresh: bool = False) -> Miss:
    return Miss(
        problem=rule.problem,
        mode=rule.mode,
        bucket=rule.bucket,
        calls=0,
        seconds=0,
        refresh=refresh,
    )


class _Report:
    """What the whole process has found and done, since the daemon last heard of it."""

    def __init__(self) -> None:
        self.is_last = False
        self._told = Activity()

    @contextlib.contextmanager
    def within(self, request: Sync) -> Iterator[None]:
        """Adds it to a request, and takes it as heard unless sending that raises."""
        unsent, told = table.verdicts(figures_too=self.is_last), self._told
        calls, saved_s = _native.totals()
        bypassed = dict(zip(REASONS, _native.bypass_counts(), strict=True))
        request.verdicts = list(islice(unsent.values(), MAX_PROBLEMS))
        request.activity = Activity(
            tuned_calls=calls - told.tuned_calls,
            bypassed={
                reason: count - told.bypassed.get(reason, 0)
                for reason, count in bypassed.items()
                if count > told.bypassed.get(reason, 0)
            },
            saved_s=max(saved_s - told.saved_s, 0),
        )
        yield
        told.add(request.activity)
        for verdict in request.verdicts:
            del unsent[verdict.key]


class _Lane:
    """The exchange about one device."""

    def __init__(self, source: Source, transport: Transport) -> None:
        self.source = source
        self.cursor = ""
        self.mismatch: list[str] = []
        self.answered = 0.0
        self.eager_until = 0.0
        self._transport = transport
        self._again: list[Miss] = []
        self._due: dict[int, float] = {}
        self._first_told: dict[int, float] = {}
        self._used: dict[int, Use] = {}
        self._uses_due = time.monotonic() + _USES_S
        self._resting_until = 0.0

    def measure_again(self) -> None:
        self._again = [_miss_of(rule, refresh=True) for rule in self.source.provisional()]

    def wanted(self) -> list[Sync]:
        """Every shape in use that is not fully tuned."""
        source = self.source
        misses = [*map(source.miss, source.untuned()), *map(_miss_of, source.provisional())]
        where = Sync(environment=source.environment, device=source.device, uuid=source.uuid)
        return [
            msgspec.structs.replace(where, misses=misses[first : first + MAX_PROBLEMS])
            for first in range(0, len(misses), MAX_PROBLEMS)
        ]

    def run(self, urgent: bool, last: bool, report: _Report | None) -> bool:
        now = time.monotonic()
        if now < self._resting_until:
            return True
        horizon = now + _REPEAT_S * (urgent or last)
        due = [shape for shape in self.source.untuned() if self._due.get(shape, 0) <= horizon]
        misses = [*map(self.source.miss, due[: MAX_PROBLEMS // 2])]
        if urgent:  # a rule on trial may have arrived since the wait began
            on_trial = [_miss_of(rule) for rule in self.source.provisional() if rule.trials]
            misses += [*self._again, *on_trial][: MAX_PROBLEMS // 2]
        uses_are_due = last or now > self._uses_due
        totals = self.source.uses().items() if uses_are_due else ()
        used = dict(
            islice(((s, use) for s, use in totals if use != self._used.get(s)), MAX_PROBLEMS)
        )
        try:
            reply = self._sync(misses, urgent, self._news(used), report)
        except TunedError as error:
            self._due.clear()
            if error.code != "no_device":
                return False
            self.mismatch, self._resting_until = [f"GPUs: {error}"], now + RETRY_FAILED_S
            warn_once(f"the daemon has no GPU, so nothing is tuned on this program's: {error}")
            return True
        if urgent:
            self._again = [msgspec.structs.replace(miss, refresh=False) for miss in self._again]
        if uses_are_due:
            self._uses_due = now + _USES_S
            self._used |= used
        for shape, fate in zip(due[: MAX_PROBLEMS // 2], reply.misses, strict=False):
            pauses = {"settled": float("inf"), "failed": RETRY_FAILED_S}
            age_s = now - self._first_told.setdefault(shape, now)
            self._due[shape] = now + pauses.get(fate, min(age_s / 2, _REPEAT_S))
            if age_s == 0 and fate == "pending":
                self.eager_until = now + _EAGER_FOR_S
        self.mismatch = reply.mismatch
        if self.mismatch:
            warn_once(
                "this program's environment differs from the daemon's, so nothing is tuned for it: "
                f"{'; '.join(self.mismatch)}. Run the daemon from this Python environment."
            )
        return len(due) <= MAX_PROBLEMS // 2 and not {"pending", "later"} & set(reply.misses)

    def _news(self, totals: dict[int, Use]) -> list[Use]:
        news = []
        for shape, total in totals.items():
            told = self._used.get(shape, Use(key="", calls=0, saved_s=0))
            saved_s = max(total.saved_s - told.saved_s, 0)
            news.append(Use(key=total.key, calls=total.calls - told.calls, saved_s=saved_s))
        return news

    def _sync(
        self, misses: list[Miss], urgent: bool, uses: list[Use], report: _Report | None
    ) -> Synced:
        source = self.source
        where = Sync(
            environment=source.environment, device=source.device, uuid=source.uuid, urgent=urgent
        )

        def ask(request: Sync) -> Synced:
            request.cursor = self.cursor
            reply = self._transport.call("POST", "/v1/sync", Synced, request)
            self.cursor, self.answered = reply.cursor, time.monotonic()
            source.update(reply.rules, reply.libraries, reply.reset)
            if reply.reset:
                self._due.clear()
            return reply

        request = msgspec.structs.replace(where, misses=misses, uses=uses)
        with report.within(request) if report else contextlib.nullcontext():
            first = reply = ask(request)
        if reply.rules and misses:
            self.eager_until = time.monotonic() + _EAGER_FOR_S
        while reply.more:
            reply = ask(where)
        source.apply()
        return first


class Exchange:
    """One thread at a time may use it: hold `turn`."""

    def __init__(self, amd: "Switch | None") -> None:
        self.turn = threading.Lock()
        self._amd = amd
        self._transport = Transport(client_socket(), _TIMEOUT_S)
        self._lanes = {CPU: _Lane(Hooked(), self._transport)}
        self._hopeless = False
        self._report = _Report()
        self._shapes = 0

    def is_eager(self) -> bool:
        """Whether the next round should not wait for its usual time."""
        shapes, self._shapes = self._shapes, _native.shape_count()
        until = max(lane.eager_until for lane in list(self._lanes.values()))
        return shapes != self._shapes or time.monotonic() < until

    @property
    def mismatch(self) -> list[str]:
        lines = (line for lane in list(self._lanes.values()) for line in lane.mismatch)
        return list(dict.fromkeys(lines))

    @property
    def answered(self) -> float:
        """When the daemon last did."""
        return max(lane.answered for lane in list(self._lanes.values()))

    def for_child(self) -> "Exchange":
        """After a fork: the rules are inherited, and the lock, connection and counts are not."""
        child = Exchange(None if self._amd and self._amd.source else self._amd)
        child._lanes[CPU].cursor = "" if self.turn.locked() else self._lanes[CPU].cursor
        return child

    def has_daemon(self) -> bool:
        with contextlib.suppress(OSError):
            return launcher.is_listening(self._transport.path)
        return False

    def start_daemon(self) -> bool:
        try:
            launcher.start_daemon(self._transport.path)
        except DaemonUnavailable as error:
            warn_once(f"{error}. Nothing is tuned until a daemon answers.")
            return False
        return True

    def measure_again(self) -> None:
        """Has urgent rounds ask for the provisional results that are in use."""
        for lane in self._lanes.values():
            lane.measure_again()

    def wanted(self) -> list[Sync]:
        self._notice_gpus()
        return [request for lane in self._lanes.values() for request in lane.wanted()]

    def run(self, urgent: bool = False, last: bool = False) -> bool:
        """One round. True if the daemon answered and has no work left for these misses."""
        self._notice_gpus()
        self._report.is_last = last
        finished = [
            lane.run(urgent, last, self._report if gpu == CPU else None)
            for gpu, lane in self._lanes.items()
        ]
        return all(finished)

    def _notice_gpus(self) -> None:
        if self._amd and self._amd.source and 0 not in self._lanes:
            self._lanes[0] = _Lane(self._amd.source, self._transport)
        if self._hopeless or not gpus.is_nvidia():
            return
        try:
            for gpu in set(gpus_in_use()) - self._lanes.keys():
                self._lanes[gpu] = _Lane(Hooked(gpu), self._transport)
        except RuntimeError as error:
            self._hopeless = True
            warn_once(f"nothing is tuned on this program's GPUs: {error}")
