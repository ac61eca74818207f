import json
import os
import re
import signal
import subprocess

import pytest
from support.site import COMMAND


def test_tune_starts_a_daemon_and_results_can_be_listed_and_forgotten(site):
    shapes = ["4x64x32", "1000000x1000000x1", "2x8x8", "4x64x32"]
    lines = site.json("tune", *shapes, "--dtype", "bf16", "--bias", status=1)
    assert [line["state"] for line in lines] == ["done", "refused", "done", "done"]
    assert [line["problem"]["m"] for line in lines] == [4, 1000000, 2, 4]
    first = lines[0]
    assert "memory" in lines[1]["error"]
    assert first["speedup"] == pytest.approx(first["default_us"] / first["best_us"], rel=0.01)
    assert {"name": first["winner"], "verdict": "ok"} in [
        {key: candidate[key] for key in ("name", "verdict")} for candidate in first["candidates"]
    ]
    assert "linear 4x64x32 bfloat16 bias" in site.run("results").stdout
    site.run("forget", first["key"])
    assert "gemm-tuned results" in site.run("forget", first["key"], status=1).stderr
    assert [result["problem"]["m"] for result in site.json("results")] == [2]
    assert site.json("forget", "--all") == [{"removed": 1}]


def test_a_dry_run_and_health_start_no_daemon(site):
    lines = site.json("tune", "1X2X3", "--op", "mm", "--batch", "5", "--dtype", "half", "--dry-run")
    problem = {"op": "mm", "m": 1, "n": 2, "k": 3, "dtype": "float16", "batch": 5, "bias": False}
    assert lines == [{"problem": problem}]
    assert "gemm-tuned serve" in site.run("health", status=3).stderr
    site.run("stop")
    assert not site.socket.exists() and not site.state.exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["tune", "4x4"], "neither a shape"),
        (["tune", "4x-4x4"], "n is -4"),
        (["tune", "4x4x99999999999999999999"], "k is"),
        (["tune", "4x4x4", "--dtype", "int3"], "bfloat16"),
        (["tune", "4x4x4", "--batch", "-1"], "batch is -1"),
        (["tune", "/"], "cannot read"),
        (["forget"], "--all"),
    ],
)
def test_bad_arguments_say_what_to_do(site, arguments, words):
    done = site.run(*arguments, status=2)
    assert (words in done.stderr, done.stdout) == (True, ""), done.stderr


def test_bad_settings_reach_the_user_who_started_the_daemon(site):
    site.config.write_text("[tuning]\nbudgets = 3")
    assert "tuning.budgets" in site.run("tune", "4x4x4", status=3).stderr


def test_a_socket_path_that_is_too_long_or_taken(site):
    site.socket.write_text("mine")
    assert "not a socket" in site.run("serve", status=2).stderr
    assert site.socket.read_text() == "mine"
    site.env["GEMM_TUNED_SOCKET"] = str(site.folder / ("x" * 120))
    assert "107" in site.run("serve", status=2).stderr


def test_health_has_the_documented_shape(served):
    (health,) = served.json("health")
    assert (health["status"], health["findings"]) == ("ok", [])
    assert health["devices"][0]["name"] == "cpu"
    assert health.keys() >= {"daemon", "workers", "queue"}
    assert f"pid {health['daemon']['pid']}" in served.run("health").stdout


def test_watch_streams_until_interrupted(served):
    watch = served.start([*COMMAND, "health", "--watch", "--json"], stdout=subprocess.PIPE)
    assert [json.loads(watch.stdout.readline())["status"] for _ in range(2)] == ["ok", "ok"]
    watch.send_signal(signal.SIGINT)
    assert watch.wait() == 130


def test_an_interrupted_list_resumes_where_it_stopped(site):
    (site.folder / "list").write_text("\n".join(f"{m}x64x64" for m in range(1, 13)))
    command = [*COMMAND, "tune", str(site.folder / "list"), "--json"]
    first = site.start(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert json.loads(first.stdout.readline())["cached"] is False
    first.send_signal(signal.SIGINT)
    assert (first.wait(), "resume" in first.stderr.read()) == (130, True)
    cached = [line["cached"] for line in site.json("tune", site.folder / "list")]
    assert (len(cached), cached[0], cached[-1]) == (12, True, False)


def test_arguments_that_are_not_utf_8(served):
    odd = os.fsdecode(b"\xff")
    for arguments in (["forget", odd], ["tune", "1x1x1", "--device", odd], ["tune", odd]):
        assert "udcff" in served.run(*arguments, status=2).stderr
    served.run("tune", "1x8x8")
    assert served.json("export", served.folder / odd)[0]["path"].endswith("\\xff")
    assert (served.folder / odd).exists()


def test_help_has_no_python_types_and_completion_works(site):
    commands = re.findall(r"^  ([a-z][a-z-]+)  ", site.run("-h").stdout, re.M)
    assert {"ps", "pause", "compare", "doctor", "run", "tune"} <= set(commands)
    for command in commands:
        page = site.run(command, "-h").stdout
        assert not re.search(r"<\w+.*>|list\[|TEXT|INTEGER", page), page
    site.env |= {"_GEMM_TUNED_COMPLETE": "complete_bash", "COMP_CWORD": "1"}
    site.env["COMP_WORDS"] = "gemm-tuned pa"
    assert site.run().stdout == "pause\n"


def test_results_are_filtered_sorted_and_fit_a_terminal(site):
    site.run("tune", "4x64x32", "4x640x32", "--dtype", "bf16", "--bias")
    site.run("tune", "4x64x32", "--dtype", "fp16", "--threads", 1)

    def listed(*words):
        return [(r["problem"]["n"], r["problem"]["dtype"]) for r in site.json("results", *words)]

    assert listed("FP16") == listed("--sort", "newest", "--limit", 1) == [(64, "float16")]
    assert listed("64x32", "bias") == [(64, "bfloat16")] and listed("--threads", 77) == []
    speedups = [result["speedup"] for result in site.json("results", "--sort", "Speed-up")]
    assert speedups == sorted(speedups, reverse=True) and len(speedups) == 3
    assert max(map(len, site.run("results").stdout.splitlines())) <= 100
    assert "winner" in site.run("results", "--wide").stdout
    assert "No result matches" in site.run("results", "attention").stderr
    assert "one of speedup" in site.run("results", "--sort", "size", status=2).stderr
