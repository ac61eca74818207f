"""The daemon's list of programs, and its pauses, as clients of the socket meet them."""

import grp
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.site import COMMAND, until

import tuned
from tuned.connection.transport import Transport
from tuned.daemon.watchdog.gains import cause_of
from tuned.daemon.watchdog.roster import MOST_PROGRAMS
from tuned.machine import host
from tuned.protocol import CheckIn, Directive

pytestmark = pytest.mark.by_fork


def check_in(site, pid, **fields):
    fields.setdefault("pid_namespace", host.pid_namespace())
    transport = Transport(site.socket, 30)
    try:
        return transport.call("POST", "/v1/check-in", Directive, CheckIn(pid=pid, **fields))
    finally:
        transport.close()


def pids(site):
    return [program.pid for program in site.client().programs().programs]


@pytest.mark.parametrize(
    ("route", "body", "status"),
    [
        ("check-in", {}, 400),
        ("check-in", {"pid": -1}, 400),
        ("check-in", {"pid": 1, "command": "x" * 401}, 400),
        ("check-in", {"pid": 1, "warnings": ["x"] * 5}, 400),
        ("check-in", {"pid": 1, "unknown": "x" * 40_000}, 413),
        ("pause", {"pids": ["1"]}, 400),
        ("pause", {"pid": 1}, 400),
        ("resume", {"pids": [1] * 1001}, 400),
    ],
)
def test_bad_requests_change_nothing(served, route, body, status):
    assert served.http("POST", f"/v1/{route}", body)[0] == status
    listed = served.client().programs()
    assert (listed.programs, listed.is_paused) == ([], False)


def test_no_pids_is_not_all_pids(served):
    assert not served.client().pause([]).is_paused


@pytest.mark.parametrize("word", ["0", "99999999999999999999999", "serve.py"])
def test_what_is_no_pid_is_refused_before_a_daemon_is_started(site, word):
    assert "pid" in site.run("pause", word, status=2).stderr.lower()
    assert site.health() is None


def test_watch_follows_the_list_and_ends_with_the_daemon(site):
    site.serve()
    site.http("POST", "/v1/check-in", {"pid": 7, "from_a_later_release": 1})
    watch = site.start([*COMMAND, "ps", "--watch", "--json"], stdout=subprocess.PIPE)
    assert json.loads(watch.stdout.readline())["saved_s"] is None
    assert "not measured" in site.run("ps").stdout
    check_in(site, 7, pid_namespace=0, saved_s=2)
    assert any(json.loads(line)["saved_s"] == 2 for line in watch.stdout)
    site.client().stop()
    assert watch.wait() == 3


def test_a_process_that_reuses_a_pid_does_not_inherit_its_pause(site):
    site.serve()
    check_in(site, 7, began=1)
    with ThreadPoolExecutor() as aside:
        pausing = aside.submit(site.client().pause, [7])
        until(lambda: check_in(site, 7, began=1).paused)
        assert not check_in(site, 7, began=2).paused
        assert pausing.result().programs == []


def test_a_pid_is_the_one_that_the_caller_knows(site):
    site.serve()
    check_in(site, 1, pid_namespace=5)
    check_in(site, 1, pid_namespace=6)
    assert pids(site) == [os.getpid()] * 2  # as the kernel tells the daemon
    inside = json.loads(site.http("GET", "/v1/programs?pid_namespace=5")[1])["programs"]
    assert [program["pid"] for program in inside] == [1, os.getpid()]
    with pytest.raises(tuned.BadInput, match="several containers"):
        site.client().pause([os.getpid()])


def test_a_pause_that_cannot_be_saved_holds_and_says_so(site):
    site.serve()
    (site.state / "pauses").touch()
    assert "restart of the daemon" in site.run("pause", status=1).stderr
    assert check_in(site, 7).paused


def test_a_damaged_record_means_paused_until_resume(site):
    (site.state / "pauses").mkdir(parents=True)
    (site.state / "pauses" / f"{os.geteuid()}.json").write_bytes(b"\xff{")
    site.serve()
    assert "start paused" in site.run("health").stdout
    site.client().resume()
    site.client().stop()
    site.serve()
    assert not check_in(site, 7).paused


@pytest.mark.slow
def test_the_list_is_bounded_and_those_beyond_it_are_paused_too(site):
    site.serve()
    site.client().pause()
    transport = Transport(site.socket, 30)
    for pid in range(MOST_PROGRAMS + 5):
        assert transport.call("POST", "/v1/check-in", Directive, CheckIn(pid=pid)).paused
    transport.close()
    assert site.health().programs.attached == MOST_PROGRAMS


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be other users")
def test_a_user_sees_and_pauses_only_their_own(site):
    group = grp.getgrgid(1)
    site.folder.chmod(0o755)
    site.serve("--group", group.gr_name)
    check_in(site, 7, command="python roots.py", mismatch=["torch"])
    source = f"""
        import os, tuned, tuned.client
        from tuned.connection.transport import Transport
        from tuned.protocol import CheckIn, Directive
        client = tuned.Client(start=False)
        os.setgroups([{group.gr_gid}]); os.setgid(54321); os.setuid(54321)
        health = client.health()
        assert (health.status, health.findings, health.programs.attached) == ("ok", [], 0)
        assert client.programs().programs == client.pause().programs == []
        try:
            client.pause([7, {os.getpid()}])
        except tuned.BadInput as error:
            print(error.code, flush=True)
        transport = Transport(client._transport.path, 30)
        assert transport.call("POST", "/v1/check-in", Directive, CheckIn(pid=os.getpid())).paused
        print(*(program.user for program in client.programs().programs), flush=True)
        input()
    """
    member = site.start(site.script(source), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert [member.stdout.readline() for _ in range(2)] == ["unknown_program\n", "54321\n"]
    assert pids(site) == [7, member.pid] and site.kinds() == {"no_gain"}
    assert check_in(site, 7) == Directive()
    assert 'gemm_tuned_programs{paused="false"} 2' in site.http("GET", "/metrics")[1]


def test_a_program_that_becomes_another_leaves_the_list(site):
    site.serve()
    source = f"""
        import os, sys, threading
        from pathlib import Path
        from tuned.connection.transport import Transport
        from tuned.protocol import CheckIn, Directive
        transport, said = Transport(Path({str(site.socket)!r}), 30), CheckIn(pid=1, wait=True)
        def keep_checking_in():
            while True:
                transport.call("POST", "/v1/check-in", Directive, said)
        threading.Thread(target=keep_checking_in).start()
        input()
        os.execv({sys.executable!r}, ["python", "-c", "input()"])
    """
    process = site.start(site.script(source), stdin=subprocess.PIPE)
    until(lambda: pids(site))
    print(file=process.stdin, flush=True)
    until(lambda: not pids(site))
    assert process.poll() is None


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"usual_bypass": "untuned"}, None),
        ({"usual_bypass": "default_wins", "mode": "frozen"}, None),
        ({"usual_bypass": "untuned", "mode": "reproducible"}, None),
        ({"usual_bypass": "untuned", "mode": "deterministic"}, "held still"),
        ({"usual_bypass": "overridden"}, "another library"),
        ({"usual_bypass": "overridden", "default_calls": 9}, None),
        ({"usual_bypass": "overridden", "tuned_calls": 1}, None),
        ({"mismatch": ["torch"], "state": "disabled"}, None),
    ],
)
def test_only_what_can_be_mended_is_a_finding(fields, words):
    cause = cause_of(CheckIn(pid=1, **{"default_calls": 1000} | fields))
    assert words in cause.why if words else cause is None
