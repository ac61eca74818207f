"""The hook in real programs, on the CUDA dispatch key, over the stand-in."""

import json
import time

import pytest
from support import gpu
from support.gpu.programs import PRELUDE, run
from support.site import until

from tuned import Problem

pytestmark = pytest.mark.slow


@pytest.fixture
def readings(site):
    site.configure(tuning={"budget_s": 8, "rotation_mb": 0}, gpu={"trials": False})
    return gpu.stand_in(site, count=2)


def test_every_form_of_call_gets_its_winner_or_the_default(site, readings):
    routes = run(
        site,
        """
        q, c, e4m3 = on_gpu(2, 8, 32, dtype=torch.half), on_gpu(8, 16), torch.float8_e4m3fn
        a8, b8 = on_gpu(16, 32, dtype=e4m3), on_gpu(16, 32, dtype=e4m3).T
        rows, one = on_gpu(16, 1, dtype=torch.float32), on_gpu(dtype=torch.float32)
        columns = on_gpu(1, 16, dtype=torch.float32)
        scaled = lambda *by, **more: torch._scaled_mm(a8, b8, *by, out_dtype=x.dtype, **more)
        Scaling = torch.nn.functional.ScalingType
        v2 = lambda left, right, how, **more: torch.nn.functional.scaled_mm(
            a8, b8, left, how, right, how, output_dtype=x.dtype, **more
        )
        tuned_calls = {
            "linear": lambda: linear(x, w),
            "bias": lambda: linear(x, w, bias),
            "bmm": lambda: q @ q.mT,
            "float8": lambda: scaled(one, one * 2, bias=bias),
            "rowwise": lambda: scaled(rows, columns, use_fast_accum=True),
            "wide": lambda: torch.mm(x, w.T, out_dtype=torch.float32),
            "wide bias": lambda: torch.addmm(bias.float(), x, w.T, out_dtype=torch.float32),
            "wide bmm": lambda: torch.bmm(q, q.mT, out_dtype=torch.float32),
        }
        assert tuned.enable()
        assert {route(call) for call in tuned_calls.values()} == {"untuned"}
        assert tuned.wait(200)
        tuned.freeze()
        others = {
            "out": lambda: torch.mm(x, w.T, out=torch.empty_like(c)),
            "in place": lambda: c.clone().addmm_(x, w.T, beta=0.5, alpha=2),
            "alpha": lambda: torch.addmm(bias, x, w.T, alpha=3),
            "beta 0": lambda: torch.addmm(c * float("nan"), x, w.T, beta=0),
            "scaled bias": lambda: torch.addmm(bias, x, w.T, beta=2),
            "addend": lambda: torch.addmm(c, x, w.T),
            "one row fewer": lambda: linear(x[:7], w),
            "half the rows": lambda: linear(x[:4], w),
            "same type": lambda: torch.mm(x, w.T, out_dtype=x.dtype),
            "wide out": lambda: torch.mm(x, w.T, out_dtype=torch.float32, out=c.float()),
            "wide sum": lambda: torch.addmm(s := c.float(), x, w.T, out_dtype=s.dtype, out=s),
            "wide baddbmm": lambda: torch.baddbmm(
                s := on_gpu(2, 8, 8).float().fill_(2), q, q.mT, out_dtype=s.dtype, out=s
            ),
            "narrow bias": lambda: torch.addmm(bias, x, w.T, out_dtype=torch.float32),
            "v2": lambda: v2(one, one * 2, Scaling.TensorWise, bias=bias),
            "v2 rowwise": lambda: v2(rows, columns, Scaling.RowWise, use_fast_accum=True),
            "v2 blocks": lambda: v2(rows, columns, Scaling.BlockWise1x128, use_fast_accum=True),
            "v2 mislabelled": lambda: v2(rows, columns, Scaling.TensorWise, use_fast_accum=True),
            "misaligned": lambda: linear(torch.cat([bias[:1], x.flatten()])[1:].view_as(x), w),
            "padded": lambda: linear(torch.cat([x, x], 1)[:, :1024], w),
            "slow sums": lambda: scaled(rows, columns),
            "output by columns": lambda: torch.mm(x, w.T, out=on_gpu(16, 8).T),
        }
        routes = {name: route(call) for name, call in (tuned_calls | others).items()}
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
        routes["other flags"] = route(lambda: linear(x, w))
        try:
            x @ w
        except RuntimeError as error:
            routes["error"] = str(error)[:27]
        print(json.dumps(routes))
        """,
    )
    assert routes == {
        **dict.fromkeys(("linear", "bias", "bmm", "float8", "rowwise"), "tuned"),
        **dict.fromkeys(("out", "in place", "alpha", "beta 0"), "tuned"),
        **dict.fromkeys(("wide", "wide bias", "wide bmm", "wide out", "wide sum"), "tuned"),
        **dict.fromkeys(
            ("wide baddbmm", "same type", "v2", "v2 rowwise", "one row fewer"), "tuned"
        ),
        **dict.fromkeys(("narrow bias", "v2 blocks"), "dtype"),
        "v2 mislabelled": "shape",
        **dict.fromkeys(("half the rows", "misaligned", "padded", "slow sums"), "untuned"),
        **dict.fromkeys(("addend", "output by columns"), "layout"),
        "scaled bias": "scalars",
        "other flags": "untuned",
        "error": "shapes cannot be multiplied",
    }


