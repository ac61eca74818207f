"""One shape a line: a bare MxNxK, or a problem in the words that `tune --dry-run` prints.

linear 4x3072x768 bfloat16 batch 2 bias
attention 1x1024x64 bfloat16 heads 9 kv_heads 3
conv2d 56x64x64 float16 width 56 kernel_size 3 padding 1

Any size may be a range, as in 1..512x3072x768.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

from tuned.buckets import Range
from tuned.errors import BadInput
from tuned.formats import cells
from tuned.formats.grammar import Defaults, Findings, by_line
from tuned.operators import EVERY_OPERATOR
from tuned.operators.description import Spelling
from tuned.problem import Problem, Sizes

_SIZE = r"([-+]?\d{1,30}(?:\.\.[-+]?\d{1,30})?)"
_SIZES = r"\s*[xX*\N{MULTIPLICATION SIGN}]\s*".join([_SIZE] * 3)
SHAPE = re.compile(rf"\s*{_SIZES}\s*")
_LINE = re.compile(rf"(?:([a-z]\w*) )?{_SIZES}(?: (.*))?")
_SPELLINGS = {name: how for each in EVERY_OPERATOR for name, how in each.spellings.items()}
_TELLTALES = {op: words for each in EVERY_OPERATOR for op, words in each.telltales.items()}
_WITH_VALUES = "|".join(
    name.replace("_", "[_-]") + r"(?= (?:both|input|weight)\b)" * (how == "layout")
    for name, how in _SPELLINGS.items()
    if how != "switch"
)
_NOTE = re.compile(rf"(batch|to|aligned to|{_WITH_VALUES}) (\S+)|(\S+)")
_READERS: dict[Spelling, Callable[[str, str], object]] = {
    "switch": lambda word, value: True,
    "size": cells.size,
    "pair": cells.pair,
    "word": lambda word, value: value,
    "layout": lambda word, value: cells.channels_last(word, value or "both"),
}


def _parts(line: str) -> re.Match[str] | None:
    return _LINE.fullmatch(" ".join(line.lower().partition(" #")[0].strip(' \t",;').split()))


def is_shape(line: str) -> bool:
    """A title may hold a shape too, so words beside it count only if a type comes first,
    or if they give an option that only their op has."""
    parts = _parts(line)
    if parts is None:
        return False
    if parts[1] in _TELLTALES and re.search(_TELLTALES[parts[1]], parts[5] or ""):
        return True
    return cells.names_a_type(parts[5].split()[0]) if parts[5] else not parts[1]


def read(lines: list[str], defaults: Defaults) -> Findings:
    return by_line(enumerate(lines, 1), lambda line: _problem(line, defaults))


def sized(sizes: Sequence[str], fields: dict[str, Any]) -> Problem | Range:
    """From m, n and k as SHAPE finds them, and the problem's other fields."""
    texts = str(fields["batch"]), *sizes
    low, high = (Sizes(*(int(text.split("..")[end]) for text in texts)) for end in (0, -1))
    problem = Problem(**fields | low._asdict())
    return Range(problem, high) if any(".." in text for text in texts) else problem


def _problem(line: str, defaults: Defaults) -> Problem | Range:
    if (parts := _parts(line)) is None:
        raise BadInput(f"{line[:60]!r} is not a shape, like 4x3072x768")
    op, m, n, k, notes = parts.groups()
    given: dict[str, Any] = {"op": op} if op else {}
    for label, value, word in _NOTE.findall(notes or ""):
        field, setting = _note(label or word, value)
        if given.setdefault(field, setting) != setting:
            raise BadInput(f"it gives {field} twice: remove one")
    return sized((m, n, k), defaults.fields() | given)


def _note(word: str, value: str) -> tuple[str, object]:
    match field := word.replace("-", "_"):
        case "batch":
            is_range = ".." in value and re.fullmatch(_SIZE, value)
            return "batch", value if is_range else cells.size(word, value)
        case "aligned to":
            return "alignment", cells.size("alignment", value)
        case "to":
            return "out_dtype", cells.dtype("the output", value)
        case "bias":
            return word, True
        case _ if field in _SPELLINGS:
            return field, _READERS[_SPELLINGS[field]](word, value)
        case "rowwise":
            return "scaling", "row"
        case "strided":
            raise BadInput("it is strided, and does not say how: list it with `--dry-run --json`")
    if not cells.names_a_type(word):
        raise BadInput(f"{word[:40]!r} is no part of a problem: remove it")
    return "dtype", cells.dtype("it", word)
