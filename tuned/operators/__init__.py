"""What the daemon, the store and the queue know of each operator: one description for each, and a
line here. Its native half is in csrc/operators. This may touch nothing of ours but errors."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import UNSET

from tuned.errors import BadInput
from tuned.operators.attention import Attention
from tuned.operators.conv import Conv
from tuned.operators.description import Operator
from tuned.operators.dtypes import is_integer
from tuned.operators.gemm import Gemm
from tuned.operators.quantized import Int4Weights, Int8Weights, Integers
from tuned.operators.vectors import Mv

if TYPE_CHECKING:
    from tuned.problem import Problem

__all__ = ["OPERATORS", "Operator", "operator_of"]

_GEMM, _INTEGERS = Gemm(), Integers()
_BY_WEIGHTS = {"int8": Int8Weights(), "int4": Int4Weights()}
OPERATORS: dict[str, Operator] = {
    "linear": _GEMM,
    "mm": _GEMM,
    "mv": Mv(),
    "attention": Attention(),
    "conv1d": Conv(),
    "conv2d": Conv(),
}
"""By a problem's `op`, unless it is a quantized multiply."""


def operator_of(problem: Problem) -> Operator:
    if (operator := OPERATORS[problem.op]) is not _GEMM:
        return operator
    if problem.weights is UNSET:
        return _INTEGERS if is_integer(problem.dtype) else _GEMM
    if problem.weights not in tuple(_BY_WEIGHTS):
        raise BadInput(f"weights is {problem.weights!r}: use int8 or int4, or leave it out")
    return _BY_WEIGHTS[problem.weights]
