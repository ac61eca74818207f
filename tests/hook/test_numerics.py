"""The real hook in this process, with winners set by hand so that tuned kernels surely run."""

import copy
import ctypes
import functools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.views import problems
from support.winners import assert_as_accurate, hooked, keys, outcome_of, stock, with_winners
from torch.utils.checkpoint import checkpoint

import tuned
from tuned.buckets import bucket_of
from tuned.hook.rules.table import miss_of, table, tallies
from tuned.native.bridge import _native, native_of
from tuned.problem import Sizes
from tuned.protocol import Rule
from tuned.results import Mode, Span

DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.float64]


@pytest.fixture(scope="module", autouse=True)
def hook():
    with hooked():
        yield


@pytest.mark.slow
@settings(max_examples=250)
@given(
    problems(least=1, most=40),
    st.sampled_from(["new", "out", "in place"]),
    st.sampled_from([(1, 1), (0.5, 0), (-2, 0.25)]),
    st.sampled_from([0.0, 0.0, float("nan"), float("inf")]),
    st.integers(0, 50),
)
def test_random_views_scalars_and_special_values(problem, form, scalars, special, choice):
    def call(dtype):
        torch.manual_seed(choice)
        narrow = getattr(torch, problem.dtype)
        a, b, out = (
            torch.randn(view.extent).to(narrow).to(dtype).as_strided(*view)
            for view in problem.views
        )
        alpha, beta = scalars
        addend = out if form == "in place" else torch.randn(problem.n).to(narrow).to(dtype)
        a[0, -1, -1] = special
        if beta == 0:
            addend.fill_(float("nan"))
        if problem.batch == 1:
            a, b, out, addend = a[0], b[0], out[0], addend.squeeze(0) if addend is out else addend
        name = "addmm" if problem.batch == 1 else "baddbmm"
        if form == "in place":
            return getattr(addend, f"{name}_")(a, b, alpha=alpha, beta=beta)
        target = {"out": out} if form == "out" else {}
        if problem.bias:
            return getattr(torch, name)(addend, a, b, alpha=alpha, beta=beta, **target)
        return (torch.mm if problem.batch == 1 else torch.bmm)(a, b, **target)

    dtype = getattr(torch, problem.dtype)
    got, ran = with_winners(lambda: call(dtype), choice)
    assert_as_accurate(got, stock(lambda: call(dtype)), stock(lambda: call(torch.float64)))
    passed_on = sum(tuned.stats().bypassed[reason] for reason in ("layout", "overlap"))
    assert (ran, passed_on) in ((1, 0), (0, 2))


def test_a_long_sum_is_as_accurate_as_a_blocked_one():
    torch.manual_seed(0)
    x, w = torch.randn(48, 4096), torch.randn(4096, 64)
    problem, mode = tuned.Problem.mm(48, 64, 4096), Mode(torch.get_num_threads())
    table.update([Rule("deep", problem, mode, "packed2_24x1024x4096_b512_p1_n", 2)], {}, reset=True)
    table.apply()
    _native.reset_counts()
    exact = x.double() @ w.double()
    # One running sum of 4,096 terms would be off by 1.1e-6.
    assert (x @ w - exact).norm() / exact.norm() < 3.5e-7
    assert tuned.stats().tuned_calls == 1


def transformer():
    torch.manual_seed(0)
    return torch.nn.TransformerEncoderLayer(64, 4, 128, dropout=0, batch_first=True)


@pytest.mark.parametrize("dtype", DTYPES[:3], ids=str)
def test_a_models_outputs_and_gradients(dtype):
    model, x = transformer().to(dtype), torch.randn(3, 11, 64).to(dtype)

    def call(model=model, x=x):
        out = model(x)
        gradients = torch.autograd.grad((out * x).sum(), list(model.parameters()))
        return out.detach(), torch.cat([gradient.flatten() for gradient in gradients])

    got, ran = with_winners(call)
    exact = stock(lambda: call(copy.deepcopy(model).double(), x.double()))
    for triple in zip(got, stock(call), exact, strict=True):
        assert_as_accurate(*triple)
    assert ran >= 11


