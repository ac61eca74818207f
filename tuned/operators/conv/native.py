"""Convolutions to and from the native module."""

from typing import Any

from tuned.native.module import _native
from tuned.operators.conv import GRADIENTS, channels_last_for, gradients_of, layouts_of, windows
from tuned.operators.conv.windows import Window, own_axes
from tuned.problem import Problem

Native = _native.Conv


def native_of(problem: Problem) -> Native:
    input_last, weight_last = layouts_of(problem)
    wants_input, wants_weight, _ = gradients_of(problem)
    return Native(
        dtype=getattr(_native.DType, problem.dtype),
        batch=problem.batch,
        sizes=windows.in_sizes_of(problem),
        out_channels=problem.n,
        in_channels=problem.k,
        dims=windows.dims_of(problem),
        windows=[_native.Window(**each._asdict()) for each in windows.windows_of(problem)],
        bias=problem.bias,
        input_last=input_last,
        weight_last=weight_last,
        groups=problem.groups or 1,
        transposed=windows.is_transposed(problem),
        backward=bool(problem.backward),
        wants_input=wants_input,
        wants_weight=wants_weight,
    )


def settings_of(call: Native) -> dict[str, Any]:
    """The fields of a Window, each with a value for each dimension."""
    own = own_axes(call.dims, call.windows)
    return {name: tuple(getattr(each, name) for each in own) for name in Window._fields}


def problem_of(call: Native, on_gpu: bool) -> Problem:
    batch, _, _, out_channels, in_channels, _ = call.axes
    fields: dict[str, Any] = settings_of(call) | {
        "op": f"conv{'_transpose' * call.transposed}{call.dims}d",
        "channels_last": channels_last_for(call.input_last, call.weight_last),
    }
    fields |= own_axes(call.dims, list(zip(windows.SIZE_NAMES, call.sizes, strict=True)))
    if call.backward and not (call.wants_input and call.wants_weight):
        fields["gradient"] = GRADIENTS[[call.wants_input, call.wants_weight, True].index(True)]
    return Problem(
        n=out_channels,
        k=in_channels,
        dtype=call.dtype.name,
        batch=batch,
        bias=call.bias,
        groups=call.groups,
        backward=call.backward,
        **fields,
    )
