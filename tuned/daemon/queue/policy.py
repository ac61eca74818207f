"""What a device does next, and when: a function from a snapshot to a decision.

Someone's request is raced as soon as its memory is free. A running program's misses must not rob
that program. Where it can judge candidates itself, a few are verified for it at once, as far as the
credit goes. Other misses wait for an idle device, and on one that is never idle they get a small
share of the time. Whatever was not raced in quiet is revisited once there is nothing else to do.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tuned.orders import Method

OWN_ECHO_S = 4
"""For how long a GPU's readings show our own last job."""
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


class Queued(NamedTuple):
    id: str
    bytes: int
    background: bool = False
    queued_at: float = 0
    cost_s: float = 0
    verify_s: float | None = None
    """About what verifying takes, if the miss's program can judge candidates."""


class Stored(NamedTuple):
    """A result that is still to be revisited."""

    key: str
    bytes: int
    unverified: bool = False
    unraced: bool = False
    not_before: float = -math.inf
    """Set if its last revisit failed, for a reason that may pass."""


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    now: float
    own: Sequence[Queued] = ()
    """In the scheduler's order."""
    pooled: Sequence[Queued] = ()
    """For any device like this one."""
    may_help: bool = False
    """It is sound and free, so it may take what is pooled."""
    stored: Sequence[Stored] = ()
    spare_bytes: int | None = None
    """Beyond the reserve. None if there is no reading."""
    idle: bool | None = None
    """None until a `Look` has been carried out."""

    last_job: float = 0
    program_began: float = -math.inf
    credit_s: float = 0
    has_paid: bool = False
    """Since a program last began, time has been saved, or been spent on verifying."""
    rest_until: float = 0
    short_since: float | None = None
    was_quiet: bool = False
    """The last job was a revisit that nothing disturbed."""

    patience_s: float | None = None
    """How long a miss waits for an idle device. None is for ever."""
    beside: Method = "provisional"
    """What is done with it then."""
    beside_bytes: float = math.inf
    """The most that a job may take beside a program."""
    memory_wait_s: float = 300
    worker_idle_s: float = 30
    is_programs_own: bool = False
    """A program may well fill the device's memory, and a waiting worker holds some of it."""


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
    since = seen.now if seen.short_since is None else seen.short_since
    if starved and seen.now - since > seen.memory_wait_s:
        return GiveUp(starved.id)
    # Smaller jobs pass one that waits for memory, whose time runs out all the same.
    if (first := next(_fitting(seen, queue), None)) is None:
        return Wait(_MEMORY_AGAIN_S, "memory", "memory is short")
    return _with_only_misses(seen, queue, first) if first.background else Run(first.id, "race")


def short_of_memory(seen: Snapshot) -> Queued | None:
    """The next job, if it does not fit and that is a fault."""
    head = next(iter(_queue(seen)), None)
    if head is None or _fits(seen, head) or (head.background and seen.is_programs_own):
        return None
    return head


def credit_after(credit_s: float, passed_s: float = 0, saved_s: float = 0) -> float:
    """Time that verifying may take from programs: a head start, which time slowly restores, and
    twice what they have saved, since a winner goes on saving."""
    restored = max(credit_s, min(credit_s + _TIME_SHARE * passed_s, HEAD_START_S))
    return min(restored + 2 * saved_s, _MOST_CREDIT_S)


def rest_after(spent_s: float, busy_share: float) -> float:
    """How long a busy device is left alone after a job."""
    return min(spent_s * (1 / max(busy_share, 0.01) - 1), _LONGEST_REST_S)


def _fits(seen: Snapshot, work: Queued | Stored) -> bool:
    return seen.spare_bytes is None or work.bytes <= seen.spare_bytes


def _fitting(seen: Snapshot, queue: Sequence[Queued]) -> Iterator[Queued]:
    return (each for each in queue if _fits(seen, each))


def _queue(seen: Snapshot) -> Sequence[Queued]:
    return seen.own if seen.own or not seen.may_help else list(_fitting(seen, seen.pooled))


def _with_only_misses(seen: Snapshot, queue: Sequence[Queued], first: Queued) -> Decision:
    def is_overdue(miss: Queued) -> bool:
        return seen.patience_s is not None and seen.now - miss.queued_at >= seen.patience_s

    def is_worth_verifying(miss: Queued) -> bool:
        """It has cost its program as much as verifying will."""
        if miss.verify_s is None or seen.patience_s is None:
            return False
        return (is_long_enough and miss.cost_s >= miss.verify_s) or is_overdue(miss)

    misses = list(_fitting(seen, queue))
    is_long_enough = seen.has_paid or sum(each.cost_s for each in misses) >= _LONG_ENOUGH_S
    # The credit is saved up for the costliest, and one job may overdraw a full credit.
    miss = next(filter(is_worth_verifying, misses), None)
    if miss and seen.credit_s >= min(miss.verify_s or 0, HEAD_START_S):
        return Run(miss.id, "verify", beside_a_program=True)
    if seen.idle is None:
        return Look(first)
    if seen.idle:  # verifying comes first even now: it is quick, and the next run may be near
        miss = next((each for each in misses if each.verify_s is not None), first)
        return Run(miss.id, "race" if miss.verify_s is None else "verify")
    unjudged = [m for m in misses if m.verify_s is None and m.bytes <= seen.beside_bytes]
    if any(map(is_overdue, unjudged)) and seen.now >= seen.rest_until:
        return Run(unjudged[0].id, seen.beside, beside_a_program=True)
    is_useless = seen.is_programs_own and (seen.patience_s is None or not unjudged)
    in_the_way = is_useless and seen.now - seen.last_job > OWN_ECHO_S
    return Wait(_LOOK_AGAIN_S, "an idle device", "a program is using it" if in_the_way else None)


def _with_nothing_queued(seen: Snapshot) -> Decision:
    def is_due(result: Stored) -> bool:
        if seen.now < result.not_before:
            return False
        after_s = _RACE_AFTER_S if result.unraced else _RACE_AGAIN_AFTER_S
        is_starting = seen.now - seen.program_began < _STARTING_S
        return result.unverified or (not is_starting and (seen.was_quiet or quiet_s >= after_s))

    quiet_s = seen.now - seen.last_job
    due = next((each for each in seen.stored if _fits(seen, each) and is_due(each)), None)
    if due and seen.idle is not False:
        return Revisit(due.key) if seen.idle else Look(due)
    left_s = seen.worker_idle_s - quiet_s
    pauses = [(left_s, left_s > 0), (_REVISIT_AGAIN_S, seen.stored), (_POOL_AGAIN_S, seen.pooled)]
    pause = min((seconds for seconds, applies in pauses if applies), default=None)
    return Wait(pause, None, None if left_s > 0 else "it is idle")
