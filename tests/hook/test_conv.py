"""Convolutions through the real hook, against stock PyTorch and float64."""

import copy
import math

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support.winners import (
    assert_as_accurate,
    forget_winners,
    give_winners,
    hooked,
    outcome_of,
    stock,
    with_winners,
)
from torch import nn
from torch.nn.functional import conv1d, conv2d, conv_transpose2d

import tuned
from tuned.buckets import bucket_of
from tuned.hook.rules.table import miss_of, tallies
from tuned.results import subject_of

DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.float64]
# The kernel, the stride, the padding and the dilation.
AXES = st.one_of(
    st.sampled_from([(1, 1, 0, 1), (3, 1, 1, 1), (8, 8, 0, 1), (1, 2, 0, 1)]),
    st.tuples(st.integers(1, 5), st.integers(1, 3), st.integers(0, 3), st.integers(1, 2)),
)


@pytest.fixture(scope="module", autouse=True)
def hook():
    with hooked():
        torch.manual_seed(0)
        yield


def random(shape, dtype, channels_last):
    made = torch.randn(shape).to(dtype)
    return made.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else made


@pytest.mark.slow
@settings(max_examples=400)
@given(
    st.lists(st.tuples(AXES, st.sampled_from([1, 2, 7, 17, 24])), min_size=1, max_size=2),
    st.tuples(*[st.sampled_from(each) for each in ([1, 3], [1, 3, 20], [1, 5, 40])]),
    st.sampled_from(DTYPES),
    st.tuples(*[st.booleans()] * 4),
    st.integers(0, 40),
)
def test_values_and_strides(axes, counts, dtype, flags, choice):
    (batch, k, n), (has_bias, input_last, weight_last, is_slice) = counts, flags
    assume(all(size + 2 * pad > spread * (kernel - 1) for (kernel, _, pad, spread), size in axes))
    kernel, *options = zip(*(axis for axis, _ in axes), strict=True)
    x = random((batch, k, *(size + is_slice for _, size in axes)), dtype, input_last)
    x = x[(..., *[slice(int(is_slice), None)] * len(axes))]
    weight = random((n, k, *kernel), dtype, weight_last and len(axes) == 2)
    inputs = [x, weight, *([torch.randn(n).to(dtype)] * has_bias)]

    def call(x, weight, bias=None):
        return (conv1d, conv2d)[len(axes) - 1](x, weight, bias, *options)

    got, calls = with_winners(lambda: call(*inputs), choice)
    exact = stock(lambda: call(*(each.double() for each in inputs)))
    assert calls == 1 or (k == 1 and input_last)
    assert_as_accurate(got, stock(lambda: call(*inputs)), exact, math.sqrt(weight[0].numel()))


@pytest.mark.parametrize("choice", range(3))
@pytest.mark.parametrize("special", [math.inf, math.nan])
def test_a_special_value_reaches_only_the_pixels_that_see_it(special, choice):
    x, weight = torch.randn(2, 4, 9, 9).half(), torch.randn(6, 4, 3, 3).half()
    x[1, 2, 0, 8] = special
    got, calls = with_winners(lambda: conv2d(x, weight, padding=1), choice)
    exact = stock(lambda: conv2d(x.double(), weight.double(), padding=1))
    assert calls + tuned.stats().bypassed["not_finite"] == 1
    assert_as_accurate(got, stock(lambda: conv2d(x, weight, padding=1)), exact)


LAYERS = {
    "3x3": (lambda: nn.Conv2d(24, 20, 3, padding="same"), (2, 24, 13, 18)),
    "depthwise": (lambda: nn.Conv2d(40, 40, 5, 2, 2, groups=40), (2, 40, 15, 15)),
    "grouped": (lambda: nn.Conv2d(24, 12, 3, dilation=20, padding=40, groups=3), (1, 24, 9, 9)),
    "transposed": (lambda: nn.ConvTranspose2d(12, 10, 3, 2, 1, 1), (2, 12, 7, 9)),
    "3D": (lambda: nn.Conv3d(16, 16, 3, padding=1), (1, 16, 4, 8, 8)),
    "long": (lambda: nn.Conv1d(32, 32, 128, padding=64, groups=4), (2, 32, 50)),
}


@pytest.mark.parametrize("choice", range(3))
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("dtype", DTYPES[:2])
@pytest.mark.parametrize("kind", LAYERS)
def test_a_layer_and_its_gradients(kind, dtype, channels_last, choice):
    make, shape = LAYERS[kind]
    layer, x = make().to(dtype), random(shape, dtype, channels_last)
    grad = torch.randn(stock(lambda: layer(x)).shape).to(dtype)

    def step(layer=layer, x=x):
        x = x.detach().requires_grad_()
        out = layer(x)
        return out, *torch.autograd.grad(out, [x, *layer.parameters()], grad.to(out.dtype))

    got, calls = with_winners(step, choice)
    exact = stock(lambda: step(copy.deepcopy(layer).double(), x.double()))
    assert calls == 2
    for each in zip(got, stock(step), exact, strict=True):
        assert_as_accurate(*each)


