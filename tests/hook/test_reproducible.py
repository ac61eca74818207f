"""The reproducible mode's bits, through the real hook, with the plain kernel and with winners."""

import hashlib
import math

import numpy as np
import pytest
import torch
import torch.utils.mkldnn
from hypothesis import given, settings
from hypothesis import strategies as st
from support.winners import assert_as_accurate, hooked, outcome_of, stock, with_winners
from torch.nn.functional import conv2d, linear
from torch.nn.functional import scaled_dot_product_attention as attend

import tuned
from tuned.native.bridge import _native

FLOATS = [torch.float32, torch.bfloat16, torch.float16, torch.float64]
SIZES = st.one_of(st.integers(1, 9), st.integers(1, 150))
# The thread count, and which candidate wins. None leaves the call to the plain kernel.
WAYS = st.tuples(st.sampled_from([1, 2, 5]), st.one_of(st.none(), st.integers(0, 40)))
LAYOUTS = st.sampled_from(["rows", "columns", "padded", "misaligned", "gaps"])


@pytest.fixture(scope="module", autouse=True)
def hook():
    with hooked(reproducible=True):
        torch.manual_seed(0)
        yield


def run(call, way=(1, None)):
    (threads, choice), before = way, torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        got, _ = with_winners(call, choice or 0, first=tuple if choice is None else None)
    finally:
        torch.set_num_threads(before)
    assert tuned.stats().uncovered_calls == 0
    return got


def bits(tensor):
    return tensor.flatten().clone().view(torch.uint8).numpy().tobytes()


def laid_out(tensor, layout):
    *batch, rows, cols = tensor.shape
    room = {
        "rows": lambda: tensor.new_empty(tensor.shape),
        "columns": lambda: tensor.new_empty(*batch, cols, rows).mT,
        "padded": lambda: tensor.new_empty(*batch, rows, cols + 5)[..., :cols],
        "misaligned": lambda: tensor.new_empty(tensor.numel() + 1)[1:].view(tensor.shape),
        "gaps": lambda: tensor.new_empty(*batch, rows, 2 * cols)[..., ::2],
    }
    return room[layout]().copy_(tensor)


def some_of(draw, size):
    first = draw(st.integers(0, size - 1))
    return slice(first, draw(st.integers(first + 1, size)))


@settings(max_examples=300)
@given(SIZES, SIZES, st.integers(1, 700), st.sampled_from(FLOATS), st.booleans(), st.data())
def test_a_row_has_the_same_bits_in_any_multiply(m, n, k, dtype, has_bias, data):
    x, w, bias = (torch.randn(shape).to(dtype) for shape in ((m, k), (n, k), n))
    whole = run(lambda: linear(x, w, bias if has_bias else None))
    rows, cols = some_of(data.draw, m), some_of(data.draw, n)
    a, b = (laid_out(part, data.draw(LAYOUTS)) for part in (x[rows], w[cols]))
    part = run(lambda: linear(a, b, bias[cols] if has_bias else None), data.draw(WAYS))
    assert bits(part) == bits(whole[rows, cols])


@settings(max_examples=60)
@given(SIZES, SIZES, st.integers(1, 300), st.sampled_from(FLOATS), WAYS)
def test_every_form_of_multiply_agrees(m, n, k, dtype, way):
    x, w, bias = (torch.randn(shape).to(dtype) for shape in ((3, m, k), (n, k), n))
    by_token = x.transpose(0, 1).contiguous().transpose(0, 1)
    products = {
        "mm": lambda: x[1] @ w.T,
        "swapped": lambda: (w @ x[1].T).T,
        "bmm": lambda: torch.bmm(x, w.T.repeat(3, 1, 1))[1],
        "broadcast": lambda: (by_token @ w.T)[1],
        "mv": lambda: torch.stack([w @ row for row in x[1]]),
        "out": lambda: torch.mm(x[1], w.T, out=x.new_empty(n, m).T),
    }
    sums = {
        "linear": lambda: linear(x, w, bias)[1],
        "linear that adds its bias afterwards": lambda: linear(by_token, w, bias)[1],
        "baddbmm": lambda: torch.baddbmm(bias, x, w.T.expand(3, k, n))[1],
        "addmv": lambda: torch.stack([torch.addmv(bias, w, row) for row in x[1]]),
        "addend by columns": lambda: torch.addmm(bias[:, None], w, x[1].T).T,
        "in place": lambda: bias.repeat(m, 1).addmm_(x[1], w.T),
    }
    product = run(products["mm"])
    for calls, wanted in (products, product), (sums, product + bias):
        for name, call in calls.items():
            assert bits(run(call, way)) == bits(wanted), name


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("k", [5, 64, 768, 3072, 20000])
def test_it_is_as_accurate_as_pytorch(dtype, k):
    x, w, bias = (torch.randn(shape).to(dtype) for shape in ((3, k), (70, k), 70))
    exact = (x.double().numpy().astype(np.longdouble) @ w.double().numpy().T).astype(float)
    default = stock(lambda: linear(x, w, bias), reproducible=True)
    assert_as_accurate(run(lambda: linear(x, w, bias)), default, torch.tensor(exact) + bias)


