"""`health`: a glance, or a live view."""

import time
from collections.abc import Iterator
from typing import Annotated

import typer
from rich.console import Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tuned.cli.output import JsonFlag, complain, console, literal, print_json
from tuned.client import Client
from tuned.errors import DaemonUnavailable
from tuned.protocol import (
    DeviceHealth,
    Health,
    JobHealth,
    MemorySample,
    ProgramsHealth,
    WorkerHealth,
)
from tuned.units import duration, size

commands = typer.Typer()

_EXIT_CODES = {"ok": 0, "degraded": 1, "failing": 2}
_NO_DAEMON = 3
_STYLES = {"ok": "bold green", "info": "bold", "degraded": "bold yellow", "failing": "bold red"}
_BARS = "▁▂▃▄▅▆▇█"


@commands.command()
def health(
    watch: Annotated[bool, typer.Option("--watch", help="Keep it up to date.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show health. Exits 0 ok, 1 degraded, 2 failing, 3 no daemon."""
    try:
        with Client(start=False, timeout=5) as client:
            if watch:
                _watch(client, as_json)
            report = client.health()
    except DaemonUnavailable as error:
        if as_json:
            print_json(
                {"status": "no_daemon", "error": {"code": error.code, "message": str(error)}}
            )
        complain(str(error))
        raise typer.Exit(_NO_DAEMON) from None
    if as_json:
        print_json(report)
    else:
        console().print(_view(report))
    raise typer.Exit(_EXIT_CODES[report.status])


def _watch(client: Client, as_json: bool) -> None:
    out = console()
    with Live(console=out, auto_refresh=False, redirect_stdout=False) as live:
        for report in client.watch():
            if as_json:
                print_json(report)
                continue
            view = Group(_view(report), "", _history(client.history().seconds, min(out.width, 100)))
            if out.is_terminal:
                live.update(view, refresh=True)
            else:
                out.print(view, "")


def _view(report: Health) -> RenderableType:
    daemon, queue = report.daemon, report.queue
    facts = Table.grid(padding=(0, 2))
    facts.add_column(style="bold", no_wrap=True)
    facts.add_column(overflow="fold")
    facts.add_row("status", literal(report.status, _STYLES[report.status]))
    facts.add_row(
        "daemon",
        f"pid {daemon.pid}, up {duration(max(daemon.uptime_s, 1))}, {size(daemon.memory_bytes)}",
    )
    waiting = f"; waiting for {queue.waiting_for}" if queue.waiting_for else ""
    failed = f", {queue.failed} failed" if queue.failed else ""
    facts.add_row(
        "queue",
        f"{queue.running} running, {queue.queued} queued, {queue.done} done{failed}{waiting}",
    )
    facts.add_row("programs", _programs(report.programs))
    for device in report.devices:
        facts.add_row(literal(device.device or device.name), literal(_device(device)))
    for job in report.jobs:
        facts.add_row("job", literal(_job(job)))
    for worker in report.workers:
        facts.add_row("worker", literal(_worker(worker)))
    notes = (literal(note, "dim") for note in report.notes)
    return Group(facts, *_findings(report), *notes)


def _programs(programs: ProgramsHealth) -> str:
    paused = f", {programs.paused} paused" if programs.paused else ""
    later = "; yours start paused, until `gemm-tuned resume`" if programs.is_paused else ""
    return f"{programs.attached} attached{paused}{later}"


def _device(device: DeviceHealth) -> str:
    parts = [device.model, f"{size(device.memory_free)} free of {size(device.memory_total)}"]
    if device.utilisation is not None:
        parts.append(f"{device.utilisation:.0f}% busy")
    if device.temperature is not None:
        parts.append(f"{device.temperature:.0f} C")
    parts += [*(device.throttled or ()), None if device.status == "ok" else device.status]
    return ", ".join(filter(None, parts))


def _job(job: JobHealth) -> str:
    taken, deadline = duration(max(job.elapsed_s, 0.1)), duration(job.deadline_s)
    return f"{job.device}, {job.problem}, for {taken}, with a deadline of {deadline}"


def _worker(worker: WorkerHealth) -> str:
    doing = f" {worker.problem} ({worker.candidate or worker.phase})" if worker.problem else ""
    return f"{worker.device}, pid {worker.pid}, {size(worker.memory_bytes)}, {worker.state}{doing}"


def _findings(report: Health) -> Iterator[RenderableType]:
    for finding in report.findings:
        age = duration(max(time.time() - finding.since, 1))
        yield ""
        yield Text.assemble(literal(finding.kind, _STYLES[finding.severity]), f", for {age}")
        evidence = f" ({finding.evidence})" if finding.evidence else ""
        yield Padding(
            literal(f"{finding.message}{evidence}\n{finding.action}"), (0, 2), expand=False
        )
    if report.findings:
        yield ""


def _history(samples: list[MemorySample], width: int) -> RenderableType:
    samples = samples[-max(width - 22, 5) :]
    grid = Table.grid(padding=(0, 2))
    for name in samples[-1].used if samples else ():
        used = [sample.used.get(name) for sample in samples]
        peak = max(value or 0 for value in used) or 1
        line = "".join(" " if v is None else _BARS[v * (len(_BARS) - 1) // peak] for v in used)
        grid.add_row(literal(name, "bold"), line, size(used[-1]))
    return Group(f"memory in use, last {len(samples)} s", grid)
