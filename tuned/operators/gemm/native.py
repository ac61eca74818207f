"""Multiplies to and from the native module."""

import functools
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from tuned.errors import TunedError
from tuned.native.module import _native, foreseen_capability
from tuned.problem import FULL_ALIGNMENT, Problem, View

Native = _native.Gemm
INT4_PACKINGS = {"AVX512": (64, True), "AVX2": (32, True)}
"""The block and the halves of csrc/simd/weights.h, by torch's capability."""


def native_of(problem: Problem) -> Native:
    dtype, b_dtype, out_dtype = (
        getattr(_native.DType, name or problem.dtype)
        for name in (problem.dtype, problem.b_dtype, problem.out_dtype)
    )
    gpu = _native.OnGpu(
        b_dtype=b_dtype,
        out_dtype=out_dtype,
        scaling=getattr(_native.Scaling, problem.scaling or "none"),
        tf32=bool(problem.tf32),
        alignment=problem.alignment or FULL_ALIGNMENT,
    )
    a, b, d = (view.strides for view in problem.views)
    sizes, bias, is_mv = problem.sizes._asdict(), problem.bias, problem.op == "mv"
    gemm = Native(dtype=dtype, **sizes, a=a, b=b, d=d, bias=bias, is_mv=is_mv, gpu=gpu)
    if problem.weights:
        block, halves = int4_packing() if problem.weights == "int4" else (0, False)
        weights, group_size = getattr(_native.Weights, problem.weights), problem.group_size or 0
        gemm.quantize(weights=weights, group_size=group_size, block=block, halves=halves)
    return gemm


def problem_of(gemm: Native, on_gpu: bool) -> Problem:
    gpu = gemm.gpu
    batch, m, n, k, *_ = gemm.axes
    a, b, _c, out = ((x, y, z) for x, y, z in gemm.strides)
    views = View((batch, m, k), a), View((batch, k, n), b), View((batch, m, n), out)
    options: dict[str, Any] = {}
    if on_gpu:
        options = {"tf32": gpu.tf32, "alignment": gpu.alignment, "out_dtype": gpu.out_dtype.name}
    if gpu.scaling.name != "none":
        options |= {"scaling": gpu.scaling.name, "b_dtype": gpu.b_dtype.name}
    problem = Problem.of_views(*views, gemm.dtype.name, bias=gemm.bias, **options)
    if gemm.weights.name != "floats":
        weights = {"weights": gemm.weights.name, "group_size": gemm.group_size or UNSET}
        return replace(problem, op="linear", b_strides=UNSET, **weights)
    return replace(problem, op="mv") if gemm.is_mv else problem


@functools.cache
def int4_packing() -> tuple[int, bool]:
    """How torch lays out int4 weights here. It is imported only if that cannot be foreseen."""
    if foreseen := INT4_PACKINGS.get(foreseen_capability() or ""):
        return foreseen
    import torch

    def pack(rows: list[list[int]]) -> list[int]:
        sample = torch.tensor(rows, dtype=torch.int32, device="cpu")
        return torch._convert_weight_to_int4pack_for_cpu(sample, 1).flatten().tolist()

    block, halves = _native.find_int4_packing(pack)
    if block == 0:
        raise TunedError("this torch packs int4 weights in a layout that is not known")
    return block, halves
