"""Convolutions on the CPU, going forward: k channels in and n out. The input of `conv2d` is m
high and `width` wide, and that of `conv1d` is m long."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import product
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import msgspec
from msgspec import UNSET

from tuned.errors import BadInput
from tuned.operators.description import Operator, Spelling, assign
from tuned.operators.dtypes import FLOATS, ITEM_SIZES, dtype_named
from tuned.operators.views import MAX_BYTES, Ends, Sizes, bucket_ends

if TYPE_CHECKING:
    from tuned.problem import Problem

# The limits are those of csrc/ops/conv/problem.h.
LARGEST_IMAGE = 2**24
LARGEST_KERNEL, LARGEST_STRIDE, LARGEST_DILATION = 32, 32, 16
_RANGES = {
    "kernel_size": (1, LARGEST_KERNEL),
    "stride": (1, LARGEST_STRIDE),
    "padding": (0, LARGEST_KERNEL - 1),
    "dilation": (1, LARGEST_DILATION),
}
"""Each starts with the usual value."""


class Window(NamedTuple):
    kernel_size: int = 1
    stride: int = 1
    padding: int = 0
    dilation: int = 1

    @property
    def shortest(self) -> int:
        """The shortest input that gives an output, which may be less than 1."""
        return self.dilation * (self.kernel_size - 1) + 1 - 2 * self.padding

    def outputs(self, inputs: int) -> int:
        return (inputs - self.shortest) // self.stride + 1


def windows_of(problem: Problem) -> tuple[Window, Window]:
    """Down and across. A `conv1d` has only the former."""
    given = {name: values for name in _RANGES if (values := getattr(problem, name))}
    down, across = (Window(**{name: each[i] for name, each in given.items()}) for i in (0, -1))
    return down, across if problem.op == "conv2d" else Window()


def layouts_of(problem: Problem) -> tuple[bool, bool]:
    """Whether the channels come last in the input, and in the weight."""
    return problem.channels_last in (True, "input"), problem.channels_last in (True, "weight")


def channels_last_for(of_input: bool, of_weight: bool) -> object:
    return [[UNSET, "weight"], ["input", True]][of_input][of_weight]


def _pixels(problem: Problem) -> int:
    down, across = windows_of(problem)
    return down.outputs(problem.m) * across.outputs(problem.width or 1)


def _depth(problem: Problem) -> int:
    return problem.k * math.prod(window.kernel_size for window in windows_of(problem))


class Conv(Operator):
    name = "a convolution"
    owner = "conv1d and conv2d"
    package = __name__
    axes = ("batch", "m", "width", "n", "k")
    spellings: ClassVar[dict[str, Spelling]] = {
        "width": "size",
        **dict.fromkeys(_RANGES, "pair"),
        "channels_last": "layout",
    }
    options = ("bias", *spellings)
    telltales: ClassVar = dict.fromkeys(("conv1d", "conv2d"), r"(kernel[_-]size|width) \d")
    runs_on_gpus = False
    exact_sizes = ("n", "k")
    share_of_pace = 0.8

    def normalise(self, problem: Problem) -> None:
        if type(problem.bias) is not bool:
            raise BadInput(f"bias is {problem.bias!r}: use true or false")
        assign(problem, dtype=dtype_named(problem.dtype))
        if problem.dtype not in FLOATS:
            raise BadInput(f"{problem.op} is tuned in {', '.join(FLOATS)}, not in {problem.dtype}")
        if problem.op == "conv1d" and problem.width is not UNSET:
            raise BadInput("conv1d has no width, and m is its length: leave it out")
        if problem.op == "conv2d" and problem.width is UNSET:
            assign(problem, width=problem.m)
        width = 1 if problem.width is UNSET else problem.width
        for name, size in (*problem.sizes._asdict().items(), ("width", width)):
            if type(size) is not int or not 1 <= size <= LARGEST_IMAGE:
                raise BadInput(f"{name} is {size!r}: for {problem.op}, use 1 to {LARGEST_IMAGE:,}")
        for name in _RANGES:
            _normalise_pair(problem, name)
        for name, size, window in zip(
            ("m", "width"), (problem.m, width), windows_of(problem), strict=True
        ):
            if size < window.shortest:
                raise BadInput(f"{name} is {size}, and the kernel needs at least {window.shortest}")
        if self.nbytes(problem) > MAX_BYTES:
            raise BadInput("an operand's size overflows: check the sizes")
        _normalise_layout(problem)

    def family(self, problem: Problem) -> tuple[object, ...]:
        is_pointwise = windows_of(problem) == (Window(), Window())
        return problem.op, problem.dtype, layouts_of(problem), is_pointwise

    def stock(self, problem: Problem) -> str:
        return "aten::convolution"

    def flops(self, problem: Problem) -> int:
        return 2 * problem.batch * _pixels(problem) * problem.n * _depth(problem)

    def nbytes(self, problem: Problem) -> int:
        batch, m, n, k = problem.sizes
        images = batch * (k * m * (problem.width or 1) + n * _pixels(problem))
        return (images + n * (_depth(problem) + 1)) * ITEM_SIZES[problem.dtype]

    def reference_bytes(self, problem: Problem, is_whole: bool) -> int:
        """One image's patches for us, and the whole batch's for PyTorch."""
        pixels, depth = problem.batch * _pixels(problem), _depth(problem)
        return pixels * depth * ITEM_SIZES[problem.dtype] + 8 * (pixels + depth) * (
            problem.n // 16 + 1
        )

    def resized(self, problem: Problem, sizes: Sizes, keep_strides: bool) -> Problem:
        """A bucket may start below the shortest input."""
        sizes = sizes._replace(m=max(sizes.m, windows_of(problem)[0].shortest))
        return super().resized(problem, sizes, keep_strides)

    def edge(self, problem: Problem, sizes: Sizes, keep_strides: bool, is_high: bool) -> Problem:
        """The width is rounded too, though a stored bucket leaves it out."""
        edge = self.resized(problem, sizes, keep_strides)
        if problem.width is UNSET:
            return edge
        width = max(bucket_ends(problem.width)[is_high], windows_of(problem)[1].shortest)
        return msgspec.structs.replace(edge, width=width)

    def bucket(self, problem: Problem, on_gpu: bool, wide: bool) -> list[Ends] | None:
        batch, m, n, k = problem.sizes
        return None if on_gpu else [bucket_ends(batch), bucket_ends(m), (n, n), (k, k)]

    def variants(self, problem: Problem) -> Iterator[Problem]:
        layouts = (UNSET, "input", True) if problem.op == "conv2d" else (UNSET, "input")
        for dtype, bias, last in product(FLOATS, (False, True), layouts):
            yield msgspec.structs.replace(problem, dtype=dtype, bias=bias, channels_last=last)


def _normalise_pair(problem: Problem, name: str) -> None:
    """A tuple with a value for each axis, unless all are the usual one."""
    (least, most), dims = _RANGES[name], 2 if problem.op == "conv2d" else 1
    given = getattr(problem, name)
    values = (
        tuple(given) if isinstance(given, tuple | list) else (least if given is UNSET else given,)
    )
    if len(values) not in (1, dims) or any(
        type(v) is not int or not least <= v <= most for v in values
    ):
        many = "one or two whole numbers" if dims == 2 else "a whole number"
        raise BadInput(f"{name} is {given!r}: use {many} from {least} to {most}")
    values *= dims // len(values)
    assign(problem, **{name: values if set(values) != {least} else UNSET})


def _normalise_layout(problem: Problem) -> None:
    """Leaves out what makes no difference to where the elements lie."""
    given = problem.channels_last
    if given is not UNSET and type(given) is not bool and given not in ("input", "weight"):
        raise BadInput(f"channels_last is {given!r}: use true, false, input or weight")
    of_input, of_weight = layouts_of(problem)
    of_input &= problem.k > 1 and problem.m * (problem.width or 1) > 1
    of_weight &= problem.op == "conv2d" and 1 < problem.k < _depth(problem)
    assign(problem, channels_last=channels_last_for(of_input, of_weight))
