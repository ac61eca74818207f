"""Real programs under `ps`, `pause` and `resume`."""

import ast
import os
import signal
import subprocess

import pytest
from support.programs import program, use_compiler
from support.site import until

from tuned.hook.attachment import command_of

pytestmark = [pytest.mark.slow, pytest.mark.by_fork]


class Running:
    """A program that evaluates what it is sent."""

    def __init__(self, site, first="tuned.enable()", arguments=()):
        source = f"""
        {first}
        print(flush=True)
        for line in sys.stdin:
            print(repr(eval(line)), flush=True)
        """
        command = [*site.script(program(source), "serve.py"), *arguments]
        self.process = site.start(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.pid = self.process.pid
        assert self.process.stdout.readline() == "\n"

    def __call__(self, expression="is_tuned()"):
        print(expression, file=self.process.stdin, flush=True)
        return ast.literal_eval(self.process.stdout.readline())


def with_a_winner(site, then="", **options):
    return Running(site, f"tuned.enable(); until(is_tuned); {then}", **options)


def listed(site, pid, condition=lambda program: True):
    def find():
        return [p for p in site.client().programs().programs if p.pid == pid and condition(p)]

    return until(find)[0]


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("/venv/bin/python3.12 /srv/app/serve.py --token secret", "python serve.py"),
        ("python -u -W ignore -Xdev --check-hash-based-pycs never a.py secret", "python a.py"),
        ("python -X importtime -- -odd.py secret", "python -odd.py"),
        ("python -c secret secret", "python -c"),
        ("python -Bcsecret", "python -c"),
        ("python -m uvicorn secret:app", "python -m uvicorn"),
        (
            "python -Xfrozen_modules=off -umipykernel_launcher -f secret",
            "python -m ipykernel_launcher",
        ),
        ("/venv/bin/python /venv/bin/gunicorn secret:app", "gunicorn"),
        ("python - secret", "python"),
        ("python -i", "python"),
        ("/opt/bundled secret", "bundled"),
        ("", "python"),
    ],
)
def test_a_command_never_has_the_programs_arguments(line, shown):
    assert command_of(line.split()) == shown


def test_ps_shows_a_program_until_it_is_killed(site, has_a_winner):
    running = with_a_winner(site, arguments=["--token", "secret"])
    running("is_tuned(), is_tuned(9), tuned.hook.warn.warn_once('[red]\\x1b[2J\\udcff beware')")
    stats = running("tuned.stats().tuned_calls, tuned.stats().default_calls")
    listed(site, running.pid, lambda p: p.warnings and (p.tuned_calls, p.default_calls) == stats)
    listed(site, running.pid, lambda p: p.threads == 1)
    (shown,) = site.json("ps")
    assert (shown["command"], shown["state"], shown["mode"]) == (
        "python serve.py",
        "active",
        "normal",
    )
    assert (shown["uid"], shown["hit_rate"]) == (os.geteuid(), stats[0] / sum(stats))
    table = site.run("ps").stdout
    assert "[red]?[2J? beware" in table and shown["user"] in table
    assert "secret" not in table + str(shown)
    assert "1 attached" in site.run("health").stdout
    running.process.kill()  # and not reaped
    until(lambda: not site.client().programs().programs)
    assert "pinned" in site.run("ps").stderr


def test_a_pause_lasts_through_the_daemons_restart_and_loses_nothing(site, has_a_winner):
    running = with_a_winner(site)
    results = [(r.key, r.created) for r in site.client().results()]
    assert "1 running program" in site.run("stop").stderr and running()
    assert "pause" in site.run("ps", status=3).stderr

    assert [p["state"] for p in site.json("pause")] == ["paused"]  # with no daemon running
    assert not running() and running("tuned.stats().bypassed['paused']") == 1
    assert not running("tuned.wait(100)")
    assert "pause" not in site.run("stop").stderr and not running()

    later = Running(site, "tuned.enable(start_daemon=False)")
    assert not later()
    site.serve()
    later("until(lambda: is_tuned() or bool(list(tuned.hook.rules.table.table.rules_for(-1))))")
    assert later("is_tuned(), tuned.stats().tuned_calls") == (False, 0)
    assert listed(site, running.pid).state == "paused" and not running()
    assert site.kinds() == {"paused"} and site.health().status == "ok"

    assert [p["state"] for p in site.json("resume")] == ["active"] * 2
    assert running() and later("until(is_tuned)")
    assert [(r.key, r.created) for r in site.client().results()] == results


def test_a_program_that_starts_in_a_pause_never_runs_a_winner_and_cannot_be_tuned(
    site, has_a_winner
):
    site.run("pause")
    site.run("stop")
    command = site.script(program("assert not any(is_tuned() for _ in range(50))"))
    said = site.run("run", "--tune", "--", *command, status=1).stderr
    assert "hit rate 0%" in said and "gemm-tuned resume" in said


def test_a_pause_by_pid_passes_to_later_children_only(site, has_a_winner):
    running, other = with_a_winner(site), with_a_winner(site)
    assert "nothing was changed" in site.run("pause", running.pid, os.getpid(), status=2).stderr
    assert running()
    assert "1 other program" in site.run("pause", running.pid).stderr
    assert (running(), other()) == (False, True)

    site.client().stop()
    site.serve()
    assert listed(site, running.pid).state == "paused"
    child = running("os.fork() or os._exit(is_tuned() or not until(is_tuned))")
    assert listed(site, child).state == "paused"
    site.client().resume([child])
    assert running("os.wait()") == (child, 0) and not running()
    site.client().resume()
    assert running()


