"""Stock PyTorch's multiplies."""

from collections.abc import Sequence

import torch

from tuned.operators.description import Call, Wrap
from tuned.operators.gemm.native import Native


def calls_of(gemm: Native, wrap: Wrap) -> tuple[Call, Call]:
    if gemm.weights.name != "floats":
        return _with_weights(gemm, wrap)
    if not getattr(torch, gemm.dtype.name).is_floating_point:
        return _integers(gemm, wrap)
    return _mv(gemm, wrap) if gemm.is_mv else _floats(gemm, wrap)


def _floats(gemm: Native, wrap: Wrap) -> tuple[Call, Call]:
    batch, m, n, k, *_ = gemm.axes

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


def _mv(gemm: Native, wrap: Wrap) -> tuple[Call, Call]:
    _, m, _, k, *_ = gemm.axes
    vector = wrap(1, (k,), gemm.strides[1][1:2])

    def call(rows: int) -> Call:
        matrix, out = (
            wrap(0, (rows, k), gemm.strides[0][1:]),
            wrap(3, (rows,), gemm.strides[3][1:2]),
        )
        bias = wrap(2, (rows,), (1,)) if gemm.bias else out
        return lambda i: torch.addmv(bias[i], matrix[i], vector[i], beta=int(gemm.bias), out=out[i])

    return call(m), call(0)


def _integers(gemm: Native, wrap: Wrap) -> tuple[Call, Call]:
    _, m, n, k, *_ = gemm.axes
    b = wrap(1, (k, n), gemm.strides[1][1:], torch.int8)

    def call(rows: int) -> Call:
        a, out = wrap(0, (rows, k), gemm.strides[0][1:]), wrap(3, (rows, n), (n, 1), torch.int32)
        return lambda i: torch._int_mm(a[i], b[i], out=out[i])

    return call(m), call(0)


def _with_weights(gemm: Native, wrap: Wrap) -> tuple[Call, Call]:
    _, m, n, k, *_ = gemm.axes
    x, out = wrap(0, (m, k), (gemm.strides[0][1], 1)), wrap(3, (m, n), (n, 1))
    if group := gemm.group_size:
        packed = wrap(1, (n, k // 2), (k // 2, 1), torch.uint8)
        both = wrap(2, (k // group, n, 2), (2 * n, 2, 1))
        int4 = torch._weight_int4pack_mm_for_cpu
        return lambda i: int4(x[i], packed[i], group, both[i]), lambda i: torch.empty_like(out[i])
    weight, scales = wrap(1, (n, k), (k, 1), torch.int8), wrap(2, (n,), (1,))
    int8 = torch._weight_int8pack_mm
    return lambda i: int8(x[i], weight[i], scales[i]), lambda i: torch.empty_like(out[i])
