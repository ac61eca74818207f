"""The right answer for every element, worked out on the device in a wider type.

That goes through another kernel than any candidate's, and is itself spot-checked on the host.
"""

import math
import random
from typing import NamedTuple

import torch

from tuned.errors import TunedError
from tuned.problem import Problem
from tuned.worker.gpu.operands import Call, Operands

_CHUNK = 2**24
"""Elements that are compared at once, which bounds the temporaries."""
_SPOTS = 8
_ROUNDING = {"float64": 2**-53, "float32": 2**-24, "float16": 2**-11, "bfloat16": 2**-8}


class Tolerance(NamedTuple):
    absolute: float
    relative: float

    @classmethod
    def of(cls, problem: Problem) -> "Tolerance":
        """Two roundings to the output type, and summing k random terms in any order."""
        k, summing = problem.k, _ROUNDING["float64" if problem.dtype == "float64" else "float32"]
        growth = 16 * math.sqrt(k) + 48
        if problem.tf32 or problem.dtype not in ("float32", "float64"):
            growth += k / 2  # tensor cores round towards zero, so their errors do not cancel
        typical = math.sqrt(k) * (4 if problem.scaling else 1 / 3)
        rounding = 2 * _ROUNDING[problem.out_dtype or problem.dtype]
        return cls(summing * growth * typical + 2**-24 * rounding, rounding + summing * growth)


class Reference:
    def __init__(self, operands: Operands) -> None:
        problem = operands.problem
        self._operands, self._tolerance = operands, Tolerance.of(problem)
        narrow = problem.tf32 or problem.dtype not in ("float32", "float64")
        wide = torch.float32 if narrow else torch.float64
        torch.backends.cuda.matmul.allow_tf32 = False
        try:
            self._product = operands.a.to(wide) @ operands.b.to(wide)
        finally:
            torch.backends.cuda.matmul.allow_tf32 = bool(problem.tf32)
        self._spot_check()
        for scale in operands.scales:
            self._product *= scale
        self._initial = torch.empty_like(self._product, dtype=operands.out.dtype).uniform_(-1, 1)

    def _spot_check(self) -> None:
        chance, shape = random.Random(0), self._product.shape
        spots = [[chance.randrange(size) for size in shape] for _ in range(_SPOTS)]
        for *batch, i, j in ([0] * len(shape), [size - 1 for size in shape], *spots):
            row, column = self._operands.a[*batch, i], self._operands.b.mT[*batch, j]
            wanted = torch.dot(row.cpu().double(), column.cpu().double()).item()
            got = self._product[*batch, i, j].item()
            absolute, relative = self._tolerance
            if not abs(got - wanted) <= absolute + relative * abs(wanted):
                raise TunedError(
                    f"the GPU's own reference is {got} where the host has {wanted}, so nothing can "
                    "be verified on it. See `gemm-tuned health`",
                    "bad_reference",
                )

    def prepare(self, call: Call) -> None:
        """The output must be blank."""
        if call.beta:
            self._operands.out.copy_(self._initial)

    def mismatch(self, call: Call) -> str | None:
        out, bias = self._operands.out, self._operands.bias
        absolute, relative = self._tolerance
        # An addend may cancel a sum that has been rounded already.
        absolute += relative * (call.bias + abs(call.beta))
        if call.activation == "gelu":
            absolute += 2e-3  # libraries approximate it in several ways
        step = max(_CHUNK // out[0].numel(), 1)
        for first in range(0, len(out), step):
            part = slice(first, first + step)
            wanted = self._product[part] * call.alpha
            if call.beta:
                wanted.add_(self._initial[part], alpha=call.beta)
            if call.bias and bias is not None:
                wanted += bias
            if call.activation != "none":
                wanted = getattr(torch.nn.functional, call.activation)(wanted)
            # Written so that NaN and infinity fail.
            agrees = (out[part] - wanted).abs_() <= wanted.abs().mul_(relative).add_(absolute)
            if not agrees.all():
                flat = agrees.flatten().to(torch.uint8).argmin().cpu()
                at = [int(index) for index in torch.unravel_index(flat, agrees.shape)]
                got, right = out[part][*at].item(), wanted[*at].item()
                at[0] += first
                note = " (unwritten?)" if math.isnan(got) else ""
                return f"the output at {at} is {got:g}{note}, not {right:g}, in {call}"
        return None
