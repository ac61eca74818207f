"""Columns that belong to one operator: convolutions, attention, and quantized multiplies.

M, N and K beside a kernel's size may be a convolution's own, or those of the multiply that it
becomes. So a row's operator is never guessed: without an op, a row that shows one is reported.
Once the row or the command says that it is a multiply, such columns only describe its model.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import UNSET

from tuned.errors import BadInput
from tuned.formats import cells
from tuned.operators.quantized import GROUP_SIZES
from tuned.problem import ITEM_SIZES, Problem

Settings = dict[str, Any]
Reader = Callable[[str, str], Settings]

CONV, ATTENTION, INT4 = "a convolution", "attention", "int4 weights"
OWNERS = {"conv1d": CONV, "conv2d": CONV, "attention": ATTENTION, "int4": INT4}
"""By a row's op, or its weights."""
_OPS = {CONV: "conv1d or conv2d", ATTENTION: "attention"}
_ONLY_OF_CONVOLUTIONS = re.compile(
    r"(kernel|filter)[\W_]*(size|shape)|(kernel|filter|stride|pad)[\W_]*[hw]$|padding|dilation"
    r"|depthwise|^kh$"
)
OFF = ("none", "no", "n", "false", "f", "0", "-")


class Own(NamedTuple):
    """A column that is read only in its owner's rows."""

    owner: str
    read: Reader
    evidence: float
    """That a filled cell gives for the owner. With 1 in all, a row needs an op."""


class Cell(NamedTuple):
    heading: str
    text: str
    column: Own

    def __str__(self) -> str:
        return f"{self.heading} is {self.text[:40]!r}"

    @property
    def settings(self) -> Settings | None:
        """None if its owner could not read it."""
        try:
            return self.column.read(self.heading, self.text)
        except BadInput:
            return None

    @property
    def evidence(self) -> float:
        if self.text.lower() in OFF:
            return 0
        # Most headings have other uses, as for a kernel's name or the time of a backward pass.
        is_clear = _ONLY_OF_CONVOLUTIONS.search(self.heading.lower())
        return self.column.evidence if is_clear or self.settings is not None else 0


def _giving(field: str, read: Callable[[str, str], object]) -> Reader:
    return lambda name, text: {field: read(name, text)}


def _usually(usual: str, advice: str) -> Reader:
    def read(name: str, text: str) -> Settings:
        if text.lower() not in OFF and not re.fullmatch(usual, text.lower()):
            raise BadInput(f"{name} is {text[:40]!r}, which {advice}")
        return {}

    return read


def _mask(_: str, text: str) -> Settings:
    return {"mask": UNSET if text.lower() in OFF else text.lower()}


def _direction(_: str, text: str) -> Settings:
    return {"backward": True} if re.search(r"bwd|backward|\b[dw]grad", text.lower()) else {}


def memory_format(_: str, text: str) -> Settings:
    is_last = re.fullmatch(r"(torch\.)?channels[ _]last|nh?wc|nlc", text.lower())
    return {"channels_last": True} if is_last else {}


