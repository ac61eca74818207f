"""The AMD backend, under the real daemon and worker, on a stand-in for TunableOp."""

import json
import textwrap

import pytest
from support import gpu
from support.gpu import Fault

import tuned
from tuned import Problem
from tuned.formats import tunableop

pytestmark = pytest.mark.slow

LAYER = Problem.linear(8, 16, 32, "float16", bias=True)
HIPBLASLT, ROCBLAS = "Gemm_Hipblaslt_7", "Gemm_Rocblas_-42"


def serve(site, rotation_mb=0, **settings):
    readings = gpu.stand_in(site, "amd", **{name: int(v) for name, v in settings.items()})
    tuning = {"budget_s": 5, "rotation_mb": rotation_mb, "candidate_timeout_s": 2}
    site.configure(tuning=tuning, gpu={"search_timeout_s": 1})
    site.serve()
    return readings


def tune(site, problem=LAYER, **options):
    return site.client().tune(problem, device="cuda:0", **options)


def test_tunableops_winner_is_confirmed_and_exported(site):
    site.env["PYTORCH_TUNABLEOP_HIPBLASLT_ENABLED"] = "0"  # not the worker's to inherit
    serve(site)
    problems = [
        LAYER,
        Problem.mm(8, 16, 32, "tf32", batch=2, a_strides=(32, 64, 1)),
        Problem.linear(16, 32, 64, "fp8", scaling="row"),
    ]
    for problem in problems:
        result = tune(site, problem)
        assert (result.winner, result.speedup, result.portable) == (HIPBLASLT, 2, True)
    first = site.worker().pid
    assert tune(site, force=True).winner == HIPBLASLT and site.worker().pid != first
    exported = site.run("export", "--format", "tunableop").stdout.splitlines()
    assert [line.rpartition(",")[0] for line in exported[3:]] == [
        f"GemmStridedBatchedTunableOp_tf32_NN,nn_16_8_32_B_2_ld_16_64_16,{HIPBLASLT}",
        "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e4m3fn_BFloat16_TN,"
        f"tn_32_16_64_ld_64_64_32_rw_1_bias_None,{HIPBLASLT}",
        f"GemmAndBiasTunableOp_Half_TN,tn_16_8_32_ld_32_32_16,{HIPBLASLT}",
    ]
    assert site.client().faults() == []


@pytest.mark.parametrize(
    ("faults", "winner", "verdicts"),
    [
        ({"hipblaslt_fault": Fault.illegal_access}, ROCBLAS, {"TunableOp": "crashed"}),
        (
            {"rocblas_fault": Fault.hang},
            HIPBLASLT,
            {"TunableOp": "timeout", "TunableOp:rocBLAS": "timeout"},
        ),
        ({"hipblaslt_fault": Fault.no_alpha}, ROCBLAS, {HIPBLASLT: "wrong"}),
        (
            {"hipblaslt_fault": Fault.no_activation, "rocblas_fault": Fault.overrun},
            "default",
            {HIPBLASLT: "wrong", ROCBLAS: "out_of_bounds"},
        ),
    ],
)
def test_after_a_fault_a_library_is_switched_off(site, faults, winner, verdicts):
    serve(site, **faults)
    result = tune(site)
    assert result.winner == winner
    assert {c.name: c.verdict for c in result.candidates if c.verdict != "ok"} == verdicts


def test_blame_stays_with_its_problem(site):
    readings = serve(site, hipblaslt_fault=Fault.overrun)
    assert {tune(site, Problem.mm(8, 8, k)).winner for k in (8, 16, 24)} == {ROCBLAS}
    readings.set(hipblaslt_fault=0)
    assert tune(site).winner == HIPBLASLT


def test_an_imported_solution_is_verified(site, other_site):
    serve(site)
    spoiled, sound = tune(site).problem, tune(site, Problem.mm(8, 8, 8)).problem
    exported = site.run("export").stdout
    (site.folder / "results.json").write_text(exported.replace(HIPBLASLT, "Gemm_Hipblaslt_9", 1))
    serve(other_site)
    other_site.run("import", site.folder / "results.json")
    winners = {result.problem: result.winner for result in other_site.client().results()}
    assert winners == {spoiled: ROCBLAS, sound: HIPBLASLT}
    assert [fault.candidate for fault in other_site.client().faults()] == ["Gemm_Hipblaslt_9"]


def test_tunableops_copies_are_neither_overrun_nor_spoiled_by_padding(site):
    serve(site, rotation_mb=1)
    heads_of_a_fused_layer = "GemmStridedBatchedTunableOp_Half_NN,nn_8_8_8_B_2_ld_48_8_8"
    for problem in (
        tunableop.read(heads_of_a_fused_layer),
        Problem.mm(8, 8, 8, "float16", out_strides=(12, 1)),
        Problem.mm(2, 8, 8, "float16", batch=2, out_strides=(2**16, 8, 1)),
    ):
        assert tune(site, problem).winner == HIPBLASLT
    with pytest.raises(tuned.TunedError, match="would overrun its copy of this output"):
        tune(site, Problem.mm(8, 8, 8, "float16", batch=2, out_strides=(8, 24, 1)))
    assert site.client().faults() == []


def test_float32_and_tf32_are_each_searched_among_their_own_solutions(site):
    site.env["CUBLASLT_WORKSPACE_SIZE"] = "1"  # not the worker's to inherit
    serve(site)
    assert {tune(site, Problem.mm(8, 8, 8, d)).winner for d in ("float32", "tf32")} == {HIPBLASLT}


