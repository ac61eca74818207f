"""`results`, `forget` and `explain`."""

import contextlib
import heapq
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Annotated

import typer

from tuned import life
from tuned.buckets import Range, named, spelled
from tuned.cli import output, tune
from tuned.cli.attached import active_programs
from tuned.cli.output import JsonFlag, answer, complain, console, print_json, printable, table
from tuned.cli.shapes import with_shape_options
from tuned.client import WORKER_START_S, Client
from tuned.errors import BadInput
from tuned.formats import Defaults, shapes
from tuned.operators.dtypes import dtype_named
from tuned.problem import Problem
from tuned.protocol import Explanation
from tuned.results import DEFAULT, Result
from tuned.units import counted, duration

commands = typer.Typer()

_KEY = re.compile(r"[0-9a-f]{16}")
_MOST_RIVALS = 8
_SORTS: dict[str, Callable[[Result], float | None]] = {
    "speedup": lambda result: life.decided(result).speedup,
    "time": lambda result: life.decided(result).default_us,
    "calls": lambda result: result.calls,
    "saved": lambda result: result.saved_s,
    "newest": lambda result: result.created,
}
_MOST_SORTED = 10_000


@commands.command()
def results(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[WORD]...", help="Only problems with all of these, as in: linear 3072x768."
        ),
    ] = None,
    threads: Annotated[int, typer.Option(min=0, help="Only those for this many threads.")] = 0,
    sort: Annotated[
        str | None,
        typer.Option(metavar="KEY", help=f"The highest first, by one of: {', '.join(_SORTS)}."),
    ] = None,
    limit: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Only the first so many.")
    ] = None,
    wide: Annotated[bool, typer.Option("--wide", help="Name each winner too.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """List stored results."""
    figure_of = _SORTS.get((sort or "").lower().replace("-", ""))
    if sort is not None and figure_of is None:
        raise BadInput(f"--sort is {sort[:60]!r}: give one of {', '.join(_SORTS)}")

    def is_wanted(result: Result) -> bool:
        has_threads = not threads or (result.mode and result.mode.threads) == threads
        return has_threads and all(_has_word(result, word.lower()) for word in words or ())

    with Client() as client:
        listed: Iterable[Result] = filter(is_wanted, client.results())
        if figure_of:
            most = min(limit or _MOST_SORTED, _MOST_SORTED)
            listed = heapq.nlargest(most, listed, key=lambda result: figure_of(result) or 0)
            if len(listed) == _MOST_SORTED:
                complain(f"--sort lists at most {_MOST_SORTED:,} results.")
        if _print_results(islice(listed, limit), wide, as_json) or as_json:
            return
    if words or threads:
        complain("No result matches.")
    else:
        complain("There are no results yet. Try `gemm-tuned tune 4x3072x768 --dtype bf16`.")


def _has_word(result: Result, word: str) -> bool:
    """Whole, so that float16 does not find bfloat16, nor 64 find 640."""
    with contextlib.suppress(BadInput):
        word = dtype_named(word)
    spellings = f"{named(result.problem, result.bucket)} {result.problem}".lower()
    return bool(re.search(rf"(?<![0-9a-wyz]){re.escape(word)}(?![0-9a-wyz])", spellings))


def _print_results(listed: Iterator[Result], wide: bool, as_json: bool) -> bool:
    """Returns whether there were any."""

    def cells(result: Result, names_winner: bool) -> list[object]:
        where = (result.mode and result.mode.threads) or result.device
        return [result.key, *output.result_cells(result, names_winner), where]

    first = list(islice(listed, output.LONGEST_TABLE + 1))
    if as_json:
        for result in chain(first, listed):
            print_json(result, flush=False)
    elif len(first) > output.LONGEST_TABLE:
        for result in chain(first, listed):
            print(output.tabbed(cells(result, names_winner=True)))
    elif first:
        *figures, winner = output.RESULT_HEADINGS
        headings = "key", *figures, winner if wide else "", ">threads"
        console().print(table(headings, (cells(result, wide) for result in first)))
    return bool(first)


@commands.command()
def forget(
    key: Annotated[str | None, typer.Argument(help="From `gemm-tuned results`.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Remove every result.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Remove stored results. Running programs drop them, and have them tuned again."""
    if (key is not None) == everything:
        raise BadInput("give either a key from `gemm-tuned results`, or --all")
    with Client() as client:
        removed = client.forget_all() if key is None else 1
        if key is not None:
            client.forget(key)
        running = active_programs(client)
    answer(as_json, {"removed": removed}, f"Removed {counted(removed, 'result')}.")
    if running:
        complain(
            f"Shapes that are in use in {running} will be tuned again, and a frozen or "
            "deterministic program keeps its kernels. For stock PyTorch, run `gemm-tuned pause`."
        )


def _subject(text: str, defaults: Defaults) -> Problem | str:
    if _KEY.fullmatch(text):
        return text
    if (shape := shapes.SHAPE.fullmatch(text)) is None:
        raise BadInput(
            f"{text[:60]!r} is neither a shape, like 4x3072x768, nor a key "
            "from `gemm-tuned results`"
        )
    found = shapes.sized(shape.groups(), defaults.fields())
    if isinstance(found, Range):
        raise BadInput(f"{text} is a range: give one of its shapes")
    return found


def _range(result: Result) -> str:
    if result.bucket is None:
        return "this shape alone, with these strides"
    bucket = f"the bucket {spelled(result.bucket)}"
    if result.covers == result.bucket or (result.winner == DEFAULT and not result.covers):
        return f"all of {bucket}"
    problem = result.problem
    part = spelled(result.covers) if result.covers else f"{problem.m}x{problem.n}x{problem.k}"
    return f"only {part}, of {bucket}"


def _live(result: Result) -> str:
    if (live := life.verdict_of(result)) is None:
        return "none of your programs has given a verdict"
    verdict = f"{live.winner} at {live.speedup:.2f}x" if live.winner != DEFAULT else "the default"
    beaten = f"; dropped {', '.join(live.beaten)}" if live.beaten else ""
    return f"{verdict}, over {counted(live.pairs, 'pair')} of calls{beaten}"


def _facts(result: Result) -> Iterator[tuple[str, str]]:
    yield "key", result.key or ""
    yield "range", _range(result)
    if result.mode and result.mode.threads:
        yield "threads", str(result.mode.threads)
    if result.default_us and result.best_us and life.state_of(result) not in life.UNRACED:
        default = "the plain kernel" if result.is_reproducible else "PyTorch"
        times = (
            f"{duration(result.best_us / 1e6)}, and {default} {duration(result.default_us / 1e6)}"
        )
        notes = " (provisional)" * result.provisional
        yield "race", f"{result.winner} {times}, on {result.problem}{notes}"
    if result.trials:
        yield "on trial", ", ".join(result.trials.names)
    yield "live", _live(result)
    if result.calls:
        saving = f"at least {duration(result.saved_s)}" if result.saved_s else "not measured"
        yield "used", f"{counted(result.calls, 'call')}; time saved: {saving}"


def _lines(told: Explanation, reproducible: bool) -> Iterator[tuple[str, str]]:
    yield "problem", str(told.problem)
    reproducible |= bool(told.result and told.result.is_reproducible)
    default = "the plain one" if reproducible else "PyTorch's own"
    yield "kernel", default if told.kernel == DEFAULT else told.kernel
    yield "why", told.reason
    if told.result:
        yield from _facts(told.result)
    for ban in told.quarantine:
        yield "quarantined", f"{ban.candidate} ({ban.reason})"
    for other in told.related:
        yield "see also", f"{other.key}  {named(other.problem, other.bucket)}"
    if told.advice:
        yield "to do", told.advice


def _print_rivals(result: Result) -> None:
    """The fastest, and every one that was faulty."""
    ranked = sorted(result.candidates, key=lambda each: (each.us is None, each.us))
    faulty = [c for c in ranked[_MOST_RIVALS:] if c.verdict not in ("ok", "skipped", "unsupported")]
    shown = ranked[:_MOST_RIVALS] + faulty
    rows = [(c.name, duration(c.us / 1e6) if c.us else "", c.verdict, c.detail) for c in shown]
    print()
    console().print(table(("candidate", ">time", "verdict", ""), rows))
    if more := len(ranked) - len(shown):
        print(f"and {more} more, which --json lists")


@commands.command()
@with_shape_options
def explain(
    subject: Annotated[
        str, typer.Argument(metavar="KEY | MxNxK", help="A key from `results`, or a shape.")
    ],
    *,
    defaults: Defaults,
    device: tune.DeviceName = "cpu",
    threads: tune.Threads = 0,
    reproducible: tune.Reproducible = False,
    precision: output.PrecisionOption = "highest",
    as_json: JsonFlag = False,
) -> None:
    """Say which kernel a shape gets and why, or why it has none and what to do."""
    asked = _subject(subject, defaults)
    with Client(timeout=WORKER_START_S) as client:
        told = client.explain(
            asked, device=device, threads=threads, reproducible=reproducible, precision=precision
        )
    if as_json:
        print_json(told)
        return
    for label, text in _lines(told, reproducible):
        print(printable(f"{label:12} {text}"))
    if told.result and told.result.candidates:
        _print_rivals(told.result)
