"""From a call of an operator to one of its out= or in-place overload."""

import torch
from conformance import layouts
from conformance.calls import Call


def base_form(overload):
    return overload.removesuffix(".out").removesuffix("_")


def as_overload(draw, call, overload):
    """`call` is of the base form, and the hook is off."""
    if overload == call.overload:
        return call
    try:
        result = call.copy().run()
    except (RuntimeError, IndexError):
        result = call.args[0]
    target = _target(draw, call, result)
    if overload.endswith(".out"):
        return Call(overload, call.args, call.kwargs | {"out": target})
    return Call(overload, (target, *call.args[1:]), call.kwargs)


def _target(draw, call, result):
    shape, dtype = tuple(result.shape), result.dtype
    match draw.randrange(20):
        case 0:
            return torch.empty(0, dtype=dtype)
        case 1:
            return layouts.dense(draw, [n + 1 for n in shape], dtype)
        case 2:
            return layouts.dense(draw, (result.numel(),), dtype)
        case 3:
            return layouts.dense(draw, shape, torch.float32 if dtype.itemsize != 4 else torch.half)
        case 4 if call.args[0].shape == shape:
            return call.args[0]
        case 5:
            return _overlapping(draw, draw.choice(call.tensors), shape)
        case 6 | 7:
            return layouts.dense(draw, shape, dtype)
    target = layouts.tensor(draw, shape, dtype)
    if draw.random() < 0.2:
        layouts.put_special(draw, target)
    return target


def _overlapping(draw, other, shape):
    """In the memory of another argument, if that has room."""
    made = layouts.dense(draw, shape, other.dtype)
    if other._is_zerotensor() or other.untyped_storage().nbytes() < made.nbytes:
        return made
    return made.set_(other.untyped_storage(), 0, made.shape, made.stride())
