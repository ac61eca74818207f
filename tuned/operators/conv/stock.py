"""Stock PyTorch's convolution, and its backward pass."""

import math
from collections.abc import Sequence

import torch

from tuned.operators.conv.native import Native, settings_of
from tuned.operators.conv.windows import own_axes
from tuned.operators.description import Call, Wrap


def calls_of(call: Native, wrap: Wrap) -> tuple[Call, Call]:
    batch, _, _, n, k, _ = call.axes
    kernel_size, stride, padding, dilation, output_padding = settings_of(call).values()

    def images(place: int, shape: Sequence[int], last: bool) -> Sequence[torch.Tensor]:
        _, channels, *sizes = shape
        area, step = math.prod(sizes), channels if last else 1
        steps = [math.prod(sizes[axis + 1 :]) * step for axis in range(len(sizes))]
        return wrap(place, shape, (channels * area, 1 if last else area, *steps))

    x = images(0, (batch, k, *own_axes(call.dims, call.sizes)), call.input_last)
    filters, others = (k, n) if call.transposed else (n, k)
    weight = images(1, (filters, others // call.groups, *kernel_size), call.weight_last)
    settings = stride, padding, dilation, call.transposed, output_padding, call.groups

    def allocate(i: int) -> object:
        return x[i].new_empty(n)

    if not call.backward:
        bias: Sequence[torch.Tensor | None] = wrap(2, (n,), (1,)) if call.bias else [None] * len(x)
        return lambda i: torch.convolution(x[i], weight[i], bias[i], *settings), allocate
    is_last = call.dims > 1 and (call.input_last or call.weight_last)
    grad = images(3, (batch, n, *own_axes(call.dims, call.out_sizes)), is_last)
    backward = torch.ops.aten.convolution_backward.default
    wanted = call.wants_input, call.wants_weight, call.bias
    return lambda i: backward(grad[i], x[i], weight[i], (n,), *settings, wanted), allocate
