"""Ranges, `wait` and `explain`."""

import asyncio
import json
import os
import subprocess

import msgspec
import pytest
from support.site import COMMAND, until

from tuned import Problem, Result, life
from tuned.buckets import bucket_of
from tuned.daemon.store.records import Store
from tuned.protocol import Ban, Miss, Sync
from tuned.results import (
    Candidate,
    Live,
    Mode,
    Span,
    Trials,
    digest,
    fingerprint_of,
    key_of,
    subject_of,
)

KERNEL = "packed2_64x64x64_b16_p1_n"
ONE_THREAD = Mode(threads=1)
MINE = Live(KERNEL, speedup=2, default_us=30, pairs=12, beaten=("rival",), uid=os.getuid())
THEIRS = Live("theirs", speedup=9, default_us=30, pairs=5, uid=os.getuid() + 1)
RACED = {"winner": KERNEL, "default_us": 30.0, "best_us": 10.0, "speedup": 3.0}
ON_TRIAL = {
    "winner": "default",
    "default_us": 30.0,
    "best_us": 30.0,
    "speedup": 1,
    "trials": Trials((KERNEL, "rival"), 1.03, raced=False),
}


def plant(site, problem, bucketed=True, environment=None, **fields):
    """Stores a result as given, so that nothing depends on timing. The daemon sees the file."""
    environment = environment or site.client().environment()
    bucket = bucket_of(problem) if bucketed else None
    fingerprint = fingerprint_of(environment, ONE_THREAD)
    result = Result(
        problem=problem,
        state="done",
        cached=False,
        key=key_of(fingerprint, subject_of(problem, bucket)),
        fingerprint=fingerprint,
        mode=ONE_THREAD,
        bucket=bucket,
        candidates=[Candidate(KERNEL, "ok"), Candidate("rival", "ok")],
        **{"covers": bucket} | fields,
    )

    async def add():
        store = Store(site.state)
        await store.add_imported(environment, [result])
        store.database.close()

    asyncio.run(add())
    return result.key


def report_miss(site, problem):
    miss = Miss(problem=problem, mode=ONE_THREAD, bucket=bucket_of(problem), calls=1, seconds=1)
    request = Sync(environment=site.client().environment(), misses=[miss])
    assert site.http("POST", "/v1/sync", msgspec.json.encode(request))[0] == 200


def explain(site, problem, threads=1):
    return site.client().explain(problem, threads=threads)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["tune", "1..1000000000x8x8"], "limit is 65,536"),
        (["tune", "1..512x1..512x1..512"], "limit is 256"),
        (["tune", "0..8x8x8"], "start from 1"),
        (["tune", "8..1x8x8"], "write 1..8"),
        (["tune", "1..x8x8"], "1..512x3072x768"),
        (["tune", "8x1..8x8", "--device", "cuda"], "only m"),
        (["wait", "--timeout", "nan"], "number of seconds"),
        (["explain", "4x4"], "neither a shape"),
        (["explain", "1..8x4x4"], "one of its shapes"),
    ],
)
def test_bad_input_is_refused_without_a_daemon(site, arguments, words):
    assert words in site.run(*arguments, status=2).stderr
    assert not site.socket.exists()


@pytest.mark.slow
def test_a_program_finds_a_result_for_every_size_of_a_range(served):
    shape = ["--op", "mm", "--dtype", "half", "--threads", 1]
    lines = served.json("tune", "1..12x40x24", *shape)
    ends = [(line["bucket"]["low"][1], line["bucket"]["high"][1]) for line in lines]
    assert ends == [(1, 1), (2, 2), (3, 4), (5, 8), (9, 16)]
    again = served.run("tune", "5..16x40x24", *shape)
    assert "mm 9..16x40x24 float16" in again.stdout and "alone" not in again.stderr
    program = """
        import torch, tuned
        torch.set_num_threads(1)
        tuned.enable()
        for rows in range(1, 18):
            torch.ones(rows, 24).half() @ torch.ones(24, 40).half()
        print(tuned.stats().bypassed["untuned"])
    """
    assert served.python(program).stdout.split() == ["1"]  # 17 rows


