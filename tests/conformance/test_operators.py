"""Every hooked overload, with our kernels forced to run, against stock PyTorch."""

import random

import pytest
from support.winners import forget_winners, give_winners, hooked, ours_among

import tuned
from conformance import torchs_samples
from conformance.agreement import difference, exact_outputs
from conformance.calls import Call, outcome_of
from conformance.forms import as_overload, plain_form
from conformance.hook import OVERLOADS, bypassed
from conformance.random_samples import ATTENTION, FLOATS, OPERATORS, random_calls

# torch's tables have nothing that leads to these.
WITHOUT_TORCHS_SAMPLES = {"_int_mm", "_weight_int8pack_mm", "_weight_int4pack_mm_for_cpu"}
extended = pytest.mark.extended
every_overload = pytest.mark.parametrize("overload", OVERLOADS)


def check(calls, draw, reproducible=False):
    """Makes each call on stock, through the hook with no winner, and with one. Returns the calls
    that our winners took, and those winners."""
    stock = [outcome_of(call) for call in calls]
    with hooked(reproducible=reproducible):
        forget_winners()
        untuned = [through_the_hook(call, reproducible) for call in calls]
        winners = give_winners(lambda names: draw.choice(ours_among(names)))
        forced = [through_the_hook(call, reproducible) for call in calls]
        taken = [call for call, (_, reasons) in zip(calls, forced, strict=True) if not reasons]
        assert len(taken) == tuned.stats().tuned_calls
    faults = []
    for call, theirs, *runs in zip(calls, stock, untuned, forced, strict=True):
        for got, reasons in runs:
            # In the reproducible mode, an untuned shape runs on our plain kernel.
            is_ours = not reasons or (reproducible and reasons == {"untuned"})
            exact = exact_outputs(call) if is_ours and theirs.outputs else None
            if found := difference(call, got, theirs, exact):
                faults.append(f"{call}, {', '.join(reasons) or 'tuned'}: {found}")
    assert not faults, f"{len(faults)} of {len(calls)} calls:\n" + "\n".join(faults[:10])
    return taken, winners


def through_the_hook(call, reproducible):
    """The outcome, and the reasons for which the call was left to the default."""
    before = bypassed()
    got = outcome_of(call)
    if reproducible:  # it warns of the calls that it cannot cover, as it promises to
        said = got.facts["warnings"]
        said[:] = [each for each in said if "is not reproducible" not in each[1]]
    return got, set(bypassed() - before)


def types_of(calls):
    return {call.args[1 if "add" in call.overload else 0].dtype for call in calls}


def test_the_hook_and_the_suite_have_the_same_operators():
    assert {plain_form(overload) for overload in OVERLOADS} == set(OPERATORS)


@every_overload
@pytest.mark.parametrize(
    ("seed", "count"), [(0, 80), *(pytest.param(seed, 400, marks=extended) for seed in (1, 2, 3))]
)
def test_random_layouts(overload, seed, count):
    draw = random.Random(f"{overload} {seed}")
    taken, winners = check(list(random_calls(draw, overload, count)), draw)
    print("STAT", overload, count, len(taken), len(set(winners)))
    assert len(taken) >= count // 8
    assert len(set(winners)) >= 3


@extended
@pytest.mark.parametrize("overload", [each for each in OVERLOADS if each != f"{ATTENTION}_backward"])
def test_random_layouts_in_the_reproducible_mode(overload):
    draw = random.Random(overload)
    taken, _ = check(list(random_calls(draw, overload, 200)), draw, reproducible=True)
    print("STAT", overload, len(taken))
    assert len(taken) >= 25


def calls_from_torch(draw, overload, pattern):
    plain = plain_form(overload)
    for dtype in FLOATS:
        found = torchs_samples.torchs_calls(pattern, dtype)
        if overload != plain:
            yield from found.get(overload, ())
        for call in found.get(plain, ()):
            yield as_overload(draw, call, overload)
        for call in found["addmm"] if overload == "_addmm_activation" else ():
            yield Call(overload, call.args, call.kwargs | {"use_gelu": draw.random() < 0.5})


@pytest.mark.slow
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
            if calls or plain_form(overload) not in WITHOUT_TORCHS_SAMPLES:
                taken, _ = check(calls, draw)
                print("STAT", overload, len(calls), len(taken))
                assert len(taken) >= 10
                assert types_of(taken) >= set(OPERATORS[plain_form(overload)].dtypes)
