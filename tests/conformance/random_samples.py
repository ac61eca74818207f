"""Seeded random calls of each operator. A new operator needs a line in OPERATORS."""

import dataclasses
import functools
import math
from collections.abc import Callable

import torch
from conformance.calls import Call, memory_of
from conformance.forms import as_overload, base_form
from conformance.layouts import broadcastable, dense, put_special, size, tensor

NARROW = (torch.float32, torch.bfloat16, torch.float16)
FLOATS = (*NARROW, torch.float64)
ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"
ODD_SCALARS = (0, True, 1e5, 1e-40, 1e300, math.nan, math.inf, 1j, 2 + 0j)


def product(draw, dtype, batched=False):
    batch = (size(draw, 5),) if batched else ()
    m, n, k = (size(draw, draw.choice([70, 70, 70, 300])) for _ in range(3))
    return [tensor(draw, (*batch, m, k), dtype), tensor(draw, (*batch, k, n), dtype)], {}


def scalars(draw):
    def one(*usual):
        return draw.choice(ODD_SCALARS if draw.random() < 0.05 else usual)

    return {"beta": one(1, 1, 0, 0.25, -3), "alpha": one(1, 1, -0.75, 2)}


def added_product(draw, dtype, batched=False):
    (a, b), _ = product(draw, dtype, batched)
    addend = tensor(draw, broadcastable(draw, (*a.shape[:-1], b.shape[-1])), dtype)
    return [addend, a, b], scalars(draw)


def activated_product(draw, dtype):
    args, kwargs = added_product(draw, dtype)
    return args, kwargs | {"use_gelu": draw.random() < 0.5}


def added_vector_product(draw, dtype):
    m, k = size(draw, 300), size(draw, 300)
    shapes = broadcastable(draw, (m,)), (m, k), (k,)
    return [tensor(draw, shape, dtype) for shape in shapes], scalars(draw)


def integer_product(draw, dtype):
    m, n, k = size(draw), size(draw, 150), size(draw, 300)
    return [tensor(draw, (m, k), dtype), tensor(draw, (k, n), torch.int8)], {}


def int8_weights(draw, dtype):
    # With any other depth stock reads past the end of a row, and off a vector's alignment it traps.
    m, n, k = size(draw), size(draw, 150), 16 * size(draw, 20)
    x = dense(draw, (m, k + draw.choice([0, 16])), dtype)[:, :k]
    return [x, dense(draw, (n, k), torch.int8), dense(draw, (n,), dtype) / 128], {}