@pytest.mark.slow
def test_a_shape_tuned_by_name_is_said_to_stand_alone(served):
    assert "1..512x8x24" in served.run("tune", "6x8x24", "--threads", 1).stderr
    told = explain(served, Problem.linear(7, 8, 24))
    assert (told.state, told.related[0].problem.m) == ("outside_range", 6)
    assert "alone" in told.reason and "tune 1..8x8x24 --threads 1" in told.advice


def test_a_bucket_that_no_program_would_look_in_is_refused(served):
    problem = {"op": "mm", "m": 6, "n": 8, "k": 8}
    for buckets in ([{"low": [1, 6, 8, 8], "high": [1, 7, 8, 8]}], [None, None]):
        status, answer = served.http(
            "POST", "/v1/jobs", {"problems": [problem], "buckets": buckets}
        )
        assert (status, "bucket" in answer) == (400, True)


@pytest.mark.slow
def test_wait_finishes_misses_and_what_was_not_raced(site):
    site.configure(background={"patience_s": 3600, "busy_share": 0}, tuning={"budget_s": 0.05})
    site.serve()
    assert site.json("wait", "--timeout", 0)[0]["finished"]
    plant(site, Problem.linear(6, 8, 8), **ON_TRIAL, provisional=True)
    plant(site, Problem.linear(6, 8, 16), **RACED, unverified=True)
    for rows in (3, 12):
        report_miss(site, Problem.linear(rows, 8, 8))
    (progress,) = site.json("wait")
    assert (progress["finished"], progress["left"], progress["failed"]) == (True, 0, 0)
    results = list(site.client().results())
    assert [bool(r.best_us) and life.state_of(r) in life.RACED for r in results] == [True] * 4


@pytest.mark.slow
def test_work_that_cannot_start_is_explained_and_wait_times_out(site):
    site.configure(memory={"reserve_mb": 2**20})
    site.serve()
    problem = Problem.linear(6, 8, 8)
    report_miss(site, problem)
    until(lambda: "waiting for memory" in explain(site, Problem.linear(7, 8, 8)).reason)
    told = explain(site, problem, threads=3)
    assert (told.state, told.job.problem, "threads 1, not 3" in told.reason) == (
        "queued",
        problem,
        True,
    )
    assert site.health().queue.background == 1
    done = site.run("wait", "--timeout", 0.5, "--json", status=1)
    assert (json.loads(done.stdout)["left"], "0 of 1" in done.stderr) == (1, True)
    assert "1 job left, waiting for memory" in done.stderr
    assert site.health().queue.background == 0

    waiting = site.start([*COMMAND, "wait"], stderr=subprocess.PIPE)
    assert "0 of 1" in waiting.stderr.readline()
    site.run("stop")
    assert (waiting.wait(), "was stopped" in waiting.stderr.read()) == (3, True)


@pytest.mark.slow
def test_explain_shows_the_winner_its_rivals_its_range_and_only_my_live_record(served):
    problem = Problem.linear(24, 72, 8, "bf16")
    covers = Span(problem.sizes, problem.sizes._replace(m=32))
    key = plant(served, problem, **RACED, covers=covers, live=[THEIRS, MINE])
    said = served.run("explain", "30x72x8", "--dtype", "bf16", "--threads", 1).stdout
    for words in (key, KERNEL, "rival", "only 24..32x72x8", "2.00x", "12 pairs"):
        assert words in said
    (told,) = served.json("explain", key)
    assert (told["state"], told["kernel"], len(told["result"]["live"])) == ("tuned", KERNEL, 1)
    assert "theirs" not in served.run("results", "--json").stdout
    below = explain(served, Problem.linear(20, 72, 8, "bf16"))
    assert (below.state, below.kernel) == ("outside_range", "default")
    assert "gemm-tuned results" in served.run("explain", "0" * 16, status=1).stderr


