"""Tables with M, N and K columns, as people and spreadsheets save them. M is the tokens."""

import csv
import re
from collections.abc import Callable
from typing import Any

from tuned.errors import BadInput
from tuned.formats.grammar import Defaults, LineReader
from tuned.problem import Problem, dtype_named

_SEPARATORS = (",", ";", "\t", "|", " ")
_COLUMNS = {
    **{name: name for name in ("m", "n", "k", "op", "dtype", "batch", "bias")},
    **dict.fromkeys(("b", "batchsize", "batchcount"), "batch"),
    **dict.fromkeys(("datatype", "indtype", "qdtypew"), "dtype"),
    "outdtype": "out_dtype",
}
_TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False),
}
_WHOLE = re.compile(r"([-+]?\d{1,30})(?:[.,]0{1,2})?")
# A size is whole, so a mark before exactly three digits groups them, unless they are all zeros.
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:[,.' _\xa0\u202f\u2019]\d{3}){1,9}(?=(?:[.,]0{1,2})?$)")
_SCIENTIFIC = re.compile(r"(\d)(?:[.,](\d{1,30}))?[eE]\+?(\d{1,2})")
_AMBIGUOUS = re.compile(r"\d{1,3}\.000")


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.split()
    try:
        row = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise BadInput(str(error)) from None
    return [cell.strip() for cell in row]


def _names(cells: list[str]) -> list[str | None]:
    return [_COLUMNS.get(re.sub(r"[\W_]", "", cell.lower())) for cell in cells]


def _size(name: str, text: str) -> int:
    if whole := _WHOLE.fullmatch(text):
        return int(whole[1])
    if _AMBIGUOUS.fullmatch(text):
        raise BadInput(f"{name} is {text}, which could be {text[:-4]} or thousands: drop the point")
    if scientific := _SCIENTIFIC.fullmatch(text):
        digits, length = scientific[1] + (scientific[2] or ""), int(scientific[3]) + 1
        if len(digits) < length:
            raise BadInput(f"{name} is {text}, which may have been rounded: write all its digits")
        if not digits[length:].strip("0"):
            return int(digits[:length])
    if grouped := _GROUPED.match(text):
        return int(re.sub(r"\D", "", grouped[0]))
    raise BadInput(f"{name} is {text[:40]!r}, which is not a whole number")


def _truth(name: str, text: str) -> bool:
    if text.lower() not in _TRUTH:
        raise BadInput(f"{name} is {text[:40]!r}: write true or false")
    return _TRUTH[text.lower()]


_READERS: dict[str, Callable[[str, str], object]] = {
    **dict.fromkeys(("m", "n", "k", "batch"), _size),
    "bias": _truth,
    "op": lambda _, text: text.lower(),
    "dtype": lambda _, text: "tf32" if text.lower() == "tf32" else dtype_named(text),
    "out_dtype": lambda _, text: dtype_named(text),
}


def reader(line: str, defaults: Defaults) -> LineReader | None:
    if line.count(",") > 1000:
        return None
    for separator in _SEPARATORS:
        cells = _cells(line, separator) if separator in line else []
        names = _names(cells)
        # Words apart by spaces are a header only if all are columns: a title may name M, N and K.
        if {"m", "n", "k"} <= set(names) and (separator != " " or None not in names):
            return _row_reader(cells, separator, defaults)
    return None


def _row_reader(header: list[str], separator: str, defaults: Defaults) -> LineReader:
    names = _names(header)
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise BadInput(f"the table has two columns for {twice[0]}: remove one")
    if layout := [cell for cell in header if re.fullmatch(r"(?i)trans\w?_?[ab]|ld[abc]", cell)]:
        raise BadInput(
            f"the table's column {layout[0]} makes it BLAS's column-major one, which is not read: "
            "give PyTorch's m, n and k with an op column"
        )
    last = max(index for index, name in enumerate(names) if name)

    def read(line: str) -> Problem | None:
        cells = _cells(line, separator)
        if cells and not cells[-1].isdigit() and _names(cells) == names:  # the header, or it again
            return None
        if set(line) <= set("-:|+= "):  # a rule under the header
            return None
        if len(cells) <= last or any(cells[len(names) :]):
            raise BadInput(f"it has {len(cells)} cells, and the header has {len(names)}")
        given: dict[str, Any] = {
            name: _READERS[name](name, cell)
            for name, cell in zip(names, cells, strict=False)
            if name and (cell or name in "mnk")
        }
        return Problem(**defaults._asdict() | given)

    return read
