"""A device's loop. It takes a snapshot, asks the policy, and carries the decision out."""

import asyncio
import contextlib
import time
from collections.abc import Collection
from dataclasses import replace

import structlog

from tuned.daemon.queue import policy, revisits
from tuned.daemon.queue.policy import GiveUp, Look, Queued, Revisit, Run, Snapshot, Stored, Wait
from tuned.daemon.queue.scheduler import Scheduler, Ticket
from tuned.daemon.store.journal import nap
from tuned.daemon.store.task import Task
from tuned.daemon.workers.attempt import Attempt
from tuned.daemon.workers.clock import JobClock
from tuned.daemon.workers.device import Device
from tuned.errors import Refused, StoreError, TunedError
from tuned.orders import Method
from tuned.protocol import RETRY_FAILED_S, Job
from tuned.results import Environment, Mode, Result
from tuned.units import size

log = structlog.get_logger()

_KEPT_FAILURES = 4096
_DEATHS_TO_GIVE_UP = 3
_LONGEST_TRUST_S = 20
"""A GPU whose readings show our own last job is taken to be as it was before, for this long."""


class Runner:
    def __init__(self, device: Device, scheduler: Scheduler, runners: "Collection[Runner]") -> None:
        self.device = device
        self.ticket: Ticket | None = None
        self.clock: JobClock | None = None
        """Of that ticket."""
        self.revisits = revisits.Revisits(device)
        self.waiting_for: str | None = None
        self.short_of_memory: str | None = None
        self.failures: dict[str, float] = {}
        """By a task's identity, until when programs' reports of it are turned away."""
        self.wake = asyncio.Event()
        self._scheduler = scheduler
        self._runners = runners
        self._quiet_until = self._seen_quiet = 0.0
        self._asked: list[asyncio.Future[Environment]] = []
        self._state = Snapshot(
            now=time.monotonic(), last_job=time.monotonic(), credit_s=policy.HEAD_START_S
        )
        """What is carried from one snapshot to the next."""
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
        state = self._state
        credit_s = policy.credit_after(state.credit_s, saved_s=saved_s)
        self._state = replace(state, credit_s=credit_s, has_paid=state.has_paid or saved_s > 0)
        if has_just_begun:
            self._state = replace(self._state, program_began=time.monotonic(), has_paid=False)
            if (ticket := self._revisit) and ticket.task.background and ticket.task.force:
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
        if trouble := self.device.hardware.trouble():
            return await self._step_aside(trouble)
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
                self.waiting_for = waiting_for and (self.device.hardware.unknown() or waiting_for)
                if why:
                    await self.device.supervisor.retire(why)
                return seconds
        return 0

    def _decide(self, idle: bool | None) -> policy.Decision:
        seen = self._snapshot(idle)
        starved, since = policy.short_of_memory(seen), None
        self.short_of_memory = None
        if starved:
            since = seen.short_since or seen.now
            self.short_of_memory = (
                f"the next job needs {size(starved.bytes)}, and {self.device.name} has "
                f"{size(max(seen.spare_bytes or 0, 0))} free beyond the reserve"
            )
        self._state = replace(seen, short_since=since)
        return policy.decide(seen)

    def _snapshot(self, idle: bool | None) -> Snapshot:
        device, hardware, config = self.device, self.device.hardware, self.device.config
        now, state, spare = time.monotonic(), self._state, device.spare_bytes()
        own = [self._queued(ticket) for ticket in self._scheduler.waiting([device.name])]
        return replace(
            state,
            now=now,
            own=own,
            pooled=[] if own else [self._queued(ticket) for ticket in self._pooled()],
            may_help=self.is_sound() and (hardware.is_free() or self._is_still_quiet()),
            stored=[] if own else self._stored(spare),
            spare_bytes=spare,
            idle=idle,
            credit_s=policy.credit_after(state.credit_s, now - state.now),
            patience_s=hardware.patience_s(config),
            beside=hardware.beside_a_program,
            beside_bytes=hardware.bytes_beside_a_program(),
            memory_wait_s=config.memory.wait_s,
            worker_idle_s=config.daemon.worker_idle_s,
            is_programs_own=hardware.has_own_memory,
        )

    def _queued(self, ticket: Ticket) -> Queued:
        task, hardware = ticket.task, self.device.hardware
        if ticket.needs is None:
            ticket.needs = hardware.task_bytes(task), hardware.verify_s(task)
        needed, verify_s = ticket.needs
        is_judged = task.may_try and self.device.config.tuning.trials
        facts = task.background, ticket.queued_at, task.cost_s, verify_s if is_judged else None
        return Queued(ticket.id, needed, *facts)

    def _stored(self, spare: int | None) -> list[Stored]:
        """Up to the first that can run: reading all at every step would cost a program time."""
        stored, now = [], time.monotonic()
        for result in self.device.to_revisit():
            needed = self.device.hardware.task_bytes(self._task_for(result))
            key, due = result.key or "", self.revisits.not_before(result.key or "")
            stored.append(Stored(key, needed, result.unverified, result.is_unraced, due))
            if (spare is None or needed <= spare) and due <= now:
                break
        return stored

    def _pooled(self) -> list[Ticket]:
        pool = self.device.hardware.pool
        return self._scheduler.waiting([pool]) if pool else []

    def _is_still_quiet(self) -> bool:
        return self.device.hardware.readings_lag and time.monotonic() < self._quiet_until

    async def _is_idle(self, subject: Queued | Stored) -> bool:
        if isinstance(subject, Stored):
            result = self.device.store.result(subject.key)
            return await self.device.hardware.is_idle((result and result.mode) or Mode())
        ticket = self._scheduler.get(subject.id)
        mode = ticket.task.mode if ticket else Mode()
        return self._is_still_quiet() or await self.device.hardware.is_idle(mode)

    def is_sound(self) -> bool:
        return not (self.device.hardware.trouble() or self.device.supervisor.is_down)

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
        outcome: Environment | TunedError
        try:
            outcome = await self.device.learn_environment()
        except TunedError as error:
            outcome = error
        self._state = replace(self._state, last_job=time.monotonic())
        self._tell_askers(outcome)

    def _tell_askers(self, outcome: Environment | TunedError) -> None:
        asked, self._asked = self._asked, []
        for answer in (answer for answer in asked if not answer.done()):
            if isinstance(outcome, TunedError):
                answer.set_exception(outcome)
            else:
                answer.set_result(outcome)

    async def _run_ticket(self, run: Run) -> None:
        ticket, started = self._scheduler.get(run.id), time.monotonic()
        assert ticket is not None
        is_judged, background = self._queued(ticket).verify_s is not None, ticket.task.background
        result = await self._run(ticket, run.method)
        state, now = self._state, time.monotonic()
        if is_judged and run.beside_a_program:
            self._state = replace(
                state, credit_s=state.credit_s - (result.tuning_s or 0), has_paid=True
            )
        elif background and not is_judged and (run.beside_a_program or result.provisional):
            spent_s = self.device.hardware.spent_s(result, now - started)
            rest_s = policy.rest_after(spent_s, self.device.config.background.busy_share)
            self._state = replace(state, rest_until=now + rest_s)

    async def _run_revisit(self, key: str) -> None:
        if (stored := self.device.store.result(key)) is None:
            return
        task = self._task_for(stored)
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
            self._state = replace(self._state, was_quiet=not result.provisional)

    def _task_for(self, stored: Result) -> Task:
        task = Task(stored.problem, self.device.name, stored.mode or Mode(), stored.bucket)
        task.force, task.pool = not stored.unverified, self.device.hardware.pool
        task.background = True
        return task

    async def _run(self, ticket: Ticket, method: Method) -> Result:
        self.ticket, self.waiting_for = ticket, None
        clock = self.clock = JobClock(time.monotonic(), self.device.deadline_s(ticket.task))
        if self.device.hardware.is_free():
            self._seen_quiet = time.monotonic()
        self._scheduler.move(ticket, "running")
        self.device.journal.note("job started", job=ticket.id, problem=str(ticket.task.problem))
        environment = None
        try:
            result, environment = await self._attempt(ticket, method, clock)
        except TunedError as error:
            refused = isinstance(error, Refused)
            result = ticket.task.unfinished(
                "refused" if refused else "failed", str(error), error.code
            )
        except Exception as error:
            log.exception("job broke", job=ticket.id)
            await self.device.supervisor.retire("its job broke")
            message = f"a bug in gemm-tuned ({error!r}): please report it, with the daemon's log"
            result = ticket.task.unfinished("failed", message, "internal")
        await self._finish(ticket, result, environment)
        self.ticket, now = None, time.monotonic()
        self._state = replace(self._state, last_job=now, was_quiet=False)
        if result.state == "done" and not result.cached:
            until = min(now + policy.OWN_ECHO_S, self._seen_quiet + _LONGEST_TRUST_S)
            self._quiet_until = 0 if result.provisional else until
        return result

    async def _attempt(
        self, ticket: Ticket, method: Method, clock: JobClock
    ) -> tuple[Result, Environment | None]:
        task = ticket.task
        attempt = Attempt(self.device, task, method, clock, lambda: ticket.state == "cancelled")
        result, environment = await attempt.run()
        if method == "race":
            self.revisits.note_race(result)
        elif result.is_unraced and not task.background:  # someone has asked for it meanwhile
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
        outcome = {"winner": result.winner, "speedup": result.speedup}
        self.device.journal.note(
            f"job {result.state}",
            job=ticket.id,
            **{"error": result.error} if result.error else outcome,
        )
        self.device.journal.changed()
