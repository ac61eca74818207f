"""The list of operators. Each has a package, whose description serves the daemon, the store and the
queue. Only workers and the hook load its modules `native` and `stock`. Its other half is in
csrc/ops."""

from __future__ import annotations

from operator import attrgetter
from typing import TYPE_CHECKING

from msgspec import UNSET

from tuned.errors import BadInput
from tuned.operators.attention import Attention
from tuned.operators.conv import OPS as CONVOLUTIONS
from tuned.operators.conv import Conv
from tuned.operators.description import Operator, assign
from tuned.operators.dtypes import is_integer
from tuned.operators.gemm import Gemm
from tuned.operators.gemm.quantized import Int4Weights, Int8Weights, Integers
from tuned.operators.gemm.vectors import Mv

if TYPE_CHECKING:
    from tuned.problem import Problem

__all__ = ["EVERY_OPERATOR", "OPERATORS", "Operator", "normalise", "operator_of"]

_GEMM, _INTEGERS = Gemm(), Integers()
_BY_WEIGHTS = {"int8": Int8Weights(), "int4": Int4Weights()}
OPERATORS: dict[str, Operator] = {
    "linear": _GEMM,
    "mm": _GEMM,
    "mv": Mv(),
    "attention": Attention(),
    **dict.fromkeys(CONVOLUTIONS, Conv()),
}
"""By a problem's `op`, unless it is a quantized multiply."""
EVERY_OPERATOR = tuple(dict.fromkeys((*OPERATORS.values(), _INTEGERS, *_BY_WEIGHTS.values())))

_OWNERS = {
    name: next(other.owner for other in EVERY_OPERATOR if name in other.options)
    for each in EVERY_OPERATOR
    for name in each.options
}
_FOREIGN = {each: [name for name in _OWNERS if name not in each.options] for each in EVERY_OPERATOR}
_READERS = {each: attrgetter(*names) for each, names in _FOREIGN.items()}


def operator_of(problem: Problem) -> Operator:
    if (operator := OPERATORS[problem.op]) is not _GEMM:
        return operator
    if problem.weights is UNSET:
        return _INTEGERS if is_integer(problem.dtype) else _GEMM
    if problem.weights not in tuple(_BY_WEIGHTS):
        raise BadInput(f"weights is {problem.weights!r}: use int8 or int4, or leave it out")
    return _BY_WEIGHTS[problem.weights]


def normalise(problem: Problem) -> None:
    """Raises BadInput. Another operator's option that is false says nothing, and is dropped."""
    operator = operator_of(problem)
    values = _READERS[operator](problem)
    if values.count(UNSET) < len(values):  # lists of problems are long, and this is rare
        for name, value in zip(_FOREIGN[operator], values, strict=True):
            if value is not UNSET and value is not False:
                raise _refusal(problem, operator, name)
            if name != "bias":
                assign(problem, **{name: UNSET})
    operator.normalise(problem)


def _refusal(problem: Problem, operator: Operator, name: str) -> BadInput:
    ops = OPERATORS.keys() & _OWNERS[name].replace(",", "").split()
    if not ops or problem.op in ops:
        return BadInput(f"{operator.name} takes no {name}: leave it out")
    return BadInput(
        f"{name} is for {_OWNERS[name]}, and the op is {problem.op}: give that op, or leave it out"
    )
