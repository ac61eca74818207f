"""What a table's columns mean.

Every field of a Problem is a column. A column that may change a problem is read or refused, and
only the rest are ignored. Some headings serve several purposes (`type`, `B`), and there each cell
shows which is meant.
"""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple, get_args, get_origin

import msgspec
from msgspec import UNSET

from tuned.errors import BadInput
from tuned.formats import cells
from tuned.formats.grammar import Defaults
from tuned.formats.tables import cutlass, operators
from tuned.formats.tables.operators import OFF, Cell, Own, Settings
from tuned.operators import EVERY_OPERATOR, OPERATORS
from tuned.problem import FLOAT8, Problem


class Column(NamedTuple):
    read: Callable[[str, str], Settings]
    """From the heading and a cell, what that says about the problem."""
    field: str | None = None
    """The one that it always gives, if any."""
    own: Own | None = None
    """Set if only one operator's rows have it."""


def _giving(field: str, read: Callable[[str, str], object]) -> Column:
    return Column(lambda name, text: {field: read(name, text)}, field)


def _of_field(field: msgspec.structs.FieldInfo) -> Column:
    kinds = {get_origin(kind) or kind for kind in (field.type, *get_args(field.type))}
    if field.name.endswith("dtype"):
        return _giving(field.name, cells.dtype)
    for kind, read in (tuple, cells.strides), (bool, cells.truth), (int, cells.size):
        if kind in kinds:
            return _giving(field.name, read)
    return _giving(field.name, lambda _, text: text.lower())


def _squeezed(text: str) -> str:
    return re.sub(r"[\W_]", "", text.lower())


def _tf32(name: str, text: str) -> Settings:
    if _MEASUREMENT.fullmatch(text):
        return {}
    return {"tf32": cells.truth(name, text)}


def _scaling(name: str, text: str) -> Settings:
    if _MEASUREMENT.fullmatch(text) or text.lower() in OFF:
        return {}
    return {"scaling": _squeezed(text).removeprefix("per").removesuffix("wise")}


def _weights(name: str, text: str) -> Settings:
    """Other cells under that heading may count a model's weights, or name their file."""
    bare = _unqualified(text)
    if bits := re.fullmatch(r"(?:q?int|[si])([48])", bare):
        return {"weights": f"int{bits[1]}"}
    if _QUANTIZED.fullmatch(bare):
        return _quantized(name, text)
    same_type = _other_type(name, text)
    return {"weights": UNSET} | same_type if same_type or bare in OFF else {}


def _quantized(name: str, text: str) -> Settings:
    bare = _unqualified(text).rpartition(".")[2]
    is_float = bare in OFF or re.fullmatch(r"(b?f|fp|b?float)?(16|32|64)|half", bare)
    return {} if is_float else {_QUANTIZED_BY + name: text}


def _unqualified(text: str) -> str:
    return _NAMESPACE.sub("", text.lower())


def _op_or_type(name: str, text: str) -> Settings:
    bare = _unqualified(text)
    if op := _OPS.get(bare):
        return {"op": op}
    if _SOME_CONVOLUTION.search(bare):
        return {operators.KIND + name: text}
    is_type = cells.names_a_type(text) and (name.lower().startswith("prec") or not text.isdigit())
    if is_type:
        return {"dtype": cells.dtype(name, text)}
    if _QUANTIZED.fullmatch(bare) and not text.isdigit():
        return _quantized(name, text)
    return operators.memory_format(name, text)


def _layout(name: str, text: str) -> Settings:
    if re.fullmatch(r"[ntrc]{1,3}|(row|col(umn)?).*|true|yes", text.lower()):
        raise BadInput(
            f"{name} is {text[:40]!r}, which is a layout: give an op column, or a_strides and "
            "b_strides"
        )
    return operators.memory_format(name, text)


def _operand(name: str, text: str) -> Settings:
    letter = _squeezed(name)[0]
    if operand := cutlass.operand(name, text):
        return {letter: operand}
    return {"batch": cells.size(name, text)} if letter == "b" else {}


def _other_type(name: str, text: str) -> Settings:
    """The type of something that the heading does not make clear. It has to be the problem's."""
    is_type = cells.names_a_type(text) and not text.isdigit()
    return {_SAME_TYPE + name: cells.dtype(name, text)} if is_type else {}


def _only(usual: str, advice: str) -> Column:
    """A column whose other values describe what cannot be tuned, or is not clear."""
    pattern = re.compile(usual)

    def read(name: str, text: str) -> Settings:
        if not pattern.fullmatch(text.lower()):
            raise BadInput(f"{name} is {text[:40]!r}, which {advice}")
        return {}

    return Column(read)