@pytest.mark.parametrize("wanted", ["input", "weight", "bias", "input bias", "weight bias"])
def test_only_the_wanted_gradients_are_a_problem_of_their_own(wanted):
    layer, x = nn.Conv2d(5, 7, 3), torch.randn(2, 5, 10, 10)
    leaves = {"input": x, **dict(layer.named_parameters())}
    for name, leaf in leaves.items():
        leaf.requires_grad_(name in wanted)

    def step():
        return torch.autograd.grad(layer(x).sum(), [leaves[name] for name in wanted.split()])

    got, calls = with_winners(step)
    assert calls == 2
    torch.testing.assert_close(got, stock(step), atol=1e-4, rtol=1e-5)
    (problem,) = [miss_of(t).problem for t in tallies() if t.problem.backward]
    assert (problem.gradient, problem.bias) == (wanted.split()[0], "bias" in wanted)


def test_winograds_algorithm_has_no_more_error_than_stock_and_leaves_infinities_to_it():
    x, weight = torch.randn(1, 64, 28, 28).relu(), torch.randn(64, 64, 3, 3)
    forget_winners()
    default = conv2d(x, weight, padding=1)
    assert give_winners(lambda names: names[0])[0].startswith("winogradc2")
    exact = stock(lambda: conv2d(x.double(), weight.double(), padding=1))
    assert (conv2d(x, weight, padding=1) - exact).norm() < 1.5 * (default - exact).norm()

    x[0, 3, 5, 5] = math.inf
    got = conv2d(x, weight, padding=1)
    assert torch.equal(got, stock(lambda: conv2d(x, weight, padding=1)))
    assert (tuned.stats().tuned_calls, tuned.stats().bypassed["not_finite"]) == (1, 1)


@pytest.mark.parametrize(
    ("layer", "sizes"),
    [
        (lambda: nn.Conv1d(96, 80, 7, dilation=3), (400,)),
        (lambda: nn.Conv2d(64, 72, 5, padding=2), (21, 30)),
        (lambda: nn.Conv2d(64, 72, 4, stride=2), (30, 41)),
        (lambda: nn.ConvTranspose2d(72, 64, 4, stride=2, padding=1), (13, 20)),
    ],
)
def test_winograds_pieces_are_accurate_and_mix_only_what_an_output_sees(layer, sizes):
    layer = layer().requires_grad_(False)
    x = torch.randn(1, layer.in_channels, *sizes)
    forget_winners()
    default = layer(x)
    assert give_winners(lambda names: names[0])[0].startswith("winogradp")
    got, exact = layer(x), stock(lambda: copy.deepcopy(layer).double()(x.double()))
    assert (got - exact).norm() < 2 * (default - exact).norm()

    for start in (9, 10):  # a causal layer's outputs must not depend on later inputs
        later = x.clone()
        later[..., 2 * sizes[-1] // 3 - start :] = 1e6
        is_unseen = stock(lambda later=later: layer(later)).abs().amax(1, keepdim=True) < 100
        assert is_unseen.any() and torch.equal(layer(later) * is_unseen, got * is_unseen)
    assert tuned.stats().tuned_calls == 3


def test_other_convolutions_and_errors_are_left_to_pytorch():
    x, weight = torch.randn(1, 4, 6, 6), torch.randn(4, 4, 3, 3)
    with_winners(lambda: conv2d(x, weight))
    for call in (
        lambda: conv2d(x.double(), weight[:, :2].double(), groups=2),
        lambda: conv2d(x, weight[:3, :2], groups=2),
        lambda: conv2d(x, weight, groups=0),
        lambda: conv_transpose2d(x, weight, output_padding=1),
        lambda: conv_transpose2d(x, weight, padding=4),
        lambda: conv2d(x[:, :, :2], weight),
        lambda: conv2d(x[:0], weight),
        lambda: conv2d(x, weight[:, :3]),
        lambda: conv2d(x, weight.half()),
        lambda: conv2d(x, weight, torch.ones(3)),
        lambda: conv2d(x, weight, stride=0),
        lambda: conv2d(x, weight, stride=(1, 1, 1)),
        lambda: conv2d(x, weight, padding=-1),
        lambda: conv2d(x, weight.mT),
        lambda: conv2d(x.mT, weight),
        lambda: conv2d(x.to_mkldnn(), weight).to_dense(),
    ):
        assert outcome_of(call) == stock(lambda: outcome_of(call))  # noqa: B023
    assert tuned.stats().tuned_calls == 1


def test_images_of_about_the_same_size_share_one_result():
    weight = torch.randn(5, 2, 11, 3).half()

    def call(height, width):
        return conv2d(torch.ones(1, 2, height, width).half(), weight)

    _, calls = with_winners(
        lambda: [call(11, 17), call(16, 32), call(16, 33)], first=lambda: call(12, 20)
    )
    assert calls == 2
    misses = [miss_of(each) for each in tallies() if each.problem.axes[3:5] == [5, 2]]
    assert all(miss.bucket == bucket_of(miss.problem) for miss in misses)
    assert len({subject_of(miss.problem, miss.bucket) for miss in misses}) == len(misses) == 2
    low, high = misses[0].bucket.edges(misses[0].problem)
    assert [(low.m, low.width), (high.m, high.width)] == [(11, 17), (16, 32)]
