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
from tuned.operators import OPERATORS
from tuned.operators.attention import Attention
from tuned.operators.conv import GRADIENTS, Conv
from tuned.operators.gemm.quantized import GROUP_SIZES, Int4Weights
from tuned.problem import ITEM_SIZES, Problem

Settings = dict[str, Any]
Reader = Callable[[str, str], Settings]

CONV, ATTENTION, INT4 = Conv.name, Attention.name, Int4Weights.owner
OWNERS = {op: each.name for op, each in OPERATORS.items() if each.name in (CONV, ATTENTION)}
OWNERS["int4"] = INT4
"""By a row's op, or its weights."""
_OPS = {CONV: "a convolution such as conv2d", ATTENTION: "attention"}
_ONLY_OF_CONVOLUTIONS = re.compile(
    r"(kernel|filter)[\W_]*(size|shape)|(kernel|filter|stride|pad)[\W_]*[hw]$|padding|dilation"
    r"|depthwise|^kh$"
)
KIND = "the kind in "
"""Before a heading, in a row's settings: what that column calls the row."""
OFF = ("none", "no", "n", "false", "f", "0", "-")


class Own(NamedTuple):
    """A column that is read only in its owner's rows."""

    owner: str
    read: Reader
    evidence: float
    """That a filled cell gives for the owner. With 1 in all, a row needs an op."""
    other_owner: str = ""

    def is_read_by(self, owner: str | None) -> bool:
        return owner in (self.owner, self.other_owner)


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


def _depthwise(name: str, text: str) -> Settings:
    is_off = text.lower() in OFF or re.fullmatch(r"[(\[0,x )\].]*", text)
    return {} if is_off else {KIND + name: "depthwise"}


def _mask(_: str, text: str) -> Settings:
    return {"mask": UNSET if text.lower() in OFF else text.lower()}


def _direction(_: str, text: str) -> Settings:
    if only := re.search(
        r"\b([dw])grad|(?:bwd|backward)[\W_]*(d|w)(?:ata|eights?)?\b", text.lower()
    ):
        return {"backward": True, "gradient": "weight" if "w" in only.groups() else "input"}
    return {"backward": True} if re.search("bwd|backward", text.lower()) else {}


def _gradient(_: str, text: str) -> Settings:
    return {"gradient": text.lower()} if text.lower() in GRADIENTS else {}


def memory_format(_: str, text: str) -> Settings:
    is_last = re.fullmatch(r"(torch\.)?channels[ _]last|nh?wc|nlc", text.lower())
    return {"channels_last": True} if is_last else {}


_NOT_TUNED = "is not tuned: remove the column to tune the row without it"
_ONE_AXIS = _usually(
    "", "is for one axis: give all in one kernel_size, stride, padding or dilation, like 3x1"
)
_GROUPS = Own(CONV, _giving("groups", cells.size), 0)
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
    "(in|input|image)?depth": Own(CONV, _giving("depth", cells.size), 0),
    "outputpadding": Own(CONV, _giving("output_padding", cells.pair), 1),
    "(num)?groups|groupcount": _GROUPS,
    "(is)?depthwise": Own(CONV, _depthwise, 1),
    "gradient": Own(CONV, _gradient, 0),
    "paddingmode": Own(CONV, _usually("zeros?", _NOT_TUNED), 1),
    "(n|num|numattention|q|numq)?heads|hq": Own(ATTENTION, _giving("heads", cells.size), 1),
    "h": Own(ATTENTION, _giving("heads", cells.size), 0.5),
    "(n|num)?(kv|keyvalue)heads|hkv": Own(ATTENTION, _giving("kv_heads", cells.size), 1),
    "(is)?causal": Own(ATTENTION, _giving("causal", cells.truth), 1),
    "(attn|attention|has)?mask|masktype": Own(ATTENTION, _mask, 1),
    "(is)?backward|bwd": Own(ATTENTION, _giving("backward", cells.truth), 1, CONV),
    "direction|pass|mode": Own(ATTENTION, _direction, 0, CONV),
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
        if cell.column is _GROUPS and said.get("groups") != 1:
            raise BadInput(
                f"{cell}, which may be a batch: name the column batch if it is, or give the row a "
                "convolution's op"
            )
        # Other numbers under that heading are a kernel's setting, as Triton's are.
        if said.get("group_size") in GROUP_SIZES:
            raise BadInput(f"{cell}, which is for int4: give int4 as its weights, or remove it")
        if OWNERS.get(op or "") == CONV and said.get("causal"):
            raise BadInput(f"{cell}, and such a convolution {_NOT_TUNED}")
    for owner in _OPS if op is None else ():
        signs = [cell for cell in others if cell.column.owner == owner and cell.evidence]
        if sum(cell.evidence for cell in signs) >= 1:
            raise needs_op(str(max(signs, key=lambda cell: cell.evidence)), owner)


def needs_op(sign: str, owner: str) -> BadInput:
    return BadInput(
        f"{sign}, as for {owner}, and the row has no op: give {_OPS[owner]} in an op column or "
        "with --op, or linear if M, N and K are a multiply's"
    )


def check_kind(op: str | None, heading: str, text: str, fields: Settings) -> None:
    """Of a cell that calls its row some kind of convolution, without naming an op."""
    cell = f"{heading} is {text[:40]!r}"
    if op is None:
        raise needs_op(cell, CONV)
    # For each kind: whether the row says so too, and how it could.
    kinds = {
        "3d": ("3d" in op, "a 3D op"),
        "transpose|deconv": ("transpose" in op, "an op such as conv_transpose2d"),
        "depthwise|dw|group": (fields.get("groups", 1) > 1, "its groups"),
        "backward|bwd|grad": (fields.get("backward") or fields.get("gradient"), "backward"),
    }
    for words, (is_given, what) in kinds.items():
        if OWNERS.get(op) == CONV and re.search(words, text.lower()) and not is_given:
            raise BadInput(f"{cell}, and the row is no such convolution: give it {what}")


def check_quantized(problem: Problem, heading: str, text: str) -> None:
    """Of a cell that says that its row is quantized, without saying as what problem."""
    cell = f"{heading} is {text[:40]!r}"
    if not problem.weights and ITEM_SIZES[problem.dtype] > 1:
        raise BadInput(
            f"{cell}, and the row is unquantized {problem.dtype}: give int8 or int4 as its "
            "weights, or int8 or a float8 type as its dtype, or remove the column"
        )
    scales = re.search(r"(token|row|channel)|block|\dx\d", text.lower())
    if problem.scaling and scales and not (scales[1] and problem.scaling == "row"):
        raise BadInput(f"{cell}: float8 is tuned with a scaling of tensor or row, so give one")
