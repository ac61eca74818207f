"""Whole programs under the hook, beside a real daemon."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys

import msgspec
import psutil
import pytest
from support.programs import PRELUDE, hide_the_installed_hook, program, use_compiler
from support.site import COMMAND, until

from tuned import Problem
from tuned.protocol import Submission
from tuned.results import Mode

pytestmark = [pytest.mark.slow, pytest.mark.by_fork]


def test_winners_arrive_cover_their_bucket_and_are_revoked(site):
    site.start_by_exec()
    site.configure(background={"busy_share": 0})
    source = """
        assert tuned.enable() and not is_tuned()
        assert tuned.stats().untuned[0].problem == tuned.Problem.mm(48, 80, 96, "half")
        assert tuned.wait(timeout=200)
        assert [is_tuned(rows) for rows in (48, 33, 32)] == [True, True, False]
        tuned.disable()
        assert not is_tuned()
        tuned.enable()
        assert is_tuned()
        tuned.Client().forget_all()
        until(lambda: not is_tuned())
    """
    assert site.python(program(source)).stderr == ""


def test_run_reports_misses_at_exit_and_the_next_run_is_tuned_from_its_first_call(site):
    site.configure(tuning={"trials": False}, background={"patience_s": 0, "busy_share": 1})
    unchanged = PRELUDE.split("def is_tuned")[0].replace(", tuned", "") + "a @ b; sys.exit(7)"
    command = site.script(unchanged)
    site.serve()
    said = site.run("run", "--", *command, status=7).stderr
    assert "hit rate 0% of 1 call" in said and "mm 48x80x96 float16" in said
    until(lambda: list(site.client().results()), 200)
    site.client().stop()
    summary = json.loads(site.run("run", "--json", "--", *command, status=7).stderr)
    assert (summary["tuned_calls"], summary["default_calls"]) == (1, 0)
    until(lambda: next(site.client().results()).calls == 1)


def test_uses_that_one_report_has_no_room_for_go_in_the_next(site):
    site.configure(tuning={"trials": False})
    source = """
        from tuned.hook import exchange
        exchange._USES_S, exchange.MAX_PROBLEMS = 0, 2
        tuned.enable()
        rows = (48, 24, 12)
        assert not any(map(is_tuned, rows)) and tuned.wait(200) and all(map(is_tuned, rows))
        until(lambda: all(result.calls for result in tuned.Client().results()))
    """
    site.python(program(source))


def test_rules_give_the_garbage_collector_nothing_to_do(site):
    source = """
        import gc
        from tuned.hook.rules.table import table
        from tuned.protocol import Rule
        from tuned.results import Mode
        before = len(gc.get_objects())
        problems = (tuned.Problem.mm(1, n, 3) for n in range(1, 3000))
        table.update((Rule(str(p), p, Mode(1), "default", 1) for p in problems), {}, reset=True)
        assert len(list(table.rules_for(-1))) == 2999
        assert len(gc.get_objects()) - before < 100
    """
    site.python(program(source))


def test_run_leaves_other_programs_and_their_sitecustomize_alone(site):
    site.script("print('theirs')", "sitecustomize.py")
    site.env["PYTHONPATH"] = str(site.folder)
    done = site.run("run", "--", sys.executable, "-c", "import sys; print('torch' in sys.modules)")
    assert sorted(done.stdout.split()) == ["False", "theirs", "theirs"]  # `run`, and the program
    assert site.health() is None
    assert "cannot run" in site.run("run", "--", "no-such-program", status=127).stderr


def test_run_passes_signals_on(site):
    waiting = [sys.executable, "-c", "import time; print(flush=True); time.sleep(100)"]
    run = site.start([*COMMAND, "run", "--", *waiting], stdout=subprocess.PIPE)
    run.stdout.readline()
    run.terminate()
    assert run.wait() == 128 + signal.SIGTERM


def test_a_shape_tuned_by_name_applies_to_exactly_that_shape(site):
    site.configure(tuning={"budget_s": 1, "trials": False})
    site.serve()
    # The program's own settings, under which stock PyTorch is sure to lose.
    asked = Submission(problems=[Problem.mm(48, 80, 96, "half")], mode=Mode(1, onednn=False))
    site.http("POST", "/v1/tune", msgspec.json.encode(asked))
    source = """
        tuned.enable()
        tuned.freeze()
        print(is_tuned(48), is_tuned(47), tuned.stats().bypassed["untuned"])
    """
    assert site.python(program(source)).stdout.split() == ["True", "False", "1"]


def test_without_trials_misses_wait_for_an_idle_device_then_get_provisional_results(site):
    site.configure(tuning={"trials": False}, background={"patience_s": 3600})
    daemon = site.serve()
    spin = [sys.executable, "-c", "import time\nwhile time.process_time() < 200: pass"]
    for _ in os.sched_getaffinity(0):
        site.start(spin)
    waiting = site.start(site.script(program("tuned.enable(); until(is_tuned, 120)")))
    until(lambda: site.health().queue.waiting_for == "an idle device", 120)
    assert "waiting for an idle device" in site.run("health").stdout
    assert site.health().workers == []
    site.configure(tuning={"trials": False}, background={"patience_s": 0})
    daemon.send_signal(signal.SIGHUP)
    assert waiting.wait() == 0
    assert [result.provisional for result in site.client().results()] == [True]


def test_the_program_outlives_a_hung_killed_and_restarted_daemon(site):
    daemon = site.serve()
    source = """
        tuned.enable(start_daemon=False)
        for line in sys.stdin:
            print(eval(line), flush=True)
    """
    child = site.start(site.script(program(source)), stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def ask(expression):
        print(expression, file=child.stdin, flush=True)
        return child.stdout.readline().strip()

    assert ask("is_tuned(), tuned.wait(200), is_tuned()") == "(False, True, True)"
    for how in (signal.SIGSTOP, signal.SIGKILL):
        daemon.send_signal(how)
        assert ask("is_tuned(), is_tuned(9), tuned.wait(0.5)") == "(True, False, False)"
    assert ask("setattr(tuned.hook.session, '_SILENT_S', 1), tuned.wait()") == "(None, False)"
    daemon.wait()
    daemon = site.serve()
    assert ask("tuned.wait(200), is_tuned(), is_tuned(9)") == "(True, True, True)"
    daemon.send_signal(signal.SIGSTOP)
    child.communicate(timeout=30)
    assert child.returncode == 0


@pytest.mark.parametrize("hold", ["tuned.freeze()", "torch.use_deterministic_algorithms(True)"])
def test_kernels_do_not_change_once_held(site, has_a_winner, hold):
    source = f"""
        {hold if "torch" in hold else ""}
        tuned.enable()
        until(is_tuned, 120)
        {hold}
        is_tuned(9)
        tuned.Client().forget_all()
        assert tuned.wait(200)
        assert is_tuned() and not is_tuned(9)
    """
    site.python(program(source))


def test_threads_forks_and_data_loaders(site, has_a_winner):
    source = """
        from concurrent.futures import ThreadPoolExecutor
        tuned.enable()
        until(is_tuned, 120)
        expected, before = a @ b, tuned.stats().tuned_calls
        with ThreadPoolExecutor(4, initializer=torch.set_num_threads, initargs=[1]) as pool:
            assert all(pool.map(lambda _: torch.equal(a @ b, expected), range(400)))
        assert tuned.stats().tuned_calls == before + 400

        from torch.utils.data import DataLoader
        loader = DataLoader(range(4), num_workers=2, collate_fn=lambda _: is_tuned())
        assert list(loader) == [True] * 4

        torch.set_num_threads(2)  # a thread count of its own is tuned for, and survives a fork
        assert not is_tuned() and tuned.wait(200) and is_tuned()
        if os.fork() == 0:
            os._exit(0 if is_tuned() and not is_tuned(9) and tuned.wait(200) else 1)
        assert os.wait()[1] == 0 and is_tuned()
    """
    site.python(program(source))
    assert sorted(result.mode.threads for result in site.client().results()) == [1, 2, 2]


def test_a_forked_childs_threads_may_all_begin_with_a_multiply(site, built_hook):
    source = """
        import threading
        from concurrent.futures import ThreadPoolExecutor
        tuned.enable(start_daemon=False)
        torch.set_num_threads(2)  # from here on, PyTorch rebuilds a pool in each child
        together = threading.Barrier(4)
        for _ in range(40):
            if os.fork() == 0:
                with ThreadPoolExecutor(4) as pool:
                    calls = [pool.submit(lambda: (together.wait(), a @ b)) for _ in range(4)]
                os._exit(any(call.exception() for call in calls))
            assert os.wait()[1] == 0
    """
    site.python(program(source))


def test_torchrun(site, has_a_winner):
    _, script = site.script(program("until(is_tuned, 120)"))
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        where = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    summary = site.run("run", "--json", "--", *launcher, *where, script).stderr.splitlines()[-1]
    assert json.loads(summary)["tuned_calls"] == 2


def test_another_environment_is_named_and_gets_no_winners(site, has_a_winner):
    source = """
        torch.version.git_version = "another build"
        tuned.enable()
        assert not is_tuned() and not tuned.wait(200) and not is_tuned()
    """
    said = site.python(program(source)).stderr
    assert said.count("differs") == 1 and "torch: expected" in said and "another buil" in said


def test_another_librarys_override_stays_in_charge_even_of_a_tuned_shape(site, has_a_winner):
    source = """
        library = torch.library.Library("aten", "IMPL")
        library.impl("mm", lambda x, y: torch.full((1, 1), 42.0), "CPU")
        tuned.enable()
        assert tuned.wait(200)
        assert [result.winner != "default" for result in tuned.Client().results()] == [True]
        assert (a @ b).item() == 42 and tuned.stats().bypassed["overridden"] == 1
        library._destroy()
        assert (a @ b).shape == (48, 80) and is_tuned()
    """
    site.python(program(source))


def test_a_fork_in_the_middle_of_enable_leaves_a_child_that_can_enable(site):
    source = """
        import signal, threading
        from tuned.hook.binary import build
        loading, load = threading.Event(), build.load
        build.load = lambda: (loading.set(), time.sleep(1), load())[2]
        threading.Thread(target=tuned.enable, kwargs={"start_daemon": False}).start()
        loading.wait()
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(not tuned.enable(start_daemon=False))
        assert os.wait()[1] == 0
    """
    site.python(program(source))


def test_a_failed_build_is_not_repeated_by_every_process(site):
    tries = site.folder / "tries"
    use_compiler(site, f"echo >> {tries}; echo 'error: too old' >&2; exit 1")
    said = [site.python(program("tuned.enable()")).stderr for _ in range(2)]
    assert all("error: too old" in each for each in said) and tries.read_text() == "\n"
    site.run("build-hook", status=1)
    assert tries.read_text() == "\n\n"


def test_after_build_hook_another_user_needs_no_compiler(site, built_hook):
    site.env |= {"XDG_CACHE_HOME": str(site.folder / "cache"), "CXX": "no-such-compiler"}
    assert site.python(program("assert tuned.enable(start_daemon=False)")).stderr == ""


def test_without_a_compiler_it_warns_once_and_runs_as_stock(site):
    hide_the_installed_hook(site)
    site.env["CXX"] = "no-such-compiler"
    source = "assert not (tuned.enable() or tuned.enable() or is_tuned() or tuned.wait(1))"
    assert site.python(program(source)).stderr.count("runs as stock PyTorch") == 1
    assert "C++20 compiler" in site.run("build-hook", status=1).stderr


def test_eight_ranks_build_once_even_after_a_killed_build(site, built_hook):
    cache, go_on = site.folder / "cache", site.folder / "go on"
    # This compiler stays in the middle of its output for as long as the test wants.
    script = f"""
        until [ "$1" = -o ]; do shift; done
        head -c 5000 '{built_hook}' > "$2"
        until [ -e '{go_on}' ]; do sleep 0.05; done
        cat '{built_hook}' > "$2"
    """
    use_compiler(site, script)
    killed = site.start([*COMMAND, "build-hook"], stderr=subprocess.PIPE, start_new_session=True)
    source = """
        for _ in range(8):
            if os.fork() == 0:
                os._exit(not tuned.enable(start_daemon=False))
        print(*(os.wait()[1] for _ in range(8)))
    """
    try:
        assert "compiling" in killed.stderr.readline()
        until(lambda: list(cache.glob("*.part")))
        os.killpg(killed.pid, signal.SIGKILL)
        command = site.script(program(source))
        launcher = site.start(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        until(lambda: sum(map(is_at_the_lock, psutil.Process(launcher.pid).children())) == 8)
    finally:
        go_on.touch()
    statuses, said = launcher.communicate()
    assert (statuses.split(), said.count("compiling")) == (["0"] * 8, 1)
    assert sorted(path.suffix for path in cache.iterdir()) == [".lock", ".so"]


def is_at_the_lock(rank):
    return any(file.path.endswith(".lock") for file in rank.open_files())


def test_a_pinned_file_applies_with_no_daemon(site, has_a_winner, built_hook, other_site):
    exported = site.folder / "results.json"
    site.run("export", exported)
    other_site.env["GEMM_TUNED_CACHE_DIR"] = str(other_site.folder)
    shutil.copy(built_hook, other_site.folder)
    source = f"""
        tuned.enable(results={str(exported)!r})
        print(is_tuned(), is_tuned(9))
    """
    first, second = (other_site.python(program(source)) for _ in range(2))
    assert first.stdout == second.stdout == "True False\n"
    assert ("verifying" in first.stderr, second.stderr) == (True, "")
    assert not other_site.socket.exists() and not other_site.state.exists()

    exported.write_text(exported.read_text().replace('"kernels":"', '"kernels":"other'))
    third = other_site.python(program(source))
    assert third.stdout == "False False\n" and "kernels: expected 'other" in third.stderr
