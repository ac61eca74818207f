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

from tuned.buckets import Range, named
from tuned.errors import BadInput
from tuned.formats import json_lines, shapes, tunableop
from tuned.formats.grammar import MAX_LINE, Defaults, Findings, by_line
from tuned.formats.logs import bench, verbose
from tuned.formats.tables import table
from tuned.problem import Problem
from tuned.results import Span, subject_of

__all__ = ["Defaults", "Listing", "read_sources"]

MAX_FILE_BYTES = 256 * 2**20
_KNOWN = (
    "a TunableOp file, a table with M, N and K columns, hipblaslt-bench or rocblas-bench command "
    "lines, an ONEDNN_VERBOSE or MKL_VERBOSE log, the output of `tune --json`, or one MxNxK a line"
)
_EXPORT = re.compile(r'"format": ?"gemm-tuned')
_OTHER_GRAMMARS = {
    "a cuBLASLt log": re.compile(r"\[cublasLt\]"),
    "hipBLASLt or rocBLAS YAML": re.compile(r"^\s*- *\{ *(rocblas_)?function:"),
    "a spreadsheet or archive (save it as CSV)": re.compile(r"^PK\x03\x04"),
    "binary or UTF-16 (save it as UTF-8)": re.compile(r"\x00"),
}


@dataclass
class Listing:
    problems: list[Problem] = field(default_factory=list)
    places: list[str] = field(default_factory=list)
    """Where each problem was found."""
    buckets: list[Span | None] = field(default_factory=list)
    """The one that each problem stands for, if it came from a range."""
    complaints: list[str] = field(default_factory=list)

    def add(self, problem: Problem, bucket: Span | None, place: str) -> None:
        self.problems.append(problem)
        self.buckets.append(bucket)
        self.places.append(f"{place}: {named(problem, bucket)}" if bucket else place)


def _spread(found: Problem | Range | BadInput, on_gpu: bool) -> list[tuple[Problem, Span | None]]:
    if isinstance(found, BadInput):
        raise found
    return found.buckets(on_gpu) if isinstance(found, Range) else [(found, None)]


def read_sources(sources: list[str], defaults: Defaults, on_gpu: bool = False) -> Listing:
    """A shape argument always gives one problem, and a range one for each of the device's buckets.
    Duplicates in files collapse."""
    listing, seen = Listing(), set()
    gc.disable()  # nothing here makes cycles, and collecting doubles the time of a long file
    try:
        for source in sources:
            if shape := shapes.SHAPE.fullmatch(source):
                given = shapes.sized(shape.groups(), defaults.fields())
                for problem, bucket in _spread(given, on_gpu):
                    listing.add(problem, bucket, source)
                continue
            for place, found in _read_file(source, defaults):
                try:
                    for problem, bucket in _spread(found, on_gpu):
                        identity = subject_of(problem, bucket) if bucket else problem.identity
                        if identity not in seen:
                            seen.add(identity)
                            listing.add(problem, bucket, place)
                except BadInput as error:
                    listing.complaints.append(f"{place}: {error}")
    finally:
        gc.enable()
    return listing


def _text(source: str) -> str:
    try:
        with sys.stdin.buffer if source == "-" else Path(source).open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        raise BadInput(
            f"{source!r} is neither a shape, like 4x3072x768 or 1..512x3072x768, nor a file"
        ) from None
    except OSError as error:
        raise BadInput(f"cannot read {source[:200]}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise BadInput(f"{source} is larger than {MAX_FILE_BYTES >> 20} MiB: split it")
    return io.StringIO(data.decode("utf-8-sig", "replace"), None).read()


def _read_file(source: str, defaults: Defaults) -> Iterator[tuple[str, Problem | Range | BadInput]]:
    name = "stdin" if source == "-" else source
    number = 0
    for number, found in _recognise(name, _text(source), defaults):
        yield f"{name}: line {number}", found
    if not number:
        raise BadInput(f"{name} lists no problems")


def _recognise(name: str, text: str, defaults: Defaults) -> Findings:
    lines = text.split("\n")
    # A log holds all that its program printed, which may look like any other grammar.
    if not verbose.begins_a_line(text):
        try:
            return _by_first_known_line(name, text, lines, defaults)
        except BadInput:
            if not verbose.occurs(text):
                raise
    defaults.check_for_multiplies(name)
    return verbose.read(lines, defaults)


def _by_first_known_line(name: str, text: str, lines: list[str], defaults: Defaults) -> Findings:
    """Above a header stands a title. With no header, what came before is a bad line."""
    first = ""
    for index, whole in enumerate(lines):
        line = whole[:MAX_LINE]
        first = first or line.strip()
        for grammar, pattern in _OTHER_GRAMMARS.items():
            if pattern.search(line):
                raise BadInput(f"{name} is {grammar}. `tune` reads {_KNOWN}")
        if json_lines.begins(line):
            if _EXPORT.search(text):
                raise BadInput(f"{name} is a results file: read it with `gemm-tuned import`")
            if not json_lines.has_problems(text):
                raise BadInput(f'{name} is JSON with no "problem" in it. `tune` reads {_KNOWN}')
            return json_lines.read(lines, defaults)
        if reader := tunableop.reader(line, defaults):
            defaults.check_for_multiplies(name)
            start = index if "validator" in line.lower() else 0
            return by_line(enumerate(lines[start:], start + 1), reader)
        if bench.is_command(line):
            defaults.check_for_multiplies(name)
            return bench.read(lines)
        if header := table.header_at(lines, index):
            return table.read(lines, header, defaults)
        if shapes.is_shape(line):
            return shapes.read(lines, defaults)
    if not first:
        raise BadInput(f"{name} is empty")
    raise BadInput(f"{name} is not {_KNOWN}: it starts with {first[:60]!r}")
