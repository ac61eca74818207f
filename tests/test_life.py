"""Every state meets every event, and the winner is the same for whoever asks."""

import itertools

import pytest
from msgspec.structs import replace

from tuned import Problem, life
from tuned.life import Event, State
from tuned.protocol import Rule
from tuned.results import DEFAULT, Candidate, Live, Mode, Result, Trials

UID = 7
WON, LOST = Live("b", 2, 10, 14, ("a",), UID), Live(DEFAULT, 1, 10, 9, ("a", "b"), UID)
QUIET = Result(
    **{"problem": Problem.mm(2, 2, 2), "state": "done", "cached": False, "key": "k"},
    **{"mode": Mode(1), "winner": "b", "default_us": 12, "best_us": 4, "speedup": 3},
)
BUSY = replace(QUIET, provisional=True)
VERIFIED = replace(BUSY, winner=DEFAULT, trials=Trials(("a", "b", "c"), 1.03, raced=False))
BUSY_ON_TRIAL = replace(VERIFIED, trials=replace(VERIFIED.trials, raced=True))
STORED = {
    State.IMPORTED: life.imported(QUIET),
    State.VERIFIED: VERIFIED,
    State.RACED_BUSY: BUSY,
    State.JUDGED: replace(VERIFIED, live=[WON]),
    State.JUDGED_AND_RACED_BUSY: replace(BUSY_ON_TRIAL, live=[WON]),
    State.RACED_QUIET: QUIET,
}
JOBS = {Event.VERIFICATION: VERIFIED, Event.BUSY_RACE: BUSY, Event.QUIET_RACE: QUIET}
# The state that follows each of those jobs, and then a verdict. A star marks the job's own result.
FOLLOWING = """
    IMPORTED               VERIFIED*              RACED_BUSY*            RACED_QUIET*  IMPORTED
    VERIFIED               VERIFIED*              RACED_BUSY*            RACED_QUIET*  JUDGED
    RACED_BUSY             RACED_BUSY             RACED_BUSY*            RACED_QUIET*  BOTH
    JUDGED                 JUDGED                 BOTH                   RACED_QUIET*  JUDGED
    BOTH                   BOTH                   BOTH                   RACED_QUIET*  BOTH
    RACED_QUIET            RACED_QUIET            RACED_QUIET            RACED_QUIET*  RACED_QUIET
""".replace("BOTH", "JUDGED_AND_RACED_BUSY")


@pytest.mark.parametrize("row", [line.split() for line in FOLLOWING.strip().splitlines()])
def test_the_transitions(row):
    stored = STORED[State[row[0]]]
    results = [life.after_job(stored, replace(new, created=1)) for new in JOBS.values()]
    results = [stored, *results, life.after_verdict(stored, Live("b", 2, 10, 99, uid=UID))]
    assert [life.state_of(each).name + "*" * bool(each.created) for each in results] == row


def test_no_transition_weakens_the_evidence_and_an_import_replaces_only_an_import():
    assert list(life.TRANSITIONS) == list(State)
    for state, event in itertools.product(State, Event):
        assert life.TRANSITIONS[state].get(event, state).value >= state.value
    assert [state for state in State if Event.IMPORT in life.TRANSITIONS[state]] == [State.IMPORTED]


@pytest.mark.parametrize(
    ("verdict", "winner", "stands"),
    [
        (WON, DEFAULT, True),
        (WON, "c", True),
        (LOST, DEFAULT, True),
        (LOST, "b", True),
        (LOST, "c", False),
        (replace(LOST, beaten=()), "a", False),
    ],
)
def test_a_verdict_outweighs_a_busy_race_only_where_it_bears_on_it(verdict, winner, stands):
    stored, new = replace(BUSY_ON_TRIAL, live=[verdict]), replace(BUSY, winner=winner)
    assert life.after_job(stored, new) == (stored if stands else new)


@pytest.mark.parametrize("state", [State.JUDGED, State.RACED_QUIET])
def test_a_winner_that_has_failed_since_does_not_stand(state):
    new = replace(BUSY, winner="c", candidates=[Candidate("b", "crashed")])
    assert life.after_job(STORED[state], new) == new


def test_a_verdict_must_be_news_about_verified_kernels():
    judged = STORED[State.JUDGED]
    for verdict in WON, replace(WON, winner="z"), replace(LOST, beaten=()):
        assert life.after_verdict(judged, verdict) is judged


@pytest.mark.parametrize(
    ("result", "uid", "winner", "best_us", "in_programs", "to_try"),
    [
        (QUIET, UID, "b", 4, "b", ""),
        (replace(QUIET, live=[replace(WON, beaten=())]), UID, "b", 4, "b", ""),
        (replace(QUIET, live=[replace(LOST, beaten=("b",))]), UID, "b", 4, DEFAULT, "b"),
        (VERIFIED, UID, DEFAULT, None, DEFAULT, "abc"),
        (STORED[State.JUDGED], UID, "b", 5, "b", "c"),
        (STORED[State.JUDGED], UID + 1, DEFAULT, None, DEFAULT, "abc"),
        (replace(BUSY_ON_TRIAL, live=[LOST]), UID, DEFAULT, 10, DEFAULT, "c"),
    ],
)
def test_the_winner(result, uid, winner, best_us, in_programs, to_try):
    seen, rule = life.seen_by(result, uid), life.for_programs(Rule.of(result), uid, 1.03)
    assert life.winner_of(seen) == life.decided(seen).winner == winner
    assert life.decided(seen).best_us == best_us
    assert (rule.winner, "".join(rule.trials.names if rule.trials else ())) == (in_programs, to_try)
    assert life.is_suspended(seen) == (winner != in_programs)
    assert rule.may_judge and rule.is_timed == (best_us is not None)


def test_programs_that_may_not_judge_are_given_no_verdict():
    rule = life.for_programs(Rule.of(STORED[State.JUDGED]), UID, None)
    assert (rule.winner, rule.live, rule.may_judge, rule.is_timed) == (DEFAULT, (), False, False)


def test_an_adopted_import_brings_no_kernel_but_its_winner():
    adopted = life.adopted(replace(STORED[State.JUDGED], unverified=True))
    rule = life.for_programs(Rule.of(adopted), UID, 1.03)
    assert (rule.winner, rule.trials, life.state_of(adopted)) == (DEFAULT, None, State.RACED_BUSY)


def test_the_methods_that_a_release_offered_still_answer():
    result = replace(STORED[State.VERIFIED])
    assert result.is_unraced and not QUIET.is_unraced and result.as_judged().speedup is None
    assert result.take_verdict(WON) and not result.take_verdict(WON)
    assert result.as_judged().winner == WON.winner
