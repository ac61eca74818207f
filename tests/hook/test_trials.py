"""The worker verifies, and the program judges: whole programs beside a real daemon."""

import json
import os
import shutil
import subprocess
import sys

import msgspec
import psutil
import pytest
from support.programs import PRELUDE, program, use_compiler
from support.site import COMMAND, new_site, until

import tuned
from tuned import life
from tuned.native.bridge import cpu_environment, expected_cpu_environment
from tuned.protocol import Judged, Sync, Synced
from tuned.results import Live

pytestmark = [pytest.mark.slow, pytest.mark.by_fork]

HAS_WON = """
        def has_won():
            return all([is_tuned() for _ in range(4)])
"""
UNCHANGED = PRELUDE.split("def is_tuned")[0].replace(", tuned", "")


@pytest.fixture(scope="module")
def on_trial_once():
    """Its one result is verified, and has been neither raced nor judged."""
    with new_site(by_fork=True) as made:
        made.configure(background={"patience_s": 0})
        made.python(program("tuned.enable(); is_tuned(); until(lambda: tuned.stats().on_trial)"))
        made.client().stop()
        yield made


@pytest.fixture
def on_trial(site, on_trial_once):
    site.copy_store(on_trial_once)
    site.configure(background={"busy_share": 0})


def test_attention_on_a_growing_cache_gains_in_its_first_run_from_one_job(site):
    source = """
        query, (key, value) = torch.randn(1, 6, 1, 32).half(), torch.randn(2, 1, 2, 3000, 32).half()
        def step(n):
            before = tuned.stats().tuned_calls
            torch.nn.functional.scaled_dot_product_attention(
                query, key[:, :, :n], value[:, :, :n], enable_gqa=True
            )
            return tuned.stats().tuned_calls > before
        tuned.enable()
        step(3)
        until(lambda: all([step(n) for n in range(300, 340)]), 120, period=0)
        assert sum(map(step, range(1, 3000, 10))) > 250
    """
    site.python(program(source))
    (result,) = site.client().results()
    assert result.problem == tuned.Problem.attention(1, 512, 32, "half", heads=6, kv_heads=2)
    assert result.covers == result.bucket and result.live[0].winner.startswith("attend_rows")
    assert result.stock == "aten::_scaled_dot_product_flash_attention_for_cpu"


def test_a_busy_program_gains_in_its_first_run_and_the_next_starts_with_its_verdict(site):
    site.start_by_exec()
    site.use_libraries("none")
    source = """
        tuned.enable()
        until(has_won, 120, period=0)
        (worker,) = tuned.Client().health().workers
        with open(f"/proc/{worker.pid}/maps") as maps:
            print("libtorch" in maps.read(), "libnone" in open("/proc/self/maps").read())
        stats = tuned.stats()
        assert stats.least_call_speedup > 1 and stats.bypassed["on_trial"] >= 10
    """
    assert site.python(program(HAS_WON + source)).stdout == "False False\n"
    (result,) = site.client().results()
    assert life.state_of(result) in life.UNRACED
    assert result.covers == result.bucket and result.stock == "aten::mm"
    assert result.live[0].winner in result.trials.names and result.live[0].speedup > 2
    assert {c.verdict for c in result.candidates if c.name in result.trials.names} == {"ok"}
    site.python(program(HAS_WON + "        tuned.enable(); assert has_won() and is_tuned(33)"))

    metrics = dict(line.rsplit(" ", 1) for line in site.http("GET", "/metrics")[1].splitlines())
    assert float(metrics['gemm_tuned_program_bypasses_total{reason="on_trial"}']) >= 10
    assert float(metrics['gemm_tuned_program_calls_total{kernel="tuned"}']) >= 15

    site.run("wait")
    (raced,) = site.client().results()
    assert raced.winner != "default" and (raced.trials, raced.live) == (None, [])


def test_a_light_worker_expects_the_environment_that_torch_reports():
    assert expected_cpu_environment() == cpu_environment()


GUARDS = {
    "": True,
    "torch.inference_mode()(is_tuned)()": True,
    "tuned.freeze()": False,
    "torch._C._set_deterministic_algorithms(True)": False,
    "checkpoint(lambda x: x * is_tuned(), leaf, use_reentrant=True)": False,
    "with torch.autograd.graph.save_on_cpu(): is_tuned()": False,
}


@pytest.mark.parametrize("guard", GUARDS)
def test_no_trial_changes_bits_that_must_stay(site, on_trial, guard):
    source = f"""
        from torch.utils.checkpoint import checkpoint
        leaf = torch.ones(1, requires_grad=True)
        tuned.enable()
        until(tuned.hook._session._synced.is_set)
        {guard}
        print(any([is_tuned() for _ in range(30)]))
    """
    assert site.python(program(source)).stdout == f"{GUARDS[guard]}\n"


@pytest.mark.parametrize(
    "check",
    [
        "torch.jit.trace(compared, leaf, check_inputs=[(leaf,)] * 9); del tried[0]",
        "torch.autograd.gradcheck(compared, torch.ones(9).double().requires_grad_())",
    ],
)
def test_trials_pause_while_pytorch_compares_two_runs(site, on_trial, check):
    source = f"""
        leaf, tried = torch.ones(1), []
        def compared(x):
            before = tuned.stats().tuned_calls
            a @ b
            tried.append(tuned.stats().tuned_calls > before)
            return x * 2
        tuned.enable()
        until(tuned.hook._session._synced.is_set)
        {check}
        assert len(tried) >= 9 and not any(tried), tried
        assert any([is_tuned() for _ in range(30)])
    """
    site.python(program(source))


