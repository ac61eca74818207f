"""A result's life: the evidence that it rests on, and what new evidence does to it. No I/O.

Evidence reaches a stored result only through TRANSITIONS, where weaker never replaces stronger.
JSON and the store spell a state as several flags, which `state_of` puts together.
"""

from enum import Enum, auto
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from tuned.results import DEFAULT, Live, Result, Trials

if TYPE_CHECKING:
    from tuned.protocol import Rule

R = TypeVar("R", Result, "Rule")


class State(Enum):
    """From the weakest evidence to the strongest."""

    IMPORTED = auto()
    """Measured on another machine, and unused until its winner has been verified here."""
    VERIFIED = auto()
    """A few candidates are known to be right, and programs are trying them."""
    RACED_BUSY = auto()
    JUDGED = auto()
    """Programs have timed it on their own calls, and it has had no race."""
    JUDGED_AND_RACED_BUSY = auto()
    RACED_QUIET = auto()


class Event(Enum):
    IMPORT = auto()
    VERIFICATION = auto()
    VERDICT = auto()
    BUSY_RACE = auto()
    QUIET_RACE = auto()
    """An import that passes verification brings the race that it had elsewhere."""


_UNJUDGED = {Event.BUSY_RACE: State.RACED_BUSY, Event.QUIET_RACE: State.RACED_QUIET}
_JUDGED = {Event.BUSY_RACE: State.JUDGED_AND_RACED_BUSY, Event.QUIET_RACE: State.RACED_QUIET}
TRANSITIONS: dict[State, dict[Event, State]] = {
    State.IMPORTED: {Event.IMPORT: State.IMPORTED, Event.VERIFICATION: State.VERIFIED, **_UNJUDGED},
    State.VERIFIED: {Event.VERIFICATION: State.VERIFIED, Event.VERDICT: State.JUDGED, **_UNJUDGED},
    State.RACED_BUSY: {Event.VERDICT: State.JUDGED_AND_RACED_BUSY, **_UNJUDGED},
    State.JUDGED: {Event.VERDICT: State.JUDGED, **_JUDGED},
    State.JUDGED_AND_RACED_BUSY: {Event.VERDICT: State.JUDGED_AND_RACED_BUSY, **_JUDGED},
    State.RACED_QUIET: {Event.VERDICT: State.RACED_QUIET, Event.QUIET_RACE: State.RACED_QUIET},
}
"""An event that a state does not list leaves the result as it is."""

UNRACED = State.VERIFIED, State.JUDGED
"""It serves a running program, but not someone who waits for the problem to be tuned."""
RACED = State.RACED_BUSY, State.JUDGED_AND_RACED_BUSY, State.RACED_QUIET
REVISITS = 3
"""How often an idle device measures a result again that has had no race in quiet."""


def state_of(record: "Result | Rule") -> State:
    if isinstance(record, Result) and record.unverified:  # no rule is sent for one
        return State.IMPORTED
    if record.trials and not record.trials.raced:
        return State.JUDGED if record.live else State.VERIFIED
    if record.provisional:
        return State.JUDGED_AND_RACED_BUSY if record.live else State.RACED_BUSY
    return State.RACED_QUIET


def is_usable(result: Result) -> bool:
    return state_of(result) is not State.IMPORTED


def is_final(record: "Result | Rule") -> bool:
    return state_of(record) is State.RACED_QUIET


def caveat_of(result: Result) -> str:
    """The words for a result that is not final, wherever it is listed."""
    words = {State.IMPORTED: "unverified", State.RACED_QUIET: "", State.VERIFIED: "on trial"}
    return (words | {State.JUDGED: "timed by programs"}).get(state_of(result), "provisional")


# Transitions


def imported(result: Result) -> Result:
    """Only the winner will be verified here, so no other candidate may come along."""
    return replace(result, unverified=True, trials=None, live=[])


def adopted(result: Result) -> Result:
    """An import whose winner has passed verification."""
    return replace(imported(result), unverified=False)


