"""A problem's tensors on the device, each at its exact extent between two guard bands."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import torch

from tuned.problem import ITEM_SIZES, Problem, View

_GUARD_BYTES = 2**16
_FILLER = 0xFF
"""In every byte, a NaN: a kernel that uses what it reads there spoils its output."""
_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}
TORCH_ALIGNMENT = 256


class Call(NamedTuple):
    """out = activation(alpha * a @ b + beta * out + bias)"""

    bias: bool
    alpha: float = 1
    beta: float = 0
    activation: Literal["none", "relu", "gelu"] = "none"


class Guarded:
    def __init__(self, nbytes: int, alignment: int = TORCH_ALIGNMENT) -> None:
        """The address is a multiple of `alignment`, and below torch's of nothing larger."""
        self._start = _GUARD_BYTES + alignment % TORCH_ALIGNMENT
        self._end = self._start + nbytes
        length = (self._end + _GUARD_BYTES) // 8 * 8
        self.whole = torch.full((length,), _FILLER, dtype=torch.uint8, device="cuda")
        self.data = self.whole[self._start : self._end]
        self.address = self.data.data_ptr()

    def guards_are_intact(self) -> bool:
        guards = torch.cat((self.whole[: self._start], self.whole[self._end :]))
        return guards.min().item() == _FILLER


class Operands:
    def __init__(self, problem: Problem, alignment: int, exact: bool) -> None:
        """With `exact`, inputs hold only what the hardware can multiply without rounding."""
        self.problem = problem
        self._alignment, self._exact = alignment, exact
        self._inputs: list[Guarded] = []
        a, b, out = problem.views
        self.a = self._shaped(self._input(a.extent, problem.dtype), a)
        self.b = self._shaped(self._input(b.extent, problem.b_dtype or problem.dtype), b)
        self.bias = self._input(problem.n, problem.bias_dtype) if problem.bias else None
        self.scales: tuple[torch.Tensor, ...] = ()
        if problem.scaling:
            shapes = ((problem.m, 1), (1, problem.n)) if problem.scaling == "row" else ((1, 1),) * 2
            self.scales = tuple(
                self._input(rows * cols, "float32").uniform_(0.5, 1.5).view(rows, cols)
                for rows, cols in shapes
            )
        out_dtype = problem.out_dtype or problem.dtype
        self._output = Guarded(out.extent * ITEM_SIZES[out_dtype], alignment)
        self.out = self._shaped(self._output.data.view(getattr(torch, out_dtype)), out)
        tensors = (self.a, self.b, self.bias, self.out, *(self.scales or (None, None)))
        self.addresses = [0 if tensor is None else tensor.data_ptr() for tensor in tensors]

    def _input(self, count: int, dtype: str) -> torch.Tensor:
        self._inputs.append(Guarded(count * ITEM_SIZES[dtype], self._alignment))
        flat = self._inputs[-1].data.view(getattr(torch, dtype))
        if flat.itemsize == 1:
            # Hardware adds float8 products in about 14 bits. Small whole numbers fit those.
            values = torch.empty(count, dtype=torch.float16, device="cuda").uniform_(-2.4, 2.4)
            return flat.copy_(values.round_() if self._exact else values)
        flat.uniform_(-1, 1)
        if self.problem.tf32 and self._exact:
            flat.view(torch.int32).bitwise_and_(-(2**13))
        return flat

    def _shaped(self, flat: torch.Tensor, view: View) -> torch.Tensor:
        first = self.problem.batch == 1
        return flat.as_strided(view.shape[first:], view.strides[first:])

    def checksum(self) -> list[int]:
        """Of the inputs and their guards."""
        return torch.stack([each.whole.view(torch.int64).sum() for each in self._inputs]).tolist()

    def blank_output(self) -> bool:
        """Fills the output with NaN. False if its guards or padding have been written to."""
        self.out.view(_INTEGERS[self.out.itemsize]).fill_(-1)
        return self._output.whole.min().item() == _FILLER


Launch = Callable[[Operands], object]


def stock(call: Call, fast_accumulation: bool) -> Launch:
    """The operator that a program's call would reach."""
    is_bare = call == Call(bias=False)

    def launch(on: Operands) -> object:
        a, b, out, bias = on.a, on.b, on.out, on.bias if call.bias else None
        if on.scales:
            left, right = on.scales
            return torch._scaled_mm(
                a, b, left, right, bias, None, out.dtype, fast_accumulation, out=out
            )
        more: dict[str, Any] = {"out_dtype": out.dtype} if on.problem.out_dtype else {}
        if is_bare:
            return (torch.mm if a.dim() == 2 else torch.bmm)(a, b, out=out, **more)
        addend, beta = (out, call.beta) if bias is None else (bias, 1)
        if call.activation != "none":
            gelu = call.activation == "gelu"
            return torch._addmm_activation(
                addend, a, b, beta=beta, alpha=call.alpha, use_gelu=gelu, out=out
            )
        add = torch.addmm if a.dim() == 2 else torch.baddbmm
        return add(addend, a, b, beta=beta, alpha=call.alpha, out=out, **more)

    return launch
