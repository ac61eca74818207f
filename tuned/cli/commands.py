"""All commands together."""

from typing import Annotated

import typer

import tuned
from tuned.cli import (
    attached,
    compare,
    doctor,
    faults,
    health,
    programs,
    results,
    service,
    sharing,
    tune,
)
from tuned.cli.help import Commands

app = typer.Typer(
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (tune, programs, compare, attached, doctor, results, health, faults, sharing, service):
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
