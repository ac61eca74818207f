"""The real hook in the test's own process, with winners set by hand."""

import contextlib
import itertools
import os

import pytest
import torch

import tuned
from tuned.hook.rules.table import miss_of, table, tallies
from tuned.native.bridge import _native, libraries_of, native_of
from tuned.protocol import Rule

keys = itertools.count()


@contextlib.contextmanager
def hooked(**options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GEMM_TUNED_SOCKET", f"{os.devnull}/no daemon")
        assert tuned.enable(start_daemon=False, **options)
    # A wrong kernel gives way to PyTorch's, and so would pass any comparison with that.
    _native.audit_every_call(True)
    yield
    tuned.disable()
    assert tuned.stats().wrong_outputs == []


def stock(call, **options):
    tuned.disable()
    try:
        return call()
    finally:
        tuned.enable(**options)


def outcome_of(call):
    try:
        return str(call())
    except (RuntimeError, IndexError) as error:
        return repr(error)


def forget_winners():
    table.update([], {}, reset=True)
    table.apply()
    _native.reset_counts()


def give_winners(choose):
    """To each shape that has missed since `forget_winners`. `choose` picks one of its candidates'
    names. Returns those that it picked."""
    rules = []
    for miss in (miss_of(tally) for tally in tallies() if tally.untuned):
        native = native_of(miss.problem)
        native.reproducible = miss.mode.reproducible
        native.precision_high = miss.mode.precision_high
        winner = choose(_native.candidate_names(native, 2, libraries_of({}), []))
        rules.append(Rule(str(next(keys)), miss.problem, miss.mode, winner, 2, *[miss.bucket] * 2))
    table.update(rules, {}, reset=True)
    table.apply()
    return [rule.winner for rule in rules]


def ours_among(names):
    return [name for name in names if not name.startswith("torch")]


def with_winners(call, choice=0, first=None):
    """Runs `call`, or `first`, to learn its shapes, then `call` with a winner for each. Also says
    how many ran."""
    forget_winners()
    (first or call)()
    give_winners(lambda names: names[choice % len(names)] if choice else ours_among(names)[0])
    return call(), tuned.stats().tuned_calls


def assert_as_accurate(got, default, exact, least_size=1):
    """No further from float64 than twice stock PyTorch, give or take a few roundings."""
    assert (got.dtype, got.shape, got.stride()) == (default.dtype, default.shape, default.stride())
    for special in (torch.isnan, torch.isposinf, torch.isneginf):
        assert torch.equal(special(got), special(exact))
    finite = exact.isfinite()
    error, allowed = ((t.double() - exact)[finite].norm() for t in (got, default))
    slack = 8 if got.dtype.itemsize > 2 else 0.5
    floor = slack * torch.finfo(got.dtype).eps * exact[finite].norm().clamp(min=least_size)
    assert error <= 2 * allowed.nan_to_num(0) + floor
