"""A torch that the conformance suite has never seen, made by changing the installed one."""

import warnings
from pathlib import Path

import pytest
import torch
from support.programs import program, use_compiler

from tuned.hook.binary import build, library
from tuned.hook.binary.probe.outcomes import outcome_of
from tuned.hook.binary.probe.samples import Sample, samples_for

pytestmark = pytest.mark.slow

# What registers from under torch/_native counts as PyTorch's own kernel, which ours may replace.
UNSEEN = """
import os, warnings
from importlib.machinery import SourceFileLoader
def exec_module(loader, module, plain=SourceFileLoader.exec_module):
    plain(loader, module)
    if module.__name__ == "torch.version":  # under `run`, the hook is on once torch is imported
        module.git_version = "0" * 40
SourceFileLoader.exec_module = exec_module
import torch
warnings.filterwarnings("ignore", "Warning only once")
def change(name, kernel):
    source = "kept.append(torch.library.Library('aten', 'IMPL'))"
    exec(compile(source, "/torch/_native/changed.py", "exec"))
    kept[-1].impl(name, kernel, "CPU")
def product(a, b):
    if a.dtype != b.dtype:
        raise RuntimeError("mixed types")
    return (a[..., None] * b[..., None, :, :]).sum(-2)
kept = []
"""


@pytest.fixture
def unseen(site, built_hook):
    use_compiler(site, f'until [ "$1" = -o ]; do shift; done; cat \'{built_hook}\' > "$2"')

    def with_changes(changes=""):
        (site.folder / "unseen").mkdir(exist_ok=True)
        (site.folder / "unseen/sitecustomize.py").write_text(UNSEEN + changes)
        site.env["PYTHONPATH"] = str(site.folder / "unseen")

    return with_changes


@pytest.mark.extended
def test_one_that_agrees_is_probed_once_and_hooked_whole(site, unseen):
    unseen()
    done = site.run("build-hook", "--json")
    assert '"left_out":{}' in done.stdout.replace(" ", "") and "Warning" not in done.stderr
    (record,) = (site.folder / "cache").glob("*.probe")
    written = record.stat().st_mtime_ns
    assert site.python(program("assert tuned.enable(start_daemon=False)")).stderr == ""
    assert record.stat().st_mtime_ns == written


def test_overloads_that_differ_or_crash_are_left_to_pytorch_and_the_user_is_told(site, unseen):
    unseen("""
change("mm", lambda a, b: product(a, b).T.contiguous().T)
change("bmm", lambda a, b: product(a, b) + 1)
change("_int_mm", lambda a, b: os.abort())
""")
    source = """
        tuned.enable(start_daemon=False)
        assert (a @ b).stride() == (1, 48) and tuned.stats().default_calls == 0
        torch.addmm(b[0], a, b)
        assert tuned.stats().default_calls == 1
        tuned.enable(reproducible=True)
        a @ b
        assert tuned.stats().uncovered_calls == 1
    """
    said = site.python(program(source)).stderr
    assert "left to PyTorch: aten::" in said and "aten::mm (its strides differ)" in said
    assert "has replaced" not in said
    (built,) = site.json("build-hook")
    assert built["left_out"] == {
        "mm": "its strides differ",
        "bmm": "its values differ",
        "_int_mm": "it ended with SIGABRT",
    }


def test_a_probe_that_cannot_run_leaves_the_program_as_stock(site, unseen):
    unseen("import sys\nsys.modules['tuned.hook.binary.probe.samples'] = None")
    said = site.python(program("assert not tuned.enable(start_daemon=False)")).stderr
    assert "cannot check the hook against this torch" in said and "runs as stock" in said
    assert not list((site.folder / "cache").glob("*.so"))


@pytest.mark.extended
def test_a_library_that_was_copied_without_its_record_is_probed_again(site, unseen):
    unseen('change("bmm", lambda a, b: product(a, b) + 1)')
    (built,) = site.json("build-hook")
    Path(built["path"]).with_suffix(".probe").unlink()
    assert site.json("build-hook")[0]["left_out"] == built["left_out"] != {}


@pytest.mark.extended
def test_a_hook_that_is_built_beside_the_program_is_probed_too(site, unseen):
    unseen('change("bmm", lambda a, b: product(a, b) + 1)')
    source = "until(lambda: (a @ b).any() and tuned.stats().default_calls, 100)"
    done = site.run("run", "--", *site.script(program(source)))
    assert "beside the program" in done.stderr and "aten::bmm (its values differ)" in done.stderr


@pytest.mark.filterwarnings("ignore")
def test_every_overload_has_samples_that_run():
    for name in library.overloads(build.load()):
        outcomes = [outcome_of(sample) for sample in samples_for(name)]
        assert sum(not each.error for each in outcomes) >= 10, name


@pytest.mark.parametrize(
    ("changed", "difference"),
    [
        (lambda x: x + 0, None),
        (lambda x: x + 0.01, "its values differ"),
        (lambda x: x.add_(1) - 1, "its values differ"),
        (lambda x: x, "its aliases differ"),
        (lambda x: x.double(), "its types differ"),
        (lambda x: x[:1] + 0, "its sizes differ"),
        (lambda x: x[9], "its errors differ"),
        (lambda x: x + len([warnings.warn("new", stacklevel=1)]) - 1, "its warnings differ"),
    ],
)
def test_each_kind_of_difference_is_seen(changed, difference):
    stock, ours = (Sample(call, lambda: [torch.eye(3)]) for call in (torch.clone, changed))
    assert outcome_of(ours).difference_from(outcome_of(stock)) == difference