_NOT_TUNED = "is not tuned: remove the column to tune the row without it"
_ONE_AXIS = _usually(
    "", "is for one axis: give both in one kernel_size, stride, padding or dilation, like 3x1"
)
# Headings are matched in lower case, without marks or spaces. Those that repeat m, n or k must
# agree with it.
COLUMNS = {
    "(kernel|filter)(size|shape)|kernel|ksize": Own(CONV, _giving("kernel_size", cells.pair), 1),
    "pad(s|dings?)?": Own(CONV, _giving("padding", cells.pair), 1),
    "dilations?": Own(CONV, _giving("dilation", cells.pair), 1),
    "strides?": Own(CONV, _giving("stride", cells.pair), 0.5),
    "(in|input|image)?width|i?w": Own(CONV, _giving("width", cells.size), 0.5),
    "(in|input|image)?height|ih": Own(CONV, _giving("m", cells.size), 0.5),
    "in(put)?channels|cin": Own(CONV, _giving("k", cells.size), 0),
    "out(put)?channels|cout": Own(CONV, _giving("n", cells.size), 0),
    "channelslast": Own(CONV, _giving("channels_last", cells.channels_last), 1),
    "(memory|data)format": Own(CONV, memory_format, 0),
    "(kernel|filter|stride|pad|padding|dilation)(size)?([hw]|height|width)|kh": Own(
        CONV, _ONE_AXIS, 1
    ),
    "[rs]|kw": Own(CONV, _ONE_AXIS, 0),
    "(is)?depthwise|outputpadding": Own(CONV, _usually(r"[(\[0,x )\].]*", _NOT_TUNED), 1),
    "paddingmode": Own(CONV, _usually("zeros?", _NOT_TUNED), 1),
    "(n|num|numattention|q|numq)?heads|hq": Own(ATTENTION, _giving("heads", cells.size), 1),
    "h": Own(ATTENTION, _giving("heads", cells.size), 0.5),
    "(n|num)?(kv|keyvalue)heads|hkv": Own(ATTENTION, _giving("kv_heads", cells.size), 1),
    "(is)?causal": Own(ATTENTION, _giving("causal", cells.truth), 1),
    "(attn|attention|has)?mask|masktype": Own(ATTENTION, _mask, 1),
    "(is)?backward|bwd": Own(ATTENTION, _giving("backward", cells.truth), 1),
    "direction|pass|mode": Own(ATTENTION, _direction, 0),
    "(v|qk)?head(dim|size)(v|qk)?": Own(ATTENTION, _giving("k", cells.size), 0.5),
    "dropoutp?|(sliding)?window(size)?|softcap|alibi(slopes)?": Own(
        ATTENTION, _usually(r"0[.,]0+|[(\[]?-1(, ?-1)?[)\]]?", _NOT_TUNED), 0
    ),
    "groupsize": Own(INT4, _giving("group_size", cells.size), 0),
}


def check_others(op: str | None, others: list[Cell]) -> None:
    """Raises BadInput unless a row of this op may ignore these cells of other operators'."""
    for cell in others:
        said = cell.settings or {}
        # Other numbers under that heading are a kernel's setting, as Triton's are.
        if said.get("group_size") in GROUP_SIZES:
            raise BadInput(f"{cell}, which is for int4: give int4 as its weights, or remove it")
        if OWNERS.get(op or "") == CONV and (said.get("causal") or said.get("backward")):
            raise BadInput(f"{cell}, and such a convolution {_NOT_TUNED}")
    for owner in _OPS if op is None else ():
        signs = [cell for cell in others if cell.column.owner == owner and cell.evidence]
        if sum(cell.evidence for cell in signs) >= 1:
            raise needs_op(str(max(signs, key=lambda cell: cell.evidence)), owner)


def needs_op(sign: str, owner: str) -> BadInput:
    return BadInput(
        f"{sign}, as for {owner}, and the row has no op: give {_OPS[owner]} in an op column or "
        "with --op, or linear if M, N and K are a plain multiply's"
    )


def check_kind(op: str | None, heading: str, text: str) -> None:
    """Of a cell that calls its row some kind of convolution, without naming an op."""
    if op not in (None, "conv1d", "conv2d"):
        return
    if re.search(r"3d|transpose|deconv|depthwise|dw|group|backward|bwd|grad", text.lower()):
        raise BadInput(f"{heading} is {text[:40]!r}, which is not tuned: remove the row")
    if op is None:
        raise needs_op(f"{heading} is {text[:40]!r}", CONV)


def check_quantized(problem: Problem, heading: str, text: str) -> None:
    """Of a cell that says that its row is quantized, without saying as what problem."""
    cell = f"{heading} is {text[:40]!r}"
    if not problem.weights and ITEM_SIZES[problem.dtype] > 1:
        raise BadInput(
            f"{cell}, and the row is plain {problem.dtype}: give int8 or int4 as its weights, or "
            "int8 or a float8 type as its dtype, or remove the column"
        )
    scales = re.search(r"(token|row|channel)|block|\dx\d", text.lower())
    if problem.scaling and scales and not (scales[1] and problem.scaling == "row"):
        raise BadInput(f"{cell}: float8 is tuned with a scaling of tensor or row, so give one")
