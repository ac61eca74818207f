"""precision="high": who gets it, what it rounds, and what it leaves as stock PyTorch has it."""

import json
import sys

import pytest
import torch
from support.programs import program
from support.winners import forget_winners, give_winners, hooked, stock
from torch.nn import functional

import tuned
from tuned.hook.advice import advice_for
from tuned.hook.rules.table import tallies
from tuned.native.bridge import _native, native_of

pytestmark = [
    pytest.mark.by_fork,
    pytest.mark.usefixtures("built_hook"),
    pytest.mark.skipif("avx2" not in _native.isas(), reason="only x86 has these kernels"),
]


@pytest.fixture
def high():
    torch.manual_seed(0)
    with hooked(precision="high"):
        yield


def coarsely(call):
    """With a kernel in 16-bit integers for each shape that has any."""
    forget_winners()
    call()
    picked = give_winners(lambda names: next(filter(_native.is_coarse, names), "default"))
    assert any(map(_native.is_coarse, picked))
    return call()


def as_tf32(x):
    bits = x.detach().contiguous().view(torch.int32)
    return ((bits + 0x1000) & ~0x1FFF).view(torch.float32).double()


def error(got, exact):
    return ((got.double() - exact).norm() / exact.norm()).item()


def test_a_layer_and_its_gradients_have_less_error_than_tf32(high):
    x, w = torch.randn(200, 500, requires_grad=True), torch.randn(260, 500, requires_grad=True)
    grad = torch.randn(200, 260)

    def step():
        out = functional.linear(x, w)
        return out, *torch.autograd.grad(out, (x, w), grad)

    for got, (a, b) in zip(coarsely(step), [(x, w.T), (grad, w), (grad.T, x)], strict=True):
        exact = a.double() @ b.double()
        assert 1e-5 < error(got, exact) < 0.7 * error(as_tf32(a) @ as_tf32(b), exact)


def test_attention_has_less_error_than_tf32(high):
    q, k, v = torch.randn(3, 1, 4, 150, 64)
    got = coarsely(lambda: functional.scaled_dot_product_attention(q, k, v))
    exact = (q.double() @ k.double().mT / 8).softmax(-1) @ v.double()
    rounded = as_tf32((as_tf32(q) @ as_tf32(k).mT / 8).softmax(-1).float()) @ as_tf32(v)
    assert 1e-5 < error(got, exact) < error(rounded, exact)


@pytest.mark.parametrize(("kernel", "stride"), [(1, 1), (3, 1), (3, 2)])
def test_a_convolution_has_less_error_than_tf32(high, kernel, stride):
    x, w = torch.randn(1, 96, 32, 32), torch.randn(128, 96, kernel, kernel)
    got = coarsely(lambda: functional.conv2d(x, w, stride=stride))
    exact = functional.conv2d(x.double(), w.double(), stride=stride)
    rounded = functional.conv2d(as_tf32(x), as_tf32(w), stride=stride)
    assert 5e-7 < error(got, exact) < 0.7 * error(rounded, exact)


def test_the_input_on_which_the_docs_say_it_is_worse_than_tf32(high):
    x, w = torch.randn(256, 256), torch.randn(256, 256)
    x[:, 0], w[:, 0] = 0, 1e4
    exact = x.double() @ w.double().T
    ours = error(coarsely(lambda: x @ w.T), exact)
    assert 300 < ours / error(as_tf32(x) @ as_tf32(w).T, exact) < 1000


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_special_values_come_out_as_in_stock(high, dtype):
    x, w = torch.randn(128, 256).to(dtype), torch.randn(192, 256).to(dtype)
    x[3], x[5, 7], x[90, 0], w[17, 200], w[20] = 0, torch.inf, torch.nan, -torch.inf, 0
    got, wanted = coarsely(lambda: x @ w.T), stock(lambda: x @ w.T)
    torch.testing.assert_close(got, wanted, atol=0.05, rtol=2e-3, equal_nan=True)
    assert torch.equal(got == 0, wanted == 0)


