"""Every hooked overload, with our kernels forced to run, against stock PyTorch."""

import random
from typing import NamedTuple

import pytest
from conformance import torchs_samples
from conformance.agreement import difference
from conformance.calls import Call, Outcome, outcome_of
from conformance.forms import as_overload, base_form
from conformance.hook import OVERLOADS, bypassed
from conformance.random_samples import FLOATS, OPERATORS, random_calls
from support.winners import forget_winners, give_winners, hooked, ours_among

import tuned
from tuned.native.bridge import _native

# torch's tables have nothing that leads to these.
WITHOUT_TORCHS_SAMPLES = {"_int_mm", "_weight_int8pack_mm", "_weight_int4pack_mm_for_cpu"}
extended = pytest.mark.extended
every_overload = pytest.mark.parametrize("overload", OVERLOADS)


class Run(NamedTuple):
    outcome: Outcome
    reasons: set
    """Why the hook left the call to the default."""
    is_ours: bool
    """In the reproducible mode, the default is our plain kernel."""


def through_the_hook(call, reproducible):
    before, uncovered = bypassed(), _native.uncovered_calls()
    got = outcome_of(call)
    reasons = set(bypassed() - before)
    is_plain = reproducible and _native.uncovered_calls() == uncovered
    if reproducible:  # it warns of the calls that it cannot cover, as it promises to
        said = got.facts["warnings"]
        said[:] = [each for each in said if "is not reproducible" not in each[1]]
    has_values = any(each.numel() for each in got.outputs)
    return Run(got, reasons, has_values and (is_plain or not reasons))


def check(calls, draw, reproducible=False):
    """Makes each call on stock, through the hook with no winner, and with one. Returns the calls
    that our winners took, and those winners."""
    stock = [outcome_of(call) for call in calls]
    with hooked(reproducible=reproducible):
        forget_winners()
        untuned = [through_the_hook(call, reproducible) for call in calls]
        winners = give_winners(lambda names: draw.choice(ours_among(names)))
        forced = [through_the_hook(call, reproducible) for call in calls]
        tuned_calls = tuned.stats().tuned_calls
    faults = []
    for call, theirs, *runs in zip(calls, stock, untuned, forced, strict=True):
        for got, reasons, is_ours in runs:
            if found := difference(call, got, theirs, is_ours):
                faults.append(f"{call}, {', '.join(reasons) or 'tuned'}: {found}")
    if faults:
        pytest.fail("\n".join([f"{len(faults)} runs disagree:", *faults[:10]]), pytrace=False)
    taken = [
        call for call, run in zip(calls, forced, strict=True) if run.is_ours and not run.reasons
    ]
    assert len(taken) == tuned_calls
    return taken, winners


def types_of(calls):
    return {call.args[1 if "add" in call.overload else 0].dtype for call in calls}


def test_the_hook_and_the_suite_have_the_same_operators():
    assert {base_form(overload) for overload in OVERLOADS} == set(OPERATORS)


@every_overload
@pytest.mark.parametrize(
    ("seed", "count"), [(0, 80), *(pytest.param(seed, 400, marks=extended) for seed in (1, 2, 3))]
)
def test_random_layouts(overload, seed, count):
    draw = random.Random(f"{overload} {seed}")
    taken, winners = check(list(random_calls(draw, overload, count)), draw)
    assert len(taken) >= count // 5
    assert len(set(winners)) >= 3


@extended
@pytest.mark.parametrize("overload", [each for each in OVERLOADS if not each.endswith("_backward")])
def test_random_layouts_in_the_reproducible_mode(overload):
    draw = random.Random(overload)
    taken, _ = check(list(random_calls(draw, overload, 200)), draw, reproducible=True)
    assert len(taken) >= 40


def calls_from_torch(draw, overload, pattern):
    base = base_form(overload)
    for dtype in FLOATS:
        found = torchs_samples.torchs_calls(pattern, dtype)
        if overload != base:
            yield from found.get(overload, ())
        for call in found.get(base, ()):
            yield as_overload(draw, call, overload)
        for call in found["addmm"] if overload == "_addmm_activation" else ():
            yield Call(overload, call.args, call.kwargs | {"use_gelu": draw.random() < 0.5})


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "pattern",
    [torchs_samples.NEAREST, pytest.param(torchs_samples.ALL, marks=extended)],
    ids=["nearest", "all"],
)
def test_torchs_own_samples(pattern, subtests):
    """One test for all overloads, so that only one process has to collect the samples."""
    for overload in OVERLOADS:
        with subtests.test(overload):
            draw = random.Random(overload)
            calls = list(calls_from_torch(draw, overload, pattern))
            if calls or base_form(overload) not in WITHOUT_TORCHS_SAMPLES:
                taken, _ = check(calls, draw)
                assert len(taken) >= 10
                assert types_of(taken) >= set(OPERATORS[base_form(overload)].dtypes)