def test_what_goes_wrong_at_a_launch_ends_in_the_default(site, readings):
    routes = run(
        site,
        """
        call = lambda: linear(x, w)
        tuned.enable()
        call()
        assert tuned.wait(200)
        routes = [route(call)]
        thread = threading.Thread(target=lambda: routes.extend([route(call), route(call)]))
        thread.start(), thread.join()
        change("largest_allocation", 4096)
        routes.append(route(call))
        change("largest_allocation", 2**30)
        routes.append(route(call))
        change("refuse", 1)
        print(json.dumps([*routes, route(call)]))
        """,
    )
    assert routes == ["tuned", "not_warm", "tuned", "no_memory", "tuned", "refused"]


def test_the_reproducible_mode_counts_a_gpus_calls_and_uses_no_winner(site, readings):
    counts = run(
        site,
        """
        import warnings
        tuned.enable()
        linear(x, w)
        assert tuned.wait(200) and route(lambda: linear(x, w)) == "tuned"
        tuned.enable(reproducible=True)
        with warnings.catch_warnings(record=True) as said:
            linear(x, w), linear(x, w, bias)
        stats = tuned.stats()
        print(json.dumps([stats.uncovered_calls, stats.bypassed["no_fixed_order"], len(said)]))
        """,
    )
    assert counts == [2, 2, 1]


def test_settings_and_alignment_are_tuned_for_apart(site, readings):
    site.serve()
    site.env["CUBLASLT_WORKSPACE_SIZE"] = "8"
    routes = run(
        site,
        """
        shifted, wide = torch.cat([bias[:2], x.flatten()])[2:].view_as(x), (x.float(), w.float())
        torch.backends.cuda.matmul.allow_tf32 = True
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
        calls = lambda: linear(shifted, w), lambda: linear(*wide)
        tuned.enable()
        routes = [route(call) for call in calls]
        assert tuned.wait(200)
        routes += map(route, calls)
        torch.backends.cuda.cublaslt_workspace_size(4096)
        assert tuned.wait(200)
        tuned.freeze()
        print(json.dumps([*routes, route(calls[0])]))
        """,
    )
    assert routes == ["untuned", "untuned", "tuned", "tuned", "untuned"]
    found = {
        (str(r.problem), r.mode.reduction, "splitk_2_" in r.winner)
        for r in site.client().results()
        if r.mode.workspace_bytes == 8192
    }
    assert found == {
        ("linear 8x16x1024 bfloat16 aligned to 4", "float32", True),
        ("linear 8x16x1024 tf32", "any", True),
    }


def test_no_tf32_winner_runs_where_pytorch_forbids_tf32(site, readings):
    """Its linear algebra does that with a C++ guard, which Python's settings do not show."""
    routes = run(
        site,
        """
        import ctypes
        aten, guard = ctypes.CDLL("libtorch_cpu.so"), ctypes.create_string_buffer(8)
        call = lambda a=on_gpu(8, 32, dtype=torch.float32): linear(a, a)
        torch.backends.cuda.matmul.allow_tf32 = True
        tuned.enable()
        call()
        assert tuned.wait(200)
        tuned.freeze()
        aten._ZN2at11NoTF32GuardC1Ev(guard)
        routes = [route(call), str(tuned.stats().untuned[0].problem)]
        aten._ZN2at11NoTF32GuardD1Ev(guard)
        print(json.dumps([*routes, route(call)]))
        """,
    )
    assert routes == ["untuned", "linear 8x8x32 float32", "tuned"]


