"""What runs next, and when: in tables, and in a seeded simulation."""

import random
from dataclasses import replace

import pytest

from tuned.config import Background, Config, Gpu, Memory
from tuned.daemon.devices.policy import for_amd, for_cpu, for_nvidia
from tuned.daemon.queue import policy
from tuned.daemon.queue.policy import GiveUp, Look, Queued, Revisit, Run, Snapshot, Stored, Wait
from tuned.life import State

ASKED, HUGE = Queued("asked", 10), Queued("huge", 1000)
MISS = Queued("miss", 10, background=True, queued_at=99, cost_s=1)
OLD = MISS._replace(id="old", queued_at=0)
JUDGED = MISS._replace(id="judged", verify_s=0.1)
GAINING = JUDGED._replace(gain_s=0.5)
CHEAP = JUDGED._replace(id="cheap", cost_s=0.001)
IMPORTED, UNRACED = Stored("imported", 10, State.IMPORTED), Stored("unraced", 10, State.VERIFIED)
PROVISIONAL = Stored("provisional", 10, State.RACED_BUSY)
CONFIG = Config(memory=Memory(reserve_mb=0), gpu=Gpu(reserve_mb=0, trials=True))
USUAL = Snapshot(now=100, device=for_cpu(CONFIG), spare_bytes=100, last_job=99, credit_s=0.1)
FOR_IDLE, FOR_MEMORY = Wait(0.2, "an idle device"), Wait(0.5, "memory", "memory is short")
GPU = {"device": for_nvidia(CONFIG)}
NO_SHARE = for_cpu(Config(memory=CONFIG.memory, background=Background(busy_share=0)))

