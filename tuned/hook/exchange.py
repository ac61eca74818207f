"""Misses out, winners in. A background thread does this about once a second, so no GEMM call ever
waits for the daemon, and a daemon that is absent, dead or hung costs the program nothing."""

import contextlib
import os
import random
import threading
import time
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Literal

import msgspec

from tuned.connection import launcher
from tuned.connection.transport import Transport, client_socket
from tuned.errors import BadInput, DaemonUnavailable, TunedError
from tuned.hook import audit, threads
from tuned.hook.rules.prospects import prospects
from tuned.hook.rules.sources import Hooked, Source, gpus_in_use
from tuned.hook.rules.table import CPU, table
from tuned.hook.saving import ledger
from tuned.hook.statistics import REASONS
from tuned.hook.warn import carrying_on, warn_once
from tuned.native import gpus
from tuned.native.bridge import _native
from tuned.protocol import MAX_PROBLEMS, RETRY_FAILED_S, Activity, Miss, Sync, Synced, Use

if TYPE_CHECKING:
    from tuned.hook.rules.tunable import Switch

_TIMEOUT_S = 5
EAGER_S = 0.25
_REPEAT_S = 5
"""A pending miss is reported again with what it has cost by then, ever less often up to this."""
_EAGER_FOR_S = 3
"""After a new miss or a new rule, rounds follow each other quickly for this long."""
_USES_S = 30
_MOST_BAD_ROUNDS = 3
"""After this many in a row have raised, a program that waits is told that tuning has failed."""

Fate = Literal["settled", "pending", "failed"]
"""Of all the shapes seen so far. They have `failed` if nothing is pending, and one is untuned."""


