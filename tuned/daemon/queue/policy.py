"""What a device does next, and when: functions from a snapshot to a decision, or to the next one.

Someone's request is raced as soon as its memory is free. A running program's misses must not rob
that program. Where it can judge candidates itself, a few are verified for it at once, as far as the
credit goes. Other misses wait for an idle device, and on one that is never idle they get a small
share of the time. Whatever was not raced in quiet is revisited once there is nothing else to do.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tuned.config import Config
from tuned.daemon.devices.policy import DevicePolicy
from tuned.life import UNRACED, State
from tuned.orders import Method

_LONGEST_TRUST_S = 20
"""A GPU whose readings show our own last job is taken to be as it was before, for this long."""
_RACE_AFTER_S = 2
_RACE_AGAIN_AFTER_S = 10
_STARTING_S = 10
"""A program that has just begun may only be importing, and will soon want every core."""
_LOOK_AGAIN_S = 0.2
_MEMORY_AGAIN_S = 0.5
_POOL_AGAIN_S = 1
_REVISIT_AGAIN_S = 2

# Beside a verifying worker a program goes at about half its speed, so it loses half of this credit.
HEAD_START_S = 0.3
_TIME_SHARE = 0.02
_MOST_CREDIT_S = 5
_LONG_ENOUGH_S = 1
"""Until its misses have cost this much, a program may be too short to earn verifying back."""
_LONGEST_REST_S = 120
_DEFAULTS = Config()


class Queued(NamedTuple):
    id: str
    bytes: int
    background: bool = False
    queued_at: float = 0
    cost_s: float = 0
    verify_s: float | None = None
    """About what verifying takes, if the miss's program can judge candidates."""
    gain_s: float | None = None
    """With 0, the default is as fast as ours have ever been, so it waits for an idle device."""


class Stored(NamedTuple):
    """A result that is still to be revisited."""

    key: str
    bytes: int
    state: State
    not_before: float = -math.inf
    """Set if its last revisit failed, for a reason that may pass."""


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    now: float
    device: DevicePolicy
    config: Config = _DEFAULTS
    own: Sequence[Queued] = ()
    """In the scheduler's order."""
    pooled: Sequence[Queued] = ()
    """For any device like this one."""
    is_sound: bool = True
    is_free: bool = False
    """By its readings. If it is sound too, it may take what is pooled."""
    stored: Sequence[Stored] = ()
    spare_bytes: int | None = None
    """Beyond the reserve. None if there is no reading."""
    idle: bool | None = None
    """None until a `Look` has been carried out."""

    # The rest is carried from one snapshot to the next.
    last_job: float = 0
    program_began: float = -math.inf
    credit_s: float = HEAD_START_S
    has_paid: bool = False
    """Since a program last began, time has been saved, or been spent on verifying."""
    rest_until: float = 0
    short_since: float | None = None
    was_quiet: bool = False
    """The last job was a revisit that nothing disturbed."""
    seen_free: float = 0
    quiet_until: float = 0
    """Until then it counts as idle, although its readings show our own last job."""


class Run(NamedTuple):
    id: str
    method: Method
    beside_a_program: bool = False


class Revisit(NamedTuple):
    key: str


class Look(NamedTuple):
    """Find out whether the device is idle enough for this ticket or result, and ask again."""

    subject: Queued | Stored


class GiveUp(NamedTuple):
    """Memory has stayed short."""

    id: str


class Wait(NamedTuple):
    seconds: float | None
    waiting_for: str | None = None
    retire_because: str | None = None


Decision = Run | Revisit | Look | GiveUp | Wait


def decide(seen: Snapshot) -> Decision:
    if not (queue := _queue(seen)):
        return _with_nothing_queued(seen)
    starved = short_of_memory(seen)
    if starved and seen.now - (seen.short_since or seen.now) > seen.config.memory.wait_s:
        return GiveUp(starved.id)
    # Smaller jobs pass one that waits for memory, whose time runs out all the same.
    if (first := next(_fitting(seen, queue), None)) is None:
        return Wait(_MEMORY_AGAIN_S, "memory", "memory is short")
    return _with_only_misses(seen, queue, first) if first.background else Run(first.id, "race")


def short_of_memory(seen: Snapshot) -> Queued | None:
    """The next job, if it does not fit and that is a fault."""
    head = next(iter(_queue(seen)), None)
    if head is None or _fits(seen, head) or (head.background and seen.device.memory_share):
        return None
    return head


def advanced(seen: Snapshot, now: float) -> Snapshot:
    """The credit is time that verifying may take from programs. Time restores its head start."""
    restored = min(seen.credit_s + _TIME_SHARE * (now - seen.now), HEAD_START_S)
    since = (seen.short_since or now) if short_of_memory(seen) else None
    return replace(seen, now=now, credit_s=max(seen.credit_s, restored), short_since=since)


def after_report(seen: Snapshot, now: float, has_just_begun: bool, saved_s: float) -> Snapshot:
    """Programs earn twice what they have saved, since a winner goes on saving."""
    return replace(
        seen,
        credit_s=min(seen.credit_s + 2 * saved_s, _MOST_CREDIT_S),
        has_paid=not has_just_begun and (seen.has_paid or saved_s > 0),
        program_began=now if has_just_begun else seen.program_began,
    )


