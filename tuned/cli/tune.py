"""`tune` and `wait`, and what `fleet` shares with them: reading problems, and showing results."""

import functools
import math
import time
from collections.abc import Callable, Iterator
from typing import Annotated

import typer

from tuned.buckets import LARGEST_END, named
from tuned.cli import output
from tuned.cli.output import JsonFlag, complain, print_json, progress_bar
from tuned.cli.shapes import with_shape_options
from tuned.client import Client, Notify
from tuned.errors import BadInput
from tuned.formats import Defaults, Listing, read_sources
from tuned.problem import dtype_named
from tuned.protocol import Progress
from tuned.results import Result
from tuned.units import counted, duration

commands = typer.Typer()

Sources = Annotated[
    list[str],
    typer.Argument(
        metavar="(MxNxK | FILE)...",
        help="Shapes, ranges like 1..512x3072x768, shape files, or - for stdin.",
    ),
]
DeviceName = Annotated[
    str, typer.Option("--device", help="cpu, cuda:N, or cuda for all GPUs like the first.")
]
Threads = Annotated[int, typer.Option(min=0, max=1024, help="0 is torch's default.")]
Reproducible = Annotated[
    bool, typer.Option("--reproducible", help="For programs in the reproducible mode.")
]

_LINE_EVERY_S = 5
"""Where stderr is no terminal, as in a CI log."""
_SILENCE_S = 5, 30
"""The least and the most that a silent daemon is given."""


def read(sources: list[str], defaults: Defaults, device: str) -> Listing:
    if defaults.dtype.lower() != "tf32":
        dtype_named(defaults.dtype)
    listing = read_sources(sources, defaults, on_gpu=device.startswith("cuda"))
    for complaint in listing.complaints:
        complain(complaint)
    return listing


def show(
    listing: Listing, run: Callable[[Notify], Iterator[tuple[int, Result]]], as_json: bool
) -> None:
    """Follows results, each with its place in the list. Exits non-zero unless all were tuned."""
    bar, total = progress_bar("tuning"), len(listing.problems)
    rows, done, untuned = [], 0, len(listing.complaints)
    try:
        with bar:
            task = bar.add_task("", total=total)
            for index, result in run(lambda notice: complain(f"fault: {notice}")):
                if result.error:
                    untuned += 1
                    complain(f"{listing.places[index]}: {result.state}: {result.error}")
                if as_json:
                    print_json(result)
                elif total > output.LONGEST_TABLE:
                    print(output.tabbed(output.result_cells(result)), flush=True)
                else:
                    rows.append(output.result_cells(result))
                done = index + 1
                # Stored results come at once, and say nothing about the time that is left.
                if result.cached:
                    bar.reset(task, completed=done)
                else:
                    bar.update(task, completed=done)
                    if bar.disable and total > 20 and done % 10 == 0:
                        complain(f"{done} of {total}{_time_left(bar.tasks[0].time_remaining)}")
    except KeyboardInterrupt:
        complain(
            f"Interrupted after {done} of {counted(total, 'problem')}. Run it again to resume."
        )
        raise typer.Exit(130) from None
    finally:
        if rows:
            output.console().print(output.table(output.RESULT_HEADINGS, rows))
    if untuned < total and not as_json:
        _say_what_is_covered(listing)
    raise typer.Exit(1 if untuned else 0)


def _say_what_is_covered(listing: Listing) -> None:
    if listing.problems and not any(listing.buckets):
        _, m, n, k = listing.problems[0].sizes
        complain(
            "A shape that is tuned by name applies to that shape alone. If your program's rows "
            f"vary, tune a range with the same options, "
            f"such as 1..{min(max(m, 512), LARGEST_END)}x{n}x{k}."
        )


def _time_left(seconds: float | None) -> str:
    return f", about {duration(seconds)} left" if seconds else ""


@commands.command()
@with_shape_options
def tune(
    sources: Sources,
    *,
    defaults: Defaults,
    device: DeviceName = "cpu",
    threads: Threads = 0,
    reproducible: Reproducible = False,
    precision: output.PrecisionOption = "highest",
    priority: Annotated[int, typer.Option(min=-1000, max=1000, help="Higher goes first.")] = 0,
    force: Annotated[bool, typer.Option("--force", help="Ignore stored results.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print the problems.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Tune problems and wait. Starts a per-user daemon if none answers.

    A shape, such as 4x3072x768, applies to that shape alone.
    A range, such as 1..512x3072x768, serves programs at all of its sizes.
    It may run up to 65,536, and hold up to 256 buckets.
    """
    listing = read(sources, defaults, device)
    if dry_run:
        _print_problems(listing, as_json)
        raise typer.Exit(1 if listing.complaints else 0)
    with Client() as client:
        many = functools.partial(
            client.tune_many,
            buckets=listing.buckets,
            device=device,
            threads=threads,
            reproducible=reproducible,
            precision=precision,
            priority=priority,
            force=force,
        )
        show(listing, lambda notify: enumerate(many(listing.problems, notify=notify)), as_json)


def _print_problems(listing: Listing, as_json: bool) -> None:
    for problem, bucket in zip(listing.problems, listing.buckets, strict=True):
        if as_json:
            print_json({"problem": problem} | ({"bucket": bucket} if bucket else {}), flush=False)
        else:
            print(named(problem, bucket))


def _waiting(progress: Progress) -> str:
    return f", waiting for {progress.waiting_for}" if progress.waiting_for else ""


def _follow(client: Client, timeout: float) -> Progress:
    with progress_bar("tuning{task.description}") as bar:
        task, line_due = bar.add_task(""), 0.0
        for progress in client.wait_for_all(timeout):
            ended = progress.done + progress.failed
            total = ended + progress.left
            bar.update(task, completed=ended, total=total, description=_waiting(progress))
            if bar.disable and not progress.finished and time.monotonic() >= line_due:
                complain(f"{ended} of {total}{_waiting(progress)}")
                line_due = time.monotonic() + _LINE_EVERY_S
    return progress


@commands.command()
def wait(
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Without it, there is no limit.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Have all queued work done now, and wait. Exits 0 when none is left, and 1 on time-out."""
    if timeout is None:
        timeout = math.inf
    elif not timeout >= 0:
        raise BadInput(f"--timeout is {timeout:g}: give a number of seconds, from 0 up")
    least, most = _SILENCE_S
    try:
        with Client(timeout=min(max(timeout, least), most)) as client:
            progress = _follow(client, timeout)
    except KeyboardInterrupt:
        complain("Interrupted. The queued work goes on.")
        raise typer.Exit(130) from None
    if progress.failed:
        complain(
            f"{counted(progress.failed, 'job')} failed: see `gemm-tuned faults`, "
            "or `gemm-tuned explain MxNxK`."
        )
    if progress.provisional:
        complain(
            f"The device was busy, so {counted(progress.provisional, 'result')} will be measured "
            "again when it is idle."
        )
    if not progress.finished:
        complain(
            f"Timed out with {counted(progress.left, 'job')} left{_waiting(progress)}. "
            "The work goes on: run `gemm-tuned wait` again."
        )
    if as_json:
        print_json(progress)
    elif progress.finished:
        print(f"Finished {counted(progress.done, 'job')}." if progress.done else "No work is left.")
    raise typer.Exit(0 if progress.finished else 1)
