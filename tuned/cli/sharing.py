"""`export`, `import`, `report` and `fleet`."""

import contextlib
import enum
import sys
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO, Annotated

import typer

from tuned import life
from tuned.cli import tune
from tuned.cli.output import JsonFlag, answer, complain, print_json, progress_bar
from tuned.cli.shapes import with_shape_options
from tuned.client import WORKER_START_S, Client
from tuned.errors import BadInput, Refused, TunedError
from tuned.fleet import local
from tuned.formats import Defaults, bundles, tunableop
from tuned.machine import paths
from tuned.machine.files import replacing
from tuned.protocol import Bundle, EncodedBundle
from tuned.results import DEFAULT, Environment, Result
from tuned.units import counted

commands = typer.Typer()


class Format(enum.StrEnum):
    OURS = "gemm-tuned"
    TUNABLEOP = "tunableop"
    UNTUNED = "tunableop-untuned"


def _output(path: Path | None) -> contextlib.AbstractContextManager[IO[bytes]]:
    if path is None or str(path) == "-":
        return contextlib.nullcontext(sys.stdout.buffer)
    return replacing(path)


_FILL = "Tune first, as with `gemm-tuned run --tune`, with the same GEMM_TUNED_STATE_DIR"


def _decided(
    client: Client, only: Environment | None = None
) -> Iterator[tuple[Environment, Result]]:
    """The stored results that have a winner, by a race or by the verdict of programs. Raises if
    there are none, since a file of none would pass for one that speeds a program up."""
    decided = undecided = provisional = 0
    for environment, stored in client.placed_results():
        if only and environment != only:
            continue
        if (result := life.decided(stored)).best_us is None:
            undecided += 1
        else:
            decided += 1
            provisional += result.provisional or life.state_of(result) in life.UNRACED
            yield environment, result
    if undecided:
        complain(
            f"left out {counted(undecided, 'result')} still on trial: `gemm-tuned wait` has them "
            "measured now"
        )
    if not decided:
        whose = f" for {only.device}" if only else ""
        raise Refused(f"there are no results{whose}, so nothing was written. {_FILL}", "no_results")
    if provisional:
        complain(
            f"{provisional:,} of {counted(decided, 'result')} had no race on an idle device, and "
            f"{'is' if provisional == 1 else 'are'} provisional: run `gemm-tuned wait` when it is "
            "idle, and export again"
        )


def _untuned_lines(client: Client) -> list[str]:
    seen = [result.problem for result in client.results()] + [job.problem for job in client.jobs()]
    if not seen:
        raise Refused(f"no shape has been seen, so nothing was written. {_FILL}", "no_results")
    lines: dict[str, None] = {}
    for problem in seen:
        try:
            lines[tunableop.key_of(problem)] = None
        except BadInput as error:
            complain(f"left out {problem}: {error}")
    return list(lines)


def _tunableop_file(client: Client, here: Environment) -> str:
    if here.kind == "cpu":
        raise BadInput("TunableOp runs only on GPUs: use --device cuda")
    if here.kernels.startswith("cuBLASLt") and "CUBLASLT_VERSION" not in dict(here.validators):
        raise Refused(
            f"torch {here.torch.split()[0]} cannot load cuBLASLt's kernels from a file: tune under "
            "torch 2.14 or later, or use `gemm-tuned run`"
        )
    winners = [r for _, r in _decided(client, here) if r.winner != DEFAULT]
    rows = [
        (r.problem, r.winner or "", r.best_us or 0)
        for r in winners
        # One that was measured on misaligned operands may be slower on all the others.
        if r.portable and life.is_usable(r) and not r.problem.alignment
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
    kind: Annotated[
        Format, typer.Option("--format", help="See docs/how-to/tunableop.md.")
    ] = Format.OURS,
    device: Annotated[str, typer.Option(help="The GPU that a tunableop file is for.")] = "cuda",
    as_json: JsonFlag = False,
) -> None:
    """Write the stored results to a file, for other machines or for PyTorch's own tools."""
    path = file or output
    with Client(timeout=WORKER_START_S) as client, _output(path) as out:
        if kind == Format.OURS:
            count = bundles.write(out, _decided(client))
        elif kind == Format.TUNABLEOP:
            text = _tunableop_file(client, client.environment(device))
            count = text.count("TunableOp_")
            out.write(text.encode())
        else:
            lines = _untuned_lines(client)
            count = len(lines)
            out.write("".join(f"{line}\n" for line in lines).encode())
    if not count:
        complain("The file has no rows: nothing that is stored can be given to TunableOp.")
    if path and str(path) != "-":
        if as_json:
            print_json({"path": paths.shown(path), "exported": count})
        else:
            complain(
                f"Wrote {counted(count, 'result' if kind == Format.OURS else 'row')} to {path}."
            )


