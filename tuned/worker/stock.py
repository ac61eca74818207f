"""Stock PyTorch on the CPU: the operator that a program's call would reach, run on the native
tuner's own operands."""

import ctypes
import math
from collections.abc import Callable, Sequence

import torch

from tuned.native.bridge import _native

Call = Callable[[int], object]
"""On one copy of the operands."""
Wrap = Callable[..., Sequence[torch.Tensor]]


class Stock:
    set_threads = staticmethod(torch.set_num_threads)

    @staticmethod
    def bind(problem: _native.Problem, copies: int, stride: int) -> tuple[Call, Call]:
        """The call, and its overhead alone."""
        usual = getattr(torch, problem.dtype.name)

        def wrap(
            operand: int, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype = usual
        ) -> Sequence[torch.Tensor]:
            extent = problem.extents[operand]
            if extent == 0:
                return (torch.empty(shape, dtype=dtype),) * copies
            memory = ctypes.c_char * ((copies - 1) * stride + extent)
            flat = torch.frombuffer(memory.from_address(problem.addresses[operand]), dtype=dtype)
            return flat.as_strided((copies, *shape), (stride // dtype.itemsize, *strides)).unbind()

        if isinstance(problem, _native.Attention):
            return _attention(problem, wrap)
        if isinstance(problem, _native.Conv):
            return _conv(problem, wrap)
        assert isinstance(problem, _native.Gemm)
        if problem.weights.name != "floats":
            return _with_weights(problem, wrap)
        if not usual.is_floating_point:
            return _integers(problem, wrap)
        return _mv(problem, wrap) if problem.is_mv else _gemm(problem, wrap)


def _gemm(gemm: _native.Gemm, wrap: Wrap) -> tuple[Call, Call]:
    batch, m, n, k = gemm.sizes

    def operand(place: int, *shape: int) -> Sequence[torch.Tensor]:
        return wrap(place, shape, gemm.strides[place][-len(shape) :])

    lead = () if batch == 1 else (batch,)
    b = operand(1, *lead, k, n)
    bias = operand(2, n) if gemm.bias else ()

    def call(rows: int) -> Call:
        a, out = operand(0, *lead, rows, k), operand(3, *lead, rows, n)
        if gemm.bias:
            add = torch.baddbmm if lead else torch.addmm
            return lambda i: add(bias[i], a[i], b[i], out=out[i])
        multiply = torch.bmm if lead else torch.mm
        return lambda i: multiply(a[i], b[i], out=out[i])

    return call(m), call(0)


def _mv(gemm: _native.Gemm, wrap: Wrap) -> tuple[Call, Call]:
    _, m, _, k = gemm.sizes
    vector = wrap(1, (k,), gemm.strides[1][1:2])

    def call(rows: int) -> Call:
        matrix, out = (
            wrap(0, (rows, k), gemm.strides[0][1:]),
            wrap(3, (rows,), gemm.strides[3][1:2]),
        )
        bias = wrap(2, (rows,), (1,)) if gemm.bias else out
        return lambda i: torch.addmv(bias[i], matrix[i], vector[i], beta=int(gemm.bias), out=out[i])

    return call(m), call(0)


def _integers(gemm: _native.Gemm, wrap: Wrap) -> tuple[Call, Call]:
    _, m, n, k = gemm.sizes
    b = wrap(1, (k, n), gemm.strides[1][1:], torch.int8)

    def call(rows: int) -> Call:
        a, out = wrap(0, (rows, k), gemm.strides[0][1:]), wrap(3, (rows, n), (n, 1), torch.int32)
        return lambda i: torch._int_mm(a[i], b[i], out=out[i])

    return call(m), call(0)


def _with_weights(gemm: _native.Gemm, wrap: Wrap) -> tuple[Call, Call]:
    _, m, n, k = gemm.sizes
    x, out = wrap(0, (m, k), (gemm.strides[0][1], 1)), wrap(3, (m, n), (n, 1))
    if group := gemm.group_size:
        packed = wrap(1, (n, k // 2), (k // 2, 1), torch.uint8)
        both = wrap(2, (k // group, n, 2), (2 * n, 2, 1))
        int4 = torch._weight_int4pack_mm_for_cpu
        return lambda i: int4(x[i], packed[i], group, both[i]), lambda i: torch.empty_like(out[i])
    weight, scales = wrap(1, (n, k), (k, 1), torch.int8), wrap(2, (n,), (1,))
    int8 = torch._weight_int8pack_mm
    return lambda i: int8(x[i], weight[i], scales[i]), lambda i: torch.empty_like(out[i])


def _conv(call: _native.Conv, wrap: Wrap) -> tuple[Call, Call]:
    batch, m, n, k = call.sizes
    kernel_size, stride, padding, dilation = zip(*call.axes[: call.dims], strict=True)

    def images(place: int, count: int, sizes: Sequence[int], last: bool) -> Sequence[torch.Tensor]:
        steps = [math.prod(sizes[axis + 1 :]) * (k if last else 1) for axis in range(len(sizes))]
        area = math.prod(sizes)
        return wrap(place, (count, k, *sizes), (k * area, 1 if last else area, *steps))

    x = images(0, batch, (m, call.width)[: call.dims], call.input_last)
    weight = images(1, n, kernel_size, call.weight_last)
    bias: Sequence[torch.Tensor | None] = wrap(2, (n,), (1,)) if call.bias else [None] * len(x)
    settings = stride, padding, dilation, False, (0,) * call.dims, 1
    return (
        lambda i: torch.convolution(x[i], weight[i], bias[i], *settings),
        lambda i: x[i].new_empty(n),
    )


def _attention(call: _native.Attention, wrap: Wrap) -> tuple[Call, Call]:
    batch, m, n, k = call.sizes

    def operand(place: int, heads: int, rows: int, cols: int) -> Sequence[torch.Tensor]:
        return wrap(place, (batch, heads, rows, cols), (*call.strides[place], 1))

    query, out = (operand(place, call.heads, m, k) for place in (0, 4))
    key, value = (operand(place, call.kv_heads, n, k) for place in (1, 2))
    mask: Sequence[torch.Tensor | None] = [None] * len(query)
    if (masking := call.masking.name) != "none":
        mask = operand(3, 1, 1 if masking == "keys" else m, 1 if masking == "queries" else n)
    causal = call.causal

    if not call.backward:
        forward = torch._scaled_dot_product_flash_attention_for_cpu
        return (
            lambda i: forward(query[i], key[i], value[i], 0.0, causal, attn_mask=mask[i]),
            lambda i: torch.empty_like(query[i]),
        )
    backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default
    logsumexp = wrap(5, (batch, call.heads, m), call.strides[5], torch.float32)
    inputs = list(zip(operand(6, call.heads, m, k), query, key, value, out, logsumexp, strict=True))
    return (
        lambda i: backward(*inputs[i], 0.0, causal, attn_mask=mask[i]),
        lambda i: [torch.empty_like(each) for each in inputs[i][1:4]],
    )
