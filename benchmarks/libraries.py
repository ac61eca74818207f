"""The other libraries that a multiply is set beside, of those that are installed."""

import contextlib
import importlib
import importlib.util
import os
from collections.abc import Callable
from pathlib import Path

import ggml
import torch
from calls import Calls, Multiplies

import tuned

NAMES = ("oneDNN", "OpenBLAS", "MKL packed", "zentorch", "llama.cpp")
Samplers = dict[str, Callable[[], float]]


class Libraries:
    def __init__(self, openblas: Path | None, ggml_library: Path | None) -> None:
        self._openblas = openblas
        self._ggml = ggml.Ggml(ggml_library) if ggml_library else None
        self._has_zentorch = importlib.util.find_spec("zentorch") is not None
        if self._has_zentorch:
            # By default it packs a weight in place, and so spoils it for all others.
            os.environ["ZENDNNL_MATMUL_WEIGHT_CACHE"] = "1"
            importlib.import_module("zentorch")

    def samplers(self, calls: Calls) -> Samplers:
        problem, samplers = calls.problem, {}
        weights = problem.weights or problem.dtype
        if self._ggml and (problem.op, problem.batch) == ("linear", 1) and weights in ggml.TYPES:
            ready = self._ggml.linear(problem.m, problem.n, problem.k, weights, len(calls.inputs))
            samplers["llama.cpp"] = calls.sampler(lambda call: call(), [(each,) for each in ready])
        if not isinstance(calls, Multiplies):
            return samplers
        if self._openblas:
            samplers["OpenBLAS"] = calls.through_hook("openblas", {"openblas": str(self._openblas)})
        if self._has_zentorch:
            with contextlib.suppress(RuntimeError):  # it refuses a type that the processor lacks
                multiply = _zentorch(calls)
                torch.ops.zentorch.zentorch_clear_weight_cache()  # which goes by address
                for inputs in calls.inputs:  # it packs and keeps a weight when it first sees it
                    got = multiply(*inputs)
                tuned.disable()
                torch.testing.assert_close(got, calls.plain(*inputs), atol=0.1, rtol=0.02)
                samplers["zentorch"] = calls.sampler(multiply)
        # PyTorch reaches the other two for linear layers only.
        return samplers if problem.batch > 1 else samplers | _inside_torch(calls)


def _zentorch(calls: Multiplies) -> Callable[..., object]:
    ops, is_linear = torch.ops.zentorch, calls.problem.op == "linear"
    if calls.problem.batch > 1:
        return lambda x, w: ops.zentorch_bmm(x, w.mT if is_linear else w)
    return lambda x, w: ops.zentorch_linear_unary(x, w if is_linear else w.T, calls.bias)


def _inside_torch(calls: Multiplies) -> Samplers:
    """In float32: 16-bit operands are converted on every call, except MKL's packed weights."""
    problem, dtype, samplers = calls.problem, calls.inputs[0][0].dtype, {}
    bias = None if calls.bias is None else calls.bias.float()

    def weight(w: torch.Tensor) -> torch.Tensor:
        return w.float() if problem.op == "linear" else w.float().T

    linear = torch.ops.mkldnn._linear_pointwise
    samplers["oneDNN"] = calls.sampler(
        lambda x, w: linear(x.float(), weight(w), bias, "none", [], "").to(dtype)
    )
    if torch.backends.mkl.is_available():  # type: ignore[no-untyped-call]
        mkl, plain = torch.ops.mkl, weight(calls.inputs[0][1]).contiguous()
        packed = [(x, mkl._mkl_reorder_linear_weight(plain, problem.m)) for x, _ in calls.inputs]
        samplers["MKL packed"] = calls.sampler(
            lambda x, w: mkl._mkl_linear(x.float(), w, plain, bias, problem.m).to(dtype), packed
        )
    return samplers
