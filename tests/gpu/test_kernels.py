"""Kernels of several steps, and the thin multiply, verified as the worker verifies them: on the
machine's NVIDIA GPU, or else on the stand-in, which runs the same sources on the host."""

import json
import textwrap

import pytest
from support import gpu

pytestmark = pytest.mark.slow

PRELUDE = """
import json, random, torch
from tuned import Problem
from tuned.native import gpus
from tuned.native.bridge import _native, gemm_of
from tuned.orders import Check
from tuned.problem import View
from tuned.results import Mode
from tuned.worker.gpu.nvidia import NvidiaTuner

tuner = NvidiaTuner("cuda:0", _native.Marker(-1))
device = torch.cuda.get_device_properties(0)
can_thin, has_float8 = device.major >= 8, (device.major, device.minor) >= (8, 9)

def bench_of(problem, **mode):
    order = Check(problem=problem, mode=Mode(**mode), libraries={}, candidate="")
    return tuner.bench(order, problem, 0)

def verdict(bench, name):
    '''A name that ends in "+" takes the first of cuBLASLt's guesses that suits every step.'''
    names = bench._guesses(name, 8) if name.endswith("+") else [name]
    found = [bench.verify(each) for each in [*filter(bench._suits, names)][:1]]
    return f"{found[0].verdict} {found[0].detail}".strip() if found else "unsupported"

def random_problem(chance, dtypes, **sizes):
    '''Any orientation, gaps, sharing and alignment.'''
    batch, m, n, k = (chance.choice(sizes[axis]) for axis in ("batch", "m", "n", "k"))
    def view(rows, cols, is_input):
        flipped = is_input and chance.random() < 0.5
        lines, length = (cols, rows) if flipped else (rows, cols)
        line = length + chance.choice((0, 0, 1, -length % 8))
        shared = is_input and chance.random() < 0.3
        between = 0 if shared else lines * line + chance.choice((0, 0, 3))
        return View((batch, rows, cols), (between, 1, line) if flipped else (between, line, 1))
    more = {"bias": chance.random() < 0.4, "alignment": chance.choice((16, 16, 8))}
    views = view(m, k, True), view(k, n, True), view(m, n, False)
    return Problem.of_views(*views, chance.choice(dtypes), **more)
"""


@pytest.fixture
def run(site):
    gpu.real_or_stand_in(site)
    return lambda source: json.loads(site.python(PRELUDE + textwrap.dedent(source)).stdout)


def test_each_kind_of_step_is_right(run):
    verdicts = run("""
        odd = Problem.linear(19, 35, 67, "bfloat16", bias=True)
        long = Problem.linear(5, 24, 1000, "float16", bias=True)
        shared_b = Problem.linear(5, 24, 64, "bfloat16", batch=3, b_strides=(0, 64, 1), bias=True)
        shared_a = Problem.linear(5, 24, 64, "float16", batch=3, a_strides=(0, 64, 1))
        cases = [
            *((odd, way) for way in ("align+", "pad+", "rows8+pad+", "columns16+align+")),
            (Problem.mm(35, 16, 24, "float16", a_strides=(1, 35)), "pad+"),
            (Problem.mm(9, 7, 5, "float32", batch=5), "matrices2+pad+"),
            (Problem.mm(9, 7, 5, "float64"), "pad+"),
            (Problem.linear(8, 16, 32, "bfloat16", alignment=2, bias=True), "align+"),
            (Problem.linear(8, 35, 32, "bfloat16", out_dtype="float32"), "align+"),
            (Problem.linear(8, 35, 128, "float16", out_dtype="float32", bias=True), "split2+"),
            (Problem.linear(9, 35, 32, "bfloat16"), "rows8+align+"),
            *((long, way) for way in ("transpose+", "split4+", "split16+", "transpose+split4+")),
            (Problem.mm(8, 16, 4096, "tf32"), "split64+"),
            (Problem.linear(5, 35, 64, "bfloat16", batch=3), "transpose+"),
            (shared_b, "fold+"), (shared_a, "fold+"), (shared_a, "fold+pad+"),
        ]
        if has_float8:
            cases.append((Problem.linear(16, 32, 64, "fp8", bias=True), "transpose+"))
        print(json.dumps({f"{way} {p}": verdict(bench_of(p), way) for p, way in cases}))
    """)
    assert verdicts == dict.fromkeys(verdicts, "ok") and len(verdicts) >= 18


def test_steps_are_right_or_refused_on_any_layout(run):
    verdicts = run("""
        chance, verdicts = random.Random(0), {}
        ways = ["align+", "pad+", "rows4+pad+", "columns5+align+", "columns8+pad+"]
        ways += ["matrices2+pad+", "fold+", "fold+pad+", "pad+transpose+", "pad+split2+"]
        ways += ["fold+rows3+align+transpose+"]
        for _ in range(60):
            problem = random_problem(
                chance, ("bfloat16", "float16", "float32"),
                batch=(1, 1, 3), m=(1, 2, 8, 13), n=(1, 8, 11, 43), k=(1, 7, 16, 139),
            )
            bench = bench_of(problem)
            for way in ways:
                verdicts[f"{way} {problem!r}"] = verdict(bench, way).replace("unsupported", "")
        print(json.dumps(verdicts))
    """)
    wrong = {
        case: said for case, said in verdicts.items() if said[:1] not in ("", " ") and said != "ok"
    }
    assert wrong == {} and list(verdicts.values()).count("ok") > 300


