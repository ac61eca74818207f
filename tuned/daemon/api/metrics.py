"""/metrics, for Prometheus. A value that is unknown is left out."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tuned.daemon.api.health import health_of
from tuned.daemon.api.jobs import Caller
from tuned.daemon.service import Service
from tuned.protocol import Activity, Reason

_DEVICE_GAUGES = {
    "memory_total": ("memory_total_bytes", "The device's memory."),
    "memory_free": ("memory_free_bytes", "The device's free memory."),
    "utilisation": ("utilisation_percent", "How busy the device is."),
    "temperature": ("temperature_celsius", "The device's temperature."),
    "ecc_errors": ("ecc_errors", "Uncorrected ECC errors."),
}


def _family(name: str, text: str, label: str, values: Mapping[str, float | None]) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"gemm_tuned_{name}", text, labels=[label])
    for key, value in values.items():
        if value is not None:
            family.add_metric([key], value)
    return family


def _programs(activity: Activity) -> Iterator[Metric]:
    bypassed = {str(reason): activity.bypassed.get(reason, 0) for reason in get_args(Reason)}
    calls = {"tuned": activity.tuned_calls, "default": sum(bypassed.values())}
    yield _family("program_calls_total", "Calls that reached the hook.", "kernel", calls)
    yield _family("program_bypasses_total", "Calls that ran the default.", "reason", bypassed)
    yield CounterMetricFamily(
        "gemm_tuned_program_saved_seconds",
        "The least that programs have saved, where that was measured.",
        activity.saved_s,
    )


class _Collector(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        # As an administrator sees it. Only counts are taken from that.
        service, health = self._service, health_of(self._service, Caller(0, admin=True))
        statuses = {name: int(name == health.status) for name in ("ok", "degraded", "failing")}
        yield _family("status", "1 for the daemon's status.", "status", statuses)
        kinds = Counter(finding.kind for finding in health.findings)
        yield _family("findings", "Findings that hold now.", "kind", kinds)
        queue = {"queued": health.queue.queued, "running": health.queue.running}
        yield _family("queue_jobs", "Unfinished jobs.", "state", queue)
        ended = {str(state): count for state, count in service.scheduler.ended.items()}
        yield _family("jobs_total", "Jobs that have ended.", "state", {"done": 0} | ended)
        yield _family("faults_total", "Faults since the start.", "kind", service.journal.counts)
        paused = health.programs.paused
        attached = {"false": health.programs.attached - paused, "true": paused}
        yield _family("programs", "Attached programs.", "paused", attached)
        yield from _programs(service.activity)
        memory = {f"worker {worker.device}": worker.memory_bytes for worker in health.workers}
        memory["daemon"] = health.daemon.memory_bytes
        yield _family("process_memory_bytes", "Resident memory.", "process", memory)
        for field, (name, text) in _DEVICE_GAUGES.items():
            values = {device.name: getattr(device, field) for device in health.devices}
            yield _family(f"device_{name}", text, "device", values)


def metrics_of(service: Service) -> bytes:
    return generate_latest(_Collector(service))