_SAME_TYPE = "the type of "
_QUANTIZED_BY = "quantized by "
_NAMESPACE = re.compile(r"^(aten::|torch\.)?(nn\.)?(functional\.)?")
_OPS = {op: op for op in OPERATORS}
_OPS |= {alias: op for each in EVERY_OPERATOR for alias, op in each.aliases.items()}
_SOME_CONVOLUTION = re.compile(r"conv(?!er)|depthwise")
_QUANTIZED = re.compile(r"[48]|\d[- ]?bits?|w\da\d+|(i?q|q?u?int|nf)[1-8](_\w+)?|gptq|awq|gguf")
# A benchmark's table may have its times under "tf32", and its speed-ups under "scaling".
_MEASUREMENT = re.compile(r"(?![01](\.0)?$)\d[\d.,]* ?[x%]?")
_NOT_TUNED = "is not tuned: remove the column to tune the multiply without it"
_OTHER_TYPE = Column(_other_type)
_FIELDS = {field.name: _of_field(field) for field in msgspec.structs.fields(Problem)}
_FIELDS["weights"] = Column(_weights, "weights")
_READ_APART = {name for each in EVERY_OPERATOR for name in each.spellings} - {"weights"}
_READ_APART |= {"tf32", "scaling"}
_TYPE = "(?:d|data)?type"
_OUT = "(?:out|output|result|c|d)"
# Headings are matched in lower case, without marks or spaces. The first match counts.
_PATTERNS = {
    "tf32|(allow|use)tf32": Column(_tf32),
    "scaling|scal(e|ing)mode": Column(_scaling),
    **{heading: Column(own.read, own=own) for heading, own in operators.COLUMNS.items()},
    **{_squeezed(name): column for name, column in _FIELDS.items() if name not in _READ_APART},
    "(w|weights?)?quant(i[sz](ed|ation))?(type|mode|method|scheme)?|qtype": Column(_quantized),
    "(w|weights?|n|num)?bits|bitwidth": Column(_quantized),
    "batch(size|count|es)|(n|num)batch(es)?": _FIELDS["batch"],
    "(has|use|with|add)bias|biasvector": _FIELDS["bias"],
    f"datatype|qdtype[aw]|(in|input|a|x|ab){_TYPE}|dtype(in|input|a|x)": _FIELDS["dtype"],
    f"(b|w|weights?){_TYPE}|dtype(b|w|weights?)": _FIELDS["b_dtype"],
    f"{_OUT}{_TYPE}|dtype{_OUT}": _FIELDS["out_dtype"],
    "(x|in|input)strides": _FIELDS["a_strides"],
    "(w|weight)strides": _FIELDS["b_strides"],
    f"{_OUT}strides": _FIELDS["out_strides"],
    "type|kind|prec(ision)?|format|operator|opname|optype": Column(_op_or_type),
    "operation": Column(lambda name, text: _op_or_type(name, text) | {"operation": text.lower()}),
    "opclass": Column(lambda _, text: {"unit": text.lower()}),
    "[abcd]": Column(_operand),
    f"compute{_TYPE}": Column(lambda _, text: {"tf32": True} if "tf32" in text.lower() else {}),
    "scaleab": Column(lambda name, text: {"scaled": cells.truth(name, text)}),
    "operationkind|gemmkind": _only("gemm|universal|batched|array", _NOT_TUNED),
    "activationtype|epilogue|b?preshuffle|swizzle[ab]|sparse|sparsity|grouped(gemm)?": _only(
        "|".join([*OFF, r"0\.0|default|dense"]), _NOT_TUNED
    ),
    "bs|bsz|l": _only(
        r"1(\.0)?", "may be a batch: name the column batch if it is, and note if it is not"
    ),
    "[abcd]?(layouts?|major|order)|(layout|order)[abcd]|trans|transposed?": Column(_layout),
    f"(?!acc|scale|bias|kv|ind).*({_TYPE}|precision).*": _OTHER_TYPE,
}
_ANY = re.compile("|".join(f"(?P<c{index}>{each})" for index, each in enumerate(_PATTERNS)))
_COLUMNS = {f"c{index}": column for index, column in enumerate(_PATTERNS.values())}
_BLAS = re.compile(
    r"(trans(posed?|p|\w)?|op)[ab]|[abxw]trans(posed?)?|trans(posed?)?[xw]|ld[abcd]"
    r"|(batch)?strides?[abcd][mnk]?|[abcd](batch)?stride|batchstride"
)
_REMARK = re.compile(r"[(\[].*", re.DOTALL)


@functools.lru_cache(maxsize=1024)
def _column(heading: str) -> Column | None:
    match = _ANY.fullmatch(_squeezed(heading[:100]))
    return _COLUMNS[match.lastgroup] if match and match.lastgroup else None


