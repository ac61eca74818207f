"""The probe's calls for each overload: seeded and small, with odd sizes, layouts and mistakes."""

import functools
import itertools
import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

_SAMPLES = 24
_FLOATS = (torch.float32, torch.bfloat16, torch.float16)
_TRACED_EVERY = 8
_MISTAKEN_EVERY = 7

Call = Callable[..., Any]
Tensors = list[torch.Tensor]


@dataclass
class Sample:
    call: Call
    arguments: Callable[[], Tensors]
    """New ones each time, with the same values and strides."""


class _Maker(random.Random):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.dtype = _FLOATS[seed % len(_FLOATS)]
        self.values = torch.Generator().manual_seed(seed)

    def sizes(self, count: int) -> list[int]:
        return self.choices([1, 2, 5, 17], k=count)

    def dense(self, *shape: int, dtype: torch.dtype | None = None) -> torch.Tensor:
        """Of -1, 0 and 1, whose sums are exact in any order."""
        return torch.randint(-1, 2, shape, generator=self.values).to(dtype or self.dtype)

    def permuted(self, *shape: int, dtype: torch.dtype | None = None) -> torch.Tensor:
        """Contiguous, transposed or channels last. A dimension of size 1 may look like any."""
        last = len(shape) - 1
        axis = self.choice([last, max(last - 1, 0), min(1, last)])
        stored = [*shape[:axis], *shape[axis + 1 :], shape[axis]]
        return self.dense(*stored, dtype=dtype).movedim(-1, axis)


def _multiply(make: _Maker, name: str) -> tuple[Call, Tensors]:
    base, _, overload = name.partition(".")
    batch, m, n, k = make.sizes(4)
    lead = [batch] if "bmm" in base else []
    columns = [] if "mv" in base else [n]
    dtype = torch.int8 if base == "_int_mm" else make.dtype
    k += base == "_int_mm"  # with a k of 1, PyTorch's own is wrong on a processor with AMX
    inputs = [
        make.permuted(*lead, m, k, dtype=dtype),
        make.permuted(*lead, k, *columns, dtype=dtype),
    ]
    shape, options = [*lead, m, *columns], {}
    if "add" in base:
        is_whole = base.endswith("_") or make.random() < 0.5
        inputs.insert(0, make.permuted(*(shape if is_whole else shape[-1:])))
        options = {"beta": make.choice([0, 1, 2]), "alpha": make.choice([1, -2])}
    # Not from torch.ops, whose warnings go past Python's.
    operator = getattr(torch.Tensor if base.endswith("_") else torch, base)
    if not overload:
        return lambda *tensors: operator(*tensors, **options), inputs
    shape[-1] += make.random() < 0.2  # PyTorch then resizes it, and warns
    out = make.permuted(*shape, dtype=torch.int32 if base == "_int_mm" else dtype)
    return lambda *tensors: operator(*tensors[:-1], **options, out=tensors[-1]), [*inputs, out]


def _int8_weights(make: _Maker, name: str) -> tuple[Call, Tensors]:
    (m, n), k = make.sizes(2), make.choice([16, 64])
    inputs = [make.dense(m, k), make.dense(n, k, dtype=torch.int8), make.dense(n)]
    return getattr(torch.ops.aten, name), inputs


