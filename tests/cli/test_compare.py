"""`compare`, on real programs, and its interval on made-up times."""

import json
import math
import random
import signal
import subprocess
import sys

import pytest
from support.site import COMMAND, new_site
from support.waiting import is_gone, until

from tuned import Stats
from tuned.cli.compare import interval
from tuned.cli.compare.findings import Findings, Round


@pytest.mark.parametrize(
    ("degrees", "in_tables"), [(1, 12.706), (2, 4.303), (5, 2.571), (30, 2.042), (999, 1.962)]
)
def test_students_t(degrees, in_tables):
    assert interval.critical_t(degrees) == pytest.approx(in_tables, abs=1e-3)


def comparison_of(speedup, rounds, chance, drift=0.0):
    """Runs in the order that `compare` gives them, on a machine that is noisy and slows down."""
    findings = Findings("tuned")
    for place in range(rounds):
        first, second = (chance.lognormvariate(drift * (2 * place + i), 0.05) for i in (0, 1))
        stock_s, tuned_s = (first, second) if place % 2 == 0 else (second, first)
        findings.rounds.append(Round(stock_s * speedup, tuned_s, Stats(), False))
    return findings.comparison()


@pytest.mark.parametrize(("rounds", "drift"), [(2, 0), (6, 0), (6, 0.05), (20, 0)])
def test_the_interval_holds_the_truth_nineteen_times_in_twenty(rounds, drift):
    chance = random.Random(0)
    verdicts = [comparison_of(1, rounds, chance, drift).verdict for _ in range(1000)]
    assert verdicts.count("no measurable difference") >= 930
    assert drift or verdicts.count("no measurable difference") <= 970


@pytest.mark.parametrize(
    ("speedup", "words"), [(1.5, "faster: 1."), (0.7, "slower: 0."), (1, "no measurable diff")]
)
def test_the_first_line_is_the_verdict(speedup, words):
    assert next(comparison_of(speedup, 6, random.Random(1)).lines()).startswith(words)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--rounds", 1, "--", "true"], "give 2 to 1000"),
        (["--rounds", 1001, "--", "true"], "give 2 to 1000"),
        (["--results", "none.json", "--", "true"], "none.json"),
        (["--results", "none.json", "--first-run", "--", "true"], "leave out"),
        (["--", "/no/such/program"], "cannot run /no/such/program"),
    ],
)
@pytest.mark.by_fork
def test_bad_input(site, arguments, words):
    done = site.run("compare", *arguments, status=2, input="")
    assert words in done.stderr and done.stdout == ""


@pytest.mark.by_fork
def test_it_refuses_where_both_sides_would_be_stock(site):
    site.env["GEMM_TUNED_DISABLE"] = "1"
    done = site.run("compare", "--", "touch", site.folder / "ran", status=1)
    assert "unset it" in done.stderr and not (site.folder / "ran").exists()


@pytest.mark.parametrize(
    ("end", "words"), [("exit 7", "exited with status 7"), ("kill -9 $$", "died of signal 9")]
)
@pytest.mark.by_fork
def test_a_failure_is_shown_with_the_end_of_a_flood_of_output(site, end, words):
    script = f"seq 1000000; seq 1000000 >&2; printf '\\033[2Jthe cause' >&2; {end}"
    done = site.run("compare", "--json", "--", "sh", "-c", script, status=1, input="")
    assert words in done.stderr and "a stock run" in done.stderr and done.stdout == ""
    assert done.stderr.endswith("?[2Jthe cause\n") and len(done.stderr) < 4000


