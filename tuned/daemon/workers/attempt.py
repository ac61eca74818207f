"""Seeing one job through on a device, whatever its candidates do to the worker.

A death is blamed on the announced candidate only once it repeats, alone, in a fresh worker. The
job then starts again without that candidate, so it still ends with a winner. A job that is
overdue ends with the best result that has been confirmed, or else fails.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from tuned import life
from tuned.daemon.store import inheritance
from tuned.daemon.store.task import Task
from tuned.daemon.workers.clock import JobClock
from tuned.daemon.workers.device import Device
from tuned.daemon.workers.process import Assignment, WorkerLost
from tuned.errors import Refused, TuningFailed
from tuned.orders import SPENT, Check, Method, Reply, Tune
from tuned.protocol import Ban, Fault
from tuned.results import DEFAULT, Candidate, Environment, Result, Verdict, digest, largest_of

_MOST_UNEXPLAINED = 10
_MOST_ORDERS = 200
"""Every loop here gives an order in each turn, so this bounds them all. Blame takes two."""
_PHASE_TIMEOUT_S = 30
_BESIDE_BUDGET_S = 0.4
_DEATH_VERDICTS: dict[str, Verdict] = {
    "crash": "crashed",
    "timeout": "timeout",
    "runaway": "leaked",
}
_DAMAGING = ("out_of_bounds", "leaked")
_INNOCENT = ("ok", "unsupported")
_UNTRUSTWORTHY = ("wrong", "out_of_bounds")
_FAULT_KINDS = {"wrong": "wrong", "out_of_bounds": "out_of_bounds", "leaked": "leak"}


@dataclass
class _Overdue(Exception):
    lost: WorkerLost
    order: Tune | Check


class Attempt:
    def __init__(
        self,
        device: Device,
        task: Task,
        method: Method,
        clock: JobClock,
        is_cancelled: Callable[[], bool],
    ) -> None:
        self._device = device
        self._task = task
        self._method = method
        self._is_cancelled = is_cancelled
        self._verdicts: dict[str, Candidate] = {}
        self._clock = clock
        self._confirmed: tuple[Result, Environment] | None = None
        self._orders = 0
        self._unexplained = 0
        self._unrepeated = 0

    async def run(self) -> tuple[Result, Environment | None]:
        """The result, and the environment to store it under unless it is stored already."""
        try:
            return await self._see_through()
        except _Overdue as overdue:
            await self._device.supervisor.record(overdue.lost, overdue.order)
            if kept := await self._best_confirmed():
                return kept
            raise TuningFailed(
                f"the {self._device.name} worker {overdue.lost.how}, with no result. See "
                "`gemm-tuned faults`, or raise tuning.job_timeout_s",
                "overdue",
            ) from None

    async def _best_confirmed(self) -> tuple[Result, Environment] | None:
        if self._confirmed is None:
            return None
        result, environment = self._confirmed
        await self._judge([c for c in result.candidates if c.name not in self._verdicts])
        result.tuning_s = round(time.monotonic() - self._clock.began, 3)
        is_sound = environment == self._environment and result.winner not in self._excluded()
        return (result, environment) if is_sound else None

    async def _see_through(self) -> tuple[Result, Environment | None]:
        while True:
            await self._prepare()
            stored = None if self._task.purpose.ignores_stored else self._device.stored(self._task)
            state = stored and life.state_of(stored)
            is_enough = state in life.RACED or (state in life.UNRACED and self._method == "verify")
            if stored and is_enough:
                return stored, None
            adopting = stored if state is life.State.IMPORTED else None
            try:
                result = await self._adopt(adopting) if adopting else await self._tune()
            except WorkerLost as lost:
                await self._investigate(lost)
                continue
            if result:
                return result, self._environment

    async def _prepare(self) -> None:
        if self._is_cancelled():
            raise TuningFailed("cancelled", "cancelled")
        self._environment, self._mode = await self._device.prepare(
            self._task, only_verifies=self._method == "verify"
        )
        self._libraries = self._device.hardware.libraries(self._device.config)

    def _excluded(self) -> dict[str, Candidate]:
        bans = self._device.store.banned(self._environment, self._task.problem)
        quarantined = {n: Candidate(n, "quarantined", detail=ban.reason) for n, ban in bans.items()}
        return quarantined | self._verdicts

    def _check_order(self, candidate: str) -> Check:
        return Check(
            problem=self._task.problem,
            mode=self._mode,
            libraries=self._libraries,
            candidate=candidate,
            covers=self._task.bucket,
        )

    async def _tune(self) -> Result | None:
        device, problem, tuning = self._device, self._task.problem, self._device.config.tuning
        earlier = inheritance.earlier_winner(
            device.store, self._environment, self._mode, problem, self._task.bucket
        )
        hints = device.store.hints(self._environment, problem, near=self._method == "verify")
        self._order: Tune | Check = Tune(
            problem=problem,
            mode=self._mode,
            libraries=self._libraries,
            budget_s=min(tuning.budget_s, math.inf if self._method == "race" else _BESIDE_BUDGET_S),
            margin=1 + tuning.min_gain,
            rotation_bytes=device.rotation_bytes(self._task),
            method=self._method,
            trials=device.policy.puts_on_trial,
            least_free_bytes=device.least_free_bytes(self._task),
            default_s=self._task.call_s,
            bucket=self._task.bucket,
            hints=[earlier.winner, *hints] if earlier else hints,
            trusts_first_hint=bool(earlier and earlier.is_for_these_threads),
            room=device.hardware.room_for(self._mode),
            excluded=list(self._excluded().values()),
        )
        result = (await self._ask(self._order)).result
        assert result is not None
        fresh = [c for c in result.candidates if c.name not in self._verdicts]
        await self._judge(fresh)
        faulty = {c.name: c for c in fresh if c.verdict in _FAULT_KINDS}
        if faulty and not device.policy.blames_one_kernel:
            self._verdicts |= faulty
            return None
        return device.stamped(result, self._environment, self._mode)

    async def _adopt(self, stored: Result) -> Result | None:
        """Verifies another machine's winner. One that fails is dropped, and tuning follows."""
        winner = life.winner_of(stored)
        if winner != DEFAULT and winner not in self._excluded():
            self._order = msgspec.structs.replace(
                self._check_order(winner), covers=stored.covers, portable=stored.portable
            )
            verdict = (await self._ask(self._order)).verdict
            assert verdict is not None
            await self._judge([verdict])
            if verdict.verdict != "ok":
                self._verdicts[winner] = verdict
        if winner in self._excluded():
            await self._device.store.forget(stored.key)
            return None
        return life.adopted(stored)

    async def _ask(self, order: Tune | Check) -> Reply:
        while (reply := await self._give(order)).error_code == SPENT:
            await self._device.supervisor.retire(reply.error or "")
            await self._prepare()
        if reply.error:
            kind = Refused if reply.error_code == "unsupported" else TuningFailed
            raise kind(reply.error, reply.error_code)
        return reply

    async def _give(self, order: Tune | Check) -> Reply:
        device, task = self._device, self._task
        largest = largest_of(task.problem, task.bucket)
        floor = device.config.tuning.candidate_timeout_s
        added = device.policy.timeout.seconds(largest)
        assignment = Assignment(
            since=time.monotonic(),
            subject=str(task.problem),
            candidate_timeout_s=floor + added,
            timeout_s=max(floor, _PHASE_TIMEOUT_S) + 4 * added,
            memory_bytes=device.host_allowance(task),
            clock=self._clock,
        )
        if self._is_cancelled():
            raise TuningFailed("cancelled", "cancelled")
        self._orders += 1
        if self._orders > _MOST_ORDERS:
            message = f"it was started {_MOST_ORDERS} times, with no result"
            raise TuningFailed(f"{message}. See `gemm-tuned faults`", "worker_died")
        try:
            return await device.supervisor.ask(order, assignment, device.config)
        except WorkerLost as lost:
            if lost.may_be_its_own_doing:  # its winner may be the cause
                self._confirmed = None
            elif lost.confirmed:
                result = device.stamped(lost.confirmed, self._environment, self._mode)
                self._confirmed = result, self._environment
            if lost.cause == "overdue" and self._clock.is_overdue:
                raise _Overdue(lost, order) from None
            raise

    async def _judge(self, candidates: list[Candidate]) -> None:
        """Records the faults that the worker caught and survived."""
        for candidate in candidates:
            if kind := _FAULT_KINDS.get(candidate.verdict):
                fault = Fault(
                    time=time.time(),
                    kind=kind,
                    message=f"{candidate.name} failed on {self._task.problem}: {candidate.detail}",
                    device=self._device.name,
                    problem=self._task.problem,
                    mode=self._mode,
                    candidate=candidate.name,
                    libraries=self._libraries,
                    phase="verify",
                    blamed=True,
                )
                await self._device.journal.record(fault)
                await self._quarantine(candidate)
            if candidate.verdict in _DAMAGING:
                await self._device.supervisor.retire(f"{candidate.name} may have damaged it")

    async def _quarantine(self, candidate: Candidate) -> None:
        reason = f"{candidate.verdict}: {candidate.detail}"
        # What is wrong here cannot be trusted where it has won, either.
        may_spread = self._device.policy.blames_one_kernel
        problem = None if may_spread and candidate.verdict in _UNTRUSTWORTHY else self._task.problem
        ban = Ban(digest(self._environment), candidate.name, problem, reason, time.time())
        await self._device.store.ban([ban], may_spread)
        self._device.count_quarantined()

    async def _investigate(self, lost: WorkerLost) -> None:
        if lost.cause == "cancelled":
            return
        fault = await self._device.supervisor.record(lost, self._order)
        suspect = lost.announced.candidate
        if lost.cause == "pressure":
            raise TuningFailed(f"{fault.message}. Free some memory, and try again", "no_memory")
        if suspect and lost.may_be_its_own_doing and await self._repeats(suspect, fault):
            return
        self._count_unexplained(fault)
        self._unrepeated += lost.may_be_its_own_doing
        if self._unrepeated >= 2:  # a library may do its harm long after its call has returned
            detail = "left out, unblamed, after deaths that no candidate repeated alone"
            for name in self._libraries:
                self._verdicts.setdefault(name, Candidate(name, "skipped", detail=detail))

    def _count_unexplained(self, fault: Fault) -> None:
        self._unexplained += 1
        if self._unexplained >= _MOST_UNEXPLAINED:
            raise TuningFailed(
                f"the worker died {self._unexplained} times; last, {fault.message}. "
                "See `gemm-tuned faults`",
                "worker_died",
            )

    async def _alone(self, suspect: str, calls: int) -> Candidate:
        while True:
            await self._prepare()
            order = msgspec.structs.replace(self._check_order(suspect), calls=calls + 8)
            try:
                verdict = (await self._ask(order)).verdict
                assert verdict is not None
                return verdict
            except WorkerLost as again:
                if again.may_be_its_own_doing:
                    return Candidate(suspect, _DEATH_VERDICTS[again.cause], detail=again.how)
                if again.cause != "cancelled":
                    self._count_unexplained(await self._device.supervisor.record(again, order))

    async def _blame(self, verdict: Candidate, fault: Fault) -> None:
        self._verdicts[verdict.name] = verdict
        fault.blamed = True
        await self._quarantine(verdict)
        await self._device.supervisor.retire(f"{verdict.name} may have damaged it")

    async def _repeats(self, suspect: str, fault: Fault) -> bool:
        """Whether the suspect fails again, alone. If so, it is out of this job for good."""
        verdict = await self._alone(suspect, fault.calls)
        if verdict.verdict in _INNOCENT:
            return False
        if suspect == DEFAULT:
            default = "the plain kernel" if self._mode.reproducible else "stock PyTorch"
            raise TuningFailed(
                f"{default} itself fails on this problem: {fault.message}. "
                f"`gemm-tuned replay {fault.id}` shows it",
                "default_failed",
            )
        fault.message += "; it failed again alone, and is quarantined"
        await self._blame(verdict, fault)
        await self._device.journal.record(fault)
        return True

    async def confirm(self, fault: Fault) -> Candidate:
        """Tries a program's suspect alone, and quarantines it if it fails here too."""
        assert fault.candidate is not None
        try:
            verdict = await self._alone(fault.candidate, fault.calls)
        except _Overdue as overdue:
            raise TuningFailed(f"the worker {overdue.lost.how}", "overdue") from None
        if verdict.verdict not in _INNOCENT and fault.candidate != DEFAULT:
            await self._blame(verdict, fault)
        return verdict
