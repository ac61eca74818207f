"""`run` and `build-hook`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tuned.cli.output import JsonFlag, PrecisionOption, answer
from tuned.cli.run import carry_out
from tuned.cli.run.options import Options, thread_counts
from tuned.machine import paths

commands = typer.Typer()


def _flag(name: str, help: str) -> Any:
    return typer.Option(name, help=help)


@commands.command(context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    quiet: Annotated[bool, _flag("--quiet", "Print no summary.")] = False,
    as_json: Annotated[bool, _flag("--json", "Print the summary as JSON.")] = False,
    tune: Annotated[
        bool, _flag("--tune", "Afterwards, wait until its shapes are fully tuned.")
    ] = False,
    threads: Annotated[
        str | None,
        typer.Option(metavar="N,N...", help="With --tune, tune for these thread counts too."),
    ] = None,
    results: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Use the winners in an exported file, and no daemon."),
    ] = None,
    freeze: Annotated[
        bool, _flag("--freeze", "Change no kernel once the stored winners are in.")
    ] = False,
    reproducible: Annotated[
        bool, _flag("--reproducible", "Give the same bits at any batch size and thread count.")
    ] = False,
    precision: PrecisionOption = "highest",
    audit: Annotated[
        bool, _flag("--audit", "Check every tuned call's output, not a sample of them.")
    ] = False,
    require: Annotated[
        bool, _flag("--require", "Fail, and say why, instead of running as stock PyTorch.")
    ] = False,
    by_exec: Annotated[
        bool, _flag("--exec", "Become the program, with no parent left and no summary.")
    ] = False,
) -> None:
    """Run a Python program, unchanged, with the hook on. The summary goes to stderr."""
    counts = () if threads is None else thread_counts(threads)
    flags = quiet, as_json, tune, freeze, reproducible, audit, require, by_exec
    raise typer.Exit(
        carry_out(command, Options(results, *flags, threads=counts, precision=precision))
    )


@commands.command()
def build_hook(as_json: JsonFlag = False) -> None:
    """Compile the hook for the installed torch now, as when building an image."""
    from tuned.hook.binary import build

    path = build.keep()
    answer(as_json, {"path": paths.shown(path), "left_out": build.left_out(path)}, path)