def unevenly(seconds: float) -> float:
    """So that many programs do not fall into step. It leaves the program's own generators alone."""
    return seconds * random.SystemRandom().uniform(0.75, 1.25)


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
            tuned_calls=max(calls - told.tuned_calls, 0),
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

    def __init__(self, source: Source, transport: Transport, meet: Callable[[], None]) -> None:
        self.source = source
        self._meet = meet
        self.cursor = ""
        self.mismatch: list[str] = []
        self.answered = 0.0
        self.eager_until = 0.0
        self.refused: dict[int, str] = {}
        """The shapes that no request can describe, and why."""
        self._failed: set[int] = set()
        self._transport = transport
        self._again: list[Miss] = []
        self._due: dict[int, float] = {}
        self._first_told: dict[int, float] = {}
        self._used: dict[int, Use] = {}
        self._uses_due = time.monotonic() + _USES_S
        self._resting_until = 0.0

    def measure_again(self) -> None:
        self._again = [Miss.of(rule, refresh=True) for rule in self.source.provisional()]
        for shape in self._failed:  # what stood in the way may have passed
            self._due.pop(shape, None)

    def _misses(self, shapes: list[int]) -> dict[int, Miss]:
        """Each is read back as the daemon will read it, since one would spoil a whole request."""
        misses = {}
        for shape in shapes:
            try:
                if miss := self.source.miss(shape):
                    misses[shape] = msgspec.json.decode(msgspec.json.encode(miss), type=Miss)
            except (BadInput, msgspec.ValidationError) as error:
                self.refused[shape] = str(error)
                warn_once(
                    f"one of the program's shapes cannot be tuned ({error}). It runs as stock "
                    "PyTorch, and the others are tuned as usual.",
                    topic="a refused shape",
                )
        return misses

    def wanted(self) -> list[Sync]:
        """Every shape in use that is not fully tuned."""
        source = self.source
        misses = [*self._misses(source.untuned()).values(), *map(Miss.of, source.provisional())]
        if os.environ.get("GEMM_TUNED_RUN_THREADS") and isinstance(source, Hooked):
            misses += map(Miss.of, source.in_use())  # they may be untuned for other thread counts
        where = Sync(environment=source.environment, device=source.device, uuid=source.uuid)
        return [
            msgspec.structs.replace(where, misses=misses[first : first + MAX_PROBLEMS])
            for first in range(0, len(misses), MAX_PROBLEMS)
        ]

    def run(self, urgent: bool, last: bool, report: _Report | None) -> Fate:
        now = time.monotonic()
        if now < self._resting_until:
            return "failed"
        horizon = now + _REPEAT_S * (urgent or last)
        untuned = self.source.untuned()
        due = [s for s in untuned if self._due.get(s, 0) <= horizon and s not in self.refused]
        told = self._misses(due[: MAX_PROBLEMS // 2])
        misses = list(told.values())
        if urgent:  # a rule on trial may have arrived since the wait began
            on_trial = [Miss.of(rule) for rule in self.source.provisional() if rule.trials]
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
                return "pending"
            self.mismatch, self._resting_until = [f"GPUs: {error}"], now + RETRY_FAILED_S
            warn_once(f"the daemon has no GPU, so nothing is tuned on this program's: {error}")
            return "failed"
        if urgent:
            self._again = [msgspec.structs.replace(miss, refresh=False) for miss in self._again]
        if uses_are_due:
            self._uses_due = now + _USES_S
            # A saving may shrink as evidence comes in, and what was told must not be told again.
            for shape, use in used.items():
                use.saved_s = max(use.saved_s, self._used.get(shape, use).saved_s)
            self._used |= used
        for shape, fate in zip(told, reply.misses, strict=False):
            (self._failed.add if fate == "failed" else self._failed.discard)(shape)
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
        if len(due) > MAX_PROBLEMS // 2 or {"pending", "later"} & set(reply.misses):
            return "pending"
        # A provisional result that cannot be measured again still serves.
        fates = [fate for m, fate in zip(misses, reply.misses, strict=False) if not m.refresh]
        has_failed = "failed" in fates or not (self._failed | self.refused.keys()).isdisjoint(
            untuned
        )
        return "failed" if has_failed else "settled"

    def _news(self, totals: dict[int, Use]) -> list[Use]:
        news = []
        for shape, total in totals.items():
            told = self._used.get(shape, Use(key="", calls=0, saved_s=0))
            saved_s = max(total.saved_s - told.saved_s, 0)
            news.append(Use(key=total.key, calls=max(total.calls - told.calls, 0), saved_s=saved_s))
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
            with threads.waiting():
                reply = self._transport.call("POST", "/v1/sync", Synced, request)
            source.update(reply.rules, reply.libraries, reply.reset)
            self.cursor, self.answered = reply.cursor, time.monotonic()
            if reply.reset:
                self._due.clear()
            return reply

        request = msgspec.structs.replace(where, misses=misses, uses=uses)
        with report.within(request) if report else contextlib.nullcontext():
            try:
                first = reply = ask(request)
            except BadInput as error:  # sent again, it would keep every winner from arriving
                first = reply = ask(where)
                first.misses = ["failed"] * len(misses)
                warn_once(
                    f"the daemon refused a report ({error}), so its shapes stay untuned for now. "
                    "If the daemon is of another release, restart it.",
                    topic="a refused report",
                )
        if reply.rules and misses:
            self.eager_until = time.monotonic() + _EAGER_FOR_S
        while reply.more:
            reply = ask(where)
        self._meet()
        source.apply()
        return first


class Exchange:
    """One thread at a time may use it: take a `turn`."""

    def __init__(self, amd: "Switch | None", meet: Callable[[], None]) -> None:
        """`meet` learns whether the program is paused, and goes before any rule is applied."""
        self._meet = meet
        self._turn = threading.Lock()
        self._amd = amd
        self._transport = Transport(client_socket(), _TIMEOUT_S)
        self._lanes = {CPU: _Lane(Hooked(), self._transport, meet)}
        self._audit = audit.Messenger(self._transport)
        self._gpu_trouble = ""
        self._bad_rounds = 0
        self._report = _Report()
        self._shapes = 0

    def turn(self) -> contextlib.AbstractContextManager[None]:
        return threads.holding(self._turn)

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
    def obstacle(self) -> str | None:
        """Why some of the program's shapes never reach the daemon."""
        if self._gpu_trouble:
            return self._gpu_trouble
        if table.is_paused:
            return "the program is paused, so its shapes are not seen. Run `gemm-tuned resume`"
        if _native.bypass_counts()[REASONS.index("too_many_shapes")]:
            return "the program has more shapes than the hook's table holds. Use fewer sizes"
        reasons = (reason for lane in self._lanes.values() for reason in lane.refused.values())
        return next((f"a shape is beyond what can be tuned: {reason}" for reason in reasons), None)

    @property
    def answered(self) -> float:
        """When the daemon last did."""
        return max(lane.answered for lane in list(self._lanes.values()))

    def for_child(self) -> "Exchange":
        """After a fork: the rules are inherited, and the lock, connection and counts are not."""
        child = Exchange(None if self._amd and self._amd.source else self._amd, self._meet)
        child._lanes[CPU].cursor = "" if self._turn.locked() else self._lanes[CPU].cursor
        return child

    def has_daemon(self) -> bool:
        with contextlib.suppress(OSError), threads.waiting():
            return launcher.is_listening(self._transport.path)
        return False

    def start_daemon(self) -> bool:
        try:
            with threads.waiting():
                launcher.start_daemon(self._transport.path)
        except DaemonUnavailable as error:
            warn_once(f"{error}. Nothing is tuned until a daemon answers.")
            return False
        return True

    def measure_again(self) -> None:
        """Has urgent rounds ask for the provisional results in use, and for what failed."""
        for lane in self._lanes.values():
            with carrying_on():
                lane.measure_again()

    def wanted(self) -> list[Sync]:
        self._notice_gpus()
        return [request for lane in self._lanes.values() for request in lane.wanted()]

    def run(self, urgent: bool = False, last: bool = False) -> Fate:
        """One round. It never raises, and one device's trouble does not keep the others waiting."""
        self._report.is_last = last
        fates: list[Fate] = []
        with carrying_on():
            self._audit.tell()
        with carrying_on():
            ledger.tick()
            if not (urgent or last):
                prospects.prepare(_native.all_totals().default_seconds)
            self._notice_gpus()
            fates.append("failed" if urgent and self.obstacle else "settled")
        for gpu, lane in self._lanes.items():
            with carrying_on():
                fates.append(lane.run(urgent, last, self._report if gpu == CPU else None))
        self._bad_rounds = 0 if len(fates) == 1 + len(self._lanes) else self._bad_rounds + 1
        if self._bad_rounds:
            fates.append("pending" if self._bad_rounds < _MOST_BAD_ROUNDS else "failed")
        return "pending" if "pending" in fates else "failed" if "failed" in fates else "settled"

    def _notice_gpus(self) -> None:
        if self._amd and self._amd.source and 0 not in self._lanes:
            self._lanes[0] = _Lane(self._amd.source, self._transport, self._meet)
        if self._gpu_trouble or not gpus.is_nvidia():
            return
        try:
            for gpu in set(gpus_in_use()) - self._lanes.keys():
                self._lanes[gpu] = _Lane(Hooked(gpu), self._transport, self._meet)
        except RuntimeError as error:
            self._gpu_trouble = f"nothing is tuned on this program's GPUs: {error}"
            warn_once(self._gpu_trouble)
