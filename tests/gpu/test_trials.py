"""A GPU that is never idle: the worker only verifies, and the program judges on its own calls."""

import random

import msgspec
import pytest
from support import gpu
from support.gpu import Fault, programs
from support.site import until

from tuned import Problem, life
from tuned.native.bridge import _native
from tuned.protocol import Sync, Synced
from tuned.results import digest

slow = pytest.mark.slow

PRELUDE = """
    import time, torch_cuda
    from torch.utils.checkpoint import checkpoint
    from tuned.hook.rules.table import table

    many, odd = on_gpu(32, 16), on_gpu(35, 16)
    call = lambda rows=24: linear(many[:rows], odd)

    def until_on_trial():
        while not any(rule.trials for rule in table.rules_for(0)):
            time.sleep(0.1)
        time.sleep(0.2)

    def calls(count, make=call):
        '''How many were tuned, and how many were the default's turn.'''
        before = tuned.stats()
        for _ in range(count):
            make().sum().item()
        after = tuned.stats()
        return [after.tuned_calls - before.tuned_calls,
                after.bypassed["on_trial"] - before.bypassed["on_trial"]]

    tuned.enable()
    call()
"""


def busy(site, trials=True, **settings):
    readings = gpu.stand_in(
        site, **{"total": 2**36, "used": 2**30, "busy": 95, "step_ns": 1000, **settings}
    )
    site.configure(
        tuning={"budget_s": 8, "rotation_mb": 0},
        gpu={"trials": trials, "reserve_mb": 0},
        background={"patience_s": 0, "busy_share": 1},
    )
    site.serve()
    return readings


def run(site, source):
    return programs.run(site, PRELUDE, source)


def rulings(chance, gain, noise):
    judge, pairs = _native.Judge(1.03), 1
    while (
        ruling := judge.add(
            gain * chance.lognormvariate(0, noise), chance.lognormvariate(0, noise)
        ).name
    ) == "open":
        pairs += 1
    return ruling, pairs


def test_a_challenger_at_the_margin_rarely_wins_and_a_clear_case_is_quick():
    chance = random.Random(0)
    at_margin = [rulings(chance, 1.03, 0.1)[0] for _ in range(20000)]
    assert 0 < at_margin.count("wins") < 200
    assert rulings(chance, 2, 0.01) == ("wins", 10) and rulings(chance, 1, 0.001) == ("loses", 4)
    assert [rulings(chance, 1.2, 0.05)[0] for _ in range(200)].count("wins") > 190


@slow
def test_a_program_adopts_the_faster_kernel_and_never_waits_for_its_gpu(site):
    readings = busy(site)
    queued, settling, settled, saved = run(
        site,
        """
        until_on_trial()
        pending = lambda: torch_cuda.driver.stand_in_pending(None)
        before = pending()
        outs = [call() for _ in range(50)]
        queued = pending() - before
        lengths = iter(range(10**4))
        settling = calls(80, lambda: call(17 + next(lengths) % 16))
        assert route(call) == "tuned"
        settled, stats = calls(20), tuned.stats()
        print(json.dumps([queued, settling, settled, stats.replaced_s - stats.tuned_s]))
        """,
    )
    assert queued >= 50 and 0 < settling[1] <= 16 and settled == [20, 0] and saved > 0
    (result,) = site.client().results()
    assert (result.winner, result.provisional, result.trials.raced) == ("default", True, False)
    assert [name.split("+")[0] for name in result.trials.names[:2]] == ["align", "pad"]
    readings.set(busy=0)
    raced = until(lambda: [r for r in site.client().results() if not r.provisional])[0]
    assert raced.winner.startswith("align+") and raced.trials is None


@slow
def test_a_winner_that_has_become_slower_is_demoted(site):
    busy(site)
    source = """
        until_on_trial()
        calls(120)
        assert route(call) == "tuned"
        change("step_ns", 200000)
        for _ in range(200):
            if calls(50) == [0, 0]:
                break
        print(json.dumps(calls(100)))
    """
    assert run(site, source) == [0, 0]


@slow
@pytest.mark.parametrize("trials", [False, True])
def test_a_gpus_program_may_judge_only_if_its_own_setting_is_on_too(site, trials):
    busy(site, trials, busy=0, step_ns=200000)
    client = site.client()
    client.tune(Problem.mm(16, 16, 16, "half"), device="cuda")
    request = msgspec.json.encode(Sync(environment=client.environment("cuda"), device="cuda"))
    (rule,) = msgspec.json.decode(site.http("POST", "/v1/sync", request)[1], type=Synced).rules
    assert rule.may_judge == trials