@pytest.mark.skipif(gpu.HAS_NVIDIA, reason="it names one of the stand-in's configs")
def test_a_last_piece_of_one_line_suits_the_config_of_the_others(run):
    verdicts = run("""
        aligned = "Gemm_Cublaslt_id_6_tile_15_stages_7_splitk_1_red_0"
        aligned += "_swizzle_0_custom_0_inner_0_cluster_0"
        cases = [
            (Problem.linear(9, 35, 32, "bfloat16"), "rows8+align+"),
            (Problem.linear(9, 32, 35, "bfloat16", bias=True), "rows8+align+"),
            (Problem.linear(9, 35, 32, "bfloat16", out_strides=(40, 1)), "rows8+"),
            (Problem.linear(8, 17, 35, "bfloat16", bias=True), "columns16+align+"),
            (Problem.mm(8, 16, 65, "float16", a_strides=(1, 8)), "split2+"),
            (Problem.linear(1, 35, 32, "bfloat16"), "align+"),
            (Problem.linear(1, 32, 32, "bfloat16", a_strides=(35, 1)), ""),
        ]
        print(json.dumps([verdict(bench_of(problem), way + aligned) for problem, way in cases]))
    """)
    assert verdicts == ["ok"] * 7


def test_a_narrow_layer_is_first_tried_with_enough_blocks_for_every_multiprocessor(run):
    columns = run("""
        def first(n, way=""):
            return bench_of(Problem.linear(4, n, 2048, "bfloat16"))._thin(way)[0].split("_")[1]
        few = 8 * device.multi_processor_count
        print(json.dumps([first(few), first(2 * few), first(few, "split4+")]))
    """)
    assert columns == ["8x8", "8x16", "8x16"]


def test_every_thin_multiply_is_right(run):
    verdicts = run("""
        problems = [
            Problem.linear(1, 33, 2120, "bfloat16", bias=True),
            Problem.linear(7, 70, 8, "float16", a_strides=(16, 1), out_strides=(71, 1)),
            Problem.linear(13, 40, 200, "float16", batch=2, out_dtype="float32", bias=True),
            Problem.linear(16, 48, 528, "fp8", bias=True, scaling="row"),
            Problem.linear(3, 16, 48, "e5m2", b_dtype="e4m3", out_dtype="float16"),
        ]
        verdicts = {}
        for problem in problems[: 5 if has_float8 else 3] * can_thin:
            bench = bench_of(problem)
            names = filter(bench._suits, _native.thin_names(problem.m))
            verdicts |= {f"{name} {problem}": verdict(bench, name) for name in names}
        for problem, way in ((problems[0], "split4+"), (Problem.linear(2, 9, 13, "bf16"), "pad+")):
            name = way + _native.thin_names(2)[0]
            verdicts |= {name: verdict(bench_of(problem), name)} if can_thin else {}
        print(json.dumps(verdicts))
    """)
    if not verdicts:
        pytest.skip("this GPU is from before Ampere")
    assert verdicts == dict.fromkeys(verdicts, "ok") and len(verdicts) > 30
    assert gpu.HAS_NVIDIA or len(verdicts) > 50


def test_what_does_not_suit_a_problem_is_refused(run):
    verdicts = run("""
        layer, thin = Problem.linear(8, 16, 128, "bfloat16"), _native.thin_names(8)[0]
        cases = [
            (layer, "fold+"),
            (Problem.linear(8, 16, 32, "bfloat16", batch=2), "fold+"),
            (Problem.linear(8, 16, 256, "float64"), "split2+"),
            (Problem.linear(9, 16, 32, "bfloat16"), thin),
            (Problem.linear(8, 16, 36, "bfloat16"), thin),
            (Problem.linear(8, 16, 32, "bfloat16", alignment=8), thin),
            (Problem.mm(8, 16, 32, "bfloat16"), thin),
            (Problem.linear(8, 16, 32, "float32"), thin),
            (layer, "thin_8x24_loads4_warps8"),
            *((layer, f"thin_8x16_loads4_warps{warps}") for warps in (0, 16)),
            *((layer, way + thin) for way in ("split1+", "split-2+", "rows0+", "pad+align+", "+")),
        ]
        verdicts = [verdict(bench_of(problem), name) for problem, name in cases]
        verdicts += [verdict(bench_of(layer, reduction="none"), name) for name in ("split2+", thin)]
        print(json.dumps(verdicts))
    """)
    assert verdicts == ["unsupported"] * 18
