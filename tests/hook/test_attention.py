"""Attention through the real hook, against stock PyTorch and float64."""

import copy
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.winners import assert_as_accurate, hooked, keys, outcome_of, stock, with_winners
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as attend

import tuned
from tuned.buckets import bucket_of
from tuned.hook.rules.table import miss_of, table, tallies
from tuned.native.bridge import _native, native_of
from tuned.protocol import Rule

DTYPES = [torch.float32, torch.bfloat16, torch.float16]
FORWARD = torch._scaled_dot_product_flash_attention_for_cpu
BACKWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward


@pytest.fixture(scope="module", autouse=True)
def hook():
    with hooked():
        torch.manual_seed(0)
        yield


def exactly(call):
    """For float64 inputs, without the fused operator."""
    with sdpa_kernel(SDPBackend.MATH):
        return stock(call)


def with_gradients(inputs, grad, mask=None, **options):
    inputs = [each.detach().requires_grad_() for each in inputs]
    out = attend(*inputs, mask, enable_gqa=True, **options)
    return out.detach(), *torch.autograd.grad(out, inputs, grad)


def widened(tensor):
    return tensor.double() if torch.is_tensor(tensor) and tensor.is_floating_point() else tensor


def laid_out(layout, dtype, batch, heads, kv_heads, m, n, k):
    def random(*shape):
        return torch.randn(shape).to(dtype)

    if layout == "fused":
        fused = random(batch, max(m, n), heads + 2 * kv_heads, k).transpose(1, 2)
        query, key, value = fused.split([heads, kv_heads, kv_heads], 1)
        return query[:, :, :m], key[:, :, :n], value[:, :, :n]
    query = random(batch, heads, m, k)
    if layout == "cache":
        return query, *random(2, batch, kv_heads, n + 9, k + 3)[..., 2 : n + 2, 1 : k + 1]
    if layout == "shared":
        return query, *random(2, 1, 1, n, k).expand(-1, batch, kv_heads, -1, -1)
    return query, *random(2, batch, kv_heads, n, k)