@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_an_encoder_layers_fast_path_runs_tuned_kernels_throughout(activation):
    layer = torch.nn.TransformerEncoderLayer(64, 4, 96, activation=activation, batch_first=True)
    call = torch.no_grad()(functools.partial(layer.eval(), torch.randn(3, 11, 64)))
    with torch.profiler.profile() as profile:
        wanted = stock(call)
    assert "aten::_addmm_activation" in {event.name for event in profile.events()}
    got, ran = with_winners(call)
    torch.testing.assert_close(got, wanted)
    assert ran == 6  # two for the attention, and four layers of weights
    wrong = functools.partial(torch._addmm_activation, torch.ones(3), *torch.ones(2, 3, 4))
    assert outcome_of(wrong) == stock(lambda: outcome_of(wrong))


@pytest.mark.slow
def test_torch_compiles_external_calls(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    layer, x = torch.nn.Linear(32, 48), torch.randn(5, 32)
    compiled = torch.compile(layer)
    with torch.no_grad():
        got, ran = with_winners(lambda: compiled(x))
        torch.testing.assert_close(got, stock(lambda: layer(x)))
    assert ran == 1


def square():
    return torch.arange(16.0).reshape(4, 4)


def aliased():
    a = square()
    return torch.mm(a, square(), out=a)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("odd", "reason"),
    [
        (lambda: torch.mm(square(), square()[:3]), "shape"),
        (lambda: torch.mm(square(), square()[0]), "shape"),
        (lambda: torch.mm(square(), square(), out=torch.empty(2, 2)), "shape"),
        (lambda: torch.addmm(torch.ones(3), square(), square()), "shape"),
        (lambda: torch.ones(4).addmm_(square(), square()), "shape"),
        (lambda: torch.mm(square()[:, :0], square()[:0]), "shape"),
        (lambda: torch.mm(square(), square().double()), "dtype"),
        (lambda: torch.mm(square().long(), square().long()), "dtype"),
        (lambda: torch.mm(square(), square(), out=torch.empty(4).expand(4, 4)), "layout"),
        (lambda: torch.addmm(square(), square() / 0, square(), alpha=0), "scalars"),
        (lambda: torch.addmm(square(), square(), square(), alpha=1j), "scalars"),
        (lambda: torch.addmm(square(), square(), square(), beta=1e300), "scalars"),
        (aliased, "overlap"),
    ],
)
def test_what_is_not_understood_gets_stock_pytorchs_answer_or_error(odd, reason):
    with_winners(lambda: (square() @ square(), torch.addmm(square(), square(), square())))
    assert outcome_of(odd) == stock(lambda: outcome_of(odd))
    assert (tuned.stats().bypassed[reason], tuned.stats().tuned_calls) == (1, 2)


def test_varying_sizes_fall_into_few_buckets():
    weights = torch.ones(24, 16)

    def generate():
        for length in range(1, 700):
            torch.ones(length, 16) @ weights.T
            torch.ones(3, 1, 8) @ torch.ones(3, 8, length)
            torch.ones(1, 8) @ torch.ones(8, length)

    with_winners(lambda: None)
    generate()
    assert 30 <= len(tuned.stats().untuned) <= 45
    assert with_winners(generate)[1] == 3 * 699


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_recomputes_with_the_kernels_of_its_forward_pass(reentrant):
    x, w, tuned_inside = torch.randn(4, 300, requires_grad=True), torch.randn(64, 300), []

    def block(x):
        before = tuned.stats().tuned_calls
        y = x @ w.T
        tuned_inside.append(tuned.stats().tuned_calls > before)
        return y.sin()

    def forward():
        return checkpoint(block, x, use_reentrant=reentrant).sum()

    table.update([], {}, reset=True)
    table.apply()
    untuned = forward()
    with_winners(lambda: x.detach() @ w.T)
    later = forward()
    table.update([], {}, reset=True)
    table.apply()
    revoked = forward()
    with_winners(lambda: x.detach() @ w.T)
    for loss in (untuned, later, revoked):
        loss.backward()
    assert tuned_inside == [False, True, False] * 2
    block(x)
    assert tuned_inside[-1]