def test_its_winners_serve_only_calls_that_have_asked(high):
    x, w = torch.randn(128, 256), torch.randn(192, 256)
    rounded = coarsely(lambda: x @ w.T)
    tuned.enable()
    assert torch.equal(x @ w.T, rounded)

    tuned.disable()
    wanted = x @ w.T
    tuned.enable()
    assert torch.equal(x @ w.T, wanted)
    assert not torch.equal(wanted, rounded)

    tuned.enable(precision="high")
    tuned.enable(precision="highest")
    torch.set_float32_matmul_precision("high")
    try:
        assert torch.equal(x @ w.T, stock(lambda: x @ w.T))
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize(
    "problem",
    [tuned.Problem.linear(256, 512, 512), tuned.Problem.attention(256, 256, 64, heads=2)],
    ids=str,
)
def test_a_coarse_kernel_is_no_candidate_unless_asked_for(problem):
    native = native_of(problem)
    native.precision_high = True
    names = _native.candidate_names(native, 2, [], [])
    coarse = list(filter(_native.is_coarse, names))
    assert sorted(map(_native.is_coarse, names[:2])) == [False, True]

    native.precision_high = False
    assert _native.candidate_names(native, 2, [], coarse) == [n for n in names if n not in coarse]


@pytest.mark.parametrize("rows_and_type", [(1, "float32"), (256, "float64"), (256, "int8")])
def test_few_rows_and_other_types_get_only_ordinary_candidates(rows_and_type):
    rows, dtype = rows_and_type
    native = native_of(tuned.Problem.linear(rows, 512, 512, dtype))
    native.precision_high = True
    assert not any(map(_native.is_coarse, _native.candidate_names(native, 2, [], [])))


def test_a_refusal_changes_nothing(high):
    x, w = torch.randn(128, 256), torch.randn(192, 256)
    rounded = coarsely(lambda: x @ w.T)
    with pytest.raises(tuned.BadInput, match="cannot be reproducible"):
        tuned.enable(reproducible=True)
    with pytest.raises(tuned.BadInput, match="'medium': use high"):
        tuned.enable(precision="medium")
    assert torch.equal(x @ w.T, rounded)


@pytest.mark.skipif(_native.isas()[0] == "avx512", reason="it gains nothing without VNNI")
@pytest.mark.parametrize(
    ("rows", "precision", "share", "is_mentioned"),
    [
        (512, "highest", 1, True),
        (512, "highest", 0.1, False),
        (512, "high", 1, False),
        (4, "highest", 1, False),
    ],
)
def test_the_summary_mentions_it_to_a_program_that_would_gain(rows, precision, share, is_mentioned):
    x, w = torch.randn(rows, 1024), torch.randn(1024, 1024)
    with hooked(precision=precision):
        forget_winners()
        while tuned.stats().default_s < 2:
            for _ in range(20):
                x @ w.T
        advice = advice_for(list(tallies()), share)
    assert any("--precision high" in line for line in advice) == is_mentioned


@pytest.mark.slow
def test_the_commands_keep_the_two_precisions_apart(site):
    shape = ("128x192x256", "--threads", 1)
    (coarse,) = site.json("tune", *shape, "--precision", "high")
    verdicts = {c["verdict"] for c in coarse["candidates"] if c["name"].startswith("int16")}
    assert coarse["mode"]["precision_high"]
    assert {"ok"} <= verdicts <= {"ok", "skipped"}
    assert "precision high" in site.run("results").stdout
    assert site.json("explain", *shape, "--precision", "high")[0]["result"]["key"] == coarse["key"]
    assert "precision_high" in site.run("explain", *shape).stdout

    (usual,) = site.json("tune", *shape)
    assert not usual["cached"]
    assert usual["fingerprint"] != coarse["fingerprint"]
    assert not any(c["name"].startswith("int16") for c in usual["candidates"])
    for command in (["tune", *shape], ["run"], ["compare"]):
        program = [] if command[0] == "tune" else ["--", sys.executable, "-c", ""]
        refused = site.run(*command, "--precision", "high", "--reproducible", *program, status=2)
        assert "cannot be reproducible" in refused.stderr


@pytest.mark.slow
def test_run_and_compare_ask_for_it(site):
    command = site.script(program("for _ in range(50): a @ b"))
    site.run("run", "--tune", "--precision", "high", "--", *command)
    assert [result["mode"].get("precision_high") for result in site.json("results")] == [True]

    def tuned_calls(*flags):
        return json.loads(site.run("run", "--json", *flags, "--", *command).stderr)["tuned_calls"]

    assert tuned_calls("--freeze") == 0
    site.run("forget", "--all")
    compared = site.run("compare", "--json", "--rounds", 2, "--precision", "high", "--", *command)
    assert json.loads(compared.stdout)["tuned_calls"] > 0
    assert any(result["mode"].get("precision_high") for result in site.json("results"))