CASES = {
    "a request runs on a busy device": (
        {"own": [ASKED, MISS], "idle": False},
        Run("asked", "race"),
    ),
    "a small job passes a huge one": ({"own": [HUGE, ASKED]}, Run("asked", "race")),
    "nothing fits": ({"own": [HUGE]}, FOR_MEMORY),
    "its time runs out though others pass it": (
        {"own": [HUGE, MISS], "short_since": -201},
        GiveUp("huge"),
    ),
    "a program may fill its GPU for ever": (
        {"own": [HUGE._replace(background=True)], "short_since": -201, **GPU},
        FOR_MEMORY,
    ),
    "a miss asks whether the device is idle": ({"own": [MISS]}, Look(MISS)),
    "and is raced if so": ({"own": [MISS], "idle": True}, Run("miss", "race")),
    "and waits if not": ({"own": [MISS], "idle": False}, FOR_IDLE),
    "until the oldest has lost patience": (
        {"own": [MISS, OLD], "idle": False},
        Run("miss", "provisional", True),
    ),
    "but not while the device rests": ({"own": [OLD], "idle": False, "rest_until": 101}, FOR_IDLE),
    "and not with a share of 0": (
        {"own": [OLD, JUDGED], "idle": False, "device": NO_SHARE},
        FOR_IDLE,
    ),
    "what a program can judge is verified at once": (
        {"own": [MISS, JUDGED]},
        Run("judged", "verify", True),
    ),
    "unless the program may be short": (
        {"own": [JUDGED._replace(cost_s=0.9)], "idle": False},
        FOR_IDLE,
    ),
    "and nothing has been saved or spent yet": (
        {"own": [JUDGED._replace(cost_s=0.9)], "has_paid": True},
        Run("judged", "verify", True),
    ),
    "or the credit is spent": ({"own": [JUDGED], "idle": False, "credit_s": -0.1}, FOR_IDLE),
    "a costlier one that the credit does not cover is waited for": (
        {"own": [JUDGED._replace(id="large", cost_s=9, verify_s=5), JUDGED], "idle": False},
        FOR_IDLE,
    ),
    "where gains are known, the best repayment goes first": (
        {"own": [JUDGED._replace(id="large", cost_s=9, verify_s=5, gain_s=1), GAINING]},
        Run("judged", "verify", True),
    ),
    "a default that ours cannot beat is left alone, however long it waits": (
        {"own": [OLD._replace(gain_s=0), JUDGED._replace(queued_at=0, gain_s=0)], "idle": False},
        FOR_IDLE,
    ),
    "until the credit is full": (
        {"own": [JUDGED._replace(cost_s=9, verify_s=5)], "credit_s": policy.HEAD_START_S},
        Run("judged", "verify", True),
    ),
    "a miss that has cost next to nothing waits": ({"own": [MISS, CHEAP], "idle": False}, FOR_IDLE),
    "so far": ({"own": [CHEAP._replace(queued_at=0)]}, Run("cheap", "verify", True)),
    "an idle device verifies for free, before it races": (
        {"own": [MISS, CHEAP], "idle": True, "credit_s": -1},
        Run("cheap", "verify"),
    ),
    "a GPU's program keeps room to grow": (
        {"own": [OLD], "idle": False, "spare_bytes": 19, "last_job": 90, **GPU},
        Wait(0.2, "an idle device", "a program is using it"),
    ),
    "with room, it gets candidates to try": (
        {"own": [OLD], "idle": False, "spare_bytes": 20, **GPU},
        Run("old", "verify", True),
    ),
    "but not on AMD": ({"own": [OLD], "idle": False, "device": for_amd(CONFIG)}, FOR_IDLE),
    "readings that show our own race are not heeded": (
        {"own": [MISS], "idle": False, "quiet_until": 101, **GPU},
        Run("miss", "race"),
    ),
    "a free device helps its pool": (
        {"pooled": [HUGE, ASKED], "is_free": True},
        Run("asked", "race"),
    ),
    "a busy one looks again soon": ({"pooled": [ASKED]}, Wait(1)),
    "an import is verified without delay": (
        {"stored": [IMPORTED], "idle": True},
        Revisit("imported"),
    ),
    "a race waits for a pause": ({"stored": [UNRACED], "idle": True}, Wait(2)),
    "and for an idle device": ({"stored": [UNRACED], "last_job": 97}, Look(UNRACED)),
    "and for a new program to get going": (
        {"stored": [UNRACED], "idle": True, "last_job": 97, "program_began": 95},
        Wait(2),
    ),
    "a disturbed one waits longer": (
        {"stored": [PROVISIONAL, UNRACED], "idle": True, "last_job": 97},
        Revisit("unraced"),
    ),
    "unless the last was quiet": (
        {"stored": [PROVISIONAL], "idle": True, "was_quiet": True},
        Revisit("provisional"),
    ),
    "a revisit keeps the reserve": (
        {"stored": [IMPORTED._replace(key="huge", bytes=101), IMPORTED], "idle": True},
        Revisit("imported"),
    ),
    "an idle worker is kept for a while": ({}, Wait(29)),
    "and then let go": ({"last_job": 0}, Wait(None, None, "it is idle")),
}


@pytest.mark.parametrize("case", CASES)
def test_the_decision(case):
    changes, expected = CASES[case]
    assert policy.decide(replace(USUAL, **changes)) == expected


@pytest.mark.parametrize(
    ("credit_s", "passed_s", "saved_s", "expected"),
    [(-1, 25, 0, -0.5), (-1, 10**6, 0, policy.HEAD_START_S), (1, 10**6, 1, 3), (0, 0, 10**6, 5)],
)
def test_time_restores_the_head_start_and_savings_earn_more(credit_s, passed_s, saved_s, expected):
    seen = policy.advanced(replace(USUAL, credit_s=credit_s), USUAL.now + passed_s)
    seen = policy.after_report(seen, seen.now, False, saved_s)
    assert (seen.credit_s, seen.has_paid) == (pytest.approx(expected), saved_s > 0)
    begun = policy.after_report(seen, 7, True, saved_s)
    assert (begun.has_paid, begun.program_began) == (False, 7)


