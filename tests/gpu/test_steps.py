"""Kernels of several steps, ranges of rows and wins on the host, from tuning to a program."""

import pytest
from support import gpu
from support.gpu import Fault
from support.gpu.programs import run

from tuned import Problem
from tuned.native.bridge import _native, native_of

slow = pytest.mark.slow
ODD = Problem.linear(21, 35, 16, "bfloat16")
SHALLOW = Problem.linear(24, 16, 32, "float16")


def serve(site, **settings):
    readings = gpu.stand_in(site, **settings)
    site.configure(tuning={"budget_s": 8, "rotation_mb": 0})
    site.serve()
    return readings


def tune(site, problem):
    return site.client().tune(problem, device="cuda", force=True)


@pytest.mark.parametrize(
    ("problem", "ways"),
    [
        (Problem.linear(4096, 4096, 4096, "bfloat16"), [""]),
        (Problem.linear(4093, 4096, 4096, "bfloat16"), [""]),
        (Problem.linear(4096, 4096, 4093, "bfloat16"), ["align+", "pad+", ""]),
        (Problem.linear(4096, 4096, 4096, "bfloat16", alignment=2), ["align+", ""]),
        (Problem.linear(64, 4096, 1024, "fp8"), ["", "transpose+"]),
        (Problem.mm(512, 512, 8192), ["", "split16+", "split4+"]),
        (Problem.mm(512, 512, 8192, "float64"), [""]),
        (Problem.mm(512, 512, 64, batch=8, b_strides=(0, 512, 1)), ["fold+", ""]),
    ],
)
def test_only_steps_that_could_help_are_tried(problem, ways):
    assert _native.variants_for(native_of(problem)) == ways


def test_a_large_problem_is_padded_in_panels_within_the_cap():
    ways = _native.variants_for(native_of(Problem.linear(32768, 50257, 768, "bfloat16")))
    panels = [way.split("+")[0] for way in ways if way]
    assert len(panels) == 4 and "align+" not in ways
    for panel in panels:
        rows, columns = (panel.removeprefix(axis) for axis in ("rows", "columns"))
        elements = int(rows) * 50257 if rows.isdecimal() else 32768 * int(columns)
        assert 2**28 < 2 * elements <= 2**29


@slow
def test_steps_win_where_they_pay_and_are_never_exported(site):
    readings = serve(site, step_ns=1000)
    assert tune(site, ODD).winner.startswith("align+Gemm_Cublaslt_id_6_tile_11_")
    readings.set(aligned_sizes=1)  # as before Hopper
    padded = tune(site, ODD)
    assert padded.winner.startswith("pad+Gemm_Cublaslt_id_6_") and padded.speedup > 2
    done = site.run("export", "--format", "tunableop")
    assert "Gemm_" not in done.stdout and "left out 1 winner" in done.stderr
    readings.set(step_host_ns=40000)  # faster on the GPU, and slower in an eager program
    assert "+" not in tune(site, ODD).winner
    assert site.client().faults() == []
    readings.set(step_host_ns=0, skip_steps=1)
    result = tune(site, ODD)
    assert "+" not in result.winner
    assert {c.verdict for c in result.candidates if c.name.startswith("pad+")} == {"wrong"}


@slow
def test_a_short_kernel_that_ties_wins_if_it_costs_the_host_less(site):
    readings = serve(site, tiled_percent=117, cublaslt_host_ns=7000)
    tied = tune(site, SHALLOW)
    assert tied.winner != "default" and not tied.portable
    assert (tied.speedup, tied.host_speedup) == pytest.approx((1, 1 / 0.7), 0.01)
    assert "(1.43x on the host)" in site.run("results").stdout
    readings.set(tiled_percent=120)  # 2.6% slower on the GPU
    assert tune(site, SHALLOW).winner == "default"
    readings.set(tiled_percent=117, cublaslt_host_ns=9900)
    assert tune(site, SHALLOW).winner == "default"
    readings.set(cublaslt_host_ns=7000, call_ns=300000)  # the host would only wait
    assert tune(site, SHALLOW).winner == "default"


@slow
def test_without_a_compiler_for_our_code_cublaslt_is_still_tuned(site):
    gpu.stand_in(site, step_ns=1000, broken_compiler=1)
    site.configure(tuning={"budget_s": 8, "rotation_mb": 0})
    site.env["GEMM_TUNED_CACHE_DIR"] = str(site.folder / "cache")
    site.serve()
    results = [tune(site, problem) for problem in (ODD, SHALLOW)]
    assert "+" not in results[0].winner and results[1].winner.startswith("Gemm_Cublaslt")
    assert site.client().faults() == []


@slow
def test_a_winner_covers_its_range_of_tokens_with_the_same_strides(site):
    serve(site, step_ns=1000)
    routes = run(
        site,
        """
        many, odd, gradient = on_gpu(40, 32), on_gpu(35, 16), on_gpu(40, 35)
        layer = lambda rows: lambda: linear(many[:rows, :16].contiguous(), odd)
        gapped = lambda rows: lambda: linear(many[:rows, :16], odd)
        summed = lambda rows: lambda: gradient[:rows].T @ many[:rows]
        tuned.enable()
        layer(24)(), summed(24)()
        assert tuned.wait(200)
        tuned.freeze()
        sizes = 16, 17, 29, 32, 33
        routes = [[route(call(rows)) for rows in sizes] for call in (layer, gapped, summed)]
        change("refused_rows", 20)
        print(json.dumps([*routes, [route(layer(rows)) for rows in (20, 21)]]))
        """,
    )
    inside = ["untuned", "tuned", "tuned", "tuned", "untuned"]
    assert routes == [inside, ["untuned"] * 5, inside, ["refused", "tuned"]]