def after_job(stored: Result | None, new: Result) -> Result:
    """What stands once a job has ended with `new`. A winner that failed in it never does."""
    unfit = {each.name for each in new.candidates if each.verdict not in ("ok", "skipped")}
    if stored is None or not unfit.isdisjoint({stored.winner, *(v.winner for v in stored.live)}):
        return new
    event = Event.QUIET_RACE if is_final(new) else Event.BUSY_RACE
    event = Event.VERIFICATION if state_of(new) in UNRACED else event
    bearing = [verdict for verdict in stored.live if _bears_on(verdict, new.winner)]
    following = TRANSITIONS[state_of(replace(stored, live=bearing))].get(event)
    if following is State.JUDGED_AND_RACED_BUSY:
        trials = stored.trials and replace(stored.trials, raced=True)
        return replace(stored, trials=trials, tuning_s=new.tuning_s)
    return new if following else stored


def _bears_on(verdict: Live, winner: str | None) -> bool:
    """Programs that have no winner say nothing of a candidate that they never tried."""
    has_tried = bool(verdict.beaten) and winner in (DEFAULT, *verdict.beaten)
    return verdict.winner != DEFAULT or has_tried


def after_verdict(stored: Result, new: Live) -> Result:
    """Merges it with what that user's other programs have found. It may name only kernels that
    were verified for this result."""
    verified = {DEFAULT, stored.winner, *(stored.trials.names if stored.trials else ())}
    if Event.VERDICT not in TRANSITIONS[state_of(stored)] or {new.winner, *new.beaten} - verified:
        return stored
    old = next((each for each in stored.live if each.uid == new.uid), None)
    if old:
        # A program that has yet to try the other's winner says nothing against it.
        best = old if new.winner == DEFAULT and old.winner not in (DEFAULT, *new.beaten) else new
        beaten = tuple(sorted({*old.beaten, *new.beaten} - {best.winner}))
        new = replace(best, beaten=beaten, pairs=max(old.pairs, new.pairs))
    others = [each for each in stored.live if each is not old]
    return stored if new == old else replace(stored, live=[*others, new])


# The winner. One user's verdicts never steer another's programs, so `seen_by` comes first.


def seen_by(record: R, uid: int | None) -> R:
    own = (each for each in record.live if each.uid == uid)
    return replace(record, live=type(record.live)(own)) if record.live else record


def verdict_of(record: "Result | Rule") -> Live | None:
    return record.live[0] if record.live else None


def winner_of(record: "Result | Rule") -> str:
    """A race names the winner. Where it has left candidates on trial, programs do."""
    verdict = verdict_of(record)
    return verdict.winner if verdict and record.trials else record.winner or DEFAULT


def is_suspended(record: "Result | Rule") -> bool:
    """Programs have found the winner slower than the default. They run that, and try the winner
    again, since what made it slow may have passed."""
    verdict = verdict_of(record)
    return verdict is not None and verdict.winner == DEFAULT != winner_of(record)


def decided(result: Result) -> Result:
    """With its winner in place, and the times of whoever named it. None if nobody has yet."""
    if result.trials and (verdict := verdict_of(result)):
        times = {"default_us": verdict.default_us, "best_us": verdict.best_us}
        named = replace(result, winner=winner_of(result), speedup=verdict.speedup, **times)
        return replace(named, default_estimated=False)
    is_untimed = state_of(result) is State.VERIFIED
    return replace(result, best_us=None, speedup=None) if is_untimed else result


def for_programs(rule: "Rule", uid: int, margin: float | None) -> "Rule":
    """A user's programs start where their earlier ones left off. With no margin, none judges."""
    rule = replace(seen_by(rule, uid if margin else None), margin=margin or 0)
    if (verdict := verdict_of(rule)) is None:
        return rule
    winner, trials = winner_of(rule), rule.trials or Trials((), rule.margin, raced=True)
    names = tuple(name for name in trials.names if name not in (winner, *verdict.beaten))
    if is_suspended(rule):
        winner, names = DEFAULT, (winner, *names)
    rule.speedup, rule.best_us = verdict.speedup, verdict.best_us
    return replace(rule, winner=winner, trials=replace(trials, names=names))
