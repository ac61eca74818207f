"""Health as the socket reports it. It is put together from memory, so it answers at once."""

import functools
import os
import time
from importlib import metadata

import msgspec

from tuned.daemon.api.attached import health_of_programs
from tuned.daemon.api.jobs import Caller
from tuned.daemon.devices.probe import STALE_S
from tuned.daemon.queue.runner import Runner
from tuned.daemon.service import Service
from tuned.daemon.watchdog.assess import LOOP_SILENT_S, finding, status_of
from tuned.machine import paths
from tuned.protocol import (
    DaemonHealth,
    DeviceHealth,
    Finding,
    Health,
    JobHealth,
    ProgramsHealth,
    QueueHealth,
    Reading,
    WorkerHealth,
)


@functools.cache
def version() -> str:
    return metadata.version("gemm-tuned")


def watchdog_is_alive(service: Service) -> bool:
    return time.monotonic() - service.watchdog.beat < LOOP_SILENT_S


def health_of(service: Service, caller: Caller | None = None) -> Health:
    """Without a caller, it says nothing of programs."""
    programs, of_programs = (
        health_of_programs(service.roster, caller) if caller else (ProgramsHealth(), [])
    )
    findings = [*service.watchdog.findings, *of_programs]
    if not watchdog_is_alive(service):
        stalled = finding(
            "watchdog_stalled", "the watchdog is stuck: no deadline is kept", "failing"
        )
        since = time.time() - (time.monotonic() - service.watchdog.beat)
        findings.append(msgspec.structs.replace(stalled, since=since))
    runners, tickets = service.runners.values(), service.scheduler.tickets
    running = sum(runner.ticket in tickets for runner in runners if runner.ticket)
    return Health(
        status=status_of(findings),
        findings=findings,
        daemon=DaemonHealth(
            pid=os.getpid(),
            version=version(),
            uptime_s=round(time.monotonic() - service.started, 1),
            memory_bytes=service.watchdog.daemon_bytes,
            store=paths.shown(service.store.database.path),
        ),
        workers=[worker for runner in runners if (worker := _worker(service, runner))],
        devices=[
            _device(service, r, findings) for probe in service.probes for r in probe.sample.readings
        ],
        queue=QueueHealth(
            queued=len(tickets) - running,
            running=running,
            background=sum(ticket.is_background for ticket in tickets),
            limit=service.config.daemon.max_queue,
            done=service.scheduler.ended["done"],
            failed=service.scheduler.ended["failed"],
            waiting_for=next((r.waiting_for for r in runners if r.waiting_for), None),
        ),
        notes=[probe.sample.note for probe in service.probes if probe.sample.note],
        jobs=[job for runner in runners if (job := _job(runner))],
        programs=programs,
    )


def _job(runner: Runner) -> JobHealth | None:
    ticket, clock = runner.ticket, runner.clock
    if ticket is None or clock is None or ticket.state != "running":
        return None
    return JobHealth(
        id=ticket.id,
        device=runner.device.name,
        problem=str(ticket.task.problem),
        elapsed_s=round(time.monotonic() - clock.began, 1),
        used_s=round(clock.used_s, 1),
        deadline_s=round(clock.deadline_s, 1),
    )


def _worker(service: Service, runner: Runner) -> WorkerHealth | None:
    worker = runner.device.supervisor.worker
    if worker is None or not worker.alive:
        return None
    assignment = worker.assignment
    announced = worker.marker.read() if assignment else None
    state = "tuning" if assignment else "idle"
    return WorkerHealth(
        pid=worker.pid,
        device=worker.device,
        state="stopping" if worker.sentence else state if worker.ready else "starting",
        problem=assignment.subject if assignment else None,
        phase=announced and announced.phase,
        candidate=announced and announced.candidate,
        memory_bytes=service.watchdog.worker_bytes(worker.device),
    )


def _device(service: Service, reading: Reading, findings: list[Finding]) -> DeviceHealth:
    if time.time() - reading.sampled > 2 * STALE_S:  # old figures must not pass for current ones
        reading = Reading(
            name=reading.name, model=reading.model, uuid=reading.uuid, sampled=reading.sampled
        )
    names = {runner.device.hardware.uuid or name: name for name, runner in service.runners.items()}
    device = names.get(reading.uuid or reading.name)
    own = [each for each in findings if each.device and each.device in (reading.name, device)]
    fields = msgspec.structs.asdict(reading)
    return DeviceHealth(**fields, device=device, status=status_of(own), findings=own)
