"""Accepting, following and cancelling jobs. A job is on disk before anyone is told of it."""

import asyncio
import contextlib
import functools
import time
from collections import deque
from collections.abc import AsyncGenerator, Iterable
from dataclasses import dataclass

import msgspec

from tuned import life
from tuned.daemon.queue.scheduler import Ticket
from tuned.daemon.service import Service
from tuned.daemon.store.journal import nap
from tuned.daemon.store.task import Purpose, Task
from tuned.errors import BadInput, Refused, StoreError
from tuned.protocol import Event, Job, Submission
from tuned.results import Result

STORED = "stored-"
"""Prefixes a result's key to make the id of a job that needed no work."""
_WINDOW = 64
_HEARTBEAT_S = 1


@dataclass(frozen=True)
class Caller:
    uid: int
    admin: bool
    pid: int = 0
    """As the daemon sees it, or 0 if it cannot."""

    def view(self, result: Result) -> Result:
        """Without what other users' programs have found."""
        return life.seen_by(result, self.uid)

    def view_job(self, job: Job) -> Job:
        return msgspec.structs.replace(job, result=self.view(job.result)) if job.result else job


async def tasks_of(service: Service, request: Submission, caller: Caller) -> list[Task]:
    device = (await service.find(request.device)).device
    pool = device.hardware.pool if request.device == "cuda" else None
    buckets = request.buckets or [None] * len(request.problems)
    if len(buckets) != len(request.problems):
        raise BadInput("give a bucket, or null, for each problem", "bad_request")
    tasks, purpose = [], Purpose.RETUNE if request.force else Purpose.REQUEST
    for problem, bucket in zip(request.problems, buckets, strict=True):
        if bucket and bucket not in device.buckets_of(problem):
            raise BadInput(
                f"programs on {device.name} do not put {problem} in the bucket that was given, "
                "and on AMD's GPUs they use none: tune the shapes by name",
                "bad_request",
            )
        how = (device.name, request.mode, bucket, request.priority, purpose)
        tasks.append(Task(problem, *how, owner=caller.uid, pool=pool))
    return tasks


def as_asked(result: Result, task: Task) -> Result:
    """A result may have been stored under another spelling of the problem. A bucket's keeps the
    problem that its times are for."""
    return result if task.bucket else msgspec.structs.replace(result, problem=task.problem)


def answers(service: Service, tasks: Iterable[Task]) -> list[Result | None]:
    """For each task, the stored result or the refusal that makes a job needless."""
    memory = functools.cache(lambda name: service.runners[name].device.hardware.memory())

    def answer(task: Task) -> Result | None:
        device = service.runners[task.device].device
        stored = None if task.purpose.ignores_stored else device.stored(task)
        if stored and life.state_of(stored) in life.RACED:
            return as_asked(stored, task)
        return device.refusal(task, memory(task.device))

    return [answer(task) for task in tasks]


def room_for(service: Service, caller: Caller) -> int:
    limits = service.config.daemon
    own_limit = limits.max_queue if caller.admin else limits.max_queue_per_user
    return service.scheduler.room(caller.uid, limits.max_queue, own_limit)


async def save(service: Service, tickets: list[Ticket], known: set[Ticket]) -> None:
    """Writes just-queued tickets. If that fails, those that were not `known` before fail too."""
    if not tickets:
        return
    # The write is queued before any runner can run, and so before the write that ends the job.
    saving = service.store.add_jobs({ticket.id: ticket.task for ticket in tickets})
    service.wake()
    try:
        await saving
    except StoreError as error:
        for ticket in set(tickets) - known:
            _end(service, ticket, ticket.task.unfinished("failed", str(error), error.code))
        raise
    for ticket in tickets:
        ticket.is_stored = True


async def submit(service: Service, tasks: list[Task], caller: Caller) -> list[Job]:
    """Queues all of the tasks or none. Their jobs go on whether or not anyone waits."""
    results = answers(service, tasks)
    needed = [task for task, result in zip(tasks, results, strict=True) if result is None]
    service.scheduler.check_room(needed, room_for(service, caller))
    known = set(service.scheduler.tickets)
    tickets = [service.scheduler.add(task, time.monotonic()) for task in needed]
    for ticket in tickets:
        ticket.detached = True
    await save(service, tickets, known)
    queued = iter(tickets)
    return [
        next(queued).job
        if result is None
        else Job(STORED + result.key if result.key else "", result.state, result.problem, result)
        for result in results
    ]


