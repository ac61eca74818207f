"""How a convolution's kernel moves over its input, and the sizes that follow from that."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from msgspec import UNSET

from tuned.errors import BadInput
from tuned.operators.description import assign

if TYPE_CHECKING:
    from collections.abc import Sequence

    from tuned.problem import Problem

T = TypeVar("T")

# The limits are those of csrc/ops/conv/problem.h.
LARGEST_WINDOW, LARGEST_SPAN, LARGEST_STRIDES = 8192, 2**18, 8192
SIZE_NAMES = ("depth", "m", "width")


class Window(NamedTuple):
    """Along one axis. Each default is also the least."""

    kernel_size: int = 1
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    output_padding: int = 0

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel_size - 1) + 1

    def shortest(self, transposed: bool) -> int:
        """The shortest input that gives an output, which may be less than 1."""
        unpadded = self.span - 2 * self.padding
        if not transposed:
            return unpadded
        return 1 + math.ceil(max(1 - unpadded - self.output_padding, 0) / self.stride)

    def outputs(self, inputs: int, transposed: bool) -> int:
        if transposed:
            return (inputs - 1) * self.stride + self.shortest(False) + self.output_padding
        return (inputs - self.shortest(False)) // self.stride + 1


def dims_of(problem: Problem) -> int:
    return int(problem.op[-2])


def is_transposed(problem: Problem) -> bool:
    return "transpose" in problem.op


def own_axes(dims: int, all_three: Sequence[T]) -> Sequence[T]:
    """Of the depth, the height and the width. One dimension is the height."""
    return all_three[dims < 3 : 2 + (dims > 1)]


def windows_of(problem: Problem) -> list[Window]:
    """For all three axes."""
    given = {name: values for name in Window._fields if (values := getattr(problem, name))}
    windows = [Window()] * 3
    for place, axis in enumerate(own_axes(dims_of(problem), range(3))):
        windows[axis] = Window(**{name: each[place] for name, each in given.items()})
    return windows


def in_sizes_of(problem: Problem) -> list[int]:
    return [getattr(problem, name) or 1 for name in SIZE_NAMES]


def out_sizes_of(problem: Problem) -> list[int]:
    both = zip(windows_of(problem), in_sizes_of(problem), strict=True)
    return [window.outputs(size, is_transposed(problem)) for window, size in both]


def normalise_windows(problem: Problem) -> None:
    for name in Window._fields:
        _normalise_one(problem, name)
    windows, transposed = windows_of(problem), is_transposed(problem)
    if problem.output_padding and not transposed:
        raise BadInput(
            f"output_padding is for a transposed convolution, and the op is {problem.op}"
        )
    for name, size, window in zip(SIZE_NAMES, in_sizes_of(problem), windows, strict=True):
        if size < (shortest := window.shortest(transposed)):
            raise BadInput(f"{name} is {size}, and the kernel needs at least {shortest}")
        if window.output_padding >= max(window.stride, window.dilation):
            raise BadInput("output_padding must be less than the stride, or than the dilation")
    if (span := math.prod(window.span for window in windows)) > LARGEST_SPAN:
        raise BadInput(f"the kernel spans {span:,} pixels, and the limit is {LARGEST_SPAN:,}")
    if (strides := math.prod(window.stride for window in windows)) > LARGEST_STRIDES:
        raise BadInput(f"the strides multiply to {strides:,}, and the limit is {LARGEST_STRIDES:,}")


def _normalise_one(problem: Problem, name: str) -> None:
    """A tuple with a value for each axis, unless all are the usual one."""
    least, dims, given = Window._field_defaults[name], dims_of(problem), getattr(problem, name)
    values = (
        tuple(given) if isinstance(given, tuple | list) else (least if given is UNSET else given,)
    )
    if len(values) not in (1, dims) or any(
        type(value) is not int or not least <= value <= LARGEST_WINDOW for value in values
    ):
        many = ("a whole number", "one or two whole numbers", "one or three whole numbers")
        raise BadInput(
            f"{name} is {given!r}: use {many[dims - 1]} from {least} to {LARGEST_WINDOW}"
        )
    values *= dims // len(values)
    assign(problem, **{name: values if set(values) != {least} else UNSET})