def _add(client: Client, pieces: Iterable[EncodedBundle]) -> tuple[int, dict[Environment, Refused]]:
    refusals: dict[Environment, Refused] = {}

    def add(piece: EncodedBundle) -> int:
        try:
            return 0 if piece.environment in refusals else client.add_results(piece)
        except Refused as refusal:
            if refusal.code == "forbidden":
                raise
            refusals[piece.environment] = refusal
            return 0

    # Two at a time, so that the daemon checks one while its disk takes the other.
    added, sent = 0, deque[Future[int]]()
    with ThreadPoolExecutor(2) as senders:
        for piece in pieces:
            sent.append(senders.submit(add, piece))
            if len(sent) > 2:
                added += sent.popleft().result()
        return added + sum(each.result() for each in sent), refusals


def _verify(client: Client, pieces: Iterable[Bundle], total: int) -> None:
    with progress_bar("verifying") as bar:
        task, before = bar.add_task("", total=total), 0
        failed: list[Result] = []
        for piece in pieces:
            for done in client.verify(piece, on_failure=failed.append):
                bar.update(task, completed=before + done)
            before += len(piece.results)
    if failed:
        complain(
            f"{counted(len(failed), 'result')} could not be verified here, and will not be used, "
            f"such as {failed[0].problem}. `gemm-tuned explain {failed[0].key}` says why"
        )


@commands.command("import")
def import_results(
    file: Path,
    wait: Annotated[bool, typer.Option(help="Verify now, or each at its first use.")] = True,
    as_json: JsonFlag = False,
) -> None:
    """Read an exported file. Each winner is verified here before it is first used."""
    with bundles.opened(file) as reader, Client(timeout=WORKER_START_S) as client:
        counts: Counter[Environment] = Counter()
        for piece in reader.encoded():  # so that nothing is taken from a file that is not whole
            counts[piece.environment] += len(piece.results)
        added, refusals = _add(client, reader.encoded())
        for environment, refusal in refusals.items():
            complain(f"left out {counted(counts[environment], 'result')}: {refusal}")
        refused = sum(counts[environment] for environment in refusals)
        if wait:
            accepted = (each for each in reader.decoded() if each.environment not in refusals)
            _verify(client, accepted, counts.total() - refused)
    known = counts.total() - added - refused
    text = f"Imported {counted(added, 'result')}" + (f"; {known} were here." if known else ".")
    answer(as_json, {"imported": added, "already_here": known, "refused": refused}, text)
    raise typer.Exit(1 if counts and len(refusals) == len(counts) else 0)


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
    with _output(path) as out:
        out.write(html.encode())
    if as_json:
        print_json({"path": paths.shown(path)})
    elif str(path) != "-":
        print(path)


@commands.command()
@with_shape_options
def fleet(
    sources: tune.Sources,
    address: Annotated[
        str | None, typer.Option(help="A Ray cluster's. Without it, a local Ray is started.")
    ] = None,
    *,
    defaults: Defaults,
    device: tune.DeviceName = "cpu",
    as_json: JsonFlag = False,
) -> None:
    """Tune a list on every device of a Ray cluster, into this machine's store."""
    listing = tune.read(sources, defaults, device)
    if address is None:
        local.keep_to_loopback()
    try:
        from tuned.fleet import cluster
    except ModuleNotFoundError as error:
        raise TunedError(f"fleet needs {error.name}: run `pip install '.[fleet]'`") from None
    with Client() as client:
        tune.show(
            listing,
            lambda notify: cluster.tune(
                listing.problems, device, address, client, notify, listing.buckets
            ),
            as_json,
        )