def after_job(seen: Snapshot, now: float, measured: State | None) -> Snapshot:
    """`measured` is the state of its result, if it made a new one."""
    seen_free = seen.now if seen.is_free else seen.seen_free
    until = seen.quiet_until if measured is None else 0
    if measured is State.RACED_QUIET:
        until = min(now + seen.device.echo_s, seen_free + _LONGEST_TRUST_S)
    return replace(seen, last_job=now, was_quiet=False, seen_free=seen_free, quiet_until=until)


def charged(seen: Snapshot, run: Run, job: Queued, tuning_s: float, was_busy: bool) -> Snapshot:
    """After `after_job`. Verifying beside a program is paid from the credit. After any other miss,
    a busy device rests."""
    if job.verify_s is not None and run.beside_a_program:
        return replace(seen, credit_s=seen.credit_s - tuning_s, has_paid=True)
    if job.verify_s is not None or not job.background or not (run.beside_a_program or was_busy):
        return seen
    spent_s = seen.last_job - seen.now if seen.device.charges_worker_start else tuning_s
    rest_s = spent_s * (1 / max(seen.config.background.busy_share, 0.01) - 1)
    return replace(seen, rest_until=seen.last_job + min(rest_s, _LONGEST_REST_S))


def _fits(seen: Snapshot, work: Queued | Stored) -> bool:
    return seen.spare_bytes is None or work.bytes <= seen.spare_bytes


def _fitting(seen: Snapshot, queue: Sequence[Queued]) -> Iterator[Queued]:
    return (each for each in queue if _fits(seen, each))


def _queue(seen: Snapshot) -> Sequence[Queued]:
    may_help = seen.is_sound and (seen.is_free or seen.now < seen.quiet_until)
    return seen.own if seen.own or not may_help else list(_fitting(seen, seen.pooled))


def _with_only_misses(seen: Snapshot, queue: Sequence[Queued], first: Queued) -> Decision:
    patience_s, share = seen.device.patience_s, seen.device.memory_share

    def is_overdue(miss: Queued) -> bool:
        has_waited = patience_s is not None and seen.now - miss.queued_at >= patience_s
        return has_waited and miss.gain_s != 0

    def is_worth_verifying(miss: Queued) -> bool:
        """It has cost its program as much as verifying will."""
        if miss.verify_s is None or patience_s is None or miss.gain_s == 0:
            return False
        return (is_long_enough and miss.cost_s >= miss.verify_s) or is_overdue(miss)

    misses = list(_fitting(seen, queue))
    is_long_enough = seen.has_paid or sum(each.cost_s for each in misses) >= _LONG_ENOUGH_S
    # The credit is saved up for the one that may repay it best, or else for the costliest. One job
    # may overdraw a full credit.
    worthy = filter(is_worth_verifying, misses)
    miss = max(worthy, key=lambda each: (each.gain_s or 0) / (each.verify_s or 1), default=None)
    if miss and seen.credit_s >= min(miss.verify_s or 0, HEAD_START_S):
        return Run(miss.id, "verify", beside_a_program=True)
    idle = seen.now < seen.quiet_until or seen.idle
    if idle is None:
        return Look(first)
    if idle:  # verifying comes first even now: it is quick, and the next run may be near
        miss = next((each for each in misses if each.verify_s is not None), first)
        return Run(miss.id, "race" if miss.verify_s is None else "verify")
    free_bytes = 0 if seen.spare_bytes is None else seen.spare_bytes + seen.device.reserve_bytes
    most_bytes = share * free_bytes if share else math.inf
    unjudged = [m for m in misses if m.verify_s is None and m.bytes <= most_bytes]
    unjudged.sort(key=lambda miss: miss.gain_s == 0)
    if any(map(is_overdue, unjudged)) and seen.now >= seen.rest_until:
        return Run(unjudged[0].id, seen.device.beside_a_program, beside_a_program=True)
    is_useless = share and (patience_s is None or not unjudged)
    in_the_way = is_useless and seen.now - seen.last_job > seen.device.echo_s
    return Wait(_LOOK_AGAIN_S, "an idle device", "a program is using it" if in_the_way else None)


def _with_nothing_queued(seen: Snapshot) -> Decision:
    def is_due(result: Stored) -> bool:
        if seen.now < result.not_before:
            return False
        after_s = _RACE_AFTER_S if result.state in UNRACED else _RACE_AGAIN_AFTER_S
        is_starting = seen.now - seen.program_began < _STARTING_S
        has_paused = not is_starting and (seen.was_quiet or quiet_s >= after_s)
        return has_paused or result.state is State.IMPORTED

    quiet_s = seen.now - seen.last_job
    due = next((each for each in seen.stored if _fits(seen, each) and is_due(each)), None)
    if due and seen.idle is not False:
        return Revisit(due.key) if seen.idle else Look(due)
    left_s = seen.config.daemon.worker_idle_s - quiet_s
    pauses = [(left_s, left_s > 0), (_REVISIT_AGAIN_S, seen.stored), (_POOL_AGAIN_S, seen.pooled)]
    pause = min((seconds for seconds, applies in pauses if applies), default=None)
    return Wait(pause, None, None if left_s > 0 else "it is idle")
