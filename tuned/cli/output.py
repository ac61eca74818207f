"""Printing. Names come from files and libraries, so they are never read as markup or escapes."""

import re
import sys
from collections.abc import Iterable, Sequence
from typing import Annotated

import msgspec
import typer
from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tuned import life
from tuned.buckets import named, spelled
from tuned.precision import Precision
from tuned.results import DEFAULT, Result, Span
from tuned.units import duration

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON, one object a line.")]
PrecisionOption = Annotated[
    Precision,
    typer.Option(
        case_sensitive=False, help="With high, the CPU may multiply faster, at about TF32's error."
    ),
]

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_PIPE_WIDTH = 200
LONGEST_TABLE = 200
"""A longer list is printed as it comes, with tabs between its cells."""


def console(stderr: bool = False) -> Console:
    terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if terminal else _PIPE_WIDTH
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def printable(value: object) -> str:
    return _CONTROL.sub("?", str(value))


def literal(value: object, style: str = "") -> Text:
    return Text(printable(value), style)


def tabbed(cells: Iterable[object]) -> str:
    return "\t".join(map(printable, cells))


def complain(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def answer(as_json: bool, value: object, text: object) -> None:
    print(msgspec.json.encode(value).decode() if as_json else text, flush=True)


def print_json(value: object, flush: bool = True) -> None:
    print(msgspec.json.encode(value).decode(), flush=flush)


def progress_bar(title: str) -> progress.Progress:
    """On a terminal only. It is redrawn rarely: on a small machine drawing disturbs the timing."""
    errors = console(stderr=True)
    return progress.Progress(
        progress.TextColumn(title),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=errors,
        transient=True,
        refresh_per_second=1,
        speed_estimate_period=600,
        redirect_stdout=console().is_terminal,
        disable=not errors.is_terminal,
    )


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A heading that starts with ">" is aligned to the right. Cells fold, and are never cut."""
    built = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        right = heading.startswith(">")
        built.add_column(
            heading.lstrip(">"),
            justify="right" if right else "left",
            overflow="fold",
            no_wrap=right,
        )
    for row in rows:
        built.add_row(*(cell if isinstance(cell, Text) else literal(cell) for cell in row))
    return built


RESULT_HEADINGS = ("problem", ">PyTorch", ">tuned", ">speed-up", "winner")


def result_cells(result: Result, names_winner: bool = True) -> list[object]:
    if result.state != "done":
        return [result.problem, "", "", "", literal(result.state, "red")]
    subject, result = named(result.problem, result.bucket), life.decided(result)
    if result.default_us is None or result.best_us is None or result.speedup is None:
        return [subject, "", "", "", "on trial" if result.trials else result.winner or ""]
    notes = [f"({note})" for note in _notes_on(result)]
    return [
        subject,
        "~" * result.default_estimated + duration(result.default_us / 1e6),
        duration(result.best_us / 1e6),
        literal(f"{result.speedup:.2f}x", "green" if result.speedup > 1 else ""),
        " ".join([result.winner or "", *notes] if names_winner else notes),
    ]


def _notes_on(result: Result) -> list[str]:
    covers = result.covers or Span(result.problem.sizes, result.problem.sizes)
    bucket = result.bucket or covers
    is_partial = result.winner != DEFAULT and (covers.low, covers.high) != (bucket.low, bucket.high)
    notes = {
        "reproducible: over the plain kernel": result.is_reproducible,
        "precision high": result.mode and result.mode.precision_high,
        life.caveat_of(result): not life.is_final(result),
        f"{result.host_speedup or 0:.2f}x on the host": result.host_speedup,
        f"only {spelled(covers)}": is_partial,
    }
    return [note for note, holds in notes.items() if holds]
