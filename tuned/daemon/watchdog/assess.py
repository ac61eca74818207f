"""The watchdog's judgement: from one snapshot to findings and actions. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from tuned.daemon.devices.probe import STALE_S, Sample
from tuned.daemon.fresh_start import Limit
from tuned.daemon.workers.marker import Announcement
from tuned.daemon.workers.process import Assignment, Cause, Sentence
from tuned.protocol import Fault, Finding, Status
from tuned.results import DEFAULT
from tuned.units import duration, size

Severity = Literal["info", "degraded", "failing"]

LOOP_SILENT_S = 5
_STOPPED_S = 1
_CANCEL_GRACE_S = 2
_STACK_GRACE_S = 0.25
_WEDGED_S = 5
EVENT_HOLDS_S = 30
_AUDIT_HOLDS_S = 600
"""A wrong output has reached a program, so even a monitor that seldom looks must see it."""
_RESTARTS = 5
_LAST_FREE_BYTES = 96 * 2**20
_UNTOUCHED_BYTES = 8 * 2**30
"""Memory that is mapped and never touched costs little, and thread stacks are of that kind."""

_SEE_FAULTS = "See `gemm-tuned faults`."
_LIBRARY = f"{_SEE_FAULTS} If it is one of cpu.blas_libraries, repair or remove it."
_RESET = "Move work off the GPU, and have it reset; gemm-tuned never resets a device."
ADVICE = {
    "crash": _LIBRARY,
    "timeout": f"{_LIBRARY} If it is only slow, raise tuning.candidate_timeout_s.",
    "overdue": "No candidate is blamed, and `gemm-tuned faults` has the stack. If a library in "
    "cpu.blas_libraries is that slow, raise tuning.job_timeout_s. Otherwise please report it.",
    "runaway": _LIBRARY,
    "leak": _LIBRARY,
    "wrong": _LIBRARY,
    "out_of_bounds": _LIBRARY,
    "audit": "That program no longer uses the kernel, but its earlier outputs may be wrong. If "
    "the kernel is one of cpu.blas_libraries, repair or remove it. Otherwise please report it.",
    "killed": "No candidate is blamed. If nobody killed it, look for the OOM killer in dmesg.",
    "stopped": "No candidate is blamed. To debug a candidate, use `gemm-tuned replay`.",
    "pressure": "No candidate is blamed. Free some memory.",
    "worker_leak": f"Nothing, unless it keeps happening. {_SEE_FAULTS}",
    "remote": "See `gemm-tuned faults` for the node and the candidate.",
    "quarantine": "After a repair, run `gemm-tuned quarantine clear`.",
    "restarting": _SEE_FAULTS,
    "no_worker": "Check that `import torch` works in the daemon's Python.",
    "wedged": "The driver or kernel is stuck. Look in dmesg; the machine may need a restart.",
    "memory_pressure": "Free some memory, or lower memory.reserve_mb or gpu.reserve_mb.",
    "store": "Results cannot be saved until this is mended.",
    "store_replaced": "Nothing, if you meant it. Otherwise restore a backup, or tune again.",
    "bad_row": "Tune that problem again, or remove the result with `gemm-tuned forget KEY`.",
    "task_died": "It is started again. If that does not help, report it with the daemon's log.",
    "config": "Correct the file and reload. The earlier settings are still in force.",
    "inherited_limit": "Run `gemm-tuned stop`, and then start the daemon from a shell that has no "
    "such limit, or have systemd start it: see `gemm-tuned install-service`.",
    "loop_stalled": "Restart the daemon, if systemd has not.",
    "watchdog_stalled": "Restart the daemon, if systemd has not.",
    "stale_sample": "A driver call is hanging. See whether the vendor's smi tool hangs too.",
    "probe_failed": "After a driver upgrade, restart the machine. Otherwise look in dmesg.",
    "throttled": "Check the GPU's cooling and power supply.",
    "xid": "Look the number up in NVIDIA's Xid catalogue.",
    "ecc": _RESET,
    "reset_required": _RESET,
    "device_lost": _RESET,
    "device_reset": "Look in dmesg for what hung the GPU.",
}


@dataclass(frozen=True)
class WorkerView:
    announced: Announcement
    assignment: Assignment | None = None
    sentence: Sentence | None = None
    cancelled_at: float | None = None
    stopped_since: float | None = None
    grown_bytes: int = 0
    """Since the assignment began."""
    grown_mapped_bytes: int = 0


@dataclass(frozen=True)
class DeviceView:
    name: str
    worker: WorkerView | None = None
    deaths: int = 0
    broken: str | None = None
    short_of_memory: str | None = None
    quarantined: tuple[str, ...] = ()


@dataclass(frozen=True)
class ProbeView:
    name: str
    sample: Sample
    reading_since: float | None


@dataclass(frozen=True)
class Snapshot:
    now: float
    wall: float
    loop_beat: float
    host_free_bytes: int | None = None
    devices: list[DeviceView] = field(default_factory=list)
    probes: list[ProbeView] = field(default_factory=list)
    faults: tuple[Fault, ...] = ()
    troubles: dict[str, str] = field(default_factory=dict)
    """Messages about the daemon itself, by kind."""
    limits: Sequence[Limit] = ()


@dataclass(frozen=True)
class Action:
    device: str
    verb: Literal["condemn", "kill", "abandon"]
    cause: Cause = "cancelled"
    why: str = ""


def finding(
    kind: str, message: str, severity: Severity, device: str | None = None, evidence: str = ""
) -> Finding:
    return Finding(kind, message, severity, ADVICE.get(kind, _SEE_FAULTS), device, evidence)


def status_of(findings: list[Finding]) -> Status:
    severities = {each.severity for each in findings}
    return (
        "failing" if "failing" in severities else "degraded" if "degraded" in severities else "ok"
    )


def assess(snapshot: Snapshot) -> tuple[list[Finding], list[Action]]:
    findings, actions = _daemon_findings(snapshot), []
    for device in snapshot.devices:
        findings += _device_findings(device)
        if device.worker and (action := _action_for(device.name, device.worker, snapshot)):
            actions.append(action)
            findings += _worker_findings(action, device.worker)
    for probe in snapshot.probes:
        findings += _probe_findings(probe, snapshot.now)
    latest = {
        (fault.kind, fault.device, fault.candidate, fault.origin): fault
        for fault in snapshot.faults
        if snapshot.wall - fault.time < (_AUDIT_HOLDS_S if fault.kind == "audit" else EVENT_HOLDS_S)
    }
    for fault in latest.values():
        evidence = f"fault {fault.id}" if fault.id else ""
        findings.append(finding(fault.kind, fault.message, "degraded", fault.device, evidence))
    return findings, actions


def _daemon_findings(snapshot: Snapshot) -> list[Finding]:
    findings = [
        finding(kind, message, "failing" if kind == "store" else "degraded")
        for kind, message in snapshot.troubles.items()
    ]
    for limit in snapshot.limits:
        message = f"the daemon cannot lift a limit of the program that started it: {limit.what}"
        findings.append(
            finding("inherited_limit", message, "degraded" if limit.fails_jobs else "info")
        )
    if (silent := snapshot.now - snapshot.loop_beat) > LOOP_SILENT_S:
        evidence = f"no heartbeat for {silent:.0f} s"
        findings.append(
            finding("loop_stalled", "the event loop is stuck", "failing", None, evidence)
        )
    return findings


def _device_findings(device: DeviceView) -> list[Finding]:
    name, findings = device.name, []
    if device.broken:
        findings.append(finding("no_worker", device.broken, "failing", name))
    elif device.deaths >= _RESTARTS:
        message, evidence = f"the {name} worker keeps dying", f"{device.deaths} deaths in a row"
        findings.append(finding("restarting", message, "degraded", name, evidence))
    if device.short_of_memory:
        message = "jobs are waiting for memory"
        findings.append(
            finding("memory_pressure", message, "degraded", name, device.short_of_memory)
        )
    if device.quarantined:
        message = f"in quarantine: {', '.join(device.quarantined[:5])}"
        findings.append(finding("quarantine", message, "info", name))
    return findings


def _action_for(device: str, worker: WorkerView, snapshot: Snapshot) -> Action | None:
    now = snapshot.now
    if sentence := worker.sentence:
        waited = now - sentence.since
        verb: Literal["condemn", "kill", "abandon"] = (
            "abandon" if waited > _WEDGED_S else "kill" if waited > _STACK_GRACE_S else "condemn"
        )
        return Action(device, verb, sentence.cause, sentence.why)
    if worker.stopped_since is not None:
        if now - worker.stopped_since <= _STOPPED_S:
            return None
        return Action(device, "condemn", "stopped", "was stopped from outside")
    if (assignment := worker.assignment) is None:
        return None
    if worker.cancelled_at is not None and now - worker.cancelled_at > _CANCEL_GRACE_S:
        return Action(device, "condemn", "cancelled", "did not stop when its job was cancelled")

    allowed = assignment.memory_bytes
    if worker.grown_bytes > allowed or worker.grown_mapped_bytes > allowed + _UNTOUCHED_BYTES:
        return Action(device, "condemn", "runaway", f"took more than the {size(allowed)} allowed")
    free = snapshot.host_free_bytes
    if free is not None and free < _LAST_FREE_BYTES < worker.grown_bytes:
        return Action(device, "condemn", "pressure", "was stopped before memory ran out")

    announced = worker.announced
    started = max(announced.started, assignment.since)
    on_trial = announced.started >= assignment.since and announced.candidate not in (None, DEFAULT)
    deadline = assignment.candidate_timeout_s if on_trial else assignment.timeout_s
    if now - started > deadline:
        return Action(device, "condemn", "timeout", f"hung past its deadline of {deadline:.3g} s")
    if (clock := assignment.clock) and clock.is_overdue:
        why = f"was still busy at its job's deadline of {duration(clock.deadline_s)}"
        return Action(device, "condemn", "overdue", why)
    return None


def _worker_findings(action: Action, worker: WorkerView) -> list[Finding]:
    name, announced = action.device, worker.announced
    if action.verb == "abandon":
        return [
            finding("wedged", f"the {name} worker survives SIGKILL", "failing", name, action.why)
        ]
    if action.cause == "cancelled":
        return []
    doing = f" while running {announced.candidate}" if announced.candidate else ""
    message = f"the {name} worker {action.why}{doing}"
    return [finding(action.cause, message, "degraded", name, f"phase {announced.phase}")]


def _probe_findings(probe: ProbeView, now: float) -> list[Finding]:
    findings = [
        finding(alarm.kind, alarm.message, alarm.severity, alarm.device)
        for alarm in probe.sample.alarms
    ]
    if probe.reading_since is not None and (age := now - probe.reading_since) > STALE_S:
        message, evidence = f"{probe.name} readings are stale", f"a read has taken {age:.0f} s"
        devices: list[str | None] = [reading.name for reading in probe.sample.readings] or [None]
        findings += [finding("stale_sample", message, "degraded", on, evidence) for on in devices]
    return findings
