"""When one call's outcome agrees with stock's. docs/conformance.md states these rules."""

import torch
from conformance.calls import Call


def exact_outputs(call):
    """From stock PyTorch in float64, which the multiplies by quantized weights do not have."""
    if call.overload == "_weight_int8pack_mm":
        x, weights, scales = (each.double() for each in call.args)
        return [x @ weights.T * scales]
    if call.overload == "_weight_int4pack_mm_for_cpu":
        x, *packed = call.copy(torch.float32).args
        weights = Call(call.overload, (torch.eye(x.shape[1]), *packed)).run()
        return [x.double() @ weights.double()]
    call = call.copy(torch.float64)
    if call.overload == "convolution_backward":  # stock misreads some strides of size 1 in groups
        dense = (each.clone(memory_format=torch.contiguous_format) for each in call.args[:3])
        call = Call(call.overload, (*dense, *call.args[3:]))
    result = call.run()
    return [result] if torch.is_tensor(result) else list(result)


def difference(call, got, stock, is_ours):
    """In words, or None. Unless a kernel of ours ran, the values must be the very same."""
    for name, fact in stock.facts.items():
        if got.facts[name] != fact:
            return f"{name}: {got.facts[name]}, but stock has {fact}"
    if not is_ours and call.writes_over_itself:
        return None  # stock's own values then depend on its threads' timing
    for place, (ours, theirs) in enumerate(zip(got.outputs, stock.outputs, strict=True)):
        if ((ours == theirs) | (ours.isnan() & theirs.isnan())).all():
            continue
        if not (is_ours and ours.is_floating_point()):
            return f"output {place} is not the very same as stock's"
        if found := _inaccuracy(call, ours, theirs, exact_outputs(call)[place]):
            return f"output {place} {found}"
    return None


def _kinds(tensor):
    """0 where it is finite, and otherwise a number for each of NaN, infinity and its negative."""
    return tensor.isnan() + 2 * tensor.isposinf() + 3 * tensor.isneginf()


def _largest(tensor):
    finite = tensor[tensor.isfinite()]
    return float(finite.abs().max()) if finite.numel() else 0.0


def _inaccuracy(call, ours, theirs, exact):
    kinds = _kinds(ours)
    if ((kinds != _kinds(theirs)) & (kinds != _kinds(exact.to(ours.dtype)))).any():
        return "has a NaN or an infinity, or lacks one, against both stock and float64"
    error, stocks_error = (_largest(each.double() - exact) for each in (ours, theirs))
    # A sum whose terms cancel keeps their rounding errors, so the operands' size counts too.
    term = max(_largest(each) for each in _factors(call)) ** 2
    sum_type = torch.promote_types(ours.dtype, torch.float32)
    roundings = 32 if ours.dtype == torch.float64 else 8  # where `exact` is stock's own rounding
    allowed = (
        2 * stocks_error
        + torch.finfo(ours.dtype).eps * _largest(exact)
        + roundings * torch.finfo(sum_type).eps * max(_largest(exact), term)
    )
    if error > allowed:
        return f"is {error:.3g} from float64, where stock is {stocks_error:.3g}"
    return None


def _factors(call):
    """A mask may hold the type's lowest value, and is no factor. Nor is an unread addend."""
    args = call.args[1:] if call.kwargs.get("beta") == 0 else call.args
    return [each for each in args if torch.is_tensor(each) and each.is_floating_point()]
