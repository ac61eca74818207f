"""The options that describe a problem, which `tune`, `explain` and `fleet` all take."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal

import typer

from tuned.formats import Defaults, cells
from tuned.problem import Gradient, Mask, Op, Weights

_OF_WEIGHTS = functools.partial(typer.Option, rich_help_panel="For quantized weights")
_OF_ATTENTION = functools.partial(typer.Option, rich_help_panel="For --op attention")
_OF_CONV = functools.partial(typer.Option, rich_help_panel="For convolutions")


def _pair(help: str) -> Any:
    return _OF_CONV(metavar="N | HxW | DxHxW", help=help)


def _defaults(
    *,
    op: Annotated[
        Op | None,
        typer.Option(
            case_sensitive=False,
            help="linear is x[m,k] @ w[n,k].T; mm is a[m,k] @ b[k,n]; mv is a[m,k] @ x[k], with "
            "an n of 1; attention has m queries, n keys and a head size of k; a convolution has "
            "an input that is m high or long, with k channels in and n out. Without it, "
            "linear.",
        ),
    ] = None,
    dtype: Annotated[
        str,
        typer.Option(help="For shapes, and for tables without that column. int8 is torch._int_mm."),
    ] = "float32",
    batch: Annotated[int, typer.Option(help="Matrices in each operand, or images.")] = 1,
    bias: Annotated[bool, typer.Option("--bias", help="Add a bias.")] = False,
    backward: Annotated[
        bool, typer.Option("--backward", help="The gradients of attention, or of a convolution.")
    ] = False,
    weights: Annotated[
        Weights | None, _OF_WEIGHTS(case_sensitive=False, help="--dtype is then the input's.")
    ] = None,
    group_size: Annotated[int | None, _OF_WEIGHTS(help="For int4. Without it, 128.")] = None,
    heads: Annotated[int | None, _OF_ATTENTION(help="Of the queries. Without it, 1.")] = None,
    kv_heads: Annotated[
        int | None, _OF_ATTENTION(help="Of the keys and values, if they have fewer.")
    ] = None,
    causal: Annotated[bool, _OF_ATTENTION("--causal", help="As with is_causal=True.")] = False,
    mask: Annotated[
        Mask | None,
        _OF_ATTENTION(
            case_sensitive=False, help="What a mask varies along. For padding, use keys."
        ),
    ] = None,
    width: Annotated[int | None, _OF_CONV(help="Of the input. Without it, m.")] = None,
    kernel_size: Annotated[str | None, _pair("Without it, 1.")] = None,
    stride: Annotated[str | None, _pair("Without it, 1.")] = None,
    padding: Annotated[str | None, _pair("Without it, 0.")] = None,
    dilation: Annotated[str | None, _pair("Without it, 1.")] = None,
    channels_last: Annotated[
        Literal["both", "input", "weight"] | None,
        _OF_CONV(case_sensitive=False, help="Which tensors have that memory format."),
    ] = None,
    depth: Annotated[int | None, _OF_CONV(help="Of a 3D input. Without it, m.")] = None,
    groups: Annotated[int | None, _OF_CONV(help="It divides n and k. Without it, 1.")] = None,
    output_padding: Annotated[str | None, _pair("If it is transposed. Without it, 0.")] = None,
    gradient: Annotated[
        Gradient | None,
        _OF_CONV(case_sensitive=False, help="Only this one, and the bias's with --bias."),
    ] = None,
) -> Defaults:
    pairs = {"kernel_size": kernel_size, "stride": stride, "padding": padding, "dilation": dilation}
    pairs["output_padding"] = output_padding
    read: dict[str, Any] = {
        name: cells.pair(name, text) for name, text in pairs.items() if text is not None
    }
    if channels_last:
        read["channels_last"] = cells.channels_last("channels_last", channels_last)
    usual = op, dtype, batch, bias, heads, kv_heads, causal, mask, backward
    return Defaults(
        *usual, weights, group_size, width, depth=depth, groups=groups, gradient=gradient, **read
    )


def with_shape_options(command: Callable[..., None]) -> Callable[..., None]:
    """Puts the options in place of the command's keyword-only parameter `defaults`."""
    signature, options = inspect.signature(command), inspect.signature(_defaults).parameters

    @functools.wraps(command)
    def with_options(**given: Any) -> None:
        command(defaults=_defaults(**{name: given.pop(name) for name in options}), **given)

    parameters = [
        each
        for own in signature.parameters.values()
        for each in (options.values() if own.name == "defaults" else [own])
    ]
    with_options.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    with_options.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_options