def columns_of(headings: list[str]) -> list[Column | None]:
    """None for a column that is ignored."""
    columns = [_column(heading) for heading in headings]
    taken = {column.field or column.own for column in columns if column}
    for index, heading in enumerate(headings):
        # "M (tokens)" is M, unless another column is.
        bare = _column(_REMARK.sub("", heading))
        if (
            bare
            and (bare.field or bare.own)
            and (bare.field or bare.own) not in taken
            and columns[index] in (None, _OTHER_TYPE)
        ):
            columns[index] = bare
    return columns


def row_reader(headings: list[str], defaults: Defaults) -> Callable[[list[str]], Problem]:
    """Raises BadInput for a header under which no row can be read."""
    columns = columns_of(headings)
    every = [(i, headings[i], column) for i, column in enumerate(columns) if column]
    used = [each for each in every if not each[2].own]
    owned = [(i, name, column.own) for i, name, column in every if column.own]
    with_own = {
        owner: [each for each in every if not each[2].own or each[2].own.is_read_by(owner)]
        for owner in operators.OWNERS.values()
    }
    _check(headings, [(name, column.field) for _, name, column in used if column.field])
    needed = 1 + max(
        i
        for i, name, column in used
        if column.field not in (None, "weights") or _squeezed(name) == "b"
    )
    usual = defaults.fields()

    def settings(row: list[str], used: list[tuple[int, str, Column]]) -> Settings:
        given: Settings = {}
        for index, name, (read_cell, field, _) in used:
            text = row[index] if index < len(row) else ""
            if not text and field not in ("m", "n", "k"):
                continue
            for key, value in read_cell(field if field in ("m", "n", "k") else name, text).items():
                if given.setdefault(key, value) != value:
                    raise BadInput(
                        f"{name} is {text[:40]!r}, but another column makes {key} "
                        f"{given[key]!r}: remove one"
                    )
        return given

    def read(row: list[str]) -> Problem:
        if len(row) < needed or any(row[len(headings) :]):
            raise BadInput(f"it has {len(row)} cells, and the header has {len(headings)}")
        given = settings(row, used)
        op = given.get("op", defaults.op)
        owner = operators.OWNERS.get(given.get("weights", defaults.weights) or op or "")
        if owner:
            given = settings(row, with_own[owner])
            if "3d" not in (op or ""):  # a depth is then a network's, or the channels
                given.pop("depth", None)
            if owner != operators.CONV:
                given.pop("gradient", None)
        if owned:
            others = [(i, name, own) for i, name, own in owned if not own.is_read_by(owner)]
            operators.check_others(
                op, [Cell(name, row[i], own) for i, name, own in others if row[i:] and row[i]]
            )
        if given.keys() <= _FIELDS.keys():
            return Problem(**usual | given)
        return _normalised(op, given, usual)

    return read


def _check(headings: list[str], fields: list[tuple[str, str]]) -> None:
    seen = set()
    for name, field in fields:
        if (key := field if field in ("m", "n", "k") else _squeezed(name)) in seen:
            raise BadInput(f"the table has two columns for {field}: remove one")
        seen.add(key)
    names = {_squeezed(_REMARK.sub("", heading)): heading for heading in headings}
    layout = [heading for name, heading in names.items() if _BLAS.fullmatch(name)]
    layout += [names[a] for a, b in (("ta", "tb"), ("at", "bt")) if a in names and b in names]
    if layout:
        raise BadInput(
            f"the table's column {layout[0]} makes it BLAS's column-major one, which is not read: "
            "give PyTorch's m, n and k with an op column, and a_strides or b_strides for a view"
        )


def _normalised(op: str | None, given: Settings, usual: Settings) -> Problem:
    """For a row that says more than a Problem's fields: operands, scales or further types."""
    for key, text in given.items():
        if key.startswith(operators.KIND):
            operators.check_kind(op, key.removeprefix(operators.KIND), text, usual | given)
    fields = {key: value for key, value in given.items() if key in _FIELDS}
    if given.keys() & set("abcd"):
        problem = cutlass.problem(given, fields, usual)
    else:
        problem = Problem(**usual | fields)
    if given.get("scaled") and problem.dtype not in FLOAT8:
        raise BadInput(f"scales are tuned only with float8 types, and this is {problem.dtype}")
    for key, said in given.items():
        if key.startswith(_QUANTIZED_BY):
            operators.check_quantized(problem, key.removeprefix(_QUANTIZED_BY), said)
        if key.startswith(_SAME_TYPE) and said not in (problem.dtype, problem.out_dtype):
            raise BadInput(
                f"{key.removeprefix(_SAME_TYPE)} is {said}, and the problem is {problem.dtype}: "
                "name the column dtype, b_dtype or out_dtype, or remove it"
            )
    return problem
