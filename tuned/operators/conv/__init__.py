"""Convolutions on the CPU, and their backward passes: k channels in and n out. The input is m long,
or m high and `width` wide, and in three dimensions also `depth` deep."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from itertools import product
from typing import TYPE_CHECKING, ClassVar

import msgspec
from msgspec import UNSET

from tuned.errors import BadInput
from tuned.operators.conv import windows
from tuned.operators.conv.windows import dims_of, is_transposed, windows_of
from tuned.operators.description import Operator, Spelling, assign
from tuned.operators.dtypes import FLOATS, ITEM_SIZES, dtype_named
from tuned.operators.views import MAX_BYTES, Ends, Sizes, bucket_ends

if TYPE_CHECKING:
    from tuned.problem import Problem

OPS = tuple(f"conv{kind}{dims}d" for kind in ("", "_transpose") for dims in (1, 2, 3))
GRADIENTS = ("input", "weight", "bias")
# The limits are those of csrc/ops/conv/problem.h.
LARGEST_IMAGE = 2**24
LARGEST_WINDOW, LARGEST_SPAN = windows.LARGEST_WINDOW, windows.LARGEST_SPAN
LARGEST_STRIDES = windows.LARGEST_STRIDES
_FIRST_OPTIONS = 7
"""Stored keys have always had so many. The others are in a key only if one of them is given."""


def layouts_of(problem: Problem) -> tuple[bool, bool]:
    """Whether the channels come last in the input, and in the weight."""
    return problem.channels_last in (True, "input"), problem.channels_last in (True, "weight")


def channels_last_for(of_input: bool, of_weight: bool) -> object:
    return [[UNSET, "weight"], ["input", True]][of_input][of_weight]


def gradients_of(problem: Problem) -> tuple[bool, bool, bool]:
    """Whether it computes the input's, the weight's and the bias's."""
    if not problem.backward:
        return False, False, False
    return problem.gradient in (UNSET, "input"), problem.gradient in (UNSET, "weight"), problem.bias


def weight_sizes_of(problem: Problem) -> tuple[int, int]:
    """Its first two."""
    filters, others = (problem.k, problem.n) if is_transposed(problem) else (problem.n, problem.k)
    return filters, others // (problem.groups or 1)


def _taps(problem: Problem) -> int:
    return math.prod(window.kernel_size for window in windows_of(problem))


def _elements(problem: Problem) -> tuple[int, int, int]:
    """Of the input, the weight and the output."""
    return (
        problem.batch * problem.k * math.prod(windows.in_sizes_of(problem)),
        math.prod(weight_sizes_of(problem)) * _taps(problem),
        problem.batch * problem.n * math.prod(windows.out_sizes_of(problem)),
    )


def _patches(problem: Problem) -> int:
    """How often the whole weight is used."""
    sizes = (windows.in_sizes_of if is_transposed(problem) else windows.out_sizes_of)(problem)
    return problem.batch * math.prod(sizes)


