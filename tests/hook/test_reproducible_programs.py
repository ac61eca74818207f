"""Whole programs in the reproducible mode, beside a real daemon."""

import json

import pytest
from support.programs import program, use_compiler

from tuned import Problem, Refused
from tuned.native.bridge import _native
from tuned.orders import Tune
from tuned.results import Mode
from tuned.worker.verifier import CpuVerifier

pytestmark = [pytest.mark.slow, pytest.mark.by_fork]

UNCHANGED = """
    import sys, torch
    torch.manual_seed(0)
    x, layer = torch.randn(40, 900), torch.nn.Linear(900, 70)
    threads, rows = map(int, sys.argv[1:])
    torch.set_num_threads(threads)
    print(layer(x[:rows])[0].tolist())
"""
OVERRIDE = """
        import warnings
        library = torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings(action="ignore"):
            library.impl("mm", lambda a, b: (a[:, :, None] * b).sum(1), "CPU")
"""


def test_run_gives_an_unchanged_program_the_same_bits_tuned_or_not(site):
    command = site.script(UNCHANGED)
    first = site.run("run", "--reproducible", "--tune", "--", *command, 1, 40)
    assert {result.mode.reproducible for result in site.client().results()} == {True}
    site.run("export", site.folder / "pinned.json")
    for flags, *sizes in [
        ((), 1, 40),
        ((), 2, 1),
        (("--results", site.folder / "pinned.json"), 1, 33),
    ]:
        done = site.run("run", "--reproducible", "--json", *flags, "--", *command, *sizes)
        assert done.stdout == first.stdout
        assert json.loads(done.stderr.splitlines()[-1])["uncovered_calls"] == 0


def test_bits_stay_through_trials_races_and_the_daemons_end(site):
    source = """
        a, b = torch.randn(3, 700), torch.randn(500, 700).T
        tuned.enable(reproducible=True)
        first = a @ b

        def has_tried():
            assert all(torch.equal(a @ b, first) for _ in range(300))
            return tuned.stats().tuned_calls

        until(has_tried, 200)
        assert tuned.wait(200) and has_tried()
        tuned.Client().stop()
        assert has_tried()
    """
    assert site.python(program(source)).stderr == ""


def test_the_mode_stays_until_it_is_turned_off(site):
    source = """
        def counts():
            before = tuned.stats().uncovered_calls
            a.cfloat() @ b.cfloat()
            return tuned.stats().uncovered_calls > before

        assert tuned.enable(reproducible=True, start_daemon=False) and counts()
        assert tuned.enable() and counts()
        assert tuned.enable(reproducible=False) and not counts()
        assert tuned.enable(reproducible=True) and counts()
        print(tuned.stats())
        tuned.disable()
        assert tuned.enable() and not counts()
    """
    done = site.python(program(source))
    assert "not reproducible: 3 calls" in done.stdout
    assert done.stderr.count("RuntimeWarning") == 1
    assert "aten::mm is not reproducible, because it was left to PyTorch (dtype)" in done.stderr


def test_another_librarys_override_is_counted_and_warned_of(site):
    source = """
        tuned.enable(reproducible=True, start_daemon=False)
        a @ b, a @ b
        assert tuned.stats().uncovered_calls == 2
    """
    said = site.python(program(OVERRIDE + source)).stderr
    assert said.count("RuntimeWarning") == 1 and "(overridden)" in said


def test_one_that_takes_the_hooks_place_is_warned_of_by_the_end(site):
    source = "tuned.enable(reproducible=True, start_daemon=False)" + OVERRIDE
    assert "another library has replaced aten::mm" in site.python(program(source)).stderr


def test_without_a_hook_nothing_runs_on_in_silence(site):
    use_compiler(site, "echo 'error: too old' >&2; exit 1")
    source = """
        assert not tuned.enable()
        try:
            tuned.enable(reproducible=True)
        except tuned.TunedError as error:
            print(error.code, error)
    """
    said = site.python(program(source)).stdout
    assert said.startswith("not_reproducible") and "too old" in said
    command = site.script("try:\n import torch\nfinally:\n print('it ran on')")
    done = site.run("run", "--reproducible", "--", *command, status=1)
    assert done.stdout == "" and "too old" in done.stderr


def test_the_mode_is_part_of_the_fingerprint(site):
    site.use_libraries("none")
    (ordinary,), (ordered,) = (site.json("tune", "4x96x200", *f) for f in ([], ["--reproducible"]))
    assert ordinary["fingerprint"] != ordered["fingerprint"] and not ordered["cached"]
    assert any("blas" in candidate["name"] for candidate in ordinary["candidates"])
    assert not any("blas" in candidate["name"] for candidate in ordered["candidates"])
    assert {candidate["verdict"] for candidate in ordered["candidates"]} <= {"ok", "skipped"}
    assert site.run("results").stdout.count("reproducible") == 1
    assert "the plain kernel" in site.run("explain", "4x96x200", "--reproducible").stdout
    with pytest.raises(Refused, match="backward"):
        site.client().tune(Problem.attention(4, 4, 8, backward=True), reproducible=True)


@pytest.mark.parametrize(("reproducible", "verdict"), [(False, "ok"), (True, "wrong")])
def test_a_right_candidate_with_other_bits_is_rejected(site, reproducible, verdict):
    problem, libraries = Problem.mm(9, 40, 200), {"honest": site.library("none")}
    limits = {"budget_s": 1, "margin": 1.03, "rotation_bytes": 0}
    mode = Mode(1, reproducible=reproducible)
    order = Tune(problem=problem, mode=mode, libraries=libraries, **limits)
    finding = CpuVerifier(_native.Marker(-1)).bench(order, problem, 0).verify("honest")
    assert finding.verdict == verdict
    assert ("bits differ" in finding.detail) == reproducible
