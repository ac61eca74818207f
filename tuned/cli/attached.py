"""`ps`, `pause` and `resume`: the programs that are running now."""

import contextlib
import time
from collections import defaultdict
from typing import Annotated

import typer
from rich.console import Group, RenderableType
from rich.live import Live

from tuned.cli.output import JsonFlag, complain, console, literal, print_json, table
from tuned.client import Client
from tuned.errors import DaemonUnavailable, Refused, TunedError
from tuned.protocol import Program, Programs
from tuned.units import counted, duration

commands = typer.Typer()

Pids = Annotated[
    list[int] | None,
    typer.Argument(
        metavar="[PID]...",
        help="From `gemm-tuned ps`. Without any: all of yours, and those that start later.",
        show_default=False,
    ),
]
Force = Annotated[
    bool, typer.Option("--force", help="Even a frozen, deterministic or reproducible program.")
]

_HEADINGS = (">pid", "user", "script", ">threads", "mode", "state", ">hit rate", ">saved", ">seen")
_TIMEOUT_S = 15
_REFRESH_S = 1
_PINNED = "A program with a pinned file uses no daemon, so it is neither listed nor paused."
WITHOUT_A_DAEMON = (
    "Programs that are still running keep their tuned kernels. `gemm-tuned pause` gives them stock "
    "PyTorch, even now."
)


@commands.command()
def ps(
    watch: Annotated[bool, typer.Option("--watch", help="Keep it up to date.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """List the programs that are attached, what each gains, and what is wrong with any."""
    try:
        with Client(start=False, timeout=5) as client:
            if watch:
                _watch(client, as_json)
            listed = client.programs()
    except DaemonUnavailable as error:
        raise DaemonUnavailable(f"{error}. {WITHOUT_A_DAEMON}", error.code) from None
    _show(listed.programs, as_json)
    for note in _notes(listed):
        complain(note)


def _watch(client: Client, as_json: bool) -> None:
    out = console()
    with Live(console=out, auto_refresh=False, redirect_stdout=False) as live:
        while True:
            listed = client.programs()
            view = Group(_view(listed.programs), *map(literal, _notes(listed)))
            if as_json:
                _show(listed.programs, as_json)
            elif out.is_terminal:
                live.update(view, refresh=True)
            else:
                out.print(view, "")
            time.sleep(_REFRESH_S)


def _notes(listed: Programs) -> list[str]:
    notes = {
        f"No program of yours is attached. {_PINNED}": not listed.programs,
        "The daemon has only just started, so some may be missing.": not listed.is_complete,
        "Programs that you start are paused, until `gemm-tuned resume`.": listed.is_paused,
    }
    return [note for note, holds in notes.items() if holds]


def _show(programs: list[Program], as_json: bool) -> None:
    if as_json:
        for program in programs:
            print_json(program)
    elif programs:
        console().print(_view(programs))


def _cells(program: Program) -> list[object]:
    saved = duration(program.saved_s) if program.saved_s else "nothing"
    return [
        program.pid,
        program.user,
        " ".join(program.command.split()),
        program.threads or "",
        program.mode,
        literal(program.state, "green" if program.state == "active" else "yellow"),
        "no calls" if program.hit_rate is None else f"{program.hit_rate:.0%}",
        "not measured" if program.saved_s is None else saved,
        f"{duration(max(round(program.last_contact_s), 1))} ago",
    ]


def _remarks(program: Program) -> list[str]:
    """Those on its state come first."""
    verb = "resume" if program.state == "paused" else "pause"
    remarks = {
        "silent: it may be stopped, or be in a long call that holds the GIL": program.is_silent,
        "has yet to confirm the last pause or resume": program.is_pending,
        f"{program.mode}, so it keeps its kernels. `gemm-tuned {verb} --force` overrules that": (
            program.keeps_guarantee
        ),
    }
    also_warned_of = program.mismatch + program.wrong_outputs
    warnings = [w for w in program.warnings if not any(each[:80] in w for each in also_warned_of)]
    return [
        *(remark for remark, holds in remarks.items() if holds),
        *(f"WRONG: {each}" for each in program.wrong_outputs),
        *(f"differs from the daemon in {each}" for each in program.mismatch),
        *(f"warning: {each}" for each in warnings),
    ]


def _view(programs: list[Program]) -> RenderableType:
    """Below the table, a remark is given once for all programs that share it."""
    if not programs:
        return Group()
    pids: dict[str, list[str]] = defaultdict(list)
    for program in programs:
        for remark in _remarks(program):
            pids[" ".join(remark.split())].append(str(program.pid))
    lines = [literal(f"{', '.join(some)}: {remark}") for remark, some in pids.items()]
    return Group(table(_HEADINGS, map(_cells, programs)), *[""] * bool(lines), *lines)


@commands.command()
def pause(pids: Pids = None, force: Force = False, as_json: JsonFlag = False) -> None:
    """Give running programs stock PyTorch, until `resume`. No tuning is lost."""
    with Client(timeout=_TIMEOUT_S) as client:
        told = client.pause(pids or None, force=force)
        everyone = client.programs().programs
    _show(told.programs, as_json)
    stock = sum(not (each.is_pending or each.state == "active") for each in told.programs)
    complain(f"On stock PyTorch now: {stock} of {counted(len(told.programs), 'program')}.")
    if not pids:
        complain(f"Those that you start are paused too, until `gemm-tuned resume`. {_PINNED}")
    concerned = {each.pid for each in told.programs}
    if others := sum(each.state == "active" and each.pid not in concerned for each in everyone):
        complain(f"Still active: {counted(others, 'other program')}. See `gemm-tuned ps`.")
    _end(told)


@commands.command()
def resume(pids: Pids = None, force: Force = False, as_json: JsonFlag = False) -> None:
    """Give paused programs their tuned kernels back."""
    with Client(timeout=_TIMEOUT_S) as client:
        told = client.resume(pids or None, force=force)
    _show(told.programs, as_json)
    active = sum(each.state == "active" and not each.is_pending for each in told.programs)
    complain(f"Active now: {active} of {counted(len(told.programs), 'program')}.")
    if told.is_paused:
        complain("Programs that you start are still paused, until `gemm-tuned resume` with no PID.")
    _end(told)


def _end(told: Programs) -> None:
    if told.unsaved:
        raise TunedError(
            f"{told.unsaved}. Running programs have been told, but after a restart of the daemon "
            "new ones would not be. Mend that, and run this again"
        )
    if late := sum(program.is_pending for program in told.programs):
        raise TunedError(
            f"no answer came from {counted(late, 'program')}. Each is told as soon as it runs "
            "again: see `gemm-tuned ps`"
        )


def active_programs(client: Client) -> str | None:
    """Words for those that may be running our kernels, if there can be any."""
    with contextlib.suppress(Refused):  # a daemon of an earlier release
        listed = client.programs()
        if active := sum(program.state == "active" for program in listed.programs):
            return counted(active, "running program")
        if listed.is_complete:
            return None
    return "any running programs"
