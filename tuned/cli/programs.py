"""`run` and `build-hook`."""

from pathlib import Path
from typing import Annotated

import typer

from tuned.cli.output import JsonFlag, answer
from tuned.cli.run import carry_out
from tuned.errors import BadInput
from tuned.formats import bundles
from tuned.machine import switches

commands = typer.Typer()


@commands.command(context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    quiet: Annotated[bool, typer.Option("--quiet", help="Print no summary.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
    tune: Annotated[
        bool, typer.Option("--tune", help="Afterwards, wait until its shapes are fully tuned.")
    ] = False,
    results: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Use the winners in an exported file, and no daemon."),
    ] = None,
    freeze: Annotated[
        bool, typer.Option("--freeze", help="Change no kernel once the stored winners are in.")
    ] = False,
    reproducible: Annotated[
        bool,
        typer.Option(
            "--reproducible", help="Give the same bits at any batch size and thread count."
        ),
    ] = False,
    audit: Annotated[
        bool, typer.Option("--audit", help="Check every tuned call's output, not a sample of them.")
    ] = False,
) -> None:
    """Run a Python program, unchanged, with the hook on. The summary goes to stderr."""
    if results and tune:
        raise BadInput("--results uses no daemon, so nothing can be tuned: leave out --tune")
    if results and not switches.is_disabled():
        bundles.read(results)  # a bad file must stop the run, not leave it unpinned
    raise typer.Exit(carry_out(command, results, quiet, as_json, tune, freeze, reproducible, audit))


@commands.command()
def build_hook(as_json: JsonFlag = False) -> None:
    """Compile the hook for the installed torch now, as when building an image."""
    from tuned.hook.binary import build

    build.load(to_keep=True)
    path = build.library_path()
    answer(as_json, {"path": str(path), "left_out": build.left_out(path)}, path)
