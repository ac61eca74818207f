"""Seeded random tensors, laid out in every way that a program can."""

import math

import torch

MEMORY_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}
SPECIALS = (math.nan, math.inf, -math.inf)


def size(draw, most=70):
    """Often 1, and otherwise on either side of a vector's width and of a tile's."""
    return draw.choice([1, min(draw.randint(2, 8), most), *[draw.randint(1, most)] * 2])


def values(draw, count, dtype):
    generator = torch.Generator().manual_seed(draw.getrandbits(32))
    if dtype.is_floating_point or dtype.is_complex:
        return torch.randn(count, generator=generator, dtype=torch.float64).to(dtype)
    return torch.randint(0, 256, (count,), generator=generator).to(dtype)


def dense(draw, shape, dtype):
    return values(draw, math.prod(shape), dtype).view(shape)


def tensor(draw, shape, dtype, whole_rows=False):
    """With `whole_rows`, its last dimension has a stride of 1."""
    shape, kind = tuple(shape), draw.choice(["dense", "format", "permuted", "sliced", "any"])
    if kind == "format" and len(shape) in MEMORY_FORMATS and not whole_rows:
        strides = torch.empty(shape, memory_format=MEMORY_FORMATS[len(shape)]).stride()
    elif kind in ("dense", "format"):
        return dense(draw, shape, dtype)
    else:
        strides = _strides(draw, shape, kind, whole_rows)
    offset = 0 if kind == "format" else draw.choice([0, 0, 1, 3, 16])
    extent = 1 + sum(max(n - 1, 0) * stride for n, stride in zip(shape, strides, strict=True))
    # What lies before, between and after its elements shows a stray read or write.
    return values(draw, offset + extent + 5, dtype).as_strided(shape, strides, offset)


def _strides(draw, shape, kind, whole_rows):
    axes = list(reversed(range(len(shape))))
    fixed, free = (axes[:1], axes[1:]) if whole_rows else ([], axes)
    if kind != "sliced":
        draw.shuffle(free)
    strides = [0] * len(shape)
    reach = draw.choice([1, 1, 2]) if kind == "any" and not whole_rows else 1
    for axis in fixed + free:
        if kind == "any" and axis in free and draw.random() < 0.15:
            continue  # broadcast
        strides[axis] = reach
        reach = reach * max(shape[axis], 1) + (0 if kind == "permuted" else draw.choice([0, 1, 5]))
    # Any stride suits a dimension of size 1, and yet PyTorch reads the memory format from them.
    for axis in free:
        if shape[axis] == 1 and draw.random() < 0.3:
            strides[axis] = draw.choice([1, 7, reach])
    return strides


def broadcastable(draw, shape):
    """A shape that expands to this one."""
    kept = shape[draw.choice([0, 0, len(shape) - 1, draw.randint(0, len(shape))]) :]
    return tuple(1 if draw.random() < 0.15 else n for n in kept)


def put_special(draw, tensor):
    """A NaN or an infinity in one element, which is often the last."""
    if tensor.is_floating_point() and tensor.numel():
        is_last = draw.random() < 0.4
        tensor[tuple(n - 1 if is_last else draw.randrange(n) for n in tensor.shape)] = draw.choice(
            SPECIALS
        )
