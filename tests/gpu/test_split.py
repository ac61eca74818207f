"""cuBLASLt's configs that split k, one of whose algorithms drops terms at some k.

The stand-in has that fault. In the bucket from 1025 to 2048, a split of 12 is right at both edges
and wrong from 1537 to 1547, and a split of 8 is wrong at the lower edge.
"""

import json

import pytest
from support import gpu
from support.gpu import programs
from support.site import until

from tuned import Problem

pytestmark = pytest.mark.slow

FAULTY = {"tiled_id": 66}
TWELVE_IS_BEST = {"splits_per_call": 200}
GRADIENTS = """
    many, few = on_gpu(2048, 16), on_gpu(2048, 8)
    gradient = lambda tokens: lambda: few[:tokens].T @ many[:tokens]
"""


def config(parts):
    split = f"splitk_{parts}_red_{2 if parts > 1 else 0}"
    return f"Gemm_Cublaslt_id_66_tile_11_stages_13_{split}_swizzle_0_custom_0_inner_0_cluster_3"


def serve(site, trials=False, **settings):
    gpu.stand_in(site, **FAULTY, **settings)
    site.configure(
        tuning={"budget_s": 20, "rotation_mb": 0},
        gpu={"trials": trials, "reserve_mb": 0},
        background={"patience_s": 0, "busy_share": 1},
    )
    site.serve()


def routes(site, *tokens, start="tuned.enable(); gradient(1600)(); assert tuned.wait(200)"):
    """Each call's result is held against stock PyTorch's."""
    printing = f"print(json.dumps([route(gradient(each)) for each in {tokens}]))"
    return programs.run(site, GRADIENTS, start, "tuned.freeze()", printing)


@pytest.mark.parametrize(("settings", "parts"), [(TWELVE_IS_BEST, 12), ({}, 8)])
def test_a_split_winner_serves_only_its_own_k_and_nothing_is_quarantined(site, settings, parts):
    serve(site, **settings)
    assert routes(site, 1600, 1025, 1544, 1601, 2048) == ["tuned", *["default_wins"] * 4]
    (result,) = site.client().results()
    assert (result.winner, result.covers) == (config(parts), None)
    assert site.client().faults() == [] and site.client().quarantine() == []


def test_a_split_winner_keeps_its_range_of_rows(site):
    serve(site)
    source = """
        tuned.enable()
        linear(x[:6], w)
        assert tuned.wait(200)
        print(json.dumps([route(lambda: linear(x[:rows], w)) for rows in (5, 8)]))
    """
    assert programs.run(site, source) == ["tuned"] * 2
    assert next(site.client().results()).winner == config(8)


def test_tuning_passes_over_a_split_where_it_would_drop_terms(site):
    serve(site)
    result = site.client().tune(Problem.mm(8, 16, 1025, "bf16", a_strides=(1, 8)), device="cuda")
    assert result.winner == config(6) and config(8) not in [c.name for c in result.candidates]
    assert site.client().faults() == [] and site.client().quarantine() == []


def test_a_split_is_refused_at_exactly_the_sizes_that_it_gets_wrong(site):
    gpu.stand_in(site, **FAULTY)
    done = site.python(f"""
        import torch
        from tuned import Problem
        from tuned.native import gpus
        from tuned.native.bridge import _native, gemm_of

        gpus.environment_of(0)
        options = _native.Options(0, 2**20, 7, False, _native.Activation.none)
        for k in range(4097, 8193):
            gemm = gemm_of(Problem.mm(8, 16, k, "float16", a_strides=(1, 8)))
            try:
                _native.GpuKernel(gemm, "{config(12)}", options, [256] * 6, None)
            except _native.Refusal:
                print(k)
    """)
    whole = (4608, 5376, 6144, 6912, 7680)
    assert [*map(int, done.stdout.split())] == [k + rest for k in whole for rest in range(1, 12)]


def test_a_file_that_gives_a_split_winner_a_range_of_k_is_not_believed(site, other_site):
    serve(site, **TWELVE_IS_BEST)
    routes(site)
    exported, file = json.loads(site.run("export").stdout), site.folder / "results.json"
    (result,) = exported["bundles"][0]["results"]
    result["covers"] = result["bucket"]
    file.write_text(json.dumps(exported))
    assert routes(site, 1544, 1601, start=f"tuned.enable(results='{file}')") == ["untuned"] * 2

    serve(other_site, **TWELVE_IS_BEST)
    other_site.run("import", file)
    (result,) = other_site.client().results()
    assert result.covers is None and other_site.client().quarantine() == []


def test_no_split_goes_on_trial_for_a_range_of_k(site):
    """The winner of a nearby shape would be the first to."""
    serve(site, trials=True, **gpu.IDLE | {"busy": 95}, **TWELVE_IS_BEST)
    near = Problem.mm(8, 16, 1664, "bfloat16", a_strides=(1, 8))
    assert site.client().tune(near, device="cuda").winner == config(12)
    programs.run(site, GRADIENTS, "tuned.enable(); gradient(1600)(); print(0)")
    (result,) = until(lambda: [each for each in site.client().results() if each.bucket])
    assert result.trials.names and all("_splitk_1_" in name for name in result.trials.names)