async def follow(
    service: Service, tasks: list[Task], caller: Caller
) -> AsyncGenerator[list[Event], None]:
    """Feeds the tasks to the queue as it has room, and yields what happens to them. When the
    caller goes, so does the work that was for them alone."""
    waiting = deque(enumerate(tasks))
    held: dict[int, Ticket] = {}
    events: list[Event] = []
    wake = asyncio.Event()

    def hear(message: str) -> None:
        events.append(Event(notice=message))
        wake.set()

    async def feed() -> None:
        window = [waiting.popleft() for _ in range(min(len(waiting), _WINDOW - len(held)))]
        results = answers(service, (task for _, task in window))
        known = set(service.scheduler.tickets) if None in results else set()
        new, later = [], []
        for (index, task), result in zip(window, results, strict=True):
            if result:
                events.append(Event(index, caller.view(result)))
            elif room_for(service, caller) or service.scheduler.sharing(task):
                held[index] = service.scheduler.add(task, time.monotonic())
                held[index].waiters.append(wake.set)
                new.append(held[index])
            else:
                later.append((index, task))
        waiting.extendleft(reversed(later))
        with contextlib.suppress(StoreError):  # each ticket carries the error
            await save(service, new, known)

    try:
        with service.journal.listening(lambda: wake.set() if service.stopping else None, hear):
            while (waiting or held) and not service.stopping:
                await feed()
                for index, ticket in list(held.items()):
                    if ticket.result:
                        result = as_asked(ticket.result, tasks[index])
                        events.append(Event(index, caller.view(result)))
                        del held[index]
                if events or not await nap(wake, _HEARTBEAT_S):
                    batch, events[:] = list(events), []
                    yield batch or [Event()]
        if waiting or held:
            yield [Event(stopping=True)]
    finally:
        for ticket in held.values():
            ticket.waiters.remove(wake.set)
        if not service.stopping:
            await cancel(service, [t for t in held.values() if not t.waiters and not t.detached])


async def look_up(service: Service, task: Task, caller: Caller) -> Result | None:
    """The stored result. Another machine's is verified first."""
    runner = service.runners[task.device]
    if runner.device.environment is None and service.store.environments():
        await runner.environment()
    stored = runner.device.stored(task)
    if stored and not life.is_usable(stored):
        async for _ in follow(service, [task], caller):
            pass
        stored = runner.device.stored(task)
    return caller.view(as_asked(stored, task)) if stored and life.is_usable(stored) else None


def _end(service: Service, ticket: Ticket, result: Result) -> bool:
    runner = next((each for each in service.runners.values() if each.ticket is ticket), None)
    if runner:
        return runner.cancel(ticket, result)
    return service.scheduler.move(ticket, "cancelled", result)


async def cancel(service: Service, tickets: list[Ticket]) -> None:
    ended = [
        ticket.job
        for ticket in tickets
        if _end(service, ticket, ticket.task.unfinished("failed", "it was cancelled", "cancelled"))
    ]
    if ended:
        service.wake()
        await service.store.finish_jobs(ended)


async def find(service: Service, job_id: str, wait_s: float = 0) -> Job:
    if ticket := service.scheduler.get(job_id):
        if wait_s > 0:
            done = asyncio.Event()
            ticket.waiters.append(done.set)
            try:
                await nap(done, wait_s)
            finally:
                ticket.waiters.remove(done.set)
        return ticket.job
    if job_id.startswith(STORED) and (result := service.store.result(job_id.removeprefix(STORED))):
        return Job(job_id, "done", result.problem, result)
    if job := service.store.finished_job(job_id):
        return job
    if ticket := service.scheduler.cancelled(job_id):
        return ticket.job
    raise Refused(f"there is no job {job_id!r}: submit the problem again", "not_found")