@pytest.mark.parametrize("held_by", ["checkpoint", "deterministic algorithms"])
def test_a_revoked_winner_of_a_wide_bucket_still_serves_calls_whose_bits_must_stay(held_by):
    k = 5000 if held_by == "checkpoint" else 9000  # a bucket keeps its deterministic rules for good
    x, w = torch.randn(3, k, requires_grad=True), torch.randn(70, k)
    with_winners(lambda: None)
    x.detach() @ w.T
    (miss,) = (miss_of(tally) for tally in tallies() if tally.untuned)
    wide = bucket_of(miss.problem, wide=True)
    winner = _native.candidate_names(native_of(miss.problem), 2, [], [])[0]
    table.update([Rule(str(next(keys)), miss.problem, miss.mode, winner, 2, wide, wide)], {}, True)
    table.apply()

    torch.use_deterministic_algorithms(held_by != "checkpoint")
    try:
        loss = checkpoint(lambda x: (x @ w.T).sin(), x, use_reentrant=False).sum()
        table.update([], {}, reset=True)
        table.apply()
        loss.backward() if held_by == "checkpoint" else x.detach() @ w.T
    finally:
        torch.use_deterministic_algorithms(False)
    assert tuned.stats().tuned_calls == 2


def bytes_on_the_heap():
    mallinfo = ctypes.CDLL(None).mallinfo
    mallinfo.restype = type("Info", (ctypes.Structure,), {"_fields_": [("all", ctypes.c_int * 10)]})
    return mallinfo().all[7]  # uordblks


def test_calls_that_pass_over_a_winner_to_stay_deterministic_allocate_nothing():
    x, w = torch.ones(2, 3, dtype=torch.float64), torch.ones(3, 1100, dtype=torch.float64)

    def deterministically(calls):
        torch._C._set_deterministic_algorithms(True)  # the public one takes seconds to import
        try:
            for _ in range(calls):
                x @ w
        finally:
            torch._C._set_deterministic_algorithms(False)

    assert with_winners(lambda: x @ w, first=lambda: deterministically(1))[1] == 1
    before = bytes_on_the_heap()
    deterministically(50_000)
    assert bytes_on_the_heap() - before < 100_000
    assert tuned.stats().tuned_calls == 1


def test_flushing_denormals_reaches_every_thread():
    x, w = torch.full((8, 512), 2.0**-70), torch.full((1024, 512), 2.0**-70)
    kept, calls = with_winners(lambda: x @ w.T)
    torch.set_flush_denormal(True)
    try:
        flushed = x @ w.T
    finally:
        torch.set_flush_denormal(False)
    assert calls == 1 and kept.all() and not flushed.any() and (x @ w.T).all()


def test_a_users_library_runs_only_as_it_was_verified_and_loaded(site):
    libraries = {"cblas:libnone.so": site.library("none")}
    x, w = torch.ones(8, 48), torch.ones(24, 16)

    def tuned_calls(*lefts):
        mode, problem = Mode(torch.get_num_threads()), tuned.Problem.mm(6, 16, 24)
        bucket = Span(Sizes(1, 5, 16, 24), Sizes(1, 8, 16, 24))
        rule = Rule(str(next(keys)), problem, mode, "cblas:libnone.so", 2, bucket, bucket)
        table.update([rule], libraries, reset=True)
        table.apply()
        _native.reset_counts()
        assert all((left @ w == 24).all() for left in lefts)
        return tuned.stats().tuned_calls

    assert tuned_calls(x[:6, :24].contiguous()) == 1
    assert tuned_calls(x[:7, :24].contiguous(), x[:6, :24]) == 0
    site.library("slow", name="none")
    assert tuned_calls(x[:6, :24].contiguous()) == 0