@pytest.mark.parametrize(
    ("changes", "job", "beside", "was_busy", "credit_s", "rest_s"),
    [
        ({}, JUDGED, True, True, -0.6, 0),
        ({}, JUDGED, False, True, 0.1, 0),
        ({}, MISS, True, True, 0.1, 93),
        ({}, MISS, False, True, 0.1, 93),
        ({}, MISS, False, False, 0.1, 0),
        ({}, ASKED, False, True, 0.1, 0),
        (GPU, MISS, True, True, 0.1, 9.3),
        ({"config": Config(background=Background(busy_share=0))}, MISS, False, True, 0.1, 120),
    ],
)
def test_what_a_job_of_7_s_that_tuned_for_a_tenth_costs(
    changes, job, beside, was_busy, credit_s, rest_s
):
    seen = policy.after_job(replace(USUAL, **changes), 107, None)
    seen = policy.charged(seen, Run(job.id, "race", beside), job, 0.7, was_busy)
    assert (seen.credit_s, max(seen.rest_until - 107, 0)) == pytest.approx((credit_s, rest_s))


@pytest.mark.parametrize(
    ("changes", "measured", "until"),
    [
        ({"is_free": True, **GPU}, State.RACED_QUIET, 105),
        ({"seen_free": 83, **GPU}, State.RACED_QUIET, 103),
        ({"quiet_until": 102, **GPU}, State.RACED_BUSY, 0),
        ({"quiet_until": 102, **GPU}, None, 102),
    ],
)
def test_a_gpu_is_trusted_to_stay_quiet_for_a_while(changes, measured, until):
    assert policy.after_job(replace(USUAL, **changes), 101, measured).quiet_until == until


def arrival(chance, number, now):
    background = chance.random() < 0.8
    verify_s = chance.uniform(0.01, 0.3) if background and chance.random() < 0.6 else None
    size = chance.choice([10, 10, 10, 60, 1000])
    return Queued(str(number), size, background, now, chance.expovariate(2), verify_s)


@pytest.mark.parametrize("always_busy", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_nothing_starves_the_reserve_is_kept_and_the_loop_yields(seed, always_busy):
    chance, queue, beside_s, now = random.Random(seed), [], 0, 0
    arrivals = sorted(chance.uniform(0, 300) for _ in range(60))
    seen = replace(USUAL, now=0, last_job=0, config=Config(memory=Memory(wait_s=20)))
    while arrivals or queue:
        assert seen.now < 3000, f"{queue} starve"
        while arrivals and arrivals[0] <= now:
            queue.append(arrival(chance, len(arrivals), arrivals.pop(0)))
        queue.sort(key=lambda each: (each.background, -each.cost_s))
        seen = replace(seen, own=list(queue), idle=None, spare_bytes=chance.choice([50, 100, 100]))
        seen = policy.advanced(seen, now)
        if isinstance(decision := policy.decide(seen), Look):
            seen = replace(seen, idle=not always_busy and seen.now % 60 > 50)
            decision = policy.decide(seen)
        assert not isinstance(decision, Look)
        passed_s = 0.01
        if isinstance(decision, Wait):
            assert decision.seconds > 0 if queue else decision.seconds != 0
            passed_s = min(decision.seconds or 1, 1)
        else:
            (job,) = (each for each in queue if each.id == decision.id)
            queue.remove(job)
        if isinstance(decision, Run):
            assert job.bytes <= seen.spare_bytes
            assert not job.background or seen.idle or decision.beside_a_program
            passed_s = {"verify": job.verify_s, "provisional": 0.4, "race": 2}[decision.method]
            beside_s += passed_s * (decision == Run(job.id, "verify", True))
            seen = policy.after_job(seen, now + passed_s, None)
            seen = policy.charged(seen, decision, job, passed_s, was_busy=not seen.idle)
        now += passed_s
        assert beside_s <= policy.HEAD_START_S + 0.02 * now
    assert beside_s > 0