def int4_weights(draw, dtype):
    group = draw.choice([32, 64, 128, 256])
    m, n, k = size(draw), 16 * size(draw, 12), group * size(draw, 3)
    weight = torch._convert_weight_to_int4pack_for_cpu(dense(draw, (n, k), torch.int32) % 16, 1)
    x = tensor(draw, (m, k), dtype) if draw.random() < 0.3 else dense(draw, (m, k), dtype)
    return [x, weight, group, dense(draw, (k // group, n, 2), dtype) / 8], {}


def convolution(draw, dtype):
    dims = draw.choice([1, 1, 1, 2, 2, 2, 2, 2, 3, 3])
    groups, transposed = draw.choice([1, 1, 1, 1, 2, 3, 18]), draw.random() < 0.25
    ins, outs = size(draw, 20 // groups), size(draw, 40 // groups)

    def each_axis(*choices):
        return [draw.choice(choices) for _ in range(dims)]

    kernel, dilation = each_axis(1, 1, 2, 3, 3, 5), each_axis(1, 1, 1, 2)
    stride, padding = each_axis(1, 1, 2, 3), each_axis(0, 0, 1, 2)
    if draw.random() < 0.2:  # for Winograd's algorithm
        kernel, dilation, stride = [3] * dims, [1] * dims, [1] * dims
    elif draw.random() < 0.15:  # and for its pieces
        ins, outs, groups, dilation = ins + 7, outs + 7, min(groups, 2), [1] * dims
        kernel = [taps + step for taps, step in zip(kernel, stride, strict=True)]
    added = [draw.randrange(step + (draw.random() < 0.05)) * transposed for step in stride]
    extent = [
        max((taps - 1) * spread - 2 * pad, 0) + size(draw, 40 // dims)
        for taps, spread, pad in zip(kernel, dilation, padding, strict=True)
    ]
    x = tensor(draw, (size(draw, draw.choice([3, 3, 20])), ins * groups, *extent), dtype)
    channels = (ins * groups, outs) if transposed else (outs * groups, ins)
    weight = tensor(draw, (*channels, *kernel), dtype)
    bias = tensor(draw, (outs * groups,), dtype) if draw.random() < 0.6 else None
    axes = [
        each[:1] if len(set(each)) == 1 and draw.random() < 0.2 else each
        for each in (stride, padding, dilation)
    ]
    return [x, weight, bias, *axes, transposed, added, groups, False, False, True, True], {}


def convolution_backward(draw, dtype):
    (x, weight, _, *settings), _ = convolution(draw, dtype)
    try:
        shape = Call("_convolution", (x, weight, None, *settings)).run().shape
    except RuntimeError:
        return convolution_backward(draw, dtype)
    wanted = [draw.random() < 0.7 for _ in range(3)]
    return [tensor(draw, shape, dtype), x, weight, [shape[1]], *settings[:-4], wanted], {}


def attention(draw, dtype):
    batch, kv_heads, group, width = size(draw, 3), size(draw, 3), size(draw, 3), size(draw, 80)
    queries, keys = (size(draw, draw.choice([40, 40, 40, 600])) for _ in range(2))
    shapes = [(batch, kv_heads * group, queries, width), *[(batch, kv_heads, keys, width)] * 2]
    # Stock takes the rows to be whole, and F.scaled_dot_product_attention sends it no others.
    operands = [tensor(draw, shape, dtype, whole_rows=True) for shape in shapes]
    # It takes its output's rows to be whole too, and leaves garbage where they are not.
    if width > 1 and torch.empty_like(operands[0]).stride(-1) != 1:
        operands[0] = dense(draw, shapes[0], dtype)
    kwargs = {"scale": draw.choice([None, None, None, 0.3, 0.05, 0.0, -0.2])}
    if draw.random() < 0.5:
        kwargs["attn_mask"] = mask(draw, (*shapes[0][:3], keys), draw.choice([dtype, torch.float]))
    return [*operands, 0.1 if draw.random() < 0.02 else 0.0, draw.random() < 0.4], kwargs


def mask(draw, shape, dtype):
    shape = [1 if draw.random() < 0.3 else n for n in shape[draw.choice([0, 2]) :]]
    made = tensor(draw, shape, dtype, whole_rows=draw.random() < 0.8)
    memory, hidden = memory_of(made), draw.choice([-math.inf, torch.finfo(dtype).min])
    memory.masked_fill_(memory > draw.choice([-1, 0.5, 9]), hidden)
    return made


def attention_backward(draw, dtype):
    (*operands, _, causal), kwargs = attention(draw, dtype)
    out, logsumexp = Call(ATTENTION, (*operands, 0.0, causal), kwargs).run()
    return [tensor(draw, out.shape, dtype), *operands, out, logsumexp, 0.0, causal], kwargs


@dataclasses.dataclass(frozen=True)
class Operator:
    arguments: Callable
    dtypes: tuple
    checks_sizes: bool = True
    """Otherwise stock reads outside an argument of the wrong size, and cannot be compared with."""


OPERATORS = {
    "mm": Operator(product, FLOATS),
    "bmm": Operator(functools.partial(product, batched=True), FLOATS),
    "addmm": Operator(added_product, FLOATS),
    "baddbmm": Operator(functools.partial(added_product, batched=True), FLOATS),
    "_addmm_activation": Operator(activated_product, FLOATS),
    "addmv": Operator(added_vector_product, FLOATS),
    "_int_mm": Operator(integer_product, (torch.int8, torch.int8, torch.uint8)),
    "_weight_int8pack_mm": Operator(int8_weights, NARROW, checks_sizes=False),
    "_weight_int4pack_mm_for_cpu": Operator(int4_weights, NARROW, checks_sizes=False),
    "_convolution": Operator(convolution, FLOATS),
    "convolution_backward": Operator(convolution_backward, NARROW, checks_sizes=False),
    ATTENTION: Operator(attention, NARROW, checks_sizes=False),
    f"{ATTENTION}_backward": Operator(attention_backward, NARROW, checks_sizes=False),
}


def random_calls(draw, overload, count):
    """The hook is off."""
    operator = OPERATORS[base_form(overload)]
    for index in range(count):
        args, kwargs = operator.arguments(draw, operator.dtypes[index % len(operator.dtypes)])
        place = draw.choice([i for i, each in enumerate(args) if torch.is_tensor(each)])
        if (luck := draw.random()) < 0.15:
            put_special(draw, args[place])
        elif luck < 0.3:
            args[place] = spoiled(draw, args[place], operator.checks_sizes)
        yield as_overload(draw, Call(base_form(overload), tuple(args), kwargs), overload)


def spoiled(draw, good, may_resize):
    """An argument that stock refuses, or that is more than its memory."""
    shape = list(good.shape)
    match draw.randrange(6 if may_resize and shape else 2):
        case 0:
            others = [each for each in (*FLOATS, torch.int32, torch.cfloat) if each != good.dtype]
            return dense(draw, shape, draw.choice(others))
        case 1:
            return good._neg_view()
        case 2:
            return torch._efficientzerotensor(shape, dtype=good.dtype)
        case 3:
            return good[None] if draw.random() < 0.5 else good[0]
        case 4:
            shape[draw.randrange(len(shape))] = 0
        case 5:
            shape[draw.randrange(len(shape))] += 1
    return dense(draw, shape, good.dtype)