PROGRAM = """
    import json, os, torch, tuned, tunable as stand_in
    from torch.cuda import tunable

    def is_right(dtype=torch.half):
        x, w = (torch.ones(rows, 32, dtype=dtype, device="cuda") for rows in (8, 16))
        return bool((x @ w.T).eq(32).all())

    tuned.enable()
"""
ROW = ["GemmTunableOp_Half_TN", "tn_16_8_32_ld_32_32_16"]


def run(site, source):
    """What the program printed, and what it was told."""
    done = site.python(textwrap.dedent(PROGRAM) + textwrap.dedent(source))
    return json.loads(done.stdout), done.stderr


@pytest.fixture
def readings(site):
    site.env["DISABLE_ADDMM_CUDA_LT"] = "1"
    return serve(site)


def test_a_program_gets_winners_through_tunableops_files(site, readings):
    tune(site, Problem.linear(8, 16, 32))  # a float32 winner is never given to a program
    seen, said = run(
        site,
        """
        assert not torch.cuda.is_initialized()
        assert is_right()
        before = tunable.get_results()
        assert tuned.wait(100)
        assert is_right() and is_right(torch.float32) and stand_in.state.on
        tuned.disable()
        print(json.dumps([before, [row[:3] for row in tunable.get_results()], stand_in.state.on]))
        tuned.enable()
        for dtype in (torch.float32, torch.bfloat16):  # reported at the exit
            torch.mm(*[torch.ones(4, 4, dtype=dtype, device="cuda")] * 2)
        """,
    )
    assert seen == [[], [[*ROW, HIPBLASLT]], False] and "stock" not in said
    known = [each.problem for each in (*site.client().jobs(), *site.client().results())]
    assert Problem.mm(4, 4, 4, "bfloat16") in known and Problem.mm(4, 4, 4) not in known


def test_a_pause_turns_tunableop_off_whatever_the_program_sets_meanwhile(site, readings):
    seen, _ = run(
        site,
        """
        assert is_right() and tuned.wait(100)
        seen, client = [], tuned.Client()
        for step in (
            client.pause,
            lambda: torch.set_float32_matmul_precision("high"),
            tuned.enable,
            client.resume,
            lambda: (client.pause(), tuned.disable(), client.resume()),
        ):
            step()
            assert is_right()
            seen.append(stand_in.state.on)
        print(json.dumps([seen, len(tunable.get_results())]))
        """,
    )
    assert seen == [[False, False, False, True, False], 1]


def test_where_tunableop_could_do_harm_a_program_runs_stock_and_is_told_why(site, readings):
    usual, sound = site.env, {"architecture": 942, "count": 1, "other_model": -1}
    for reason, variables, settings, first in [
        ("DISABLE_ADDMM_CUDA_LT=1", {"DISABLE_ADDMM_CUDA_LT": ""}, {}, ""),
        ("harmless on gfx950", {}, {"architecture": 950}, ""),
        ("several models", {}, {"count": 2, "other_model": 1}, ""),
        ("sets HIPBLASLT_WORKSPACE_SIZE", {"HIPBLASLT_WORKSPACE_SIZE": "1"}, {}, ""),
        ("TUNABLEOP_ROCBLAS_ENABLED", {"PYTORCH_TUNABLEOP_ROCBLAS_ENABLED": "0"}, {}, ""),
        ("uses TunableOp itself", {}, {}, "tunable.set_filename('own.csv')"),
        ("`fp32_precision`", {}, {}, "torch.backends.cuda.matmul.fp32_precision = 'tf32'"),
    ]:
        site.env = usual | variables
        readings.set(**sound | settings)
        source = f"{first}\nprint(json.dumps([is_right(torch.float32), stand_in.state.on]))"
        seen, said = run(site, source)
        assert seen == [True, False] and reason in said, reason


def test_tunableop_is_off_while_a_later_setting_stands_against_it(site, readings):
    seen, said = run(
        site,
        """
        assert is_right() and tuned.wait(100) and tunable.get_results()
        cuda, seen = torch.backends.cuda, []
        for change in (
            lambda: setattr(cuda.matmul, "fp32_precision", "tf32"),
            lambda: torch.set_float32_matmul_precision("high"),
            lambda: cuda.cublaslt_workspace_size(1024),
            lambda: cuda.cublaslt_workspace_size(2**27),
            lambda: torch.use_deterministic_algorithms(True),
        ):
            change()
            assert is_right() and is_right(torch.float32)
            seen.append(stand_in.state.on)
        print(json.dumps(seen))
        """,
    )
    assert seen == [False, True, False, True, False]
    assert all(word in said for word in ("fp32_precision", "workspace", "deterministic"))


def test_a_program_that_takes_tunableop_later_finds_it_as_it_would_have(site, readings):
    seen, said = run(
        site,
        f"""
        assert is_right(torch.bfloat16) and stand_in.state.on
        seen = [tunable.is_enabled(), tunable.tuning_is_enabled(), stand_in.state.recording]
        with open("{site.folder}/own.csv", "w") as file:
            for row in [*(("Validator", *each) for each in tunable.get_validators()), {ROW}]:
                print(*row, "{ROCBLAS}", sep=",", file=file)
        tunable.set_filename(file.name)
        tunable.enable()
        assert is_right() and tuned.wait(100)
        tuned.disable()
        seen += [tunable.is_enabled(), [row[2] for row in tunable.get_results()]]
        print(json.dumps([*seen, "PYTORCH_TUNABLEOP_UNTUNED_FILENAME" in os.environ]))
        """,
    )
    assert seen == [False, True, False, True, [ROCBLAS], False]
    assert "uses TunableOp itself" in said
