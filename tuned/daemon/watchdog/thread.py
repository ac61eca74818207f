"""The watchdog thread: it takes a snapshot, has it assessed, and acts on the workers.

It makes no vendor call and touches no disk, so nothing that it watches can hold it up.
"""

import asyncio
import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec
import psutil
import structlog

from tuned.daemon.devices.probe import Probe
from tuned.daemon.fresh_start import Limit
from tuned.daemon.queue.runner import Runner
from tuned.daemon.store.journal import Journal
from tuned.daemon.watchdog.assess import Action, DeviceView, ProbeView, Snapshot, WorkerView, assess
from tuned.daemon.watchdog.contention import Contention
from tuned.daemon.workers.process import Assignment, Worker
from tuned.machine import host
from tuned.protocol import Finding, History, MemorySample

log = structlog.get_logger()

_BUSY_TICK_S = 0.05
_IDLE_TICK_S = 1


@dataclass
class _Watched:
    worker: Worker
    process: psutil.Process
    contention: Contention
    seen_at: float
    assignment: Assignment | None = None
    before: tuple[int, int] = (0, 0)
    memory_bytes: int | None = None
    stopped_since: float | None = None
    status_read: float = 0


class Watchdog:
    def __init__(
        self,
        runners: Callable[[], list[Runner]],
        probes: list[Probe],
        journal: Journal,
        troubles: Callable[[], dict[str, str]],
    ) -> None:
        self.findings: list[Finding] = []
        self.beat = self.loop_beat = time.monotonic()
        self.daemon_bytes: int | None = None
        self.on_change: list[Callable[[], object]] = []
        """Called on the event loop when a finding comes or goes."""
        self.limits: Sequence[Limit] = ()
        """Those that the daemon has inherited, and could not lift."""
        self._runners, self._probes, self._journal = runners, probes, journal
        self._troubles = troubles
        self._loop = asyncio.get_running_loop()
        self._watched: dict[str, _Watched] = {}
        self._seconds: deque[MemorySample] = deque(maxlen=300)
        self._minutes: deque[MemorySample] = deque(maxlen=1440)
        self._process = psutil.Process()
        self._wake = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="watchdog", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def poke(self) -> None:
        self._wake.set()

    def stop(self) -> None:
        self._stopping = True
        self.poke()
        self._thread.join(2)

    def history(self) -> History:
        return History(list(self._seconds), list(self._minutes))

    def worker_bytes(self, device: str) -> int | None:
        watched = self._watched.get(device)
        return watched.memory_bytes if watched else None

    def _run(self) -> None:
        while not self._stopping:
            self._wake.clear()
            busy = True
            try:
                busy = self._tick()
            except Exception:  # no heartbeat either, so the event loop reports it
                log.exception("the watchdog broke")
                time.sleep(_IDLE_TICK_S)
            self._wake.wait(_BUSY_TICK_S if busy else _IDLE_TICK_S)

    def _tick(self) -> bool:
        now = time.monotonic()
        if now - self.beat > 3 * _IDLE_TICK_S:  # the whole process was stopped, not the loop alone
            self.loop_beat = now
        devices = [self._view(runner, now) for runner in self._runners()]
        workers = [device.worker for device in devices if device.worker]
        growing = any(worker.grown_bytes > 2**26 for worker in workers)
        snapshot = Snapshot(
            now=now,
            wall=time.time(),
            loop_beat=self.loop_beat,
            host_free_bytes=host.memory()[1] if growing else None,
            devices=devices,
            probes=[ProbeView(p.name, p.sample, p.reading_since) for p in self._probes],
            faults=self._journal.recent,
            troubles=self._troubles(),
            limits=self.limits,
        )
        findings, actions = assess(snapshot)
        self._publish(findings, snapshot.wall)
        for action in actions:
            self._act(action)
        self._keep_history(snapshot.wall)
        self.beat = now
        return any(w.assignment or w.sentence or w.stopped_since for w in workers)

    def _view(self, runner: Runner, now: float) -> DeviceView:
        device, supervisor = runner.device, runner.device.supervisor
        worker, view = supervisor.worker, None
        if worker and worker.alive:
            with contextlib.suppress(psutil.Error):  # it has just ended
                view = self._worker_view(worker, now)
        else:
            self._watched.pop(device.name, None)
        return DeviceView(
            device.name,
            view,
            supervisor.deaths,
            supervisor.broken,
            runner.short_of_memory,
            device.quarantined,
        )

    def _worker_view(self, worker: Worker, now: float) -> WorkerView:
        watched = self._watched.get(worker.device)
        if watched is None or watched.worker is not worker:
            watched = _Watched(worker, psutil.Process(worker.pid), Contention(worker.pid, now), now)
            self._watched[worker.device] = watched
        assignment, memory = worker.assignment, watched.process.memory_info()
        announced, clock = worker.marker.read(), assignment and assignment.clock
        watched.memory_bytes = memory.rss
        if assignment is not watched.assignment or assignment is None:
            watched.assignment, watched.before = assignment, (memory.rss, memory.data)
            if clock:
                clock.drop_step()
        elif clock and not (watched.stopped_since or worker.sentence):
            clock.advance(now - watched.seen_at, watched.contention.share(now), announced.started)
        watched.seen_at = now
        if now - watched.status_read > 0.2:
            stopped = watched.process.status() == psutil.STATUS_STOPPED
            watched.stopped_since = (watched.stopped_since or now) if stopped else None
            watched.status_read = now
        return WorkerView(
            announced=announced,
            assignment=assignment,
            sentence=worker.sentence,
            cancelled_at=worker.cancelled_at,
            stopped_since=watched.stopped_since,
            grown_bytes=memory.rss - watched.before[0],
            grown_mapped_bytes=memory.data - watched.before[1],
        )

    def _act(self, action: Action) -> None:
        worker = self._watched[action.device].worker
        if action.verb == "condemn":
            worker.condemn(action.cause, action.why)
        elif action.verb == "kill":
            worker.kill()
        else:
            worker.abandon()

    def _publish(self, findings: list[Finding], wall: float) -> None:
        since = {(old.kind, old.device): old.since for old in self.findings}
        dated = [
            msgspec.structs.replace(new, since=since.get((new.kind, new.device), wall))
            for new in findings
        ]
        before, after = ({(f.kind, f.message) for f in some} for some in (self.findings, dated))
        self.findings = dated
        if before != after:
            for kind, message in after - before:
                log.warning("finding", kind=kind, message=message)
            self._loop.call_soon_threadsafe(lambda: [tell() for tell in list(self.on_change)])

    def _keep_history(self, wall: float) -> None:
        if self._seconds and 0 <= wall - self._seconds[-1].time < 0.9:
            return
        self.daemon_bytes = self._process.memory_info().rss
        used = {
            reading.name: reading.memory_total - reading.memory_free
            for probe in self._probes
            for reading in probe.sample.readings
            if reading.memory_total is not None and reading.memory_free is not None
        }
        workers = sum(watched.memory_bytes or 0 for watched in self._watched.values())
        self._seconds.append(
            MemorySample(wall, used | {"daemon": self.daemon_bytes, "workers": workers})
        )
        if not self._minutes or abs(wall - self._minutes[-1].time) >= 60:
            self._minutes.append(self._seconds[-1])
