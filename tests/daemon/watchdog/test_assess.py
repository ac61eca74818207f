"""The watchdog's judgement, on made-up snapshots."""

from dataclasses import replace

import pytest
from msgspec.structs import replace as changed

from tuned.daemon.devices.probe import Sample
from tuned.daemon.watchdog.assess import (
    DeviceView,
    ProbeView,
    Snapshot,
    WorkerView,
    assess,
    status_of,
)
from tuned.daemon.workers.clock import JobClock
from tuned.daemon.workers.marker import Announcement
from tuned.daemon.workers.process import Assignment, Sentence
from tuned.daemon.workers.supervisor import backoff_s, leak_between
from tuned.orders import Usage
from tuned.protocol import Fault, Reading

GIB = 2**30
WORKER = WorkerView(Announcement(100, "verify", "x", 1), Assignment(99, "p", 10, 30, GIB))


def judge(now, worker=None, **more):
    fields = {"loop_beat": now, "devices": [DeviceView("cpu", worker)]} | more
    findings, actions = assess(Snapshot(now, now, **fields))
    return [f.kind for f in findings], [(a.verb, a.cause) for a in actions], status_of(findings)


@pytest.mark.parametrize(
    ("now", "change", "cause"),
    [
        (109.9, {}, None),
        (110.1, {}, "timeout"),
        (129, {"announced": Announcement(100, "time", "default", 0)}, None),
        (131, {"announced": Announcement(100, "operands", None, 0)}, "timeout"),
        (120, {"announced": Announcement(5, "time", "from the last job", 0)}, None),
        (1e6, {"assignment": None}, None),
        (101, {"assignment": Assignment(99, "p", 10, 30, GIB, JobClock(0, 60, 59))}, None),
        (101, {"assignment": Assignment(99, "p", 10, 30, GIB, JobClock(0, 60, 61))}, "overdue"),
        (101, {"grown_bytes": GIB + 1}, "runaway"),
        (101, {"grown_mapped_bytes": 10 * GIB}, "runaway"),
        (200, {"stopped_since": 199.5}, None),
        (200, {"stopped_since": 198, "assignment": None}, "stopped"),
    ],
)
def test_when_a_worker_is_condemned(now, change, cause):
    kinds, actions, _ = judge(now, replace(WORKER, **change))
    assert (kinds, actions) == (([cause], [("condemn", cause)]) if cause else ([], []))


def test_a_worker_is_stopped_before_the_host_runs_out():
    worker = replace(WORKER, grown_bytes=GIB // 2)
    assert judge(101, worker, host_free_bytes=2**20)[1] == [("condemn", "pressure")]


def test_a_sentence_goes_from_a_stack_to_sigkill_to_wedged():
    worker = replace(WORKER, sentence=Sentence("timeout", "hung", 110))
    assert [judge(now, worker)[1][0][0] for now in (110.1, 110.5, 116)] == [
        "condemn",
        "kill",
        "abandon",
    ]
    assert judge(116, worker)[::2] == (["wedged"], "failing")


def test_a_faults_finding_clears():
    faults = (Fault(time=100, kind="crash", message="m", device="cpu"),)
    assert judge(101, faults=faults)[::2] == (["crash"], "degraded")
    assert judge(140, faults=faults)[::2] == ([], "ok")


def test_a_stale_sample_and_a_silent_event_loop():
    probe = ProbeView("NVIDIA", Sample([Reading(name="nvidia:0")]), reading_since=100)
    assert judge(105, probes=[probe])[0] == []
    assert judge(111, probes=[probe])[0] == ["stale_sample"]
    assert judge(111, loop_beat=100)[::2] == (["loop_stalled"], "failing")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"memory_bytes": GIB + 1000, "device_bytes": None, "threads": 20}, None),
        ({"native_bytes": 4096}, "tuner's own"),
        ({"memory_bytes": 3 * GIB}, "host memory"),
        ({"device_bytes": 3 * GIB}, "device memory"),
        ({"descriptors": 100}, "descriptors"),
        ({"threads": 100}, "threads"),
    ],
)
def test_what_a_worker_may_keep_between_jobs(change, words):
    warm = Usage(0, GIB, GIB, 10, 4)
    leak = leak_between(warm, changed(warm, **change), GIB, threads=2)
    assert words in leak if words else leak is None


def test_restarts_back_off_to_a_cap():
    delays = [backoff_s(deaths) for deaths in (0, 1, 2, 4, 10, 20, 5000)]
    assert delays == sorted(delays) and delays[1] == 0 and delays[-2:] == [30, 30]
