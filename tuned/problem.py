"""A problem to tune, in PyTorch's row-major terms. Its operator's description does the work.

A Problem that exists is valid. Two that describe the same memory and arithmetic have the same
`identity`, however they were spelled.
"""

from typing import Literal, Self, cast

import msgspec
from msgspec import UNSET, UnsetType

from tuned.errors import BadInput
from tuned.operators import OPERATORS, Operator, normalise, operator_of
from tuned.operators.dtypes import FLOAT8, ITEM_SIZES, dtype_named
from tuned.operators.views import FULL_ALIGNMENT, MAX_BYTES, MAX_SIZE, Sizes, Strides, View

__all__ = [
    "FLOAT8",
    "FULL_ALIGNMENT",
    "ITEM_SIZES",
    "MAX_BYTES",
    "MAX_SIZE",
    "Gradient",
    "Mask",
    "Op",
    "Problem",
    "Sizes",
    "Strides",
    "View",
    "Weights",
    "dtype_named",
]

Op = Literal[
    "linear",
    "mm",
    "mv",
    "attention",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
]
Gradient = Literal["input", "weight", "bias"]
Weights = Literal["int8", "int4"]
Mask = Literal["keys", "queries", "full"]


class Problem(msgspec.Struct, frozen=True, forbid_unknown_fields=True, gc=False):
    """`linear` is `x[m,k] @ w[n,k].T`, and `mm` is `a[m,k] @ b[k,n]`.

    Strides are those of the tensors as the caller holds them (for `linear`, `b_strides` are w's):
    two numbers, or three with the batch stride first. Without them a tensor is contiguous.

    With a dtype of int8 or uint8, either is `torch._int_mm`. `mv` is `a[m,k] @ x[k]`, and n is 1.

    `attention` has m queries, n keys and a head size of k, and holds for any strides.

    `conv2d` has an input that is m high, and `conv1d` one that is m long, with k channels in and
    n out. Those of all groups count. `conv3d` and the transposed ones are spelled alike.
    """

    op: Op
    m: int
    n: int
    k: int
    dtype: str = "float32"
    batch: int = 1
    bias: bool = False
    a_strides: tuple[int, ...] | UnsetType = UNSET
    b_strides: tuple[int, ...] | UnsetType = UNSET
    out_strides: tuple[int, ...] | UnsetType = UNSET
    # For GPUs.
    tf32: bool | UnsetType = UNSET
    b_dtype: str | UnsetType = UNSET
    out_dtype: str | UnsetType = UNSET
    scaling: Literal["tensor", "row"] | UnsetType = UNSET
    alignment: int | UnsetType = UNSET
    """In bytes, if some operand's address is no multiple of 16, as a slice's may be."""
    # For attention.
    heads: int | UnsetType = UNSET
    kv_heads: int | UnsetType = UNSET
    causal: bool | UnsetType = UNSET
    mask: Mask | UnsetType = UNSET
    """What it varies along within one head. A padding mask, the same for all queries, is `keys`."""
    backward: bool | UnsetType = UNSET
    """For a convolution too."""
    # For `linear` with quantized weights. The dtype is the input's.
    weights: Weights | UnsetType = UNSET
    group_size: int | UnsetType = UNSET
    # For convolutions. One number stands for all axes.
    width: int | UnsetType = UNSET
    kernel_size: int | tuple[int, ...] | UnsetType = UNSET
    stride: int | tuple[int, ...] | UnsetType = UNSET
    padding: int | tuple[int, ...] | UnsetType = UNSET
    dilation: int | tuple[int, ...] | UnsetType = UNSET
    channels_last: bool | Literal["input", "weight"] | UnsetType = UNSET
    """True if both have that memory format."""
    depth: int | UnsetType = UNSET
    groups: int | UnsetType = UNSET
    output_padding: int | tuple[int, ...] | UnsetType = UNSET
    gradient: Gradient | UnsetType = UNSET
    """Going backward, the only one that is wanted, besides the bias's if `bias` is set."""

    @classmethod
    def linear(cls, m: int, n: int, k: int, dtype: object = "float32", **more: object) -> Self:
        return cls("linear", m, n, k, str(dtype), **more)  # type: ignore[arg-type]

    @classmethod
    def mm(cls, m: int, n: int, k: int, dtype: object = "float32", **more: object) -> Self:
        return cls("mm", m, n, k, str(dtype), **more)  # type: ignore[arg-type]

    @classmethod
    def attention(cls, m: int, n: int, k: int, dtype: object = "float32", **more: object) -> Self:
        return cls("attention", m, n, k, str(dtype), **more)  # type: ignore[arg-type]

    @classmethod
    def mv(cls, m: int, k: int, dtype: object = "float32", **more: object) -> Self:
        return cls("mv", m, 1, k, str(dtype), **more)  # type: ignore[arg-type]

    @classmethod
    def conv1d(cls, m: int, n: int, k: int, dtype: object = "float32", **more: object) -> Self:
        return cls("conv1d", m, n, k, str(dtype), **more)  # type: ignore[arg-type]

    @classmethod
    def conv2d(cls, m: int, n: int, k: int, dtype: object = "float32", **more: object) -> Self:
        return cls("conv2d", m, n, k, str(dtype), **more)  # type: ignore[arg-type]

    @classmethod
    def conv3d(cls, m: int, n: int, k: int, dtype: object = "float32", **more: object) -> Self:
        return cls("conv3d", m, n, k, str(dtype), **more)  # type: ignore[arg-type]

    @classmethod
    def conv_transpose1d(
        cls, m: int, n: int, k: int, dtype: object = "float32", **more: object
    ) -> Self:
        return cls("conv_transpose1d", m, n, k, str(dtype), **more)  # type: ignore[arg-type]

    @classmethod
    def conv_transpose2d(
        cls, m: int, n: int, k: int, dtype: object = "float32", **more: object
    ) -> Self:
        return cls("conv_transpose2d", m, n, k, str(dtype), **more)  # type: ignore[arg-type]

    @classmethod
    def conv_transpose3d(
        cls, m: int, n: int, k: int, dtype: object = "float32", **more: object
    ) -> Self:
        return cls("conv_transpose3d", m, n, k, str(dtype), **more)  # type: ignore[arg-type]

    def __post_init__(self) -> None:
        if self.op not in tuple(OPERATORS):
            raise BadInput(f"unknown op {self.op!r}: use one of {', '.join(OPERATORS)}")
        for name, size in ("batch", self.batch), ("m", self.m), ("n", self.n), ("k", self.k):
            if type(size) is not int or not 0 <= size <= MAX_SIZE:
                raise BadInput(f"{name} is {size!r}: use a whole number from 0 to {MAX_SIZE}")
        normalise(self)

    @classmethod
    def of_views(cls, a: View, b: View, out: View, dtype: str, **more: object) -> Self:
        """The simplest spelling of `a @ b`, which names only strides that are not contiguous."""
        (batch, m, k), n = a.shape, b.shape[2]
        op = "linear" if b.by_columns else "mm"
        held = {
            "a_strides": a,
            "b_strides": b.transposed if b.by_columns else b,
            "out_strides": out,
        }
        strides = {
            name: view.strides[batch == 1 :]
            for name, view in held.items()
            if view.significant != View.compact(view.shape).significant
        }
        return cls(op, m, n, k, dtype, batch, **strides, **more)  # type: ignore[arg-type]

    @property
    def sizes(self) -> Sizes:
        return Sizes(self.batch, self.m, self.n, self.k)

    @property
    def operator(self) -> Operator:
        return operator_of(self)

    @property
    def views(self) -> tuple[View, View, View]:
        """a[batch,m,k], b[batch,k,n] and out[batch,m,n], for `linear` and `mm` alike."""
        return self.operator.views(self)

    @property
    def identity(self) -> str:
        return operator_of(self).identity(self)

    @property
    def bias_dtype(self) -> str:
        if self.scaling:
            return "float16" if self.out_dtype == "float16" else "bfloat16"
        return self.out_dtype or self.dtype

    @property
    def flops(self) -> int:
        return self.operator.flops(self)

    @property
    def nbytes(self) -> int:
        """The operands' extents together."""
        return self.operator.nbytes(self)

    def resized(self, sizes: Sizes, keep_strides: bool = False) -> Self:
        """Other sizes. Unless they keep their strides, the operands have no gaps, and are only
        oriented and shared alike."""
        return cast(Self, self.operator.resized(self, sizes, keep_strides))

    def __str__(self) -> str:
        return " ".join([self.op, f"{self.m}x{self.n}x{self.k}", *self.operator.notes(self)])
