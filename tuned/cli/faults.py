"""`faults`, `replay` and `quarantine`."""

import time
from typing import Annotated

import typer

from tuned.cli.output import JsonFlag, answer, complain, console, print_json, printable, table
from tuned.client import Client
from tuned.errors import Refused
from tuned.orders import Check
from tuned.protocol import Fault
from tuned.units import counted

commands = typer.Typer()
quarantine = typer.Typer(no_args_is_help=True, help="Candidates that are no longer run.")
commands.add_typer(quarantine, name="quarantine")


def _when(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))


def _faults(fault_id: int | None) -> list[Fault]:
    with Client() as client:
        listed = [fault for fault in client.faults() if fault_id in (None, fault.id)]
    if fault_id is not None and not listed:
        raise Refused(f"there is no fault {fault_id}: see `gemm-tuned faults`")
    return listed


@commands.command()
def faults(
    fault_id: Annotated[
        int | None, typer.Argument(metavar="[ID]", help="Show this one's stack and events.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """List what has gone wrong, oldest first."""
    listed = _faults(fault_id)
    if as_json:
        for fault in listed:
            print_json(fault)
    elif not listed:
        complain("There are no faults.")
    else:
        rows = [(f.id, _when(f.time), f.kind, f.message) for f in listed]
        console().print(table((">id", "when", "kind", "what"), rows))
        if fault_id is None:
            complain(
                "`gemm-tuned faults ID` shows a fault's stack; `gemm-tuned replay ID` runs it."
            )
        else:
            events = "\n".join(listed[0].events)
            print(printable(f"\nBefore it:\n{events}\n\n{listed[0].stack}"))


@commands.command()
def replay(
    fault_id: Annotated[int, typer.Argument(metavar="ID")], as_json: JsonFlag = False
) -> None:
    """Run a fault's candidate in this process, with no watchdog: for gdb or compute-sanitizer."""
    (fault,) = _faults(fault_id)
    if fault.problem is None or fault.candidate is None:
        raise Refused(
            f"no candidate was running in fault {fault_id}, so there is nothing to replay"
        )
    complain(f"Running {fault.candidate} on {fault.problem}.")
    from tuned.native.bridge import _native
    from tuned.worker.loop import tuner_for

    order = Check(
        problem=fault.problem,
        mode=fault.mode,
        libraries=fault.libraries,
        candidate=fault.candidate,
        calls=max(fault.calls + 8, 200),
    )
    tuner = tuner_for(fault.device, _native.Marker(-1))
    with tuner.guarded(order):
        found = tuner.check(order)
    answer(as_json, found, printable(f"{found.name}: {found.verdict} {found.detail}".strip()))
    raise typer.Exit(0 if found.verdict == "ok" else 1)


@quarantine.command("list")
def list_quarantine(as_json: JsonFlag = False) -> None:
    """List quarantined candidates."""
    with Client() as client:
        bans = client.quarantine()
    if as_json:
        for ban in bans:
            print_json(ban)
    elif bans:
        rows = [(b.candidate, b.problem or "every problem", _when(b.time), b.reason) for b in bans]
        console().print(table(("candidate", "for", "since", "why"), rows))
    else:
        complain("Nothing is in quarantine.")


@quarantine.command()
def clear(as_json: JsonFlag = False) -> None:
    """Let every candidate run again."""
    with Client() as client:
        removed = client.clear_quarantine()
    answer(as_json, {"removed": removed}, f"Lifted {counted(removed, 'quarantine')}.")
