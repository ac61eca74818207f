"""What `make gpu-check` runs on a real NVIDIA GPU. Without one, these run on the stand-in."""

import json

import pytest
from support import gpu
from support.site import is_gone, until

from tuned import Problem

pytestmark = pytest.mark.slow

LAYER = Problem.linear(8, 32, 1024, "bfloat16")


@pytest.fixture
def site(site):
    gpu.real_or_stand_in(site)
    site.configure(tuning={"budget_s": 1.5 if gpu.HAS_NVIDIA else 20, "candidate_timeout_s": 6})
    return site


def inject(site, fault):
    site.env |= {"INJECTED_FAULT": fault, "INJECTED_INTO": str(site.folder / "culprit")}
    site.serve()
    return site.client().tune(LAYER, device="cuda:0")


def test_no_kind_of_problem_has_a_sound_kernel_rejected(site):
    problems = [
        *(Problem.linear(8, 32, 64, d) for d in ("float32", "tf32", "float16", "float64")),
        Problem.linear(3, 48, 2048, "bfloat16", bias=True),
        Problem.linear(1, 33, 67, "float16", bias=True),
        # PyTorch keeps these two away from cuBLASLt, so nobody else has tried them for us.
        Problem.linear(8, 32, 64, "bfloat16", out_dtype="float32", bias=True),
        Problem.linear(24, 48, 2048, "float16", out_dtype="float32", bias=True),
        # A weight's gradient, at a k where some of cuBLASLt's splits drop terms.
        Problem.mm(8, 16, 4097, "float16", a_strides=(1, 8)),
        Problem.linear(8, 32, 64, "bfloat16", alignment=2),
        Problem.mm(8, 32, 64, "bfloat16", a_strides=(1, 16), out_strides=(40, 1)),
        Problem.mm(8, 16, 32, "float16", batch=3, a_strides=(32, 96, 1), b_strides=(0, 16, 1)),
        Problem.linear(16, 32, 64, "fp8", bias=True),
        Problem.linear(16, 32, 64, "e5m2", b_dtype="e4m3", out_dtype="float16"),
        Problem.linear(16, 32, 64, "fp8", scaling="row"),
    ]
    site.serve()
    problems = [problem for problem in problems if gpu.multiplies(problem)]
    for result in site.client().tune_many(problems, device="cuda:0"):
        assert result.state == "done", result
        verdicts = {candidate.verdict for candidate in result.candidates[1:]}
        assert verdicts <= {"ok", "skipped", "unsupported"}, result
        assert "ok" in verdicts or not gpu.cublaslt_multiplies(result.problem), result
    assert site.client().faults() == []


@pytest.mark.parametrize(("fault", "verdict"), [("illegal_access", "crashed"), ("hang", "timeout")])
def test_a_kernels_fault_costs_only_workers(site, fault, verdict):
    result, culprit = inject(site, fault), (site.folder / "culprit").read_text()
    assert {c.name: c.verdict for c in result.candidates if c.name == culprit} == {culprit: verdict}
    assert [ban.candidate for ban in site.client().quarantine()] == [culprit]
    (recorded,) = site.client().faults()
    assert (recorded.candidate, recorded.blamed, recorded.device) == (culprit, True, "cuda:0")
    assert result.winner != culprit and any(c.verdict == "ok" for c in result.candidates[1:])


def test_a_device_leak_is_found_within_the_job(site):
    result = inject(site, "leak")
    leaks = [candidate for candidate in result.candidates if candidate.verdict == "leaked"]
    assert result.winner == "default" and "bytes of device memory" in leaks[0].detail
    assert "leak" in site.kinds()


def test_health_reads_the_gpu_and_an_idle_worker_lets_go_of_it(site):
    site.configure(daemon={"worker_idle_s": 3})
    site.serve()
    site.client().tune(LAYER, device="cuda")
    health = site.health()
    (device,) = (device for device in health.devices if device.device == "cuda:0")
    assert device.uuid.startswith("GPU-") and 0 < device.memory_free < device.memory_total
    assert 0 <= device.utilisation <= 100 and device.temperature > 0
    until(lambda: is_gone(health.workers[0].pid))


def test_a_winner_runs_on_a_side_stream_and_in_a_graph(site):
    """The rule is given, since whether anything beats the default depends on the GPU."""
    site.serve()
    result = site.client().tune(LAYER, device="cuda:0")
    sound = [candidate.name for candidate in result.candidates[1:] if candidate.verdict == "ok"]
    winner = max(sound, key=lambda name: "splitk_1_" not in name)  # one with a workspace, if any
    done = site.python(f"""
        import json, torch, tuned
        from tuned.hook.rules.table import table
        from tuned.protocol import Rule
        from tuned.results import Mode

        x, w = (torch.rand(rows, 1024, device="cuda").sub(0.5).bfloat16() for rows in (8, 32))
        assert tuned.enable(start_daemon=False)
        assert tuned.wait(60)
        mode = Mode(blas=torch.backends.cuda.preferred_blas_library().name.lower())
        problem = tuned.Problem.linear(8, 32, 1024, "bfloat16")
        table.update([Rule("given", problem, mode, "{winner}", 2)], {{}}, reset=True, gpu=0)
        table.apply()
        tuned.freeze()

        def note(out):
            stats = tuned.stats()
            wanted = (x.cpu().float()[:, None] * w.cpu()).sum(-1)
            right = torch.allclose(out.cpu().float(), wanted, 0.02, 0.05)
            print(json.dumps([right, stats.tuned_calls, stats.bypassed["not_warm"]]))

        def captured():
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                out = x @ w.T
            x.neg_()
            graph.replay()
            return out, graph

        tuned.disable()
        x @ w.T  # stock PyTorch cannot be captured cold either
        tuned.enable()
        note(captured()[0])
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(300):  # a launch on another stream would overtake these
                x.neg_().neg_()
            x.neg_()
            note(x @ w.T)
        torch.cuda.synchronize()
        out, graph = captured()
        note(out)
        clutter = [torch.full((2**16,), 7.0, device="cuda") for _ in range(8)]
        x.mul_(2)
        graph.replay()
        note(out)
        assert all((each == 7).all() for each in clutter)
    """)
    seen = [json.loads(line) for line in done.stdout.splitlines()]
    assert seen == [[True, 0, 1], [True, 1, 1], [True, 2, 1], [True, 2, 1]]
