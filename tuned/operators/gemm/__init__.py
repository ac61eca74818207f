"""The matrix multiply: `linear` and `mm`, with or without a batch and a bias."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from operator import attrgetter
from typing import TYPE_CHECKING, ClassVar

import msgspec
from msgspec import UNSET, UnsetType

from tuned.errors import BadInput
from tuned.operators.description import Operator, assign
from tuned.operators.dtypes import FLOAT8, FLOATS, ITEM_SIZES, dtype_named
from tuned.operators.views import FULL_ALIGNMENT, MAX_BYTES, Ends, Sizes, View, bucket_ends

if TYPE_CHECKING:
    from tuned.problem import Problem

LARGEST_SIZE = 2**30
"""That a program's call may have, as in csrc/ops/gemm/problem.h."""
COMMON_OPTIONS = ("bias", "a_strides", "b_strides", "out_strides")
GPU_OPTIONS = ("tf32", "b_dtype", "out_dtype", "scaling", "alignment")
_gpu_options_of, _NONE_OF_THEM = attrgetter(*GPU_OPTIONS), (UNSET,) * len(GPU_OPTIONS)


class Gemm(Operator):
    name = "a multiply without quantized weights"
    options: tuple[str, ...] = (*COMMON_OPTIONS, *GPU_OPTIONS)
    owner = "linear and mm"
    package = __name__
    aliases: ClassVar = {"bmm": "mm", "addmv": "mv"}

    def normalise(self, problem: Problem) -> None:
        if type(problem.bias) is not bool:
            raise BadInput(f"bias is {problem.bias!r}: use true or false")
        # Lists are long and mostly of floats alone, which skip the checks that cannot fail.
        if problem.dtype not in FLOATS or _gpu_options_of(problem) != _NONE_OF_THEM:
            _normalise_types(problem)
        check_strides(problem)

    def identity(self, problem: Problem) -> str:
        a, b, out = views_of(problem)
        sizes = problem.batch, problem.m, problem.n, problem.k
        strides = a.significant, b.significant, out.significant
        return msgspec.json.encode([problem.dtype, sizes, strides, _options(problem)]).decode()

    def family(self, problem: Problem) -> tuple[object, ...]:
        return problem.dtype, [view.by_columns for view in views_of(problem)], problem.batch > 1

    def stock(self, problem: Problem) -> str:
        if problem.scaling:
            return "aten::_scaled_mm"
        return "aten::" + (("mm", "addmm"), ("bmm", "baddbmm"))[problem.batch > 1][problem.bias]

    def flops(self, problem: Problem) -> int:
        return 2 * problem.batch * problem.m * problem.n * problem.k

    def nbytes(self, problem: Problem) -> int:
        a, b, out = views_of(problem)
        out_size = ITEM_SIZES[problem.out_dtype or problem.dtype]
        return (a.extent + b.extent) * ITEM_SIZES[problem.dtype] + out.extent * out_size

    def reference_bytes(self, problem: Problem, is_whole: bool) -> int:
        batch, m, n, k = problem.sizes
        size = ITEM_SIZES[problem.dtype]
        if is_whole:
            return batch * (m * k + k * n + 2 * m * n) * max(2 * min(size, 4), 4)
        for_blas = (m * k + k * n + m * n) * max(size, 4)  # float32 copies
        return for_blas + 8 * ((batch * m + k) * (n // 16 + 1) + n + k)

    def views(self, problem: Problem) -> tuple[View, View, View]:
        return views_of(problem)

    def resized(self, problem: Problem, sizes: Sizes, keep_strides: bool) -> Problem:
        batch, m, n, k = sizes
        views = []
        for old, shape in zip(
            views_of(problem), ((batch, m, k), (batch, k, n), (batch, m, n)), strict=True
        ):
            new = View(shape, old.strides) if keep_strides else View.compact(shape, old.by_columns)
            views.append(View(shape, (0, *new.strides[1:])) if old.significant[0] == 0 else new)
        return problem.of_views(views[0], views[1], views[2], problem.dtype, **_options(problem))

    def keeps_strides(self, problem: Problem, low: Sizes, high: Sizes) -> bool:
        a, b, _ = views_of(problem)
        tokens = {"k": high.k} if a.by_columns else {"m": high.m}
        one_axis = low._replace(**tokens) == high and problem.batch == 1
        return one_axis and not (a.by_columns and b.by_columns)

    def is_routed(self, problem: Problem) -> bool:
        dense = (view.is_by_rows or view.transposed.is_by_rows for view in views_of(problem))
        return 0 not in problem.sizes and all(dense)

    def bucket(self, problem: Problem, on_gpu: bool, wide: bool) -> list[Ends] | None:
        a, b, out = (view.is_by_rows for view in views_of(problem))
        if on_gpu and not (problem.batch == 1 and out and (a or b)):
            return None
        tokens = "m" if a else "k"  # a weight's gradient sums over them
        every = not on_gpu and (wide or problem.batch > 1)
        return [
            bucket_ends(size) if every or axis == tokens else (size, size)
            for axis, size in problem.sizes._asdict().items()
        ]

    def notes(self, problem: Problem) -> list[str]:
        notes = {
            "tf32" if problem.tf32 else problem.dtype: True,
            **{f"{name} {value}": True for name, value in self.settings(problem).items()},
            f"by {problem.b_dtype}": problem.b_dtype,
            f"batch {problem.batch}": problem.batch != 1,
            f"to {problem.out_dtype}": problem.out_dtype,
            "rowwise": problem.scaling == "row",
            "bias": problem.bias,
            "strided": problem.a_strides or problem.b_strides or problem.out_strides,
            f"aligned to {problem.alignment}": problem.alignment,
        }
        return [note for note, applies in notes.items() if applies]

    def variants(self, problem: Problem) -> Iterator[Problem]:
        batch, m, n, k = problem.sizes
        for make, dtype, bias in product((problem.linear, problem.mm), FLOATS, (False, True)):
            yield make(m, n, k, dtype, batch=batch, bias=bias)


def check_strides(problem: Problem) -> None:
    strides = (problem.a_strides, problem.b_strides, problem.out_strides)
    if (
        strides == (UNSET,) * 3
        and problem.batch * max(problem.m, problem.n, problem.k) ** 2 * 8 <= MAX_BYTES
    ):
        return
    for name in ("a_strides", "b_strides", "out_strides"):
        _normalise_strides(problem, name)
    views = views_of(problem)
    if max(view.extent for view in views) * 8 > MAX_BYTES:
        raise BadInput("an operand's size overflows: check the sizes and strides")
    if views[2].overlaps_itself():
        raise BadInput(
            f"out_strides {problem.out_strides} make output elements overlap: "
            "each stride must step over everything that the smaller ones span"
        )


def views_of(problem: Problem) -> tuple[View, View, View]:
    if problem.a_strides is problem.b_strides is problem.out_strides is UNSET:
        batch, m, n, k = problem.batch, problem.m, problem.n, problem.k
        return (
            View((batch, m, k), (m * k, k, 1)),
            View((batch, k, n), (n * k, 1, k) if problem.op == "linear" else (k * n, n, 1)),
            View((batch, m, n), (m * n, n, 1)),
        )

    def view(rows: int, cols: int, strides: tuple[int, ...] | UnsetType) -> View:
        shape = (problem.batch, rows, cols)
        if strides is UNSET:
            return View.compact(shape)
        return View(shape, (strides[0] if len(strides) == 3 else 0, strides[-2], strides[-1]))

    if problem.op == "linear":
        b = view(problem.n, problem.k, problem.b_strides).transposed
    else:
        b = view(problem.k, problem.n, problem.b_strides)
    return (
        view(problem.m, problem.k, problem.a_strides),
        b,
        view(problem.m, problem.n, problem.out_strides),
    )


def _options(problem: Problem) -> dict[str, object]:
    names = ("bias", *GPU_OPTIONS, "weights", "group_size")
    return {name: value for name in names if (value := getattr(problem, name))}


def _normalise_types(problem: Problem) -> None:
    if str(problem.dtype).lower() == "tf32":
        assign(problem, dtype="float32")
        assign(problem, tf32=True)
    assign(problem, dtype=dtype_named(problem.dtype))
    if problem.dtype == "int32":
        raise BadInput("int32 is only ever an output: for a multiply of integers, use int8")
    scaled = problem.dtype in FLOAT8
    for name, usual in (("b_dtype", UNSET), ("out_dtype", "bfloat16" if scaled else UNSET)):
        dtype = usual if getattr(problem, name) is UNSET else dtype_named(getattr(problem, name))
        assign(problem, **{name: UNSET if dtype == problem.dtype and usual is UNSET else dtype})
    assign(problem, tf32=problem.tf32 or UNSET)
    assign(problem, scaling=problem.scaling or ("tensor" if scaled else UNSET))
    if problem.tf32 and problem.dtype != "float32":
        raise BadInput(f"tf32 is a way to multiply float32, not {problem.dtype}: leave it out")
    if problem.scaling not in (("tensor", "row") if scaled else (UNSET,)):
        raise BadInput("scaling is 'tensor' or 'row', and only for float8 types")
    if problem.b_dtype == "int8" and problem.dtype in FLOATS:
        raise BadInput("b_dtype is int8: for int8 weights with scales, give weights instead")
    if problem.b_dtype and not (scaled and problem.b_dtype in FLOAT8):
        raise BadInput("only float8 types can be mixed: leave out b_dtype")
    if problem.alignment is not UNSET:
        least = ITEM_SIZES[problem.dtype]
        if type(problem.alignment) is not int or problem.alignment not in (
            least << i for i in range(12)
        ):
            raise BadInput(f"alignment is {problem.alignment!r}: use a power of two from {least}")
        assign(
            problem, alignment=problem.alignment if problem.alignment < FULL_ALIGNMENT else UNSET
        )


def _normalise_strides(problem: Problem, name: str) -> None:
    strides = getattr(problem, name)
    if strides is UNSET:
        return
    lengths = (2, 3) if problem.batch == 1 else (3,)
    if len(strides) not in lengths or any(
        type(stride) is not int or not 0 <= stride <= MAX_BYTES for stride in strides
    ):
        raise BadInput(
            f"{name} is {strides!r}: give the batch, row and column strides as whole numbers "
            "from 0 up (without a batch, only the last two)"
        )
    assign(problem, **{name: tuple(strides)})
