"""A matrix times a vector: `mv` is `a[m,k] @ x[k]`. With a bias of m elements it is `addmv`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import msgspec

from tuned.errors import BadInput
from tuned.operators.dtypes import FLOATS
from tuned.operators.gemm import COMMON_OPTIONS, Gemm
from tuned.operators.views import Sizes

if TYPE_CHECKING:
    from tuned.problem import Problem


class Mv(Gemm):
    """A multiply with one column, which is tuned apart since PyTorch has other kernels for it."""

    name = "mv"
    options = COMMON_OPTIONS
    runs_on_gpus = False

    def normalise(self, problem: Problem) -> None:
        super().normalise(problem)
        if (problem.batch, problem.n) != (1, 1):
            raise BadInput("mv is a[m,k] @ x[k]: write it as Mx1xK, without a batch")
        if problem.dtype not in FLOATS:
            raise BadInput(f"mv is tuned in {', '.join(FLOATS)}, not in {problem.dtype}")

    def identity(self, problem: Problem) -> str:
        return f"mv {super().identity(problem)}"

    def family(self, problem: Problem) -> tuple[object, ...]:
        return "mv", *super().family(problem)

    def stock(self, problem: Problem) -> str:
        return "aten::addmv"

    def resized(self, problem: Problem, sizes: Sizes, keep_strides: bool) -> Problem:
        return msgspec.structs.replace(super().resized(problem, sizes, keep_strides), op="mv")

    def variants(self, problem: Problem) -> Iterator[Problem]:
        for dtype in FLOATS:
            for bias in (False, True):
                yield msgspec.structs.replace(problem, dtype=dtype, bias=bias)