@pytest.mark.by_fork
def test_a_program_without_torch_is_refused_and_each_run_has_the_same_input(site):
    seen, file = site.folder / "seen", site.folder / "input"
    command = ["--", sys.executable, "-c", f"open({str(seen)!r}, 'a').write(input())"]
    assert "imported torch" in site.run("compare", *command, status=1, input="pipe.\n").stderr
    file.write_text("skipped\nfile.\n")
    with file.open("rb", buffering=0) as stdin:
        stdin.seek(len("skipped\n"))
        site.run("compare", *command, status=1, stdin=stdin)
    assert seen.read_text() == "pipe.pipe.file.file." and site.health() is None


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_all_of_the_program_and_a_silent_stdin_holds_nothing_up(site, number):
    pid = site.folder / "pid"
    script = f"cat; (trap '' INT TERM; exec sleep 200) & echo $! > {pid}; wait"
    pipes = dict.fromkeys(("stdin", "stderr"), subprocess.PIPE)
    compare = site.start([*COMMAND, "compare", "--", "sh", "-c", script], **pipes)
    child = int(until(lambda: pid.exists() and pid.read_text()))
    compare.send_signal(number)
    assert compare.wait(60) == 128 + number
    assert "gets no input" in (said := compare.stderr.read()) and said.endswith("Interrupted.\n")
    until(lambda: is_gone(child))


PROGRAM = """
    import json, os, sys, threading, torch, tuned
    tuned.enable()
    torch.set_num_threads(1)
    torch.backends.mkldnn.enabled = False
    a, b = torch.randn(48, 96).half(), torch.randn(96, 80).half()
    for _ in range(40):
        a @ b
    print("not for compare's stdout")

    thread = threading.Thread(target=lambda: torch.randn(400_000).sort())
    thread.start()
    thread.join()
    if os.fork() == 0:
        torch.ones(500, 500).cdouble() @ torch.ones(500, 500).cdouble()
        sys.exit()
    os.wait()
    stats = tuned.stats()
    with open(sys.argv[1], "a") as log:
        print(json.dumps([stats.tuned_calls, stats.audited_calls]), file=log)
"""


def compare(site, *flags):
    """What it printed, and each run's tuned and audited calls."""
    log = site.folder / "log"
    log.write_text("")
    command = [*site.script(PROGRAM), log]
    done = site.run("compare", "--rounds", 2, *flags, "--", *command, input="")
    return done.stdout, [json.loads(line) for line in log.read_text().splitlines()]


@pytest.fixture(scope="module")
def compared(built_hook):
    with new_site() as made:
        made.env["GEMM_TUNED_ENABLE"] = "1"
        printed, runs = compare(made, "--json")
        yield made, json.loads(printed), runs


@pytest.mark.slow
def test_a_whole_comparison(compared):
    _, found, runs = compared
    assert [calls > 0 for calls, _ in runs] == [False, False, True, False, True, True, False]
    assert [audited == calls > 0 for calls, audited in runs] == [False] * 2 + [True] + [False] * 4

    ratios = [a / b for a, b in zip(found["stock_s"], found["tuned_s"], strict=True)]
    assert len(ratios) == 2 and found["speedup"] == pytest.approx(math.sqrt(math.prod(ratios)))
    assert found["interval"][0] < found["speedup"] < found["interval"][1]
    assert (found["subject"], found["saved_s"]) == ("tuned", [None, None])
    assert 0 < found["largest_error"] < 1e-2 and found["wrong_outputs"] == []
    # From another thread, and from a child. Of the multiplies, only a complex one is uncovered.
    uncovered = {each["operator"]: each["calls"] for each in found["uncovered"]}
    assert (uncovered["aten::sort"], uncovered["aten::mm"]) == (1, 1)


@pytest.mark.extended
@pytest.mark.slow
def test_a_pinned_file_and_a_first_run_leave_the_users_store_alone(compared, other_site):
    file = other_site.folder / "results.json"
    compared[0].run("export", file)
    printed, runs = compare(other_site, "--results", file)
    assert "its pinned file" in printed and runs[-2][0] == 40
    printed, _ = compare(other_site, "--first-run")
    assert "for a first run" in printed and "aten::sort" in printed
    assert other_site.health() is None and not other_site.state.exists()