@settings(max_examples=60)
@given(SIZES, st.integers(1, 8), st.integers(1, 6), st.sampled_from(FLOATS[:3]), st.data())
def test_quantized_weights(m, n, k, dtype, data):
    n, k = 16 * n, 32 * k
    x, rows = torch.randn(m, k).to(dtype), some_of(data.draw, m)
    values = torch.randint(0, 16, (n, k), dtype=torch.int32)
    packed = torch._convert_weight_to_int4pack_for_cpu(values, 1)
    scales, both = torch.randn(n).to(dtype), torch.randn(k // 32, n, 2).to(dtype)
    for call in (
        lambda x: torch._weight_int8pack_mm(x, values.char(), scales),
        lambda x: torch._weight_int4pack_mm_for_cpu(x, packed, 32, both),
    ):
        part, whole = run(lambda: call(x[rows]), data.draw(WAYS)), run(lambda: call(x))  # noqa: B023
        assert bits(part) == bits(whole[rows])


@settings(max_examples=50)
@given(
    st.integers(3, 20), st.integers(1, 40), st.sampled_from([1, 3]), st.sampled_from(FLOATS), WAYS
)
def test_an_image_has_the_same_bits_in_any_batch(size, channels, kernel, dtype, way):
    shapes = (4, channels, size, size), (19, channels, kernel, kernel), 19
    images, weight, bias = (torch.randn(shape).to(dtype) for shape in shapes)
    one = images[2:3].contiguous(memory_format=torch.channels_last)
    whole = run(lambda: conv2d(images, weight, bias, padding=kernel // 2))
    assert bits(run(lambda: conv2d(one, weight, bias, padding=kernel // 2), way)) == bits(whole[2])


@torch.no_grad()
def test_a_text_has_the_same_bits_in_any_batch_of_an_encoder_layer():
    layer = torch.nn.TransformerEncoderLayer(64, 4, 768, batch_first=True).eval()
    texts = torch.randn(32, 3, 64)
    assert bits(run(lambda: layer(texts[7:8]))) == bits(run(lambda: layer(texts), (2, 0))[7])


@st.composite
def heads(draw):
    """Queries, keys and values for two texts."""
    length, size = draw(st.integers(1, 300)), draw(st.sampled_from([5, 16, 40, 64]))
    group, dtype = draw(st.integers(1, 3)), draw(st.sampled_from(FLOATS[:3]))
    return [torch.randn(2, length, h, size).to(dtype).transpose(1, 2) for h in (2 * group, 2, 2)]


@settings(max_examples=80)
@given(heads(), st.data())
def test_decoding_gives_the_bits_of_one_prefill(qkv, data):
    (query, key, value), way = qkv, data.draw(WAYS)
    prefill = run(lambda: attend(*qkv, is_causal=True, enable_gqa=True), data.draw(WAYS))
    places = torch.arange(query.shape[2])
    some = some_of(data.draw, len(places))
    last, seen, mask = some.stop - 1, slice(some.stop), places[some, None] >= places
    lowest = torch.zeros(mask.shape, dtype=key.dtype).masked_fill(~mask, torch.finfo(key.dtype).min)

    def second_text(queries, keys, mask=None):
        parts = query[1:, :, queries], key[1:, :, keys].contiguous(), value[1:, :, keys]
        return run(lambda: attend(*parts, mask, enable_gqa=True), way)

    assert bits(second_text([last], seen)) == bits(prefill[1, :, last])
    for keys, hiding in (seen, mask[:, seen]), (places, mask), (places, lowest):
        assert bits(second_text(some, keys, hiding)) == bits(prefill[1, :, some])


@settings(max_examples=40)
@given(heads(), st.data())
def test_padding_after_a_text_changes_no_bit(qkv, data):
    length = data.draw(st.integers(1, qkv[0].shape[2]))
    mask = torch.ones(2, 1, 1, qkv[0].shape[2], dtype=torch.bool)
    mask[0, ..., length:] = False
    padded = run(lambda: attend(*qkv, mask, enable_gqa=True), data.draw(WAYS))
    alone = run(lambda: attend(*(each[:1, :, :length] for each in qkv), enable_gqa=True))
    assert bits(alone) == bits(padded[0, :, :length])


def fixed(dtype, *shape):
    """Values that depend on no release of any library."""
    raw = hashlib.shake_128(str(shape).encode()).digest(2 * math.prod(shape))
    return torch.tensor(np.frombuffer(raw, "<i2") / 2**14).view(shape).to(dtype)


DIGESTS = {
    1: {
        "float32": "0cc8724eb66800cf",
        "bfloat16": "62387eb99c468338",
        "float16": "c80830075c88618c",
        "float64": "13cfcdf036c5071e",
    }
}


@pytest.mark.parametrize("dtype", DIGESTS[1])
def test_the_bits_are_those_of_every_processor_and_release_with_this_order(dtype):
    """Never change a digest. Another order needs a new version, and a note in the docs."""

    def of(*shape):
        return fixed(getattr(torch, dtype), *shape)

    calls = [lambda k=k: linear(of(3, k), of(37, k), of(37)) for k in (70, 2048, 2049, 16385)]
    calls.append(lambda: conv2d(of(2, 11, 9, 9), of(7, 11, 3, 3), of(7), padding=1))
    if dtype != "float64":
        calls.append(lambda: attend(of(1, 2, 5, 40), of(1, 2, 300, 40), of(1, 2, 300, 40).flip(3)))
    digest = hashlib.sha256(b"".join(bits(run(call)) for call in calls)).hexdigest()[:16]
    assert digest == DIGESTS[_native.ORDER_VERSION][dtype]


def test_winners_of_the_ordinary_mode_are_not_used():
    x, w = torch.randn(1, 900), torch.randn(40, 900)
    wanted = run(lambda: linear(x, w))
    tuned.enable(reproducible=False)
    try:
        ordinary, calls = with_winners(lambda: linear(x, w))
    finally:
        tuned.enable(reproducible=True)
    assert calls == 1 and bits(ordinary) != bits(wanted)
    assert bits(linear(x, w)) == bits(wanted) and tuned.stats().tuned_calls == 1


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_a_traced_convolution_has_the_bits_of_an_eager_one():
    layer, x = torch.nn.Conv2d(24, 9, 3).eval(), torch.randn(2, 24, 9, 9)
    traced = stock(lambda: torch.jit.trace(layer, x), reproducible=True)
    got, calls = with_winners(lambda: traced(x))
    assert calls == 1 and torch.equal(got, run(lambda: layer(x)))


def quantized_linear():
    model = torch.nn.Sequential(torch.nn.Linear(8, 8))
    return torch.ao.quantization.quantize_dynamic(model)(torch.ones(2, 8))


def mkldnn_convolution():
    layer = torch.utils.mkldnn.to_mkldnn(torch.nn.Conv2d(8, 8, 3).eval())
    return layer(torch.ones(2, 8, 9, 9).to_mkldnn()).to_dense()


def gradient_of_a_convolution():
    layer = torch.nn.Conv2d(8, 8, 3)
    layer(torch.ones(2, 8, 9, 9)).sum().backward()
    return layer.weight.grad


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "call",
    [
        quantized_linear,
        mkldnn_convolution,
        gradient_of_a_convolution,
        lambda: torch.randn(99) @ torch.randn(99),
        lambda: torch.nn.LSTM(8, 8)(torch.ones(3, 2, 8))[0],
        lambda: torch.ops.mkldnn._linear_pointwise(*torch.randn(2, 8, 8), None, "relu", [], ""),
    ],
)
def test_an_operator_that_multiplies_past_the_hook_is_counted_only_while_the_mode_is_on(call):
    def seeded():
        torch.manual_seed(0)
        return call()

    _native.reset_counts()
    default = stock(seeded, reproducible=True)
    assert tuned.stats().uncovered_calls == 0
    assert torch.equal(seeded(), default)
    assert tuned.stats().uncovered_calls == tuned.stats().bypassed["no_fixed_order"] > 0


@pytest.mark.filterwarnings("ignore:gemm-tuned")
def test_what_is_left_to_pytorch_is_counted_unless_it_fails_or_is_empty():
    a, q = torch.randn(8, 8), torch.randn(1, 2, 8, 8, requires_grad=True)
    uncovered = {
        "dtype": lambda: a.cfloat() @ a.cfloat(),
        "shape": lambda: conv2d(q, torch.ones(2, 1, 3, 3), stride=100, groups=2),
        "scalars": lambda: torch.addmm(a, a, a, alpha=1e6),
        "not_finite": lambda: attend(q, q * math.inf, q),
        "no_fixed_order": lambda: torch.autograd.grad(attend(q, q, q).sum(), q),
    }
    for reason, call in uncovered.items():
        _native.reset_counts()
        call()
        assert (tuned.stats().uncovered_calls, tuned.stats().bypassed[reason]) == (1, 1)
    _native.reset_counts()
    for call in (lambda: a[:0] @ a, lambda: a @ a[1:], lambda: a @ a.double()):
        assert outcome_of(call) == stock(lambda: outcome_of(call), reproducible=True)  # noqa: B023
    assert tuned.stats().uncovered_calls == 0


@pytest.mark.filterwarnings("ignore:gemm-tuned")
def test_an_infinite_weight_is_not_multiplied_by_the_zeros_around_a_transposed_input():
    x, weight = torch.ones(1, 2, 4, 4), torch.ones(2, 1, 3, 3)
    weight[0, 0, 0, 0] = math.inf
    wanted = stock(lambda: torch.conv_transpose2d(x, weight, groups=2), reproducible=True)
    assert torch.equal(torch.conv_transpose2d(x, weight, groups=2), wanted)
    assert tuned.stats().bypassed["not_finite"] > 0
    _native.reset_counts()