def test_a_stopped_program_is_not_called_paused_and_follows_later(site, has_a_winner):
    running = with_a_winner(site)
    running.process.send_signal(signal.SIGSTOP)
    done = site.run("pause", status=1)
    assert "0 of 1 program" in done.stderr and "has yet to confirm" in done.stdout
    listed(site, running.pid, lambda p: p.is_silent)
    running.process.send_signal(signal.SIGCONT)
    listed(site, running.pid, lambda p: p.state == "paused")
    assert not running()


HOLDS = {
    "frozen": "tuned.freeze()",
    "deterministic": "torch._C._set_deterministic_algorithms(True)",
}


@pytest.mark.parametrize("mode", HOLDS)
def test_a_guarantee_is_kept_both_ways_unless_forced(site, has_a_winner, mode):
    running, client = with_a_winner(site, HOLDS[mode]), site.client()
    assert f"{mode}, so it keeps its kernels" in site.run("pause").stdout and running()
    later = Running(site, f"tuned.enable(); until(lambda: not is_tuned()); {HOLDS[mode]}")
    listed(site, later.pid, lambda p: p.state == "paused")

    client.pause([running.pid], force=True)
    assert not running()
    shown = {p.pid: (p.state, p.mode, p.keeps_guarantee) for p in client.resume().programs}
    assert shown == {running.pid: ("active", mode, False), later.pid: ("paused", mode, True)}
    assert (running(), later()) == (True, False)
    site.run("resume", "--force")
    assert [p.state for p in client.programs().programs] == ["active"] * 2
    client.pause()  # the force is spent
    assert running()


def test_the_reproducible_mode_gives_its_bits_in_a_pause_unless_forced(site):
    site.run("pause")
    running = Running(site, "tuned.enable(reproducible=True); first = a @ b")
    paused_calls = "torch.equal(a @ b, first), tuned.stats().bypassed['paused']"
    assert running(paused_calls) == (True, 0)
    shown = listed(site, running.pid, lambda p: p.mode == "reproducible")
    assert (shown.state, shown.keeps_guarantee) == ("active", True)
    site.client().pause(force=True)
    assert running(paused_calls)[1] == 1
    site.client().resume()
    assert running(paused_calls) == (True, 1)


def test_a_checkpoint_recomputes_with_the_kernels_of_its_forward_pass(site, has_a_winner):
    source = """
        from torch.utils.checkpoint import checkpoint
        tuned.enable(), until(is_tuned)
        client, seen = tuned.Client(), []
        def block(x):
            seen.append(is_tuned())
            return x.sin()
        for reentrant in (False, True):
            for between in (client.pause, client.resume):
                x = torch.ones(3, requires_grad=True)
                loss = checkpoint(block, x, use_reentrant=reentrant).sum()
                between()
                loss.backward()
                seen.append(is_tuned())
        assert seen == [True, True, False, False, False, True] * 2, seen
    """
    site.python(program(source))


def test_forget_reaches_a_program_after_a_stop_and_points_to_pause(site, has_a_winner):
    running = with_a_winner(site)
    site.client().stop()
    assert "gemm-tuned pause" in site.run("forget", "--all").stderr
    assert running("until(lambda: not is_tuned())")


def no_gain(site):
    return until(lambda: [f for f in site.health().findings if f.kind == "no_gain"])[0]


def test_health_names_a_program_of_another_environment_while_it_runs(site, has_a_winner):
    running = Running(site, "torch.version.git_version = 'another'; tuned.enable(); is_tuned()")
    finding = no_gain(site)
    assert (finding.evidence, "environment" in finding.message) == (f"pid {running.pid}", True)
    assert "GEMM_TUNED_STATE_DIR" in site.run("health", status=1).stdout
    assert site.run("ps").stdout.count("another") == 1
    running.process.communicate()
    until(lambda: site.health().status == "ok")


def test_health_names_a_program_that_froze_too_early(site):
    site.serve()
    Running(site, "tuned.enable(); tuned.freeze(); [a @ b for _ in range(100)]")
    assert "held still" in no_gain(site).message


def test_a_program_whose_hook_cannot_be_built_is_listed_with_the_cause(site):
    site.serve()
    use_compiler(site, "echo 'error: too old' >&2; exit 1")
    running = Running(site, "assert not tuned.enable()")
    assert "build-hook" in no_gain(site).action
    shown = listed(site, running.pid, lambda p: p.warnings)
    assert shown.state == "no_hook" and "too old" in shown.warnings[0]


def test_winners_arrive_from_a_daemon_that_knows_no_check_in(site, has_a_winner):
    source = """
        from tuned.connection.transport import Transport
        call = Transport.call
        Transport.call = lambda self, method, route, *rest: call(
            self, method, route.replace("check-in", "unknown"), *rest
        )
        tuned.enable()
        until(is_tuned)
        assert not tuned.Client().programs().programs
    """
    assert site.python(program(source)).stderr == ""
