"""Convolutions to and from the native module."""

from typing import Any

from tuned.native.module import _native
from tuned.operators.conv import Window, channels_last_for, layouts_of, windows_of
from tuned.problem import Problem

Native = _native.Conv


def native_of(problem: Problem) -> Native:
    down, across = (_native.Window(**window._asdict()) for window in windows_of(problem))
    input_last, weight_last = layouts_of(problem)
    return Native(
        dtype=getattr(_native.DType, problem.dtype),
        batch=problem.batch,
        height=problem.m,
        width=problem.width or 1,
        out_channels=problem.n,
        in_channels=problem.k,
        dims=1 if problem.op == "conv1d" else 2,
        down=down,
        across=across,
        bias=problem.bias,
        input_last=input_last,
        weight_last=weight_last,
    )


def settings_of(call: Native) -> dict[str, Any]:
    """Its kernel's size, stride, padding and dilation, each with a value for each dimension."""
    windows = (call.down, call.across)[: call.dims]
    return {name: tuple(getattr(each, name) for each in windows) for name in Window._fields}


def problem_of(call: Native, on_gpu: bool) -> Problem:
    batch, height, width, out_channels, in_channels, *_ = call.axes
    layout = channels_last_for(call.input_last, call.weight_last)
    options = settings_of(call) | {"batch": batch, "bias": call.bias, "channels_last": layout}
    make, more = (Problem.conv1d, {}) if call.dims == 1 else (Problem.conv2d, {"width": width})
    return make(height, out_channels, in_channels, call.dtype.name, **options, **more)
