"""What Python and the native module must both know of an operator, on seeded problems."""

import random
import re
import sys
from typing import get_args

import msgspec
import pytest
from support.problems import problems
from support.site import ROOT

from tuned.buckets import bucket_of
from tuned.native.bridge import _native, modules_named, native_of, native_span, sizes_of
from tuned.operators import EVERY_OPERATOR, OPERATORS
from tuned.problem import Op
from tuned.protocol import Reason

CONVERSIONS = modules_named("native")


@pytest.fixture(scope="module", params=EVERY_OPERATOR, ids=lambda operator: operator.name)
def drawn(request):
    some = [each for seed in range(40) for each in problems(random.Random(seed))]
    some = [each for each in some if each.operator is request.param]
    assert some, "Add a problem of this operator to tests/support/problems.py"
    return some + [variant for each in some for variant in each.operator.variants(each)]


def mode(gpu):
    off = dict.fromkeys(("onednn", "fast_accumulation", "prefers_lt", "reproducible"), False)
    return _native.Mode(threads=2, precision=0, gpu=gpu, reduction=0, **off)


def test_sizes_and_flops_agree(drawn):
    for problem in drawn:
        native = native_of(problem)
        assert sizes_of(problem, native.axes) == problem.sizes, problem
        assert native.flops == pytest.approx(problem.flops, rel=1e-12), problem


def test_a_problem_comes_back_from_the_native_module(drawn):
    for problem in drawn:
        back = CONVERSIONS[problem.operator.package].problem_of(native_of(problem), on_gpu=False)
        if (problem.op, problem.m) == ("attention", 1):  # a short cache is tuned as a longer one
            problem = msgspec.structs.replace(problem, n=max(problem.n, 512))
        assert back.identity == problem.identity


@pytest.mark.parametrize(("gpu", "wide"), [(-1, False), (-1, True), (0, False)])
def test_buckets_agree_on_every_axis(drawn, gpu, wide):
    for problem in drawn:
        native = native_of(problem)
        span = bucket_of(problem, on_gpu=gpu >= 0, wide=wide)
        if gpu >= 0 and not problem.operator.runs_on_gpus:
            continue
        found = _native.bucket_of(native, mode(gpu), wide)
        if span is None:  # it is matched exactly
            assert gpu >= 0 and (found is None or found.low == found.high), problem
        else:
            wanted = native_span(problem, span)
            assert (found.low, found.high) == (wanted.low, wanted.high), problem


@pytest.mark.parametrize("package", CONVERSIONS)
def test_limits_agree(package):
    limits = CONVERSIONS[package].Native.limits
    assert {name: getattr(sys.modules[package], name) for name in limits} == limits


def test_the_public_ops_are_those_of_the_list():
    assert get_args(Op) == tuple(OPERATORS)


def test_reasons_to_bypass_are_in_the_native_order():
    header = (ROOT / "csrc/common/call.h").read_text()
    enum = re.search(r"enum class Bypass.*?};", header, re.DOTALL)[0]
    assert tuple(re.findall(r"^  (\w+),", enum, re.MULTILINE)) == get_args(Reason)
    assert len(_native.bypass_counts()) == len(get_args(Reason))
