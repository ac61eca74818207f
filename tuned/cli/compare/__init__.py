"""`compare`: timing an unchanged program with and without gemm-tuned, and checking our outputs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tuned.cli.output import JsonFlag, PrecisionOption, answer, complain, printable
from tuned.cli.run.options import Options
from tuned.errors import BadInput, TunedError
from tuned.formats import bundles
from tuned.machine import switches
from tuned.precision import is_precision_high

if TYPE_CHECKING:
    from tuned.cli.compare.findings import Findings, Subject

commands = typer.Typer()

_FEWEST_ROUNDS = 2
_MOST_ROUNDS = 1000


@commands.command(context_settings={"allow_interspersed_args": False})
def compare(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    rounds: Annotated[int, typer.Option(metavar="N", help="Time it this often on each side.")] = 6,
    first_run: Annotated[
        bool,
        typer.Option("--first-run", help="Time it from an empty store, instead of fully tuned."),
    ] = False,
    results: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Use the winners in an exported file, and no daemon."),
    ] = None,
    reproducible: Annotated[
        bool, typer.Option("--reproducible", help="Time the reproducible mode.")
    ] = False,
    precision: PrecisionOption = "highest",
    as_json: JsonFlag = False,
) -> None:
    """Time a program with and without gemm-tuned, audit our outputs, and name what we do not cover.

    The program runs twice in each round, and three times before them. Its output is dropped.
    Exits 1 if it fails, or if an output was wrong.
    """
    from tuned.cli.compare import program
    from tuned.cli.compare.rounds import Rounds

    _check(rounds, first_run, results)
    is_precision_high(precision, reproducible)
    options = Options(results, reproducible=reproducible, precision=precision)
    subject: Subject = "pinned" if results else "first run" if first_run else "tuned"
    runs, status = None, 0
    try:
        with program.interruptible(), program.repeatable_input() as stdin:
            runs = Rounds(program.Program(command, stdin), subject, options)
            runs.prepare()
            runs.time(rounds)
    except program.Interrupted as interruption:
        complain("Interrupted.")
        status = 128 + interruption.number
    finally:  # the rounds so far still count
        is_wrong = runs is not None and _tell(runs.findings, as_json)
    raise typer.Exit(status or int(is_wrong))


def _check(rounds: int, first_run: bool, results: Path | None) -> None:
    if not _FEWEST_ROUNDS <= rounds <= _MOST_ROUNDS:
        raise BadInput(
            f"--rounds is {rounds}: give {_FEWEST_ROUNDS} to {_MOST_ROUNDS}, since an interval "
            "takes two rounds or more"
        )
    if results and first_run:
        raise BadInput("--results uses no store, so every run is alike: leave out --first-run")
    if switches.is_disabled():
        raise TunedError(
            f"{switches.DISABLE} is set, so both sides would be stock PyTorch: unset it", "disabled"
        )
    if results:
        bundles.read(results)


def _tell(findings: "Findings", as_json: bool) -> bool:
    """Returns whether an output was wrong."""
    if len(findings.rounds) >= _FEWEST_ROUNDS:
        comparison = findings.comparison()
        answer(as_json, comparison, "\n".join(map(printable, comparison.lines())))
    for wrong in (wrong_outputs := findings.wrong_outputs()):
        complain(f"error: {wrong}")
    return bool(wrong_outputs)
