"""Reading problems from arguments and from users' shape files.

A file's grammar is decided once, from its first line that any grammar knows. A bad line is then
reported with its number, and the rest go on.
"""

import gc
import io
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tuned.errors import BadInput
from tuned.formats import bench, table, tunableop
from tuned.formats.grammar import Defaults, LineReader
from tuned.problem import Problem

__all__ = ["Defaults", "Listing", "read_sources"]

MAX_FILE_BYTES = 256 * 2**20
_MAX_LINE = 10_000
_SHAPE = re.compile(r"[xX*\N{MULTIPLICATION SIGN}]".join([r"\s*([-+]?\d{1,30})\s*"] * 3))
# Not a spreadsheet's error, such as #REF!, nor the ### of a column that was too narrow.
_COMMENT = re.compile(r'[ "]*(sep=|#(?!N/A|[A-Z/0]+[!?]|#+"?[,;\t]))')
_KNOWN = (
    "a TunableOp file, a table with M, N and K columns, hipblaslt-bench or rocblas-bench command "
    "lines, or one MxNxK a line"
)
_OTHER_GRAMMARS = {
    "a results file: read it with `gemm-tuned import`": re.compile(r'"format": ?"gemm-tuned'),
    "a cuBLASLt log": re.compile(r"\[cublasLt\]"),
    "hipBLASLt or rocBLAS YAML": re.compile(r"^\s*- *\{ *(rocblas_)?function:"),
    "JSON": re.compile(r'^\s*(\{\s*("|$)|\[\s*([{\[]|$))'),
    "a spreadsheet or archive (save it as CSV)": re.compile(r"^PK\x03\x04"),
    "binary or UTF-16 (save it as UTF-8)": re.compile(r"\x00"),
}


@dataclass
class Listing:
    problems: list[Problem] = field(default_factory=list)
    places: list[str] = field(default_factory=list)
    """Where each problem was found."""
    complaints: list[str] = field(default_factory=list)


def read_sources(sources: list[str], defaults: Defaults) -> Listing:
    """A shape argument always gives one problem. Duplicates in files collapse."""
    listing, seen = Listing(), set()
    gc.disable()  # nothing here makes cycles, and collecting doubles the time of a long file
    try:
        for source in sources:
            if shape := _SHAPE.fullmatch(source):
                listing.problems.append(defaults.problem(*map(int, shape.groups())))
                listing.places.append(source)
                continue
            for place, found in _read_file(source, defaults):
                if isinstance(found, BadInput):
                    listing.complaints.append(f"{place}: {found}")
                elif (identity := found.identity) not in seen:
                    seen.add(identity)
                    listing.problems.append(found)
                    listing.places.append(place)
    finally:
        gc.enable()
    return listing


def _lines(source: str) -> list[str]:
    try:
        with sys.stdin.buffer if source == "-" else Path(source).open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        raise BadInput(f"{source!r} is neither a shape, like 4x3072x768, nor a file") from None
    except OSError as error:
        raise BadInput(f"cannot read {source[:200]}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise BadInput(f"{source} is larger than {MAX_FILE_BYTES >> 20} MiB: split it")
    return io.StringIO(data.decode("utf-8-sig", "replace"), None).read().split("\n")


def _shapes(line: str, defaults: Defaults) -> LineReader | None:
    def read(line: str) -> Problem:
        if shape := _SHAPE.fullmatch(line):
            return defaults.problem(*map(int, shape.groups()))
        raise BadInput(f"{line[:60]!r} is not a shape, like 4x3072x768")

    return read if _SHAPE.fullmatch(line) else None


def _read_file(source: str, defaults: Defaults) -> Iterator[tuple[str, Problem | BadInput]]:
    name = "stdin" if source == "-" else source
    lines = _lines(source)
    start, reader = _recognise(name, lines, defaults)
    found = False
    for number, line in enumerate(lines[start:], start + 1):
        if not line.strip(' \t,;|"\xa0') or _COMMENT.match(line):
            continue
        try:
            if len(line) > _MAX_LINE:
                raise BadInput(f"the line is longer than {_MAX_LINE} characters")
            problem: Problem | BadInput | None = reader(line)
        except BadInput as error:
            problem = error
        if problem is not None:
            found = True
            yield f"{name}: line {number}", problem
    if not found:
        raise BadInput(f"{name} lists no problems")


def _recognise(name: str, lines: list[str], defaults: Defaults) -> tuple[int, LineReader]:
    """The index of the first line to read, and what reads it. A title may come before."""
    first = ""
    for index, whole in enumerate(lines):
        line = whole[:_MAX_LINE]
        first = first or line.strip()
        for grammar, pattern in _OTHER_GRAMMARS.items():
            if pattern.search(line):
                raise BadInput(f"{name} is {grammar}. `tune` reads {_KNOWN}")
        for recognise in (tunableop.reader, bench.reader, table.reader, _shapes):
            if reader := recognise(line, defaults):
                # Above a header stands a title. With no header, what came before is a bad line.
                is_header = recognise is table.reader or "validator" in line.lower()
                return (index if is_header else 0), reader
    if not first:
        raise BadInput(f"{name} is empty")
    raise BadInput(f"{name} is not {_KNOWN}: it starts with {first[:60]!r}")
