"""`run --tune`, `export` and `run --results` say what they have and have not done."""

import json
import os
import sys

import pytest
from support.programs import program, use_compiler
from support.site import new_site

pytestmark = [pytest.mark.slow, pytest.mark.by_fork]

MULTIPLY = """
    import sys, torch
    torch.set_num_threads(int(sys.argv[1]))
    torch.backends.mkldnn.enabled = False
    for rows in (48, 48, *map(int, sys.argv[2:])):
        torch.ones(rows, 96).half() @ torch.ones(96, 80).half()
"""


@pytest.fixture(scope="module")
def pinned():
    """A site with results.json, which has a winner for 48 rows on one thread."""
    with new_site(by_fork=True) as made:
        made.python(program("tuned.enable(); is_tuned(); assert tuned.wait(200)"))
        made.run("export", made.folder / "results.json")
        made.client().stop()
        made.env["GEMM_TUNED_CACHE_DIR"] = str(made.folder)
        yield made


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ([sys.executable, "-S", "-c", "pass"], "without -S"),
        (["true"], "started no Python"),
        ([sys.executable, "-c", "pass"], "imported torch"),
    ],
)
def test_tune_fails_with_the_cause_if_the_hook_was_never_loaded(site, command, cause):
    assert cause in site.run("run", "--tune", "--quiet", "--", *command, status=1).stderr
    assert site.health() is None


def test_tune_fails_for_a_python_that_lacks_gemm_tuned(site):
    site.script("", "torch.py")
    command = site.script("import sys; sys.modules['tuned'] = None; import torch")
    said = site.run("run", "--tune", "--", *command, status=1).stderr
    assert "error: --tune could not do its work: the hook cannot be used from" in said


def test_tune_waits_for_the_hooks_build_and_fails_with_it(site):
    use_compiler(site, "sleep 1; echo 'error: too old' >&2; exit 1")
    said = site.run("run", "--tune", "--", *site.script(MULTIPLY), 1, status=1).stderr
    assert "the hook could not be loaded" in said and "too old" in said.splitlines()[-1]


def test_on_a_busy_machine_tune_says_that_results_are_provisional(site):
    site.configure(tuning={"budget_s": 0.1})
    site.serve()
    spin = [sys.executable, "-c", "import time\nwhile time.process_time() < 200: pass"]
    threads = len(os.sched_getaffinity(0))
    spinners = [site.start(spin) for _ in range(threads)]
    # Calls that outlast a time slice, so that the race's samples are disturbed.
    command = site.script(f"""
        import os, torch
        torch.set_num_threads({threads})
        child = os.fork()  # two processes with one shape
        torch.ones(256, 1024) @ torch.ones(1024, 1024)
        if child:
            os.wait()
    """)
    said = site.run("run", "--tune", "--json", "--", *command).stderr
    for spinner in spinners:
        spinner.kill()
    assert "1 shape got only a provisional result" in said and "more shape" not in said
    assert json.loads(said.splitlines()[-1])["default_calls"] == 2


def test_an_export_of_nothing_fails_and_leaves_the_old_file(site):
    file = site.folder / "results.json"
    file.write_text("old")
    for arguments in ([file], [], [file, "--format", "tunableop-untuned"]):
        done = site.run("export", *arguments, status=1)
        assert "nothing was written" in done.stderr and done.stdout == ""
    assert file.read_text() == "old"


def test_a_pinned_file_for_another_thread_count_says_so_with_the_remedy(pinned):
    file, command = pinned.folder / "results.json", pinned.script(MULTIPLY)
    warning, summary = pinned.run("run", "--results", file, "--", *command, 2).stderr.split(
        "hit rate"
    )
    for said in (warning, summary):
        assert said.count("is for threads=1") == 1 and "calls with threads=2" in said
        assert "OMP_NUM_THREADS=1" in said and "run --tune" in said
    assert "still to come" not in summary and "yet" not in summary


def test_a_pinned_run_that_fits_promises_nothing_and_claims_no_measurement(pinned):
    file, command = pinned.folder / "results.json", pinned.script(MULTIPLY)
    said = pinned.run("run", "--results", file, "--", *command, 1, 9).stderr
    assert "hit rate 67%" in said and "time saved: not measured" in said
    assert "not in the pinned file: 1 shape" in said
    assert not any(words in said for words in ("still to come", "yet", "Warning", "threads"))


def test_a_service_hears_of_other_settings_while_it_runs(pinned):
    source = f"""
        import warnings
        heard = []
        warnings.showwarning = lambda message, *_: heard.append(str(message))
        tuned.enable(results={str(pinned.folder / "results.json")!r})
        torch.backends.mkldnn.enabled = True
        a @ b
        (warning,) = until(lambda: heard)
        assert "is for onednn=False" in warning and "calls with onednn=True" in warning
        stats = tuned.stats()
        assert (stats.pinned, stats.to_come_s, len(stats.unfit)) == (True, 0, 1)
    """
    pinned.python(program(source))


def test_a_pinned_winner_that_fails_verification_is_not_dropped_in_silence(pinned):
    exported, file = json.loads((pinned.folder / "results.json").read_text()), pinned.folder / "bad"
    exported["bundles"][0]["results"][0]["winner"] = "no_such_kernel"
    file.write_text(json.dumps(exported))
    said = pinned.python(program(f"tuned.enable(results={str(file)!r}); assert not is_tuned()"))
    assert "1 result that could not be verified here" in said.stderr
