"""mv, addmv and the grouped multiply through the real hook, against stock PyTorch and float64."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.winners import assert_as_accurate, hooked, outcome_of, stock, with_winners

import tuned

DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.float64]
CALLS = {
    "mv": lambda c, a, x: torch.mv(a, x),
    "matmul": lambda c, a, x: a @ x,
    "from the left": lambda c, a, x: x @ a.T,
    "addmv": lambda c, a, x: torch.addmv(c, a, x),
    "scaled": lambda c, a, x: torch.addmv(c, a, x, beta=-0.5, alpha=2),
    "one addend": lambda c, a, x: torch.addmv(c[0], a, x),
    "beta 0": lambda c, a, x: torch.addmv(c * math.nan, a, x, beta=0),
    "in place": lambda c, a, x: c.clone().addmv_(a, x),
    "out": lambda c, a, x: torch.addmv(c, a, x, out=c.new_empty(2 * len(c))[::2]),
}


@pytest.fixture(scope="module", autouse=True)
def hook():
    with hooked():
        torch.manual_seed(0)
        yield


@settings(max_examples=200)
@given(
    st.sampled_from(sorted(CALLS)),
    st.tuples(st.integers(1, 300), st.integers(1, 300)),
    st.sampled_from(DTYPES),
    st.tuples(st.booleans(), st.integers(1, 2)),
    st.integers(0, 40),
)
def test_both_ways_round(name, sizes, dtype, layout, choice):
    (m, k), (by_columns, step), call = sizes, layout, CALLS[name]
    a = torch.randn(k, m).to(dtype).T if by_columns else torch.randn(m, k).to(dtype)
    inputs = torch.randn(m * step).to(dtype)[::step], a, torch.randn(k * step).to(dtype)[::step]
    got, calls = with_winners(lambda: call(*inputs), choice)
    exact = stock(lambda: call(*(each.double() for each in inputs)))
    assert calls == 1
    assert_as_accurate(got, stock(lambda: call(*inputs)), exact, least_size=math.sqrt(k))


def test_it_is_tuned_apart_from_a_multiply_with_one_column():
    a, x = torch.randn(40, 30), torch.randn(30)
    _, calls = with_winners(lambda: a @ x, first=lambda: a @ x[:, None])
    assert calls == 0
    assert tuned.Problem.mv(40, 30) in [each.problem for each in tuned.stats().untuned]


def test_errors_and_overlaps_are_left_to_pytorch():
    a, x = torch.randn(8, 8), torch.randn(8)
    with_winners(lambda: (a @ x, torch.addmv(x, a, x)))

    def over_its_input():
        copy = x.clone()
        return torch.addmv(x, a, copy, out=copy)

    for call in (
        lambda: torch.mv(a, x[1:]),
        lambda: torch.mv(a, x.double()),
        lambda: torch.addmv(x[:2], a, x),
        lambda: torch.addmv(x[None], a, x),
        lambda: torch.ones(1).addmv_(a, x),
        lambda: torch.addmv(x, a, x, out=torch.empty(0)),
        lambda: torch.addmv(x, a, x, out=torch.empty(1).expand(8)),
        over_its_input,
    ):
        assert outcome_of(call) == stock(lambda: outcome_of(call))  # noqa: B023
    assert tuned.stats().tuned_calls == 2


@pytest.mark.parametrize("dtype", DTYPES[:3])
@pytest.mark.parametrize("by_columns", [False, True])
def test_each_expert_of_a_grouped_multiply_gets_its_buckets_winner(dtype, by_columns):
    counts = [3, 0, 1, 20, 4]
    x = torch.randn(sum(counts), 64).to(dtype)
    experts = (
        torch.randn(5, 48, 64).to(dtype).mT if by_columns else torch.randn(5, 64, 48).to(dtype)
    )
    ends = torch.tensor(counts).cumsum(0).int()
    got, calls = with_winners(lambda: torch._grouped_mm(x, experts, ends))
    parts = zip(x.double().split(counts), experts.double(), strict=True)
    exact = stock(lambda: torch.cat([rows @ expert for rows, expert in parts]))
    assert calls == 4
    assert_as_accurate(got, stock(lambda: torch._grouped_mm(x, experts, ends)), exact)