def mask_of(kind, shape, dtype):
    """Each hides scattered keys, and one long run of them."""
    seen = torch.rand(shape) > 0.2
    seen[..., shape[-1] // 3 : shape[-1] * 3 // 4] = False
    if kind == "bool":
        return seen
    if kind == "lowest":  # stock's gradients are far off for a row in which all keys have it
        seen[..., -1] = True
        return torch.zeros(shape, dtype=dtype).masked_fill(~seen, torch.finfo(dtype).min)
    return torch.randn(shape).masked_fill(~seen, -math.inf).to(dtype)


@pytest.mark.slow
@settings(max_examples=300)
@given(
    dtype=st.sampled_from(DTYPES),
    layout=st.sampled_from(["plain", "fused", "cache", "shared"]),
    counts=st.tuples(st.integers(1, 3), st.integers(1, 2), st.sampled_from([1, 1, 3, 4])),
    m=st.sampled_from([1, 1, 2, 5, 16, 33, 70, 150]),
    n=st.sampled_from([1, 3, 16, 47, 130, 300, 700]),
    k=st.sampled_from([1, 5, 8, 20, 32, 64, 72]),
    masking=st.sampled_from([None, "causal", "bool", "additive", "lowest"]),
    spans=st.lists(st.booleans(), min_size=4, max_size=4),
    scale=st.sampled_from([None, None, 0.01, 2.0]),
    choice=st.integers(0, 50),
)
def test_random_calls_and_their_gradients(
    dtype, layout, counts, m, n, k, masking, spans, scale, choice
):
    torch.manual_seed(choice)
    batch, kv_heads, group = counts
    heads = kv_heads * group
    inputs = laid_out(layout, dtype, batch, heads, kv_heads, m, n, k)
    grad = torch.randn(batch, heads, m, k).to(dtype)
    shape = [size if spans else 1 for size, spans in zip((batch, heads, m, n), spans, strict=True)]
    mask = None if masking in (None, "causal") else mask_of(masking, shape, dtype)
    options = {"is_causal": masking == "causal", "scale": scale}

    def call():
        return with_gradients(inputs, grad, mask, **options)

    got, ran = with_winners(call, choice)
    assert ran == 2, tuned.stats().bypassed
    wide = [*map(widened, inputs)], grad.double(), widened(mask)
    exact = exactly(lambda: with_gradients(*wide, **options))
    # Where one key outweighs the rest, a gradient is the difference of large and equal terms.
    terms = max(grad.double().norm().item() * k * (scale or k**-0.5), 1)
    for *triple, size in zip(got, stock(call), exact, (1, terms, terms, terms), strict=True):
        assert_as_accurate(*triple, least_size=size if dtype == torch.float32 else size**0.5)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("m", [1, 40])
def test_either_sides_forward_serves_the_others_backward(dtype, m):
    inputs = laid_out("fused", dtype, 2, 4, 2, m, 90, 16)
    grad, mask = torch.randn(2, 4, m, 16).to(dtype), mask_of("additive", (2, 1, m, 90), dtype)
    mask[1, 0, 0] = -math.inf

    def forward():
        return FORWARD(*inputs, attn_mask=mask)

    def backward(outputs):
        return BACKWARD(grad, *inputs, *outputs, 0.0, False, attn_mask=mask)

    (ours, ran), theirs = with_winners(forward), stock(forward)
    assert ran == 1 and not ours[0][1, :, 0].any() and not ours[1][1, :, 0].any()
    assert [each.stride() for each in ours] == [each.stride() for each in theirs]
    torch.testing.assert_close(ours[1], theirs[1], atol=1e-3, rtol=0)
    wanted = stock(lambda: backward(theirs))
    of_theirs, ran = with_winners(lambda: backward(theirs))
    assert ran == 1
    for got in stock(lambda: backward(ours)), of_theirs:
        tolerance = 16 * torch.finfo(dtype).eps
        torch.testing.assert_close(got, wanted, atol=tolerance, rtol=tolerance, check_stride=True)


@pytest.mark.parametrize("m", [1, 70])
@pytest.mark.parametrize("special", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("key", [3, 250], ids=["seen", "hidden"])
@pytest.mark.parametrize("operand", range(5), ids=["query", "key", "value", "grad", "mask"])
def test_infinities_and_nan_give_what_stock_gives(operand, key, special, m):
    inputs = laid_out("plain", torch.float32, 1, 2, 2, m, 400, 16)
    grad, mask = torch.randn(1, 2, m, 16), torch.zeros(1, 2, m, 400)
    mask[..., 100:] = -math.inf
    place = {0: (0, 5), 3: (0, 5), 4: (0, key)}.get(operand, (key, 5))
    (*inputs, grad, mask)[operand][0, 1][place] = special

    def call():
        return with_gradients(inputs, grad, mask)

    got, ran = with_winners(call)
    assert ran + tuned.stats().bypassed["not_finite"] == 2
    torch.testing.assert_close(got, stock(call), equal_nan=True)


@pytest.mark.parametrize("special", [math.nan, math.inf])
@pytest.mark.parametrize("operand", [1, 2])
@pytest.mark.parametrize(
    ("m", "key"), [(1, 1), (3, 399), (70, 69), (70, 70), (300, 310), (400, 399)]
)
def test_so_do_those_in_a_key_that_few_or_no_causal_queries_see(m, key, operand, special):
    inputs = laid_out("plain", torch.float32, 1, 2, 2, m, 400, 16)
    inputs[operand][0, 1, key, 5] = special
    grad = torch.randn(1, 2, m, 16)

    def call():
        return with_gradients(inputs, grad, is_causal=True)

    got, ran = with_winners(call)
    assert ran + tuned.stats().bypassed["not_finite"] == 2
    torch.testing.assert_close(got, stock(call), equal_nan=True)


def test_a_shape_that_always_meets_a_nan_is_seldom_tried_and_comes_back():
    query, key, value = laid_out("plain", torch.float32, 1, 2, 2, 9, 40, 16)
    spoilt = key.index_fill(2, torch.tensor([3]), math.nan)
    with_winners(lambda: attend(query, key, value), first=tuple)
    (miss,) = (miss_of(tally) for tally in tallies() if tally.untuned)
    winner = _native.candidate_names(native_of(miss.problem), 2, [], [])[0]
    # With a margin its bits are free to change, and this speed-up keeps the default out.
    rule = Rule(str(next(keys)), miss.problem, miss.mode, winner, 1e6, best_us=1e6, margin=1.03)
    table.update([rule], {}, reset=True)
    table.apply()

    def is_tuned(key):
        before = tuned.stats().tuned_calls
        attend(query, key, value)
        return tuned.stats().tuned_calls > before

    def calls_until_tuned():
        return next(calls for calls in range(300) if is_tuned(key))

    assert not is_tuned(spoilt) and calls_until_tuned() == 0
    for _ in range(2000):
        attend(query, spoilt, value)
    assert 20 < calls_until_tuned() < 256
    assert not is_tuned(spoilt) and calls_until_tuned() == 0


@pytest.mark.parametrize("m", [1, 70])
def test_a_row_whose_keys_all_have_the_lowest_mask_value_attends_to_them_evenly(m):
    inputs = laid_out("plain", torch.float32, 1, 2, 2, m, 400, 16)
    mask = torch.full((m, 400), torch.finfo(torch.float32).min)
    mask[1:, 300:] = 0
    got, ran = with_winners(lambda: attend(*inputs, mask))
    torch.testing.assert_close(got, stock(lambda: attend(*inputs, mask)))
    torch.testing.assert_close(got[:, :, 0], inputs[2].mean(2))
    assert ran == 1


def test_the_backward_passes_memory_does_not_grow_with_threads_times_keys():
    inputs = laid_out("plain", torch.float32, 1, 8, 1, 1024, 30_000, 16)
    out, logsumexp = FORWARD(*inputs, is_causal=True)
    before, threads = _native.scratch_bytes(), torch.get_num_threads()
    torch.set_num_threads(64)
    try:
        got, ran = with_winners(lambda: BACKWARD(out, *inputs, out, logsumexp, 0, True))
    finally:
        torch.set_num_threads(threads)
    assert ran == 1 and _native.scratch_bytes() - before < 80 << 20
    torch.testing.assert_close(got, stock(lambda: BACKWARD(out, *inputs, out, logsumexp, 0, True)))


def test_a_growing_cache_makes_one_job_and_never_leaves_its_winner():
    query, key, value = laid_out("plain", torch.float32, 1, 6, 2, 1, 2100, 16)

    def step(length):
        return attend(query, key[:, :, :length], value[:, :, :length], enable_gqa=True)

    def generate():
        return torch.cat([step(length) for length in range(1, 2101)])

    got, ran = with_winners(generate, first=lambda: step(7))
    assert (ran, tuned.stats().default_calls, tuned.stats().untuned) == (2100, 1, [])
    torch.testing.assert_close(got, stock(generate))


def test_the_hook_and_python_agree_on_problems_and_buckets():
    def calls():
        for batch, m, n in (1, 1, 1), (2, 1, 77), (3, 2, 2), (5, 33, 64), (1, 64, 65):
            inputs = laid_out("plain", torch.bfloat16, batch, 6, 3, m, n, 24)
            attend(*inputs, is_causal=True, enable_gqa=True)
            for shape in (1, n), (m, 1), (m, n):
                attend(*inputs, torch.zeros(shape), enable_gqa=True)

    with_winners(lambda: None)
    calls()
    misses = [miss_of(tally) for tally in tallies() if tally.untuned]
    assert all(miss.bucket == bucket_of(miss.problem) for miss in misses)
    names = {str(miss.problem) for miss in misses}
    for kind in "causal", "mask keys", "mask queries", "mask full":
        assert f"attention 33x64x24 bfloat16 batch 5 heads 6 kv_heads 3 {kind}" in names


def operands(dtype=torch.float32):
    return torch.linspace(-1, 1, 384).reshape(3, 1, 2, 8, 8).to(dtype).unbind()


@pytest.mark.parametrize(
    ("odd", "reason"),
    [
        (lambda: FORWARD(*operands(), 0.5), "scalars"),
        (lambda: FORWARD(*operands(), 0.0, True, scale=-1.0), "scalars"),
        (lambda: FORWARD(*operands(), scale=math.inf), "scalars"),
        (lambda: FORWARD(*operands(torch.float64)), "dtype"),
        (lambda: FORWARD(*operands(), attn_mask=torch.ones(8, 8).half()), "dtype"),
        (lambda: FORWARD(*operands(), attn_mask=torch.ones(8)), "shape"),
        (lambda: FORWARD(*operands()[:2], torch.ones(1, 2, 8, 4)), "shape"),
        (lambda: FORWARD(*(each[0] for each in operands())), "shape"),
        (lambda: FORWARD(*operands(), attn_mask=torch.eye(8).T), "layout"),
    ],
)
def test_what_is_not_understood_gets_stock_pytorchs_answer_or_error(odd, reason):
    with_winners(lambda: FORWARD(*operands()))
    assert outcome_of(odd) == stock(lambda: outcome_of(odd))
    assert (tuned.stats().bypassed[reason], tuned.stats().tuned_calls) == (1, 1)


def attention_calls():
    return sum(
        each.tuned_calls for each in tallies() if isinstance(each.problem, _native.Attention)
    )


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_multihead_attention_with_padding(dtype):
    layer = torch.nn.MultiheadAttention(64, 4, batch_first=True).to(dtype)
    x, padding = torch.randn(3, 21, 64).to(dtype), torch.arange(21) > torch.tensor([[20], [9], [0]])

    def call(layer=layer, x=x):
        out, _ = layer(x, x, x, key_padding_mask=padding, need_weights=False)
        return out.detach(), *torch.autograd.grad((out * x).sum(), layer.in_proj_weight)

    got, _ = with_winners(call)
    assert attention_calls() == 2
    exact = exactly(lambda: call(copy.deepcopy(layer).double(), x.double()))
    for triple in zip(got, stock(call), exact, strict=True):
        assert_as_accurate(*triple)