def test_a_program_that_cannot_judge_gets_a_timed_winner_instead(site, on_trial):
    site.configure(background={"patience_s": 0})
    source = """
        tuned.enable()
        with torch.autograd.graph.save_on_cpu():
            until(is_tuned, 120)
        assert tuned.stats().bypassed["on_trial"] == 0
    """
    site.python(program(source))
    assert [life.state_of(each) in life.RACED for each in site.client().results()] == [True]


def test_one_setting_turns_trials_off(site, on_trial):
    site.configure(tuning={"trials": False})
    site.serve()
    source = """
        tuned.enable()
        until(tuned.hook._session._synced.is_set)
        assert not any([is_tuned() for _ in range(30)])
        assert tuned.wait(200)
        for _ in range(5):
            time.sleep(0.06)
            assert all([is_tuned() for _ in range(60)])
    """
    site.python(program(source))


def test_a_slow_winner_is_demoted_and_a_users_library_is_never_tried(site):
    source = f"""
        from tuned.hook.rules.table import table
        from tuned.protocol import Rule
        from tuned.results import Mode, Trials
        tuned.enable(start_daemon=False)
        def rule(rows, winner):
            problem, mode = tuned.Problem.mm(rows, 128, 128), Mode(1, onednn=False)
            trials = Trials(("naive",), 1.03, raced=False)
            return Rule(str(rows), problem, mode, winner, 2, best_us=1, trials=trials, margin=1.03)
        libraries = {{"naive": {site.library("none")!r}}}
        table.update([rule(64, "naive"), rule(128, "default")], libraries, reset=True)
        table.apply()
        def tuned_calls(rows):
            before, x = tuned.stats().tuned_calls, torch.ones(128, 128)
            assert all((x[:rows] @ x)[0, 0] == 128 for _ in range(20))
            return tuned.stats().tuned_calls - before
        assert (tuned_calls(64), tuned_calls(128)) == (20, 0)
        until(lambda: tuned_calls(64) == 0)
        assert tuned.stats().saved_s == 0
        live = table.verdicts(False)["64"].live
        assert (live.winner, live.beaten) == ("default", ("naive",))
    """
    site.python(program(source))


def test_a_verdict_counts_only_for_a_kernel_that_was_verified_for_that_result(site, on_trial):
    site.serve()
    (result,) = site.client().results()
    request = Sync(environment=cpu_environment())

    def winner_after(name, created=result.created):
        live = Live(name, 2, 10, 10, uid=os.getuid() + 1)
        request.verdicts = [Judged(key=result.key, created=created, live=live)]
        _, reply = site.http("POST", "/v1/sync", msgspec.json.encode(request))
        return msgspec.json.decode(reply, type=Synced).rules[0].winner

    first = result.trials.names[0]
    assert winner_after("torch_blas") == winner_after(first, created=1) == "default"
    assert winner_after(first) == winner_after("default") == first
    assert [live.uid for live in next(site.client().results()).live] == [os.getuid()]


def test_run_builds_the_hook_beside_its_ranks_and_only_once(site, on_trial):
    built, go_on = site.run("build-hook").stdout.strip(), site.folder / "go on"
    script = f"""
        until [ "$1" = -o ]; do shift; done
        echo $$ >> '{site.folder}/builds'
        until [ -e '{go_on}' ]; do sleep 0.05; done
        cat '{built}' > "$2"
    """
    use_compiler(site, script)
    source = """
        child = os.fork()
        assert not is_tuned()
        print(flush=True)
        until(is_tuned, 120)
        os._exit(os.wait()[1] if child else 0)
    """
    command = [*COMMAND, "run", "--", *site.script(program(source))]
    run = site.start(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    try:
        assert run.stdout.readline() + run.stdout.readline() == "\n\n"
        builds = site.folder / "builds"
        assert (
            psutil.Process(int(until(lambda: builds.exists() and builds.read_text()))).nice() == 19
        )
    finally:
        go_on.touch()
    assert run.communicate()[1].count("compiling") == 1 and run.returncode == 0
    assert len(builds.read_text().split()) == 1


def test_run_pins_an_unchanged_program(site, other_site, on_trial):
    command = site.script(UNCHANGED + "[a @ b for _ in range(60)]")

    def tuned_calls(where, *flags):
        said = where.run("run", "--json", *flags, "--", *command).stderr
        return json.loads(said.splitlines()[-1])["tuned_calls"]

    site.serve()
    assert tuned_calls(site, "--freeze") == 0
    summary = site.run("run", "--tune", "--", *command).stderr
    assert "was in operators that we cover" in summary and "time saved: not measured" in summary
    assert tuned_calls(site, "--freeze") == 60

    file = site.folder / "results.json"
    site.run("export", file)
    other_site.env["GEMM_TUNED_CACHE_DIR"] = str(other_site.folder)
    shutil.copy(site.run("build-hook").stdout.strip(), other_site.folder)
    assert tuned_calls(other_site, "--results", file) == 60 and other_site.health() is None

    ran = [sys.executable, "-c", "print('ran')"]
    for flags, words in (["--results", file, "--tune"], "leave out"), (["--results", "no"], "no"):
        refused = site.run("run", *flags, "--", *ran, status=2)
        assert words in refused.stderr and refused.stdout == ""
