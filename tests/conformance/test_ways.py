"""Every way of running a model, with our kernels forced to run, against stock PyTorch."""

import contextlib
import os
import random
import re
import shutil
import subprocess
import sys

import pytest
import torch
from conformance.hook import OVERLOADS, bypassed, watching
from conformance.models import random_input
from conformance.ways import WAYS
from support.site import ROOT
from support.winners import give_winners, hooked, ours_among

import tuned

# Of an output's largest element, in units of the type's epsilon.
TOLERANCE = {torch.float32: 128, torch.bfloat16: 4, torch.float16: 4}


def assert_agree(got, stock, precision):
    assert len(got) == len(stock)
    for place, (ours, theirs) in enumerate(zip(got, stock, strict=True)):
        allowed = TOLERANCE[precision] * torch.finfo(precision).eps * theirs.abs().max().item()
        torch.testing.assert_close(
            *(ours.detach(), theirs.detach()),
            rtol=0,
            atol=allowed if theirs.is_floating_point() else 0,
            msg=lambda said, place=place: f"output {place}: {said}",
        )


def run(way, folder):
    """Makes the way's function on one input, and calls it on another. TorchScript changes its graph
    after the first call."""
    folder.mkdir()
    function = way.make(way.model(), random_input(0), folder)
    return function, [list(function(random_input(1))) for _ in range(3)]


def rehearse(way, folder):
    """Has the hook learn the shapes. Returns the overloads in whose calls it found one."""
    reached = set()

    @contextlib.contextmanager
    def note(overload, args, kwargs):
        before = bypassed()["untuned"]
        yield
        if bypassed()["untuned"] > before:
            reached.add(overload)

    with watching(note):
        run(way, folder)
    return reached


@pytest.fixture
def inductors_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    monkeypatch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "1")
    return tmp_path / "inductor"


def parameter_of(name, way):
    marks = [pytest.mark.slow] * bool(way.load) + [pytest.mark.extended] * way.is_extended
    if name.startswith("jit.") and not hasattr(torch.jit, "trace"):
        marks.append(pytest.mark.skip("this torch has removed TorchScript"))
    return pytest.param(name, marks=marks)


@pytest.mark.timeout(900)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [parameter_of(*each) for each in WAYS.items()])
def test_a_way_of_running(name, tmp_path, inductors_cache):
    way, draw, folder = WAYS[name], random.Random(name), tmp_path / "forced"
    with hooked():
        reached = rehearse(way, tmp_path / "rehearsal")
        for graphs in ("fxgraph", "aotautograd"):  # the C++ kernels may stay: they hold no values
            shutil.rmtree(inductors_cache / graphs, ignore_errors=True)
        give_winners(lambda names: draw.choice(ours_among(names)))
        before = bypassed()
        function, answers = run(way, folder)
        passed_on, tuned_calls = bypassed() - before, tuned.stats().tuned_calls

    # So each call that found a shape in the rehearsal has now run on a winner.
    assert set(passed_on) <= {"shape", "layout"} and tuned_calls >= len(reached)
    # What was saved is held against the model itself further down.
    stock = list(function(random_input(1))) if way.load else run(way, tmp_path / "stock")[1][-1]
    for got in answers:
        assert_agree(got, stock, way.precision)
    assert [each.stride() for each in answers[-1]] == [each.stride() for each in stock]

    if way.load:
        command = [sys.executable, "-m", "conformance.without_us", name, folder]
        env = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
        done = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert_agree(*torch.load(folder / "answers"), way.precision)
    assert reached >= {each for each in OVERLOADS if not re.fullmatch(way.unreached, each)}