@slow
@pytest.mark.parametrize(
    ("edge", "routes", "faults"),
    [
        ({"slow_rows": 32}, ["tuned", "tuned", "default_wins"], []),
        (
            {"faulty_rows": 17, "faulty_tile": 11, "fault": Fault.wrong.value},
            ["default_wins"] * 3,
            ["wrong"],
        ),
    ],
)
def test_a_range_ends_where_its_winner_does_not_hold(site, edge, routes, faults):
    serve(site, **edge)
    source = """
        many = on_gpu(32, 32)
        tuned.enable()
        many[:24] @ many
        assert tuned.wait(200)
        print(json.dumps([route(lambda: many[:rows] @ many) for rows in (17, 24, 25)]))
    """
    assert run(site, source) == routes
    assert [fault.kind for fault in site.client().faults()] == faults
    assert [ban.problem for ban in site.client().quarantine()] == [None] * len(faults)


@slow
def test_temporaries_are_a_calls_own_and_the_default_runs_without_them(site):
    serve(site, step_ns=1000)
    seen = run(
        site,
        """
        a, odd, into = on_gpu(24, 1024), on_gpu(35, 1024), on_gpu(24, 35)
        call = lambda: linear(a, odd)
        tuned.enable()
        call()
        assert tuned.wait(200)
        held = torch.cuda.memory_reserved()
        seen = [route(call), torch.cuda.memory_reserved() - held]
        seen.append(route(lambda: into.clone().addmm_(a, odd.T, beta=0.5)))
        odd.neg_()  # a copy that was kept would now be stale
        seen.append(route(call))
        change("largest_allocation", 24 * 35 * 2)
        seen += [route(call) for _ in range(3)]
        change("largest_allocation", 2**30)
        print(json.dumps([*seen, route(call), route(call)]))
        """,
    )
    # After three failures in a row, the allocator is left alone for one call.
    assert seen == ["tuned", 0, "tuned", "tuned", *["no_memory"] * 4, "tuned"]


@slow
def test_of_operands_at_odd_addresses_only_the_odd_ones_are_copied(site):
    serve(site, step_ns=1000)
    routes = run(
        site,
        """
        shift = lambda t: torch.cat([bias[:1], t.flatten()])[1:].view_as(t)
        calls = [
            lambda a=a, b=b, c=c: linear(a, b, c)
            for a, b, c in ((shift(x), w, bias), (x, w, shift(bias)), (x, shift(w), bias))
        ]
        tuned.enable()
        calls[0]()
        assert tuned.wait(200)
        routes = [route(call) for call in calls]
        change("largest_allocation", 2**15 + 2**14 + 2**10)  # x and a workspace, but not w
        print(json.dumps([*routes, *(route(call) for call in calls)]))
        """,
    )
    assert routes == [*["tuned"] * 5, "no_memory"]
    assert next(site.client().results()).winner.startswith("align+")


@slow
def test_run_with_tune_leaves_the_next_run_fully_tuned(site):
    serve(site)
    command = site.script("""
        import sys, torch
        x = torch.ones(24, 32, device="cuda")
        assert (x @ x.T).sum().item() == 24 * 24 * 32
        sys.exit(int(sys.argv[1]))
    """)
    assert "tuned 1 more shape" in site.run("run", "--tune", "--", *command, 0).stderr
    (result,) = site.client().results()
    assert result.covers and not result.provisional and site.health().queue.queued == 0
    assert "more shape" not in site.run("run", "--tune", "--", *command, 7, status=7).stderr


@slow
def test_run_with_tune_fails_if_a_shape_cannot_be_tuned(site):
    site.configure(cpu={"max_teraflop": 1e-9})
    command = site.script("import torch; torch.ones(64, 64) @ torch.ones(64, 64)")
    assert (
        "1 shape could not be tuned" in site.run("run", "--tune", "--", *command, status=1).stderr
    )


@slow
@pytest.mark.parametrize("before_2_13", [0, 1])
def test_cublas_workspace_config_is_part_of_the_key(site, before_2_13):
    serve(site, before_2_13=before_2_13)
    source = """
        tuned.enable()
        x[:1] @ w.T
        assert tuned.wait(200)
        print(json.dumps(route(lambda: x[:1] @ w.T)))
    """
    assert run(site, source) == "tuned"
    site.env["CUBLAS_WORKSPACE_CONFIG"] = ":16:8"
    assert run(site, source) == "tuned"
    sizes = [result.mode.cublas_workspace_bytes for result in site.client().results()]
    assert sizes == [0 if before_2_13 else 2**25, 2**17]


@slow
def test_a_worker_that_has_loaded_many_kernels_is_replaced_without_a_fault(site):
    gpu.stand_in(site, kept_per_launch=2**14)
    site.configure(memory={"recycle_mb": 1}, tuning={"rotation_mb": 0})
    site.serve()
    for _ in range(5):
        tune(site, SHALLOW)
    assert "it has loaded many kernels" in site.log.read_text()
    assert site.client().faults() == [] and site.health().status == "ok"