def test_a_winner_serves_each_identical_gpu_whatever_the_program_calls_it(site, readings):
    readings.set(busy=90, busy_gpu=0)
    site.serve()
    site.env["CUDA_VISIBLE_DEVICES"] = "1,0"
    routes = run(
        site,
        """
        tuned.enable()
        linear(x, w)
        assert tuned.wait(200)
        far = x.to("cuda:1"), w.to("cuda:1")
        assert tuned.wait(200)
        routes = [route(lambda: linear(*far)), route(lambda: linear(x, w))]
        print(json.dumps([*routes, torch.cuda.current_device()]))
        """,
    )
    assert routes == ["tuned", "tuned", 0]
    assert [result.device for result in site.client().results()] == ["cuda:1"]


def test_misses_wait_for_an_idle_gpu_and_serve_the_next_run(site, readings):
    readings.set(**gpu.IDLE | {"busy": 95})
    site.serve()
    command = site.script("""
        import time, torch
        assert not torch.cuda.is_initialized()
        x = torch.ones(8, 32, device="cuda")
        for _ in range(40):
            assert (x @ x.T).sum().item() == 8 * 8 * 32
            time.sleep(0.1)
    """)
    assert "linear 8x8x32 float32: 40 calls" in site.run("run", "--", *command).stderr
    until(lambda: site.health().queue.waiting_for == "an idle device")
    assert site.health().workers == []
    readings.set(busy=0)
    until(lambda: site.health().queue.done)
    summary = json.loads(site.run("run", "--json", "--", *command).stderr)
    assert summary["tuned_calls"] > 0 and summary["replaced_s"] > summary["tuned_s"]
    assert (summary["saved_s"], summary["is_saving_measured"]) == (0, False)


@pytest.mark.parametrize(
    ("occupied", "reason"), [({"busy": 95}, "an idle device"), ({"used": 2**35}, "memory")]
)
def test_no_worker_stays_beside_a_program_while_its_misses_wait(site, readings, occupied, reason):
    readings.set(total=2**35, used=0, busy=0)
    site.configure(memory={"wait_s": 0}, daemon={"worker_idle_s": 600})
    site.serve()
    site.client().tune(Problem.mm(8, 8, 8), device="cuda")
    readings.set(**occupied)
    changed = time.time()
    until(lambda: site.health().devices[1].sampled > changed + 5)
    site.python(PRELUDE + "tuned.enable(); linear(x, w)")
    until(lambda: (now := site.health()).queue.waiting_for == reason and not now.workers)
    assert (site.health().status, site.health().queue.failed) == ("ok", 0)
    readings.set(used=0, busy=0)
    until(lambda: site.health().queue.done == 2)


def test_the_misses_of_a_short_program_outlast_the_listing_of_the_gpus(site, readings):
    readings.set(**gpu.IDLE)
    site.serve()
    site.python(PRELUDE + "tuned.enable(); linear(x, w)")
    until(lambda: site.health().queue.done)


def test_an_exported_file_is_applied_without_a_daemon(site, readings):
    site.run("tune", "8x16x1024", "--dtype", "bf16", "--device", "cuda")
    site.run("export", site.folder / "results.json")
    site.run("stop")
    source = f"""
        tuned.enable(results="{site.folder}/results.json")
        print(json.dumps(route(lambda: linear(x, w))))
    """
    assert run(site, source) == "tuned" and site.health() is None


def test_a_daemon_without_the_gpu_costs_one_warning(site, readings):
    site.env["CUDA_VISIBLE_DEVICES"] = ""
    site.serve()
    del site.env["CUDA_VISIBLE_DEVICES"]
    done = site.python(PRELUDE + "tuned.enable(); linear(x, w); print(tuned.wait(100))")
    assert done.stdout == "False\n" and done.stderr.count("the daemon has no GPU") == 1
