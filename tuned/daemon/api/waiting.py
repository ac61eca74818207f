"""Having all queued work done now, instead of when a device is idle.

That is every unfinished job, and every stored result that is still to be verified or raced. A
result is measured once in one wait: on a device that stays busy, it stays provisional, and later
waits leave it alone.
"""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import AsyncGenerator

import msgspec

from tuned.daemon.api import jobs
from tuned.daemon.queue.runner import Runner
from tuned.daemon.queue.scheduler import Ticket
from tuned.daemon.service import Service
from tuned.daemon.store.task import Task
from tuned.errors import Refused
from tuned.protocol import Progress
from tuned.results import Environment, Mode

_PERIOD_S = 0.2
_WINDOW = 64
"""Stored results join the queue only while it is shorter than this."""


async def follow_all(service: Service, caller: jobs.Caller) -> AsyncGenerator[list[Progress], None]:
    work = _Work(service, caller)
    meeting = asyncio.ensure_future(_meet_devices(service))
    meeting.add_done_callback(lambda done: done.cancelled() or done.exception())
    try:
        await asyncio.sleep(0)  # most often there is none to meet
        while not service.stopping:
            has_met = meeting.done()
            if has_met:
                meeting.result()
            progress = await work.step()
            progress.finished = has_met and not progress.left
            yield [
                progress if has_met else msgspec.structs.replace(progress, waiting_for="a worker")
            ]
            if progress.finished:
                return
            await asyncio.sleep(_PERIOD_S)
        yield [Progress(stopping=True)]
    finally:
        meeting.cancel()


async def _meet_devices(service: Service) -> None:
    """Whose a stored result is can be told only once a worker has said what its device is."""
    for environment in service.store.environments().values():
        known = (runner.device.environment for runner in service.runners.values())
        if environment not in known and service.store.keys_to_revisit(environment):
            with contextlib.suppress(Refused):  # it is another machine's GPU
                device = "cuda" if environment.validators else "cpu"
                await (await service.find(device, model=environment.device)).environment()


class _Work:
    def __init__(self, service: Service, caller: jobs.Caller) -> None:
        self._service, self._caller = service, caller
        self._progress = Progress()
        self._watched: dict[Ticket, bool] = {}
        """Each with whether it ran as someone's request, and not beside a program."""
        self._backlog: deque[tuple[Runner, str]] = deque()
        self._tried: set[str | None] = set()

    async def step(self) -> Progress:
        self._count_finished()
        hurried = self._hurry()  # then what a runner was waiting for no longer holds
        await self._queue_revisits()
        # What has ended meanwhile is counted next time, and may leave a result to revisit.
        left = len(self._watched.keys() | self._service.scheduler.tickets) + len(self._backlog)
        reasons = (runner.waiting_for for runner in self._service.runners.values())
        waiting_for = next(filter(None, reasons), None) if left and not hurried else None
        return msgspec.structs.replace(self._progress, left=left, waiting_for=waiting_for)

    def _count_finished(self) -> None:
        for ticket, in_full in list(self._watched.items()):
            if (result := ticket.result) is None:
                continue
            del self._watched[ticket]
            if result.state != "done":
                self._progress.failed += ticket.state != "cancelled"
                continue
            if in_full and not result.cached and not result.is_unraced:
                self._tried.add(result.key)
                self._progress.provisional += result.provisional
            self._progress.done += 1

    def _hurry(self) -> bool:
        scheduler, hurried = self._service.scheduler, False
        for ticket in list(scheduler.tickets):
            if ticket.task.background and ticket.state == "queued":
                urgent = msgspec.structs.replace(ticket.task, background=False)
                scheduler.add(urgent, time.monotonic())
                hurried = True
            self._watched.setdefault(ticket, not ticket.task.background)
        if hurried:
            self._service.wake()
        return hurried

    async def _list_revisits(self) -> None:
        runners: dict[Environment, Runner] = {}
        for runner in self._service.runners.values():
            if environment := runner.device.environment:
                runners.setdefault(environment, runner)
        for environment, runner in runners.items():
            keys = set(listed := self._service.store.keys_to_revisit(environment)) - self._tried
            in_vain = await runner.revisits.in_vain(keys)
            self._tried |= in_vain
            self._progress.done += len(in_vain)
            self._progress.provisional += len(in_vain)
            self._backlog.extend((runner, key) for key in listed if key not in self._tried)

    async def _queue_revisits(self) -> None:
        service, scheduler = self._service, self._service.scheduler
        if not self._backlog and (not scheduler.tickets or not self._tried):
            await self._list_revisits()
        known, new = set(scheduler.tickets), []
        while (
            self._backlog
            and len(scheduler.tickets) < _WINDOW
            and jobs.room_for(service, self._caller)
        ):
            runner, key = self._backlog.popleft()
            stored = None if key in self._tried else service.store.result(key)
            if not stored or not (stored.unverified or stored.provisional or stored.is_unraced):
                continue
            device = runner.device
            task = Task(stored.problem, device.name, stored.mode or Mode(), stored.bucket)
            task.force, task.pool = not stored.unverified, device.hardware.pool
            task.owner = self._caller.uid
            if scheduler.sharing(task) in known:
                continue  # if that job leaves it to be revisited, it is listed again
            self._tried.add(key)
            if device.refusal(task, device.hardware.memory()):
                self._progress.failed += 1
                continue
            new.append(scheduler.add(task, time.monotonic()))
            new[-1].detached = self._watched[new[-1]] = True
        await jobs.save(service, new, known)
