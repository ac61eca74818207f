"""The quantized multiplies on the CPU: of integers, and of floats by int8 or int4 weights."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar

import msgspec
from msgspec import UNSET

from tuned.errors import BadInput
from tuned.operators.description import Spelling, assign
from tuned.operators.dtypes import INTEGERS, ITEM_SIZES, dtype_named
from tuned.operators.gemm import LARGEST_SIZE, Gemm, check_strides, views_of
from tuned.operators.views import Ends, Sizes

if TYPE_CHECKING:
    from tuned.problem import Problem

DTYPES = ("float32", "bfloat16", "float16")
GROUP_SIZES = (32, 64, 128, 256)
_USUAL_GROUP_SIZE = 128


class _Quantized(Gemm):
    runs_on_gpus = False

    def share_of_pace(self, problem: Problem) -> float:
        return 0

    def _check_shape(self, problem: Problem) -> None:
        if problem.batch != 1:
            raise BadInput(f"{self.name} has no batch: multiply m by it instead")
        if not all(1 <= size <= LARGEST_SIZE for size in problem.sizes):
            raise BadInput(f"{self.name} takes sizes from 1 to {LARGEST_SIZE:,}")
        check_strides(problem)

    def family(self, problem: Problem) -> tuple[object, ...]:
        return problem.weights or None, *super().family(problem)

    def reference_bytes(self, problem: Problem, is_whole: bool) -> int:
        _, m, n, k = problem.sizes
        return 8 * ((m + k) * (n // 16 + 1) + n + k)


class Integers(_Quantized):
    """`torch._int_mm`: a is int8 or uint8, b is int8, and the output is int32."""

    name = "a multiply of integers"
    options = ("a_strides", "b_strides", "b_dtype", "out_dtype")

    def normalise(self, problem: Problem) -> None:
        assign(problem, dtype=dtype_named(problem.dtype))
        for name, only in ("b_dtype", "int8"), ("out_dtype", "int32"):
            if (given := getattr(problem, name)) is not UNSET and dtype_named(given) != only:
                raise BadInput(f"{name} is {given}, and with integers it can only be {only}")
        assign(problem, b_dtype=UNSET, out_dtype=UNSET)
        self._check_shape(problem)

    def stock(self, problem: Problem) -> str:
        return "aten::_int_mm"

    def nbytes(self, problem: Problem) -> int:
        a, b, out = views_of(problem)
        return a.extent + b.extent + 4 * out.extent

    def variants(self, problem: Problem) -> Iterator[Problem]:
        for op in ("linear", "mm"):
            for dtype in INTEGERS:
                yield type(problem)(op, problem.m, problem.n, problem.k, dtype)


class Int8Weights(_Quantized):
    """`linear`, where each row of the weight is int8 and has a scale."""

    name = "a multiply by int8 weights"
    options: tuple[str, ...] = ("weights", "a_strides")
    owner = "linear"
    spellings: ClassVar[dict[str, Spelling]] = {"weights": "word", "group_size": "size"}
    telltales: ClassVar = {"linear": r"weights int[48]"}

    def normalise(self, problem: Problem) -> None:
        assign(problem, dtype=dtype_named(problem.dtype))
        if problem.op != "linear":
            raise BadInput(f"weights is for linear, and the op is {problem.op}: leave it out")
        if problem.dtype not in DTYPES:
            raise BadInput(
                f"with {problem.weights} weights the dtype is the input's: "
                f"use {', '.join(DTYPES)}, not {problem.dtype}"
            )
        self._check_shape(problem)
        if not views_of(problem)[0].is_by_rows:
            raise BadInput("with quantized weights, each row of the input must be contiguous")

    def stock(self, problem: Problem) -> str:
        return "aten::_weight_int8pack_mm"

    def _weight_bytes(self, problem: Problem) -> int:
        return problem.n * (problem.k + ITEM_SIZES[problem.dtype])

    def nbytes(self, problem: Problem) -> int:
        a, _, out = views_of(problem)
        return (a.extent + out.extent) * ITEM_SIZES[problem.dtype] + self._weight_bytes(problem)

    def resized(self, problem: Problem, sizes: Sizes, keep_strides: bool) -> Problem:
        return msgspec.structs.replace(problem, a_strides=UNSET, **sizes._asdict())

    def variants(self, problem: Problem) -> Iterator[Problem]:
        return (msgspec.structs.replace(problem, dtype=dtype) for dtype in DTYPES)


class Int4Weights(Int8Weights):
    """`linear`, where each group of a row of the weight is int4 and has a scale and a zero."""

    name = "a multiply by int4 weights"
    options = ("weights", "group_size")
    owner = "int4 weights"
    exact_sizes = ("n", "k")

    def normalise(self, problem: Problem) -> None:
        super().normalise(problem)
        group = _USUAL_GROUP_SIZE if problem.group_size is UNSET else problem.group_size
        if type(group) is not int or group not in GROUP_SIZES:
            raise BadInput(f"group_size is {group!r}: use 32, 64, 128 or 256")
        assign(problem, group_size=group)
        if problem.n % 16 or problem.k % group:
            raise BadInput(
                f"with int4 weights, n must be a multiple of 16, and k of the group_size, {group}"
            )

    def stock(self, problem: Problem) -> str:
        return "aten::_weight_int4pack_mm_for_cpu"

    def _weight_bytes(self, problem: Problem) -> int:
        groups = problem.k // (problem.group_size or 1)
        return problem.n * (problem.k // 2 + 2 * groups * ITEM_SIZES[problem.dtype])

    def bucket(self, problem: Problem, on_gpu: bool, wide: bool) -> list[Ends] | None:
        return super().bucket(problem, on_gpu, False)

    def variants(self, problem: Problem) -> Iterator[Problem]:
        for each in super().variants(problem):
            for size in GROUP_SIZES:
                if problem.k % size == 0:
                    yield msgspec.structs.replace(each, group_size=size)
