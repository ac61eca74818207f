"""The native tuner, in this process."""

import glob
import threading
import time

import pytest
from hypothesis import given, settings
from support.views import problems

from tuned import Problem
from tuned.native.bridge import _native, libraries_of, native_of
from tuned.orders import Tune
from tuned.results import Candidate, Mode
from tuned.worker.cpu import CpuTuner
from tuned.worker.stock import Stock

OPENBLAS = glob.glob("/usr/lib/*/libopenblas.so.0")  # noqa: PTH207


def order(problem, libraries=None, threads=2, **more):
    more = {"budget_s": 0.5, "margin": 1.03, "rotation_bytes": 2**20} | more
    return Tune(problem=problem, mode=Mode(threads), libraries=libraries or {}, **more)


def tuner():
    return CpuTuner(_native.Marker(-1))


def verdicts(problem, libraries, names, threads=2):
    bench = tuner().bench(order(problem, libraries, threads), problem, 0)
    findings = {name: bench.verify(name) for name in names}
    return {name: (finding.verdict, finding.detail) for name, finding in findings.items()}


@settings(max_examples=60)
@given(problems())
def test_every_candidate_passes_on_every_view(problem):
    libraries = dict(zip(["openblas"], OPENBLAS, strict=False))
    names = _native.candidate_names(native_of(problem), 1, libraries_of(libraries), [], True)
    found = verdicts(problem, libraries, names, threads=1)
    assert {n: v for n, v in found.items() if v[0] not in ("ok", "unsupported")} == {}
    assert found[names[0]][0] == "ok"


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [
        ("none", "ok"),
        ("no_symbol", "unsupported"),
        *((f, "wrong") for f in ("unwritten", "ignore_beta", "ignore_alpha", "read_output")),
        *((f, "wrong") for f in ("one_element", "low_precision", "modify_input")),
        *((f"{a}_{b}", "out_of_bounds") for a in ("read", "write") for b in ("after", "before")),
        ("write_padding", "out_of_bounds"),
    ],
)
@pytest.mark.parametrize("sizes", [(5, 7, 9), (130, 200, 101)], ids=["whole", "projected"])
def test_verification_finds_each_fault_and_blames_no_other(site, fault, verdict, sizes):
    problem = Problem.linear(*sizes, out_strides=(sizes[1] + 3, 1))
    libraries = {"faulty": site.library(fault), "honest": site.library("none", "honest")}
    found = verdicts(problem, libraries, libraries)
    assert (found["faulty"][0], found["honest"][0]) == (verdict, "ok"), found
    assert _native.live_bytes() == 0


@pytest.mark.parametrize("fault", ["read_after", "write_before"])
def test_converted_copies_are_guarded_too(site, fault):
    found = verdicts(Problem.mm(5, 7, 9, "bf16"), {"faulty": site.library(fault)}, ["faulty"])
    assert found["faulty"][0] == "out_of_bounds"


@pytest.mark.skipif(not OPENBLAS, reason="needs Debian's libopenblas0")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"])
def test_openblas_is_a_candidate(dtype):
    result = tuner().tune(
        order(Problem.linear(9, 130, 70, dtype), {"ob": OPENBLAS[0]}, budget_s=20)
    )
    assert [c.verdict for c in result.candidates if c.name == "ob"] == ["ok"]


@pytest.mark.parametrize("sizes", [(0, 5, 7), (5, 0, 7), (5, 7, 0), (1, 1, 1)])
def test_sizes_of_zero_and_one(sizes):
    result = tuner().tune(order(Problem.mm(*sizes, bias=True)))
    assert result.speedup >= 1
    assert {c.verdict for c in result.candidates} <= {"ok", "unsupported", "skipped"}


def test_a_spent_budget_skips_all_but_the_first():
    result = tuner().tune(order(Problem.linear(8, 256, 256), budget_s=1e-6))
    assert [c.verdict for c in result.candidates[:3]] == ["ok", "ok", "skipped"]
    assert result.winner in ("default", result.candidates[1].name)


def test_an_unreachable_margin_keeps_the_default():
    result = tuner().tune(order(Problem.linear(4, 256, 256), margin=1000))
    assert (result.winner, result.speedup, result.best_us) == ("default", 1, result.default_us)


def test_an_excluded_candidate_never_runs(site):
    banned = Candidate("faulty", "quarantined")
    job = order(Problem.mm(4, 4, 4), {"faulty": site.library("abort")}, excluded=[banned])
    assert [c for c in tuner().tune(job).candidates if c.name == "faulty"] == [banned]


def test_memory_returns_to_zero_after_an_error(monkeypatch):
    held = []

    def fail(*_):
        held.append(_native.live_bytes())
        raise RuntimeError("no baseline")

    monkeypatch.setattr(Stock, "bind", fail)
    with pytest.raises(RuntimeError, match="no baseline"):
        tuner().tune(order(Problem.linear(8, 64, 64)))
    assert held[0] > 2**20
    assert _native.live_bytes() == 0


@pytest.mark.parametrize(("rotation", "copies"), [(0, 1), (2**20, 32)])
def test_only_inputs_rotate_through_the_size_asked_for(monkeypatch, rotation, copies):
    bound, bind = [], Stock.bind
    monkeypatch.setattr(Stock, "bind", lambda _, *a: bound.append(a[1]) or bind(*a))
    problem = Problem.mm(64, 64, 65)
    tuner().bench(order(problem), problem, rotation).time("default")
    assert bound == [copies]


def test_the_gil_is_released_while_a_kernel_runs(site):
    thread = threading.Thread(
        target=verdicts, args=(Problem.mm(2, 2, 2), {"slow": site.library("slow")}, ["slow"])
    )
    thread.start()
    turns = 0
    while thread.is_alive():
        turns += 1
        time.sleep(0.001)
    assert turns > 30
