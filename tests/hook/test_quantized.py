"""The quantized multiplies through the real hook, against stock PyTorch and exact results."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.winners import assert_as_accurate, hooked, outcome_of, stock, with_winners

import tuned
from tuned.operators.gemm.native import INT4_PACKINGS

DTYPES = st.sampled_from([torch.float32, torch.bfloat16, torch.float16])
ROWS = st.one_of(st.integers(1, 5), st.integers(1, 70))
CHOICES = st.integers(0, 40)
INT8, INT4 = torch._weight_int8pack_mm, torch._weight_int4pack_mm_for_cpu


@pytest.fixture(scope="module", autouse=True)
def hook():
    with hooked():
        torch.manual_seed(0)
        yield


def random_bytes(rows, cols, dtype=torch.int8, by_columns=False):
    made = torch.randint(0, 256, (cols, rows + 3) if by_columns else (rows, cols + 3)).to(dtype)
    return made[:, :rows].T if by_columns else made[:, :cols]


def int4_weights(n, k, group, dtype):
    """Packed, their scales and zeros, and the matrix that they stand for."""
    values = torch.randint(0, 16, (n, k), dtype=torch.int32)
    both = (torch.randn(k // group, n, 2) / 8).to(dtype)
    scale, zero = (each.T.repeat_interleave(group, 1) for each in both.double().unbind(2))
    return torch._convert_weight_to_int4pack_for_cpu(values, 1), both, (values - 8) * scale + zero


@settings(max_examples=150)
@given(ROWS, st.integers(1, 150), st.integers(1, 400), st.tuples(*[st.booleans()] * 4), CHOICES)
def test_integers_are_exact(m, n, k, flags, choice):
    is_unsigned, a_transposed, b_transposed, has_out = flags
    a = random_bytes(m, k, torch.uint8 if is_unsigned else torch.int8, a_transposed)
    b = random_bytes(k, n, by_columns=b_transposed)
    if "Error" in stock(lambda: outcome_of(lambda: torch._int_mm(a, b))):
        assert is_unsigned  # which older releases refuse
        return
    out = {"out": torch.empty(m, n, dtype=torch.int32)} if has_out else {}
    got, calls = with_winners(lambda: torch._int_mm(a, b, **out), choice)
    assert calls == 1 and got.dtype == torch.int32 and got.is_contiguous()
    assert torch.equal(got.long(), a.long() @ b.long())


@settings(max_examples=120)
@given(ROWS, st.integers(1, 150), st.integers(1, 25), DTYPES, CHOICES)
def test_int8_weights(m, n, sixteens, dtype, choice):
    k = 16 * sixteens  # stock PyTorch reads past the end of any other row
    x = torch.randn(m, k + 16).to(dtype)[:, :k]
    weight, scales = random_bytes(n, k).contiguous(), (torch.randn(n) / 128).to(dtype)
    got, calls = with_winners(lambda: INT8(x, weight, scales), choice)
    exact = x.double() @ weight.double().T * scales.double()
    assert calls == 1
    assert_as_accurate(got, stock(lambda: INT8(x, weight, scales)), exact)


@settings(max_examples=120)
@given(
    ROWS,
    st.integers(1, 13),
    st.integers(1, 5),
    st.sampled_from([32, 64, 128, 256]),
    DTYPES,
    CHOICES,
)
def test_int4_weights(m, sixteens, groups, group, dtype, choice):
    x = (torch.randn(m, groups * group) + choice % 2).to(dtype)  # as after an activation, or not
    packed, both, weight = int4_weights(16 * sixteens, groups * group, group, dtype)
    got, calls = with_winners(lambda: INT4(x, packed, group, both), choice)
    assert calls == 1
    assert_as_accurate(got, stock(lambda: INT4(x, packed, group, both)), x.double() @ weight.T)


@pytest.mark.parametrize("special", [math.inf, -math.inf, math.nan, 1e37])
@pytest.mark.parametrize("choice", range(4))
def test_int4_weights_treat_special_values_as_pytorch_does(special, choice):
    x = torch.randn(2, 64)
    x[1, 5] = special
    packed, both, weight = int4_weights(128, 64, 32, torch.float32)
    got, _ = with_winners(lambda: INT4(x, packed, 32, both), choice)
    assert_as_accurate(got, stock(lambda: INT4(x, packed, 32, both)), x.double() @ weight.T)


def test_a_changed_weight_is_seen_by_the_next_call():
    x, weight, scales = torch.ones(9, 64), torch.ones(40, 64, dtype=torch.int8), torch.ones(40)
    got, calls = with_winners(lambda: INT8(x, weight, scales))
    weight.numpy()[:] = 2  # which no version counter notices
    assert calls == 1 and (got == 64).all() and (INT8(x, weight, scales) == 128).all()


def test_what_pytorch_refuses_it_still_refuses():
    a, b = random_bytes(4, 64).contiguous(), random_bytes(32, 64).contiguous()
    x, scales = torch.randn(4, 64), torch.ones(32)
    packed, both, _ = int4_weights(32, 64, 32, torch.float32)
    _, calls = with_winners(
        lambda: (torch._int_mm(a, b.T), INT8(x, b, scales), INT4(x, packed, 32, both))
    )
    assert calls == 3
    for call in (
        lambda: torch._int_mm(a, b),
        lambda: torch._int_mm(a, b.T.to(torch.uint8)),
        lambda: torch._int_mm(a.float(), b.T),
        lambda: torch._int_mm(a, b.T, out=torch.empty(4, 32)),
        lambda: torch._int_mm(a, b.T, out=torch.empty(32, 4, dtype=torch.int32).T),
        lambda: torch._int_mm(a, b.T, out=torch.empty(0, dtype=torch.int32)),
        lambda: INT8(x, b, scales[1:]),
        lambda: INT8(x, b, scales.half()),
        lambda: INT8(x.double(), b, scales.double()),
        lambda: INT8(x, b.T.contiguous().T, scales),
        lambda: INT4(x, packed, 16, both),
        lambda: INT4(x, packed, 64, both[:, :, :1]),
        lambda: INT4(x, packed.to(torch.int8), 32, both),
        lambda: INT4(torch.ones(4, 128)[:, :64], packed, 32, both),
    ):
        refusal = stock(lambda: outcome_of(call))  # noqa: B023
        assert outcome_of(call) == refusal and "Error" in refusal
    assert tuned.stats().tuned_calls == 3


IN_ANOTHER_LAYOUT = """
import torch, tuned
from tuned.operators.gemm.native import int4_packing

values, both = torch.randint(0, 16, (208, 256), dtype=torch.int32), torch.rand(4, 208, 2)
packed, x = torch._convert_weight_to_int4pack_for_cpu(values, 1), torch.randn(3, 256)
wanted = torch._weight_int4pack_mm_for_cpu(x, packed, 64, both)
assert tuned.enable()
torch._weight_int4pack_mm_for_cpu(x, packed, 64, both)
assert tuned.wait(60)
got = torch._weight_int4pack_mm_for_cpu(x, packed, 64, both)
torch.testing.assert_close(got, wanted, atol=1e-3, rtol=0)
assert tuned.stats().tuned_calls == 1
print(torch.backends.cpu.get_cpu_capability(), *int4_packing())
"""


@pytest.mark.slow
@pytest.mark.parametrize("capability", ["default", "avx2", "avx512"])
def test_int4_in_each_layout_that_pytorch_has_here(site, capability):
    if capability != "default" and capability not in tuned._native.isas():
        pytest.skip(f"needs {capability}")
    site.env["ATEN_CPU_CAPABILITY"] = capability
    name, block, halves = site.python(IN_ANOTHER_LAYOUT).stdout.split()
    if capability != "default":
        assert (int(block), halves == "True") == INT4_PACKINGS[name]
