"""`export`, `import`, `report` and `fleet`."""

import enum
import sys
from pathlib import Path
from typing import Annotated

import typer

from tuned.cli import tune
from tuned.cli.output import JsonFlag, complain, print_json, progress_bar
from tuned.client import Client
from tuned.errors import BadInput, Refused, TunedError
from tuned.fleet import local
from tuned.formats import Defaults, bundles, tunableop
from tuned.protocol import Bundle
from tuned.results import DEFAULT, Environment
from tuned.units import counted

commands = typer.Typer()

_WORKER_START_S = 200
"""One may have to start, to say what is here."""


class Format(enum.StrEnum):
    OURS = "gemm-tuned"
    TUNABLEOP = "tunableop"
    UNTUNED = "tunableop-untuned"


def _write(path: Path | None, data: bytes) -> None:
    if path is None or str(path) == "-":
        sys.stdout.buffer.write(data)
    else:
        bundles.write_atomically(path, data)


def _untuned_lines(listed: list[Bundle], client: Client) -> list[str]:
    seen = [result.problem for bundle in listed for result in bundle.results]
    lines: dict[str, None] = {}
    for problem in seen + [job.problem for job in client.jobs()]:
        try:
            lines[tunableop.key_of(problem)] = None
        except BadInput as error:
            complain(f"left out {problem}: {error}")
    return list(lines)


def _tunableop_file(listed: list[Bundle], here: Environment) -> str:
    if not here.validators:
        raise BadInput("TunableOp runs only on GPUs: use --device cuda")
    if here.kernels.startswith("cuBLASLt") and "CUBLASLT_VERSION" not in dict(here.validators):
        raise Refused(
            f"torch {here.torch.split()[0]} cannot load cuBLASLt's kernels from a file: tune under "
            "torch 2.14 or later, or use `gemm-tuned run`"
        )
    results = [r for bundle in listed if bundle.environment == here for r in bundle.results]
    winners = [r for r in results if r.winner != DEFAULT]
    rows = [
        (r.problem, r.winner or "", r.best_us or 0)
        for r in winners
        # One that was measured on misaligned operands may be slower on all the others.
        if r.portable and not r.unverified and not r.problem.alignment
    ]
    if left_out := len(winners) - len(rows):
        complain(
            f"left out {counted(left_out, 'winner')} that cannot be trusted with every call that "
            "TunableOp would give it. `gemm-tuned run` applies them all"
        )
    return tunableop.results_file(here, rows)


@commands.command()
def export(
    file: Annotated[Path | None, typer.Argument(help="Without one, stdout.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The same.")] = None,
    kind: Annotated[Format, typer.Option("--format", help="See docs/sharing.md.")] = Format.OURS,
    device: Annotated[str, typer.Option(help="The GPU that a tunableop file is for.")] = "cuda",
    as_json: JsonFlag = False,
) -> None:
    """Write the stored results to a file, for other machines or for PyTorch's own tools."""
    path = file or output
    with Client(timeout=_WORKER_START_S) as client:
        listed = client.export()
        if kind == Format.OURS:
            count, data = sum(len(bundle.results) for bundle in listed), bundles.encode(listed)
        elif kind == Format.TUNABLEOP:
            text = _tunableop_file(listed, client.environment(device))
            count, data = text.count("TunableOp_"), text.encode()
        else:
            lines = _untuned_lines(listed, client)
            count, data = len(lines), "".join(f"{line}\n" for line in lines).encode()
    _write(path, data)
    if path and str(path) != "-":
        if as_json:
            print_json({"path": str(path), "exported": count})
        else:
            complain(
                f"Wrote {counted(count, 'result' if kind == Format.OURS else 'row')} to {path}."
            )


@commands.command("import")
def import_results(
    file: Path,
    wait: Annotated[bool, typer.Option(help="Verify now, or each at its first use.")] = True,
    as_json: JsonFlag = False,
) -> None:
    """Read an exported file. Each winner is verified here before it is first used."""
    listed, added, refusals = bundles.read(file), 0, []
    with Client(timeout=_WORKER_START_S) as client:
        for bundle in listed:
            try:
                added += client.add_results(bundle)
                with progress_bar("verifying") as bar:
                    task = bar.add_task("", total=len(bundle.results))
                    for done in client.verify(bundle) if wait else ():
                        bar.update(task, completed=done)
            except Refused as refusal:
                if refusal.code == "forbidden":
                    raise
                refusals.append(len(bundle.results))
                complain(f"left out {counted(len(bundle.results), 'result')}: {refusal}")
    known = sum(len(bundle.results) for bundle in listed) - added - sum(refusals)
    if as_json:
        print_json({"imported": added, "already_here": known, "refused": sum(refusals)})
    else:
        print(f"Imported {counted(added, 'result')}" + (f"; {known} were here." if known else "."))
    raise typer.Exit(1 if listed and len(refusals) == len(listed) else 0)


@commands.command()
def report(
    file: Annotated[Path, typer.Argument(help="Where to write it.")] = Path(
        "gemm-tuned-report.html"
    ),
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The same.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write one self-contained HTML page about results, faults and memory."""
    from tuned.report import page

    path = output or file
    with Client() as client:
        html = page(list(client.results()), client.faults(), client.history(), client.health())
    _write(path, html.encode())
    if as_json:
        print_json({"path": str(path)})
    elif str(path) != "-":
        print(path)


@commands.command()
def fleet(
    sources: tune.Sources,
    address: Annotated[
        str | None, typer.Option(help="A Ray cluster's. Without it, a local Ray is started.")
    ] = None,
    op: tune.Op = "linear",
    dtype: tune.Dtype = "float32",
    batch: tune.Batch = 1,
    bias: tune.Bias = False,
    device: tune.DeviceName = "cpu",
    as_json: JsonFlag = False,
) -> None:
    """Tune a list on every device of a Ray cluster, into this machine's store."""
    listing = tune.read(sources, Defaults(op, dtype, batch, bias))
    if address is None:
        local.keep_to_loopback()
    try:
        from tuned.fleet import cluster
    except ModuleNotFoundError as error:
        raise TunedError(f"fleet needs {error.name}: run `pip install '.[fleet]'`") from None
    with Client() as client:
        tune.show(
            listing,
            lambda notify: cluster.tune(listing.problems, device, address, client, notify),
            as_json,
        )
