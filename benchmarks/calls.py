"""One problem as a program would call it, with inputs that rotate out of the cache."""

import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from harness import seconds

import tuned
from tuned.hook.rules.table import table
from tuned.machine import topology
from tuned.operators import conv
from tuned.operators.attention import heads_of
from tuned.operators.conv import windows
from tuned.operators.dtypes import INTEGERS
from tuned.precision import Precision
from tuned.protocol import Rule
from tuned.results import Mode

Inputs = tuple[torch.Tensor, ...]
Operation = Callable[..., object]
_SAMPLE_S = 0.004
_FORWARD = torch._scaled_dot_product_flash_attention_for_cpu
_BACKWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default
_CONV_BACKWARD = torch.ops.aten.convolution_backward.default


class Calls(ABC):
    def __init__(self, problem: tuned.Problem, inputs: Inputs) -> None:
        self.problem = problem
        self.input_bytes = sum(each.nbytes for each in inputs)
        copies = min(-(-4 * topology.own().cache_bytes(0) // self.input_bytes), 2048)
        self.inputs = [tuple(each.clone() for each in inputs) for _ in range(copies)]
        self._turn = itertools.count()

    @abstractmethod
    def plain(self, *inputs: torch.Tensor) -> object: ...

    def sampler(
        self,
        operation: Operation,
        inputs: Sequence[Sequence[object]] = (),
        before: Callable[[], object] = tuned.disable,
    ) -> Callable[[], float]:
        rotation = inputs or self.inputs

        def call() -> None:
            operation(*rotation[next(self._turn) % len(rotation)])

        before()
        repeats = max(int(_SAMPLE_S / min(seconds(call), seconds(call))), 1)

        def sample() -> float:
            before()
            if repeats > 1:
                call()
            return seconds(call, repeats)

        return sample

    def through_hook(
        self,
        winner: str,
        libraries: dict[str, str] | None = None,
        reproducible: bool = False,
        precision: Precision = "highest",
    ) -> Callable[[], float]:
        """The plain call, with the hook on and this kernel as its winner."""
        mode = Mode(
            torch.get_num_threads(), reproducible=reproducible, precision_high=precision == "high"
        )
        rule = Rule(winner, self.problem, mode, winner, 1)

        def choose() -> None:
            tuned.enable(start_daemon=False, reproducible=reproducible, precision=precision)
            table.update([rule], libraries or {}, reset=True)
            table.apply()

        choose()
        before = tuned.stats().tuned_calls
        self.plain(*self.inputs[0])
        assert tuned.stats().tuned_calls - before == (winner != "default"), winner
        return self.sampler(self.plain, before=choose)


class Multiplies(Calls):
    def __init__(self, problem: tuned.Problem) -> None:
        batch, m, n, k = problem.sizes
        dtype, lead = getattr(torch, problem.dtype), () if batch == 1 else (batch,)
        shapes = (*lead, m, k), (*lead, n, k) if problem.op == "linear" else (*lead, k, n)
        x, w = (torch.rand(shape).sub_(0.5).to(dtype) for shape in shapes)
        super().__init__(problem, (x.mT.contiguous().mT if problem.a_strides else x, w))
        self.bias = torch.rand(n).to(dtype) if problem.bias else None

    def plain(self, *inputs: torch.Tensor) -> torch.Tensor:
        x, w = inputs
        if self.problem.batch > 1:
            w = w.mT if self.problem.op == "linear" else w
            return torch.bmm(x, w) if self.bias is None else torch.baddbmm(self.bias, x, w)
        if self.problem.op == "linear":
            return torch.nn.functional.linear(x, w, self.bias)
        return torch.mm(x, w) if self.bias is None else torch.addmm(self.bias, x, w)


def _random(shape: Sequence[int], dtype: str) -> torch.Tensor:
    values = torch.randint(0, 256, tuple(shape)) if dtype in INTEGERS else torch.rand(shape) - 0.5
    return values.to(getattr(torch, dtype))


class Quantized(Calls):
    def __init__(self, problem: tuned.Problem) -> None:
        (_, m, n, k), dtype = problem.sizes, problem.dtype
        inputs: Inputs = (_random((m, k), dtype),)
        if group := problem.group_size:
            inputs += _random((n, k // 2), "uint8"), _random((k // group, n, 2), dtype)
        elif problem.weights:
            inputs += _random((n, k), "int8"), _random((n,), dtype) / 16
        else:
            inputs += (
                _random((n, k), "int8").T if problem.op == "linear" else _random((k, n), "int8"),
            )
        super().__init__(problem, inputs)

    def plain(self, *inputs: torch.Tensor) -> torch.Tensor:
        if group := self.problem.group_size:
            return torch._weight_int4pack_mm_for_cpu(inputs[0], inputs[1], group, inputs[2])
        return (torch._weight_int8pack_mm if self.problem.weights else torch._int_mm)(*inputs)


class Vectors(Calls):
    def __init__(self, problem: tuned.Problem) -> None:
        (_, m, _, k), dtype = problem.sizes, problem.dtype
        matrix = _random((k, m), dtype).T if problem.views[0].by_columns else _random((m, k), dtype)
        bias = [_random((m,), dtype)] if problem.bias else []
        super().__init__(problem, (*bias, matrix, _random((k,), dtype)))

    def plain(self, *inputs: torch.Tensor) -> torch.Tensor:
        return (torch.addmv if self.problem.bias else torch.mv)(*inputs)


def _images(
    count: int, channels: int, sizes: Sequence[int], last: bool, dtype: str
) -> torch.Tensor:
    if last:
        return _random((count, *sizes, channels), dtype).movedim(-1, 1)
    return _random((count, channels, *sizes), dtype)


class Convolutions(Calls):
    def __init__(self, problem: tuned.Problem) -> None:
        (batch, _, n, k), dtype = problem.sizes, problem.dtype
        own = functools.partial(windows.own_axes, windows.dims_of(problem))
        kernel_size, *steps, output_padding = zip(*own(windows.windows_of(problem)), strict=True)
        transposed, groups = windows.is_transposed(problem), problem.groups or 1
        self._settings: tuple[Any, ...] = *steps, transposed, output_padding, groups
        input_last, weight_last = conv.layouts_of(problem)
        inputs: Inputs = (
            _images(batch, k, own(windows.in_sizes_of(problem)), input_last, dtype),
            _images(*conv.weight_sizes_of(problem), kernel_size, weight_last, dtype),
        )
        if problem.backward:
            sizes = own(windows.out_sizes_of(problem))
            inputs = _images(batch, n, sizes, input_last or weight_last, dtype), *inputs
        elif problem.bias:
            inputs += (_random((n,), dtype),)
        super().__init__(problem, inputs)

    def plain(self, *inputs: torch.Tensor) -> object:
        if self.problem.backward:
            wanted = conv.gradients_of(self.problem)
            return _CONV_BACKWARD(*inputs, (self.problem.n,), *self._settings, wanted)
        x, weight, *bias = inputs
        return torch.convolution(x, weight, bias[0] if bias else None, *self._settings)


class Attentions(Calls):
    """Laid out as transformers does: by token as a projection leaves them, and a cache by head."""

    def __init__(self, problem: tuned.Problem) -> None:
        (batch, m, n, k), (heads, kv_heads) = problem.sizes, heads_of(problem)
        dtype = getattr(torch, problem.dtype)

        def by_token(rows: int, heads: int) -> torch.Tensor:
            return torch.randn(batch, rows, heads, k).to(dtype).transpose(1, 2)

        query, key, value = by_token(m, heads), by_token(n, kv_heads), by_token(n, kv_heads)
        if m < n:
            key, value = key.contiguous(), value.contiguous()
        self.mask = _mask(problem).to(dtype) if problem.mask else None
        inputs: Inputs = query, key, value
        if problem.backward:
            outputs = _FORWARD(query, key, value, 0.0, bool(problem.causal), attn_mask=self.mask)
            inputs = by_token(m, heads), *inputs, *outputs
        super().__init__(problem, inputs)

    def plain(self, *inputs: torch.Tensor) -> object:
        causal = bool(self.problem.causal)
        if self.problem.backward:
            return _BACKWARD(*inputs, 0.0, causal, attn_mask=self.mask)
        query, key, value = inputs
        return torch.nn.functional.scaled_dot_product_attention(
            query, key, value, self.mask, is_causal=causal, enable_gqa=True
        )


def _mask(problem: tuned.Problem) -> torch.Tensor:
    """A bias that hides nothing, so that no block can be skipped."""
    batch, m, n, _ = problem.sizes
    return -torch.rand(batch, 1, 1 if problem.mask == "keys" else m, n)


def is_plain_multiply(problem: tuned.Problem) -> bool:
    return problem.op in ("linear", "mm") and not problem.weights and problem.dtype not in INTEGERS


def calls_of(problem: tuned.Problem) -> Calls:
    if is_plain_multiply(problem):
        return Multiplies(problem)
    kinds: dict[str, Callable[[tuned.Problem], Calls]] = {
        "attention": Attentions,
        "mv": Vectors,
        **dict.fromkeys(conv.OPS, Convolutions),
    }
    return kinds.get(problem.op, Quantized)(problem)
