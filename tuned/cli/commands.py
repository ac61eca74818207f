"""All commands together."""

from typing import Annotated

import typer

import tuned
from tuned.cli import attached, compare, faults, health, programs, results, service, sharing, tune

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for group in (tune, programs, compare, attached, results, health, faults, sharing, service):
    app.add_typer(group.commands)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"gemm-tuned {tuned.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Makes PyTorch's matrix multiplies faster, safely."""