@slow
def test_slower_candidates_are_dropped_after_a_few_calls(site):
    busy(site, step_ns=200000)
    tried, later = run(site, "until_on_trial(); print(json.dumps([calls(60), calls(20)]))")
    assert 0 < tried[0] <= 3 * 6 and later == [0, 0]


@slow
def test_no_trial_changes_bits_that_must_stay(site):
    busy(site)
    run(site, "until_on_trial(); print(0)")
    guards = {
        "nothing": "pass",
        "frozen": "tuned.freeze()",
        "deterministic": "torch.use_deterministic_algorithms(True)",
        "checkpoint": "checkpoint(lambda _: call(), leaf, use_reentrant=False)",
        "reentrant": "checkpoint(lambda _: call(), leaf, use_reentrant=True)",
        "inference": "torch.inference_mode()(call)()",
    }
    source = """
        leaf = torch.ones(1, requires_grad=True)
        until_on_trial()
        {}
        print(json.dumps(calls(10)[0] > 0))
    """
    tried = [name for name, guard in guards.items() if run(site, source.format(guard))]
    assert tried == ["nothing", "inference"]


@slow
def test_a_trial_leaves_captures_alone_and_wait_has_the_shape_raced(site):
    busy(site)
    in_capture = run(
        site,
        """
        until_on_trial()
        calls(6)
        before, graph = tuned.stats().tuned_calls, torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            out = [call() for _ in range(4)]
            in_capture = tuned.stats().tuned_calls - before
            with torch.cuda.stream(torch.cuda.Stream()):  # asks about earlier events
                call(), call()
        assert tuned.wait(200)
        print(in_capture)
        """,
    )
    (result,) = site.client().results()
    assert in_capture == 0 and result.winner.startswith("align+") and not result.provisional


@slow
def test_only_what_was_verified_here_at_every_edge_goes_on_trial(site):
    busy(site, faulty_rows=32, faulty_tile=15, fault=Fault.unwritten.value)
    run(site, "until_on_trial(); print(0)")
    (result,) = site.client().results()
    assert [name for name in result.trials.names if "_tile_15_" in name] == []
    assert result.trials.names and {fault.kind for fault in site.client().faults()} == {"wrong"}

    assert "1 result still on trial" in site.run("export", status=1).stderr

    ban = {"candidate": result.trials.names[0], "problem": None, "reason": "", "time": 0}
    ban["environment"] = digest(site.client().environment("cuda"))
    assert site.http("POST", "/v1/remote", {"quarantine": [ban]})[0] < 300
    assert list(site.client().results()) == []


@slow
def test_someone_who_asks_gets_a_race_in_place_of_a_trial(site):
    busy(site)
    programs.run(site, "tuned.enable(); linear(x[:2], w); print(0)")
    assert life.state_of(until(lambda: list(site.client().results()))[0]) in life.UNRACED
    result = site.client().tune(Problem.linear(2, 16, 1024, "bfloat16"), device="cuda")
    assert result.winner != "default" and not result.cached


@slow
@pytest.mark.parametrize(("trials", "used"), [(False, 2**30), (True, 2**36 - 2**31)])
def test_nothing_runs_beside_a_program_without_the_setting_or_the_room(site, trials, used):
    busy(site, trials, used=used)
    run(site, "print(0)")
    until(lambda: site.health().queue.waiting_for == "an idle device")
    assert site.health().workers == [] and site.health().queue.done == 0


@slow
def test_a_gpu_with_no_reading_is_not_taken_to_be_idle_or_to_have_room(site):
    readings = busy(site, init_error=9, used=2**36 - 2**20)
    run(site, "print(0)")
    until(lambda: "nothing shows whether cuda:0 is idle" in (site.health().queue.waiting_for or ""))
    assert site.health().workers == []
    shape = "2x16x1024", "--dtype", "bf16", "--device", "cuda"
    assert "the GPU has 1 MiB free" in site.run("tune", *shape, status=1).stderr
    readings.set(used=0)
    site.run("wait")
    assert [result.provisional for result in site.client().results()] == [False]
