"""Stock PyTorch's convolution."""

import math
from collections.abc import Sequence

import torch

from tuned.operators.conv.native import Native, settings_of
from tuned.operators.description import Call, Wrap


def calls_of(call: Native, wrap: Wrap) -> tuple[Call, Call]:
    batch, height, width, n, k, *_ = call.axes
    kernel_size, stride, padding, dilation = settings_of(call).values()

    def images(place: int, count: int, sizes: Sequence[int], last: bool) -> Sequence[torch.Tensor]:
        steps = [math.prod(sizes[axis + 1 :]) * (k if last else 1) for axis in range(len(sizes))]
        area = math.prod(sizes)
        return wrap(place, (count, k, *sizes), (k * area, 1 if last else area, *steps))

    x = images(0, batch, (height, width)[: call.dims], call.input_last)
    weight = images(1, n, kernel_size, call.weight_last)
    bias: Sequence[torch.Tensor | None] = wrap(2, (n,), (1,)) if call.bias else [None] * len(x)
    settings = stride, padding, dilation, False, (0,) * call.dims, 1
    return (
        lambda i: torch.convolution(x[i], weight[i], bias[i], *settings),
        lambda i: x[i].new_empty(n),
    )
