"""Between our Python types and the native module. It works without importing torch."""

import functools
import os
import runpy
from typing import Any, Final

from msgspec import UNSET
from msgspec.structs import replace

from tuned.native.torch_files import torch_folder  # isort: skip - it loads OpenMP for the next line

import tuned._native as _native
from tuned.errors import TunedError
from tuned.machine.host import processor
from tuned.operators.attention import SHORTEST_TUNED_CACHE, heads_of
from tuned.operators.conv import axes_of, channels_last_for, layouts_of
from tuned.problem import FULL_ALIGNMENT, Problem, View
from tuned.results import Environment

__all__ = ["_native"]

PRECISIONS: Final = ("ieee", "tf32", "bf16")
OPENBLAS_TIMEOUT: Final = ("OPENBLAS_THREAD_TIMEOUT", "4")
"""A variable that OpenBLAS reads as it is loaded. Without it, its threads spin after each call, on
the cores that torch's need next."""
_TORCH_CAPABILITIES = {"avx512": "AVX512", "avx2": "AVX2"}
"""By the first of these families that the processor has."""
INT4_PACKINGS = {"AVX512": (64, True), "AVX2": (32, True)}
"""The block and the halves of csrc/simd/weights.h, by torch's capability."""


def gemm_of(problem: Problem) -> _native.Gemm:
    dtype, b_dtype, out_dtype = (
        getattr(_native.DType, name or problem.dtype)
        for name in (problem.dtype, problem.b_dtype, problem.out_dtype)
    )
    a, b, out = (view.strides for view in problem.views)
    gemm = _native.Gemm(dtype, problem.sizes, a, b, out, problem.bias)
    scaling = getattr(_native.Scaling, problem.scaling or "none")
    alignment = problem.alignment or FULL_ALIGNMENT
    gemm.gpu = _native.OnGpu(b_dtype, out_dtype, scaling, bool(problem.tf32), alignment)
    if problem.op == "mv":
        gemm.make_mv()
    if problem.weights:
        packing = int4_packing() if problem.weights == "int4" else (0, False)
        gemm.quantize(getattr(_native.Weights, problem.weights), problem.group_size or 0, *packing)
    return gemm


@functools.cache
def int4_packing() -> tuple[int, bool]:
    """How torch lays out int4 weights here. It is imported only if that cannot be foreseen."""
    if foreseen := INT4_PACKINGS.get(_foreseen_capability() or ""):
        return foreseen
    import torch

    def pack(rows: list[list[int]]) -> list[int]:
        sample = torch.tensor(rows, dtype=torch.int32, device="cpu")
        return torch._convert_weight_to_int4pack_for_cpu(sample, 1).flatten().tolist()

    block, halves = _native.find_int4_packing(pack)
    if block == 0:
        raise TunedError("this torch packs int4 weights in a layout that is not known")
    return block, halves


def native_of(problem: Problem) -> _native.Problem:
    if problem.op in ("conv1d", "conv2d"):
        return _native.Conv(
            getattr(_native.DType, problem.dtype),
            problem.sizes,
            1 if problem.op == "conv1d" else 2,
            problem.width or 1,
            axes_of(problem),
            problem.bias,
            *layouts_of(problem),
        )
    if problem.op != "attention":
        return gemm_of(problem)
    return _native.Attention(
        getattr(_native.DType, problem.dtype),
        problem.sizes,
        *heads_of(problem),
        bool(problem.causal),
        bool(problem.backward),
        getattr(_native.Masking, problem.mask or "none"),
    )


def _attention_of(call: _native.Attention) -> Problem:
    batch, m, n, k = call.sizes
    if m == 1:  # a cache is first seen when it is short, and one result serves all its lengths
        n = max(n, SHORTEST_TUNED_CACHE)
    options = {name: getattr(call, name) for name in ("heads", "kv_heads", "causal", "backward")}
    if call.masking.name != "none":
        options["mask"] = call.masking.name
    return Problem.attention(m, n, k, call.dtype.name, batch=batch, **options)


def _conv_of(call: _native.Conv) -> Problem:
    batch, m, n, k = call.sizes
    names = "kernel_size", "stride", "padding", "dilation"
    options: dict[str, Any] = dict(
        zip(names, zip(*call.axes[: call.dims], strict=True), strict=True)
    )
    options |= {
        "bias": call.bias,
        "channels_last": channels_last_for(call.input_last, call.weight_last),
    }
    if call.dims == 1:
        return Problem.conv1d(m, n, k, call.dtype.name, batch=batch, **options)
    return Problem.conv2d(m, n, k, call.dtype.name, batch=batch, width=call.width, **options)


def problem_of(tally: _native.Tally) -> Problem:
    gemm = tally.problem
    if isinstance(gemm, _native.Attention):
        return _attention_of(gemm)
    if isinstance(gemm, _native.Conv):
        return _conv_of(gemm)
    assert isinstance(gemm, _native.Gemm)
    gpu = gemm.gpu
    batch, m, n, k = gemm.sizes
    a, b, _, out = ((x, y, z) for x, y, z in gemm.strides)
    views = View((batch, m, k), a), View((batch, k, n), b), View((batch, m, n), out)
    options: dict[str, Any] = {}
    if tally.mode.gpu >= 0:
        options = {"tf32": gpu.tf32, "alignment": gpu.alignment, "out_dtype": gpu.out_dtype.name}
    if gpu.scaling.name != "none":
        options |= {"scaling": gpu.scaling.name, "b_dtype": gpu.b_dtype.name}
    problem = Problem.of_views(*views, gemm.dtype.name, bias=gemm.bias, **options)
    if gemm.weights.name != "floats":
        weights = {"weights": gemm.weights.name, "group_size": gemm.group_size or UNSET}
        return replace(problem, op="linear", b_strides=UNSET, **weights)
    return replace(problem, op="mv") if gemm.is_mv else problem


def libraries_of(configured: dict[str, str]) -> list[_native.Library]:
    """The user's libraries, and the BLAS inside torch."""
    inside = torch_folder() / "lib" / "libtorch_cpu.so"
    users = [_native.Library(name, path, True) for name, path in configured.items()]
    return [*users, _native.Library("torch_blas", str(inside), False)]


def torch_build() -> str:
    import torch

    return f"{torch.__version__} {torch.version.git_version[:12]}"


def _environment(capability: str, build: str) -> Environment:
    """A virtual machine may hide instructions, or its processor's name, so they are listed."""
    instructions = [name for name in _native.isas() if name != "baseline"] or ["baseline"]
    architecture = f"{' '.join(['amx'] * _native.has_amx() + instructions)}, torch {capability}"
    return Environment(processor(), architecture, build, _native.KERNELS_VERSION)


def cpu_environment() -> Environment:
    import torch

    return _environment(torch.backends.cpu.get_cpu_capability(), torch_build())


def _foreseen_capability() -> str | None:
    if "ATEN_CPU_CAPABILITY" in os.environ:
        return None
    return next(filter(None, map(_TORCH_CAPABILITIES.get, _native.isas())), None)


def expected_cpu_environment() -> Environment:
    """The same, without importing torch where its choice of instructions can be foreseen."""
    if (capability := _foreseen_capability()) is None:
        return cpu_environment()
    version = runpy.run_path(str(torch_folder() / "version.py"))
    return _environment(capability, f"{version['__version__']} {version['git_version'][:12]}")
