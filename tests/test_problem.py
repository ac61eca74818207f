import subprocess
import sys

import msgspec
import pytest
import torch
from hypothesis import given
from support.views import problems

from tuned import BadInput, Problem
from tuned.native.bridge import native_of
from tuned.problem import Sizes


def test_json_has_the_documented_fields():
    assert msgspec.to_builtins(Problem.linear(4, 3072, 768, dtype="bf16")) == {
        **{"op": "linear", "m": 4, "n": 3072, "k": 768},
        **{"dtype": "bfloat16", "batch": 1, "bias": False},
    }


@pytest.mark.parametrize("name", ["FP16", "half", "torch.float16", torch.float16])
def test_usual_dtype_names(name):
    assert Problem.mm(1, 1, 1, name).dtype == "float16"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"m": -1}, "m is -1"),
        ({"k": 2**31}, "k is 2147483648"),
        ({"n": 1.5}, "whole number"),
        ({"batch": True}, "whole number"),
        ({"dtype": "int4"}, "unknown dtype"),
        ({"op": "conv"}, "unknown op"),
        ({"a_strides": (-1, 1)}, "a_strides"),
        ({"batch": 2, "b_strides": (4, 1)}, "b_strides"),
        ({"out_strides": (3, 1)}, "overlap"),
        ({"batch": 2, "out_strides": (0, 4, 1)}, "overlap"),
        ({"batch": 2**31 - 1, "m": 2**31 - 1}, "overflows"),
        ({"dtype": "bf16", "tf32": True}, "tf32"),
        ({"scaling": "row"}, "float8"),
    ],
)
def test_bad_problems_are_named(change, words):
    with pytest.raises(BadInput, match=words):
        Problem(**{"op": "mm", "m": 4, "n": 4, "k": 4} | change)


@given(problems())
def test_extents_are_those_of_torchs_storage(problem):
    dtype = getattr(torch, problem.dtype)
    a, b, _, out = native_of(problem).extents
    for view, native in zip(problem.views, (a, b, out), strict=True):
        storage = torch.empty_strided(*view, dtype=dtype).untyped_storage().nbytes()
        assert view.extent * dtype.itemsize == native == storage


def test_interleaved_batches_take_only_their_own_memory():
    problem = Problem.mm(256, 100, 512, "bf16", batch=1920, a_strides=(512, 983040, 1))
    assert problem.views[0].extent * 2 == 480 * 2**20


def test_identity_ignores_spelling_and_nothing_else():
    linear = Problem.linear(1, 6, 8)
    assert Problem.mm(1, 6, 8, a_strides=(99, 1), b_strides=(1, 8)).identity == linear.identity
    others = [
        Problem.mm(1, 6, 8),
        Problem.linear(1, 6, 8, bias=True),
        Problem.linear(1, 6, 8, "f16"),
    ]
    others += [linear, Problem.linear(1, 6, 8, b_strides=(9, 1))]
    assert len({problem.identity for problem in others}) == len(others)


def test_resizing_keeps_orientation_and_sharing():
    problem = Problem.mm(5, 6, 7, batch=3, a_strides=(99, 1, 9), b_strides=(0, 6, 1))
    a, b, out = problem.resized(Sizes(4, 8, 8, 16)).views
    assert (a.strides, b.strides, out.strides) == ((128, 1, 8), (0, 8, 1), (64, 8, 1))


def test_the_client_imports_neither_torch_nor_aiohttp():
    source = "import sys, tuned; tuned.Client; print({'torch', 'aiohttp'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "set()\n"
