"""A device's loop. It takes a snapshot, asks the policy, and carries the decision out."""

import asyncio
import contextlib
import time
from collections.abc import Collection
from dataclasses import replace
from typing import Final

import structlog

from tuned import life
from tuned.daemon.queue import policy, revisits
from tuned.daemon.queue.policy import GiveUp, Look, Queued, Revisit, Run, Snapshot, Stored, Wait
from tuned.daemon.queue.scheduler import Scheduler, Ticket
from tuned.daemon.queue.suspects import Suspects
from tuned.daemon.store.journal import nap
from tuned.daemon.store.task import Purpose
from tuned.daemon.workers.attempt import Attempt
from tuned.daemon.workers.clock import JobClock
from tuned.daemon.workers.device import Device
from tuned.errors import Refused, StoreError, TunedError
from tuned.orders import Method
from tuned.protocol import RETRY_FAILED_S, Job
from tuned.results import Environment, Mode, Result, largest_of
from tuned.units import size

log = structlog.get_logger()

_KEPT_FAILURES = 4096
_DEATHS_TO_GIVE_UP = 3


class Runner:
    def __init__(self, device: Device, scheduler: Scheduler, runners: "Collection[Runner]") -> None:
        self.device = device
        self.ticket: Ticket | None = None
        self.clock: JobClock | None = None
        """Of that ticket."""
        self.revisits = revisits.Revisits(device)
        self.suspects = Suspects(device)
        self.waiting_for: str | None = None
        self.short_of_memory: str | None = None
        self.failures: dict[str, float] = {}
        """By a task's identity, until when programs' reports of it are turned away."""
        self.wake = asyncio.Event()
        self._scheduler = scheduler
        self._runners = runners
        self._asked: list[asyncio.Future[Environment]] = []
        self._state = Snapshot(now=(now := time.monotonic()), device=device.policy, last_job=now)
        self._revisit: Ticket | None = None
        self._deaths = 0

    def environment(self) -> "asyncio.Future[Environment]":
        """Starts a worker to ask, if none has ever run here."""
        answer = asyncio.get_running_loop().create_future()
        answer.add_done_callback(lambda done: done.cancelled() or done.exception())
        if known := self.device.environment:
            answer.set_result(known)
        else:
            self._asked.append(answer)
            self.wake.set()
        return answer

    def hear_from_program(self, has_just_begun: bool, saved_s: float) -> None:
        self._state = policy.after_report(self._state, time.monotonic(), has_just_begun, saved_s)
        if has_just_begun and (ticket := self._revisit) and ticket.task.purpose is Purpose.REVISIT:
            self.cancel(ticket, ticket.task.unfinished("failed", "it made way", "cancelled"))

    def cancel(self, ticket: Ticket, result: Result) -> bool:
        """False if it has ended already."""
        if not self._scheduler.move(ticket, "cancelled", result):
            return False
        if self.ticket is ticket and (worker := self.device.supervisor.worker) and worker.ready:
            worker.cancel()
        return True

    async def run(self) -> None:
        """May be called again after it has raised."""
        while True:
            try:
                pause = await self._step()
                self._deaths = 0
            except Exception as error:
                await self._release_waiters(error)
                if not isinstance(error, TunedError):
                    raise
                log.error("step failed", device=self.device.name, error=str(error))
                pause = 5
            if pause == 0:
                await asyncio.sleep(0)  # a step need not have waited for anything
            else:
                await nap(self.wake, pause)

    async def _release_waiters(self, error: Exception) -> None:
        """Nobody is left waiting on a step that broke, or on a loop that keeps breaking."""
        self._deaths += 1
        message = f"the queue of {self.device.name} broke ({error!r}): see `gemm-tuned health`"
        failure = error if isinstance(error, TunedError) else TunedError(message, "internal")
        tickets, self.ticket = [self.ticket] if self.ticket else [], None
        if self._deaths >= _DEATHS_TO_GIVE_UP:
            tickets += self._scheduler.waiting([self.device.name])
            self._tell_askers(failure)
        for ticket in tickets:
            await self._finish(ticket, ticket.task.unfinished("failed", str(failure), failure.code))

    async def _step(self) -> float | None:
        """Does what there is to do, and says how long to wait before looking again."""
        self.wake.clear()
        await self.device.supervisor.notice_idle_death()
        if self._asked:
            await self._answer()
        if not self.is_sound():
            self._hand_over()
        condition = self.device.hardware.condition()
        if condition.trouble:
            return await self._step_aside(condition.trouble)
        if await self.suspects.try_next():
            self._state = policy.after_job(self._state, time.monotonic(), None)
            return 0
        decision = self._decide(idle=None)
        if isinstance(decision, Look):
            decision = self._decide(await self._is_idle(decision.subject))
        match decision:
            case Run():
                await self._run_ticket(decision)
            case Revisit(key):
                await self._run_revisit(key)
            case GiveUp(job_id) if ticket := self._scheduler.get(job_id):
                error = f"memory stayed short: {self.short_of_memory}. Free some, and try again"
                await self._finish(ticket, ticket.task.unfinished("failed", error, "no_memory"))
            case Wait(seconds, waiting_for, why):
                self.waiting_for = waiting_for and (condition.unknown or waiting_for)
                if why:
                    await self.device.supervisor.retire(why)
                return seconds
        return 0

    def _decide(self, idle: bool | None) -> policy.Decision:
        device, spare = self.device, self.device.spare_bytes()
        own = [self._queued(ticket) for ticket in self._scheduler.waiting([device.name])]
        seen = replace(
            self._state,
            device=device.policy,
            config=device.config,
            own=own,
            pooled=[] if own else [self._queued(ticket) for ticket in self._pooled()],
            is_sound=self.is_sound(),
            is_free=device.hardware.condition().is_free,
            stored=[] if own else self._stored(spare),
            spare_bytes=spare,
            idle=idle,
        )
        seen = self._state = policy.advanced(seen, time.monotonic())
        self.short_of_memory = None
        if starved := policy.short_of_memory(seen):
            self.short_of_memory = (
                f"the next job needs {size(starved.bytes)}, and {device.name} has "
                f"{size(max(spare or 0, 0))} free beyond the reserve"
            )
        return policy.decide(seen)

    def _queued(self, ticket: Ticket) -> Queued:
        task = ticket.task
        if ticket.needs is None:
            cost, largest = self.device.policy.verifying, largest_of(task.problem, task.bucket)
            ticket.needs = self.device.hardware.task_bytes(task), cost and cost.seconds(largest)
        needed, verify_s = ticket.needs
        is_judged = task.purpose is Purpose.TRIAL and self.device.config.tuning.trials
        facts = ticket.is_background, ticket.queued_at, task.cost_s, verify_s if is_judged else None
        return Queued(ticket.id, needed, *facts, task.gain_s)

    def _stored(self, spare: int | None) -> list[Stored]:
        """Up to the first that can run: reading all at every step would cost a program time."""
        stored, now = [], time.monotonic()
        for result in self.device.to_revisit():
            needed = self.device.hardware.task_bytes(self.device.revisit_of(result))
            key, due = result.key or "", self.revisits.not_before(result.key or "")
            stored.append(Stored(key, needed, life.state_of(result), due))
            if (spare is None or needed <= spare) and due <= now:
                break
        return stored

    def _pooled(self) -> list[Ticket]:
        pool = self.device.hardware.pool
        return self._scheduler.waiting([pool]) if pool else []

    async def _is_idle(self, subject: Queued | Stored) -> bool:
        if isinstance(subject, Stored):
            result = self.device.store.result(subject.key)
            return await self.device.hardware.is_idle((result and result.mode) or Mode())
        ticket = self._scheduler.get(subject.id)
        return await self.device.hardware.is_idle(ticket.task.mode if ticket else Mode())

    def is_sound(self) -> bool:
        return not (self.device.hardware.condition().trouble or self.device.supervisor.is_down)

    def _hand_over(self) -> None:
        """Gives the tickets that its pool can take to a sound device of that pool."""
        pool = self.device.hardware.pool
        peers = (r for r in self._runners if pool and r.device.hardware.pool == pool)
        if peer := next((each for each in peers if each.is_sound()), None):
            for ticket in self._pooled():
                if ticket.task.device == self.device.name:
                    ticket.task.device = peer.device.name
                    peer.wake.set()

    async def _step_aside(self, trouble: str) -> float:
        """A failing device runs nothing."""
        for ticket in self._scheduler.waiting([self.device.name])[:1]:
            error = f"{self.device.name} is failing: {trouble}. See `gemm-tuned health`"
            await self._finish(ticket, ticket.task.unfinished("failed", error, "device_failing"))
            return 0
        await self.device.supervisor.retire("its device is failing")
        return 2

    async def _answer(self) -> None:
        try:
            self._tell_askers(await self.device.learn_environment())
        except TunedError as error:
            self._tell_askers(error)
        self._state = replace(self._state, last_job=time.monotonic())

    def _tell_askers(self, outcome: Environment | TunedError) -> None:
        asked, self._asked = self._asked, []
        for answer in (answer for answer in asked if not answer.done()):
            if isinstance(outcome, TunedError):
                answer.set_exception(outcome)
            else:
                answer.set_result(outcome)

    async def _run_ticket(self, run: Run) -> None:
        ticket = self._scheduler.get(run.id)
        assert ticket is not None
        job = self._queued(ticket)
        result = await self._run(ticket, run.method)
        was_busy = not life.is_final(result)
        self._state = policy.charged(self._state, run, job, result.tuning_s or 0, was_busy)

    async def _run_revisit(self, key: str) -> None:
        if (stored := self.device.store.result(key)) is None:
            return
        task = self.device.revisit_of(stored)
        if self._scheduler.sharing(task):  # another device of the pool has it
            await nap(self.wake, 0.2)
            return
        ticket = self._revisit = self._scheduler.add(task, time.monotonic())
        ticket.detached = True
        result = await self._run(ticket, "race")
        self._revisit = None
        if ticket.state == "cancelled":
            await self.device.store.finish_jobs([ticket.job])
        elif result.state != "done" and result.error_code in revisits.PASSING:
            self.revisits.postpone(key, time.monotonic())
        elif result.state != "done" or result.key != key:
            await self.device.store.stop_revisiting(key)
        else:
            self._state = replace(self._state, was_quiet=life.is_final(result))

    async def _run(self, ticket: Ticket, method: Method) -> Result:
        self.ticket, self.waiting_for = ticket, None
        clock = self.clock = JobClock(time.monotonic(), self.device.deadline_s(ticket.task))
        self._scheduler.move(ticket, "running")
        self.device.journal.note("job started", job=ticket.id, problem=str(ticket.task.problem))
        environment = None
        try:
            result, environment = await self._attempt(ticket, method, clock)
        except TunedError as error:
            state: Final = "refused" if isinstance(error, Refused) else "failed"
            result = ticket.task.unfinished(state, str(error), error.code)
        except Exception as error:
            log.exception("job broke", job=ticket.id)
            await self.device.supervisor.retire("its job broke")
            message = f"a bug in gemm-tuned ({error!r}): please report it, with the daemon's log"
            result = ticket.task.unfinished("failed", message, "internal")
        await self._finish(ticket, result, environment)
        measured = life.state_of(result) if result.state == "done" and not result.cached else None
        self.ticket, self._state = None, policy.after_job(self._state, time.monotonic(), measured)
        return result

    async def _attempt(
        self, ticket: Ticket, method: Method, clock: JobClock
    ) -> tuple[Result, Environment | None]:
        task = ticket.task
        attempt = Attempt(self.device, task, method, clock, lambda: ticket.state == "cancelled")
        result, environment = await attempt.run()
        if method == "race":
            self.revisits.note_race(result)
        elif life.state_of(result) in life.UNRACED and not ticket.is_background:  # asked meanwhile
            return await self._attempt(ticket, "race", clock)
        return result, environment

    async def _finish(
        self, ticket: Ticket, result: Result, environment: Environment | None = None
    ) -> None:
        if ticket.state not in ("queued", "running"):
            return
        store, problem = self.device.store, ticket.task.problem
        try:
            job = Job(ticket.id, result.state, problem, result)
            await store.finish_jobs([job], environment)
            result = job.result or result
        except StoreError as error:  # a result that is not on disk is not acknowledged
            result = ticket.task.unfinished("failed", str(error), error.code)
            with contextlib.suppress(StoreError):
                await store.finish_jobs([Job(ticket.id, "failed", problem, result)])
        if result.state != "done":
            self.failures[ticket.task.identity] = time.monotonic() + RETRY_FAILED_S
            if len(self.failures) > _KEPT_FAILURES:
                del self.failures[next(iter(self.failures))]
        self._scheduler.move(ticket, result.state, result)
        won = {"winner": result.winner, "speedup": result.speedup}
        outcome = {"error": result.error} if result.error else won
        self.device.journal.note(f"job {result.state}", job=ticket.id, **outcome)
        self.device.journal.changed()