class Conv(Operator):
    name = "a convolution"
    owner = "conv1d, conv2d and the other convolutions"
    package = __name__
    axes = ("batch", "m", "width", "n", "k", "depth")
    spellings: ClassVar[dict[str, Spelling]] = {
        "width": "size",
        **dict.fromkeys(("kernel_size", "stride", "padding", "dilation"), "pair"),
        "channels_last": "layout",
        "depth": "size",
        "groups": "size",
        "output_padding": "pair",
        "backward": "switch",
        "gradient": "word",
    }
    options = ("bias", *spellings)
    telltales: ClassVar = dict.fromkeys(OPS, r"(kernel[_-]size|width|groups) \d")
    aliases: ClassVar = {op.replace("_", ""): op for op in OPS if "_" in op}
    runs_on_gpus = False
    exact_sizes = ("n", "k")

    def normalise(self, problem: Problem) -> None:
        if type(problem.bias) is not bool:
            raise BadInput(f"bias is {problem.bias!r}: use true or false")
        _normalise_sizes(problem)
        _normalise_gradients(problem)
        windows.normalise_windows(problem)
        assign(problem, dtype=dtype_named(problem.dtype))
        is_plain = problem.op in OPS[:2] and not (problem.groups or problem.backward)
        dtypes = [each for each in FLOATS if is_plain or each != "float64"]
        if problem.dtype not in dtypes:
            what = problem.op if is_plain else "such a convolution"
            raise BadInput(f"{what} is tuned in {', '.join(dtypes)}, not in {problem.dtype}")
        if self.nbytes(problem) > MAX_BYTES:
            raise BadInput("an operand's size overflows: check the sizes")
        _normalise_layout(problem)

    def identity(self, problem: Problem) -> str:
        options = [getattr(problem, name) or None for name in self.options]
        options = options if any(options[_FIRST_OPTIONS:]) else options[:_FIRST_OPTIONS]
        return msgspec.json.encode([problem.op, problem.dtype, problem.sizes, options]).decode()

    def family(self, problem: Problem) -> tuple[object, ...]:
        """A winner's algorithm suits only kernels and groups like its own."""
        kernels = [(each.kernel_size, each.stride, each.dilation) for each in windows_of(problem)]
        is_depthwise = weight_sizes_of(problem)[1] == 1
        kind = kernels, is_depthwise, bool(problem.groups), gradients_of(problem)[:2]
        return problem.op, problem.dtype, layouts_of(problem), kind

    def stock(self, problem: Problem) -> str:
        return "aten::convolution_backward" if problem.backward else "aten::convolution"

    def flops(self, problem: Problem) -> int:
        _, weights, outputs = _elements(problem)
        of_input, of_weight, of_bias = gradients_of(problem)
        passes = of_input + of_weight if problem.backward else 1
        return 2 * _patches(problem) * weights * passes + outputs * of_bias

    def share_of_pace(self, problem: Problem) -> float:
        """Winograd's algorithm takes n + 1 multiplies in place of 2n for each piece of up to three
        taps, and its transforms cost some of that again."""
        saving = 1.0
        for each in windows_of(problem)[1:]:
            pieces = min(
                each.stride * math.ceil(each.kernel_size / each.stride / 3), each.kernel_size
            )
            saving *= 2 * each.kernel_size / (each.kernel_size + pieces)
        return 0.9 * math.pow(saving, 0.7)

    def nbytes(self, problem: Problem) -> int:
        inputs, weights, outputs = _elements(problem)
        of_input, of_weight, _ = gradients_of(problem)
        elements = inputs * (1 + of_input) + weights * (1 + of_weight) + outputs + problem.n
        return elements * ITEM_SIZES[problem.dtype]

    def reference_bytes(self, problem: Problem, is_whole: bool) -> int:
        """The outputs' channels in float64, folded by 16 within each group, and the patches that
        PyTorch may write out."""
        inputs, weights, outputs = _elements(problem)
        groups, channels = problem.groups or 1, problem.k if problem.backward else problem.n
        folded = (inputs if problem.backward else outputs) // min(channels // groups, 16)
        patches = _patches(problem) * weight_sizes_of(problem)[1] * _taps(problem)
        return patches * ITEM_SIZES[problem.dtype] + 8 * (folded + weights // 4)

    def resized(self, problem: Problem, sizes: Sizes, keep_strides: bool) -> Problem:
        """A bucket may start below the shortest input."""
        shortest = windows_of(problem)[1].shortest(is_transposed(problem))
        return super().resized(problem, sizes._replace(m=max(sizes.m, shortest)), keep_strides)

    def edge(self, problem: Problem, sizes: Sizes, keep_strides: bool, is_high: bool) -> Problem:
        """The width and the depth are rounded too, though a stored bucket leaves them out."""
        ends = {
            name: max(bucket_ends(size)[is_high], window.shortest(is_transposed(problem)))
            for name, window in zip(windows.SIZE_NAMES, windows_of(problem), strict=True)
            if name != "m" and (size := getattr(problem, name))
        }
        return msgspec.structs.replace(self.resized(problem, sizes, keep_strides), **ends)

    def bucket(self, problem: Problem, on_gpu: bool, wide: bool) -> list[Ends] | None:
        batch, m, n, k = problem.sizes
        return None if on_gpu else [bucket_ends(batch), bucket_ends(m), (n, n), (k, k)]

    def variants(self, problem: Problem) -> Iterator[Problem]:
        layouts = (UNSET, "input", True) if dims_of(problem) > 1 else (UNSET, "input")
        for dtype, bias, last in product(FLOATS, (False, True), layouts):
            with contextlib.suppress(BadInput):
                yield msgspec.structs.replace(problem, dtype=dtype, bias=bias, channels_last=last)


def _normalise_sizes(problem: Problem) -> None:
    own = windows.own_axes(dims_of(problem), windows.SIZE_NAMES)
    for name in ("width", "depth"):
        if name not in own and getattr(problem, name) is not UNSET:
            meaning = "its length" if len(own) == 1 else "its height"
            raise BadInput(f"{problem.op} has no {name}, and m is {meaning}: leave it out")
        if name in own and getattr(problem, name) is UNSET:
            assign(problem, **{name: problem.m})
    for name in (*Sizes._fields, "width", "depth", "groups"):
        size = getattr(problem, name)
        if size is not UNSET and (type(size) is not int or not 1 <= size <= LARGEST_IMAGE):
            raise BadInput(f"{name} is {size!r}: for {problem.op}, use 1 to {LARGEST_IMAGE:,}")
    groups = problem.groups or 1
    if problem.n % groups or problem.k % groups:
        raise BadInput(
            f"groups is {groups}, which must divide n and k: those count the channels of all groups"
        )
    assign(problem, groups=groups if groups > 1 else UNSET)


def _normalise_gradients(problem: Problem) -> None:
    if problem.backward is not UNSET and type(problem.backward) is not bool:
        raise BadInput(f"backward is {problem.backward!r}: use true or false")
    if problem.gradient is not UNSET and problem.gradient not in GRADIENTS:
        raise BadInput(f"gradient is {problem.gradient!r}: use input, weight or bias")
    is_backward = problem.backward or problem.gradient is not UNSET
    assign(problem, backward=is_backward or UNSET, bias=problem.bias or problem.gradient == "bias")


def _normalise_layout(problem: Problem) -> None:
    """Leaves out what makes no difference to where the elements lie."""
    given = problem.channels_last
    if given is not UNSET and type(given) is not bool and given not in ("input", "weight"):
        raise BadInput(f"channels_last is {given!r}: use true, false, input or weight")
    of_input, of_weight = layouts_of(problem)
    of_input &= problem.k > 1 and math.prod(windows.in_sizes_of(problem)) > 1
    of_weight &= dims_of(problem) > 1 and min(weight_sizes_of(problem)[1], _taps(problem)) > 1
    assign(problem, channels_last=channels_last_for(of_input, of_weight))