@pytest.mark.slow
def test_explain_says_why_there_is_no_winner(served):
    def state_and_words(problem, **options):
        told = explain(served, problem, **options)
        return told.state, f"{told.reason} {told.advice}"

    plant(served, Problem.linear(6, 80, 8, "bf16"), **RACED)
    demoted = msgspec.structs.replace(MINE, winner="default")
    plant(served, Problem.linear(6, 88, 8), **RACED, live=[demoted])
    older = msgspec.structs.replace(served.client().environment(), torch="2.0")
    stale = plant(served, Problem.linear(6, 96, 8), environment=older, **RACED)
    for problem, threads, state, words in [
        (Problem.linear(6, 104, 8), 1, "never_asked", "tune 6x104x8 --threads 1"),
        (Problem.linear(7, 80, 8), 1, "never_asked", "explain 7x80x8 --dtype bfloat16"),
        (Problem.linear(7, 80, 8, "bf16"), 3, "other_fingerprint", "threads 1, not 3"),
        (Problem.linear(7, 88, 8), 1, "default_wins", "in your programs"),
        (Problem.linear(7, 96, 8), 1, "other_fingerprint", "torch '2.0'"),
        (stale, 1, "other_fingerprint", "torch '2.0'"),
        (Problem.linear(10**6, 10**6, 1), 1, "refused", "too large"),
        (Problem.linear(0, 8, 8), 1, "refused", "empty"),
    ]:
        found, said = state_and_words(problem, threads=threads)
        assert (found, words in said) == (state, True), said


@pytest.mark.slow
def test_explain_names_the_quarantine_that_took_a_result_away(served):
    problem, client = Problem.linear(6, 112, 8), served.client()
    ban = Ban(
        digest(client.environment()), client.tune(problem, threads=1).winner, problem, "why", 0
    )
    assert served.http("POST", "/v1/remote", msgspec.json.encode({"quarantine": [ban]}))[0] == 200
    told = explain(served, problem)
    assert (told.state, told.quarantine) == ("quarantined", [ban])


@pytest.mark.slow
def test_results_with_no_times_are_listed_reported_and_exported(other_site, site):
    served = other_site
    served.serve()
    waiting = plant(served, Problem.linear(6, 120, 8), **ON_TRIAL)
    judged = plant(served, Problem.linear(6, 128, 8), **ON_TRIAL, live=[MINE])
    assert [explain(served, key).state for key in (waiting, judged)] == ["on_trial", "tuned"]
    assert "rival" in served.run("explain", waiting).stdout
    listed = {line.split()[0]: line for line in served.run("results").stdout.splitlines()}
    assert "on trial" in listed[waiting] and "2.00x" in listed[judged]
    page = served.run("report", "-").stdout
    assert "no times yet: 1" in page and "5..8x128x8" in page
    file = site.folder / "results.json"
    assert "1 result still on trial" in served.run("export", file).stderr
    site.run("import", file, "--no-wait")
    imported = {result.key: result for result in site.client().results()}
    assert waiting not in imported
    assert (imported[judged].winner, imported[judged].live) == (KERNEL, [])


@pytest.mark.slow
def test_export_says_when_it_ships_provisional_results_and_fails_with_none_to_ship(site):
    site.configure(background={"patience_s": 3600}, memory={"reserve_mb": 2**20})  # no revisits
    site.serve()
    file = site.folder / "results.json"
    plant(site, Problem.linear(6, 8, 8), **ON_TRIAL)
    assert "1 result still on trial" in site.run("export", file, status=1).stderr
    assert not file.exists()
    plant(site, Problem.linear(6, 8, 16), **RACED)
    assert "provisional" not in site.run("export", file).stderr
    plant(site, Problem.linear(6, 8, 24), **RACED, provisional=True)
    plant(site, Problem.linear(6, 8, 32), **ON_TRIAL, live=[MINE])
    assert "2 of 3 results had no race on an idle device" in site.run("export", file).stderr


@pytest.mark.slow
def test_import_says_what_it_could_not_verify(served, site):
    plant(served, Problem.linear(6, 136, 8), **RACED)
    served.run("export", site.folder / "results.json")
    site.configure(cpu={"max_teraflop": 1e-9})
    said = site.run("import", site.folder / "results.json").stderr
    assert "could not be verified here" in said and "gemm-tuned explain" in said