def _int4_weights(make: _Maker, name: str) -> tuple[Call, Tensors]:
    (m,), n, k, group = make.sizes(1), make.choice([16, 64, 80]), 64, 32
    weights = make.dense(n, k, dtype=torch.int32) + 8
    packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(weights, 1)
    operator = getattr(torch.ops.aten, name)
    inputs = [make.dense(m, k), packed, make.dense(k // group, n, 2)]
    return lambda x, packed, scales: operator(x, packed, group, scales), inputs


def _attention(make: _Maker, name: str) -> tuple[Call, Tensors]:
    (batch, m, n), kv_heads = make.sizes(3), make.choice([1, 2])
    batch = min(batch, 2)
    shapes = [(2, m), (kv_heads, n), (kv_heads, n)]
    if make.random() < 0.5:
        inputs = [make.dense(batch, heads, rows, 8) for heads, rows in shapes]
    else:
        inputs = [make.dense(batch, rows, heads, 8).transpose(1, 2) for heads, rows in shapes]
    causal = make.random() < 0.3
    mask = None if causal or make.random() < 0.5 else make.dense(m, n)
    if make.random() < 0.15:
        inputs[1][0, 0, -1, 0] = math.nan
    forward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    if not name.endswith("_backward"):
        return lambda *tensors: forward(*tensors, 0, causal, attn_mask=mask), inputs
    # In float64, which is never ours, so that both sides get the very same.
    wide = [each.double() for each in inputs]
    out, logsumexp = forward(*wide, 0, causal, attn_mask=None if mask is None else mask.double())
    inputs = [make.dense(*out.shape), *inputs, out.to(make.dtype), logsumexp.float()]
    return lambda *all_: getattr(torch.ops.aten, name)(*all_, 0, causal, attn_mask=mask), inputs


def _convolution(make: _Maker, name: str) -> tuple[Call, Tensors]:
    """Through the public functions, since a trace records one of the operators that they call."""
    dims, (batch, k, n) = make.choice([1, 2, 2, 3]), (min(size, 5) for size in make.sizes(3))
    groups, transposed = make.choice([1, 1, 2]), make.random() < 0.25
    kernel = make.choices([1, 3], k=dims)
    image = [size + make.choice([0, 6 // dims]) for size in kernel]
    filters = (k * groups, n) if transposed else (n * groups, k)
    x, weight = make.permuted(batch, k * groups, *image), make.permuted(*filters, *kernel)
    stride, padding = make.choice([1, 2]), make.choice([0, int(min(kernel) > 1)])
    function = getattr(functional, f"conv{'_transpose' * transposed}{dims}d")
    convolve = functools.partial(function, stride=stride, padding=padding, groups=groups)
    if not name.endswith("_backward"):
        return lambda *tensors: convolve(*tensors), [x, weight, make.dense(n * groups)]
    grad = make.permuted(*convolve(x.to("meta"), weight.to("meta")).shape)
    settings = [stride] * dims, [padding] * dims, [1] * dims, transposed, [0] * dims, groups
    backward = getattr(torch.ops.aten, name)
    return lambda *tensors: backward(*tensors, None, *settings, [True] * 3), [grad, x, weight]


def _maker_of(name: str) -> Callable[[_Maker, str], tuple[Call, Tensors]]:
    makers = {
        "_weight_int8": _int8_weights,
        "_weight_int4": _int4_weights,
        "_scaled_dot_product": _attention,
        "_convolution": _convolution,
        "convolution": _convolution,
    }
    return next((maker for start, maker in makers.items() if name.startswith(start)), _multiply)


def _traced(call: Call) -> Call:
    """Traces on zeros, so that an output which is recorded as a constant comes out wrong."""

    def run(*tensors: torch.Tensor) -> Any:
        zeros = tuple(torch.zeros_like(tensor) for tensor in tensors)
        return torch.jit.trace(call, zeros, check_trace=False)(*tensors)  # type: ignore[no-untyped-call]

    return run


def _sample(name: str, seed: int) -> Sample:
    call, made = _maker_of(name)(_Maker(seed), name)
    if seed % _TRACED_EVERY == 0 and hasattr(torch.jit, "trace"):  # torch 2.16 has none
        call = _traced(call)
    elif seed % _MISTAKEN_EVERY == 0 and "attention" not in name:  # which checks too little
        made[1] = made[1].double()

    def arguments() -> Tensors:
        return [torch.empty_strided(t.shape, t.stride(), dtype=t.dtype).copy_(t) for t in made]

    return Sample(call, arguments)


def samples_for(overload: str) -> list[Sample]:
    return list(map(_sample, itertools.repeat(overload), range(_SAMPLES)))
