"""GEMM_TUNED_ENABLE, `doctor`, and `run`'s flags for a deployment."""

import json
import os
import subprocess

import pytest
from support.programs import program, use_compiler
from support.site import COMMAND, new_site, until

pytestmark = pytest.mark.slow

OURS_LOADED = "import sys, torch; print([name for name in sys.modules if name[:5] == 'tuned'])"


@pytest.fixture(scope="module")
def for_two_counts(built_hook):
    with new_site(by_fork=True) as made:
        command = made.script(program("is_tuned()"))
        made.run("run", "--tune", "--threads", "1, 3", "--", *command)
        made.run("export", made.folder / "file")
        made.client().stop()
        yield made


@pytest.mark.parametrize(("value", "words"), [("", ""), ("0", ""), ("ture", "neither 1 nor 0")])
def test_unless_it_is_enabled_nothing_of_the_package_is_imported(site, value, words):
    site.script("", "torch.py")
    site.env["GEMM_TUNED_ENABLE"] = value
    done = site.python(OURS_LOADED)
    assert done.stdout == "[]\n" and words in done.stderr and bool(done.stderr) == bool(words)


def test_a_script_named_tuned_is_not_run_by_the_import_of_torch(site):
    site.script("", "torch.py"), site.script("print('ran')", "tuned.py")
    site.env["GEMM_TUNED_ENABLE"] = "1"
    assert "ran" not in site.python("import torch").stdout


def test_the_daemon_and_its_workers_are_never_hooked(site, built_hook):
    site.env["GEMM_TUNED_ENABLE"] = "1"
    site.serve()
    site.run("tune", "4x64x32")
    assert site.client().programs().programs == []


def test_exec_leaves_no_parent(site, built_hook):
    source = "is_tuned(); print(os.getpid(), tuned.stats().default_calls); sys.exit(7)"
    command = [*COMMAND, "run", "--exec", "--", *site.script(program(source))]
    process = site.start(command, stdout=subprocess.PIPE)
    assert (process.stdout.read(), process.wait()) == (f"{process.pid} 1\n", 7)
    assert "cannot run" in site.run("run", "--exec", "--", "/no/such", status=127).stderr


@pytest.mark.by_fork
@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--exec --tune", "leave out"),
        ("--exec --json", "leave out"),
        ("--threads 4", "add --tune"),
        *((f"--tune --threads {bad}", "as in 1,4,16") for bad in ("0", "1,,2", "1-4", "2000")),
    ],
)
def test_bad_flags_run_nothing(site, flags, words):
    done = site.run("run", *flags.split(), "--", "echo", "ran", status=2)
    assert words in done.stderr and done.stdout == ""


def test_threads_tunes_for_each_count(for_two_counts):
    (bundle,) = json.loads((for_two_counts.folder / "file").read_text())["bundles"]
    assert sorted(result["mode"]["threads"] for result in bundle["results"]) == [1, 3]


@pytest.mark.by_fork
@pytest.mark.parametrize(("change", "count"), [("torch.set_num_threads(2)", 2), ("", 1)])
def test_another_thread_counts_or_releases_winner_is_the_first_candidate(
    site, for_two_counts, change, count
):
    (bundle,) = json.loads((for_two_counts.folder / "file").read_text())["bundles"]
    (earlier,) = [result for result in bundle["results"] if result["mode"]["threads"] == 1]
    site.configure(background={"patience_s": 0})
    site.serve()
    # One that the planner would not guess first.
    earlier["winner"] = [c["name"] for c in earlier["candidates"] if "packed" in c["name"]][-1]
    bundle["results"] = [earlier]
    bundle["environment"]["kernels"] += "" if change else " of an earlier release"
    assert site.http("POST", "/v1/results", bundle | {"foreign": True})[0] == 200
    source = f"""
        {change}
        tuned.enable()
        def on_trial():
            return is_tuned(), [r.trials.names for r in tuned.Client().results() if r.trials]
        print(*until(lambda: on_trial()[1])[0])
    """
    names = site.python(program(source)).stdout.split()
    # A plan on one thread joins them whenever other tests crowd the machine.
    names = [name for name in names if not name.endswith("_t1")]
    assert (names[0], len(names)) == (earlier["winner"], count)


@pytest.mark.by_fork
@pytest.mark.parametrize("by_exec", [[], ["--exec"]])
@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("is_tuned()", None),
        ("torch.set_num_threads(2); is_tuned()", "threads"),
        ("is_tuned(3)", "none of the program's shapes"),
    ],
)
def test_require_fails_where_a_pinned_file_serves_nothing(
    site, for_two_counts, by_exec, source, words
):
    site.start_by_exec()
    flags = "--require", *by_exec, "--results", for_two_counts.folder / "file"
    done = site.run("run", *flags, "--", *site.script(program(source)), status=int(bool(words)))
    assert not words or words in done.stderr.rpartition("error: ")[2]


@pytest.mark.by_fork
def test_require_fails_without_a_hook_or_a_python(site):
    assert "never loaded" in site.run("run", "--require", "--", "true", status=1).stderr
    use_compiler(site, "echo 'error: too old' >&2; exit 1")
    command = site.script("try:\n import torch\nfinally:\n print('it ran on')")
    done = site.run("run", "--require", "--", *command, status=1)
    assert done.stdout == "" and "too old" in done.stderr
    assert "too old" in problems_of(site)["hook"]


def problems_of(site, *flags):
    done = site.run("doctor", "--json", *flags, status=None)
    found = json.loads(done.stdout)
    assert done.returncode == int(not found["ok"])
    return {check["name"]: check["detail"] for check in found["checks"] if not check["ok"]}


@pytest.mark.by_fork
def test_doctor_starts_no_daemon_and_names_each_problem(site, for_two_counts):
    assert problems_of(site) == {} and site.health() is None
    site.env["OMP_NUM_THREADS"] = "2"
    assert (
        "--threads 2" in problems_of(site, "--results", for_two_counts.folder / "file")["results"]
    )
    assert "missing" in problems_of(site, "--results", site.folder / "missing")["results"]
    site.env |= {"GEMM_TUNED_DISABLE": "1", "GEMM_TUNED_STATE_DIR": f"{os.devnull}/state"}
    assert problems_of(site).keys() == {"variables", "daemon"}
    site.config.write_text("[tuning]\nbudget = 1")
    assert "budget" in problems_of(site)["settings"]


@pytest.mark.by_fork
def test_doctor_asks_a_running_daemon(site, built_hook):
    daemon = site.serve()
    until(site.health)
    assert f"pid {daemon.pid} can tune" in site.run("doctor").stdout
