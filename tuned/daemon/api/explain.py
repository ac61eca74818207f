"""Which kernel a caller's programs run for a problem, why, and what to do about it.

It changes nothing, and looks a problem up as the hook does: by name, and then by its buckets.
"""

import contextlib
from collections.abc import Callable, Iterator

import msgspec

from tuned import buckets, life
from tuned.daemon.api import jobs
from tuned.daemon.queue.runner import Runner
from tuned.daemon.service import Service
from tuned.daemon.store.task import Task
from tuned.errors import BadInput, Refused
from tuned.problem import Problem
from tuned.protocol import Ban, Explanation, Question, Standing, Submission
from tuned.results import DEFAULT, Environment, Mode, Result, Span, digest, fingerprint_of
from tuned.units import counted

_MOST_RELATED = 8
_WAIT = "Run `gemm-tuned wait` to have it done now."


async def explain(service: Service, question: Question, caller: jobs.Caller) -> Explanation:
    if question.key is not None and question.problem is None:
        return await _by_key(service, question.key, caller)
    if question.key is not None or question.problem is None:
        raise BadInput("give either a key or a problem", "bad_request")
    asked = Submission(problems=[question.problem], device=question.device, mode=question.mode)
    (task,) = await jobs.tasks_of(service, asked, caller)
    runner = service.runners[task.device]
    if service.store.environments():
        await runner.environment()
    return _Inquiry(service, runner, task, caller).answer()


async def _by_key(service: Service, key: str, caller: jobs.Caller) -> Explanation:
    if (result := service.store.result(key)) is None:
        raise Refused(f"no result has the key {key!r}: see `gemm-tuned results`", "not_found")
    result, mode = caller.view(result), result.mode or Mode()
    for home in service.store.environments().values():
        if fingerprint_of(home, mode) != result.fingerprint:
            continue
        with contextlib.suppress(Refused):  # there is no GPU
            runner = await service.find(home.kind, model=home.device)
            task = Task(result.problem, runner.device.name, mode, result.bucket)
            inquiry = _Inquiry(service, runner, task, caller)
            if home == await runner.environment():
                return inquiry.of_result(result)
            return msgspec.structs.replace(inquiry.elsewhere(home, mode), result=result)
    return Explanation(
        problem=result.problem,
        state="other_fingerprint",
        kernel=DEFAULT,
        reason="It was measured on a device that this machine does not have.",
        advice="Pass it to a machine that does, with `gemm-tuned export`.",
        result=result,
    )


def _changes(one: Mode | Environment, other: object, spell: Callable[..., str]) -> list[str]:
    pairs = ((name, getattr(one, name), getattr(other, name)) for name in one.__struct_fields__)
    return [f"{name} {spell(a)}, not {spell(b)}" for name, a, b in pairs if a != b]


def _flags(problem: Problem) -> list[str]:
    flags = {
        f"--op {problem.op}": problem.op != "linear",
        "--dtype tf32": problem.tf32,
        f"--dtype {problem.dtype}": problem.dtype != "float32",
        f"--batch {problem.batch}": problem.batch != 1,
        "--bias": problem.bias,
    }
    settings = sorted(problem.operator.settings(problem).items(), key=lambda each: bool(each[1]))
    flags |= {f"--{name.replace('_', '-')} {value}".strip(): True for name, value in settings}
    return [flag for flag, applies in flags.items() if applies]


class _Inquiry:
    def __init__(self, service: Service, runner: Runner, task: Task, caller: jobs.Caller) -> None:
        self._service, self._runner, self._task, self._caller = service, runner, task, caller
        self._device, self._problem = runner.device, task.problem
        self._mode = self._device.resolve(task.mode)
        self._spans = self._device.buckets_of(task.problem)
        self._subjects = {each.subject for each in self._tasks(task.problem)}

    def _tasks(self, problem: Problem) -> list[Task]:
        """Those whose result a program would find for the problem."""
        spans = None, *self._device.buckets_of(problem)
        return [msgspec.structs.replace(self._task, problem=problem, bucket=b) for b in spans]

    def _stored(self, problem: Problem) -> list[Result]:
        found = filter(None, map(self._device.stored, self._tasks(problem)))
        return sorted(map(self._caller.view, found), key=lambda each: not life.is_usable(each))

    def _shares_a_bucket(self, other: Problem) -> bool:
        return any(each.subject in self._subjects for each in self._tasks(other))

    def _bans(self) -> list[Ban]:
        here = digest(self._device.environment)
        bans = (ban for ban in self._service.store.quarantine() if ban.environment == here)
        return [ban for ban in bans if ban.problem is None or self._shares_a_bucket(ban.problem)]

    def _say(self, state: Standing, reason: str, advice: str = "", **more: object) -> Explanation:
        told = Explanation(problem=self._problem, state=state, kernel=DEFAULT, reason=reason)
        return msgspec.structs.replace(told, advice=advice, quarantine=self._bans(), **more)

    def _command(self, name: str, problem: Problem, rows: str = "") -> str:
        words = [name, f"{rows or problem.m}x{problem.n}x{problem.k}", *_flags(problem)]
        words += [f"--device {self._device.name}"] * (self._device.name != Task(problem).device)
        words += [f"--threads {self._task.mode.threads}"] * bool(self._task.mode.threads)
        words += ["--reproducible"] * self._task.mode.reproducible
        words += ["--precision high"] * self._task.mode.precision_high
        return f"`gemm-tuned {' '.join(words)}`"

    def _how_to_tune(self) -> str:
        problem, program = self._problem, "your program under `gemm-tuned run --tune`"
        if problem.a_strides or problem.b_strides or problem.out_strides:
            return f"Run {program}."
        ways = f"{self._command('tune', problem)} for this shape alone"
        if self._spans and 1 < (rows := self._spans[0].high.m) <= buckets.LARGEST_END:
            ways += f", {self._command('tune', problem, f'1..{rows}')} for a range"
        return f"Run {ways}, or {program}."

    def answer(self) -> Explanation:
        if stored := self._stored(self._problem):
            return self.of_result(stored[0])
        return (
            self._queued()
            or self._refused()
            or self._lost()
            or self._under_other_fingerprint()
            or self._never_asked()
        )

    def of_result(self, result: Result) -> Explanation:
        kernel = DEFAULT if life.is_suspended(result) else life.winner_of(result)
        live = life.verdict_of(result)
        default = "the plain kernel" if self._mode.reproducible else "PyTorch's own kernel"
        if not life.is_usable(result):
            reason = "Its result was imported, and is not used until it has been verified here."
            return self._say("unverified", reason, _WAIT, result=result)
        if result.trials and not live and kernel == DEFAULT:
            reason = (
                f"Programs are trying {counted(len(result.trials.names), 'verified candidate')} "
                "on their own calls, and have no verdict yet."
            )
            advice = "Let your program run on, or run `gemm-tuned wait` to have them raced now."
            return self._say("on_trial", reason, advice, result=result)
        advice = "" if life.is_final(result) else f"It has had no race on an idle device. {_WAIT}"
        if kernel == DEFAULT:
            reason = f"No candidate beat {default} by a confirmed margin."
            if live:
                reason = f"No candidate was faster than {default} in your programs."
            return self._say("default_wins", reason, advice, result=result)
        covers = result.covers or Span(result.problem.sizes, result.problem.sizes)
        if not buckets.holds(covers, self._problem.sizes):
            reason = (
                f"Its bucket's winner, {kernel}, was confirmed only for {buckets.spelled(covers)}."
            )
            advice = f"Run {self._command('tune', self._problem)} to tune this shape by name."
            return self._say("outside_range", reason, advice, result=result)
        if live:
            how = f"{live.speedup:.2f}x as fast as {default} in your programs"
        elif result.host_speedup:
            how = f"as fast as {default}, and {result.host_speedup:.2f}x as fast to launch"
        else:
            how = f"{result.speedup or 1:.2f}x as fast as {default}"
        return self._say("tuned", f"The winner is {how}.", advice, result=result, kernel=kernel)

    def _queued(self) -> Explanation | None:
        scheduler, problem = self._service.scheduler, self._problem
        places = self._device.name, self._device.hardware.pool or self._device.name
        tickets = [
            ticket
            for ticket in scheduler.tickets
            if (ticket.task.pool or ticket.task.device) in places
            and (ticket.task.bucket in self._spans or ticket.task.problem.sizes == problem.sizes)
            and ticket.task.subject in self._subjects
        ]
        if not tickets:
            return None
        ticket = min(tickets, key=lambda each: self._device.resolve(each.task.mode) != self._mode)
        other = self._other_settings(self._device.resolve(ticket.task.mode))
        note = f" That is for other settings: {other}." if other else ""
        if ticket.state == "running":
            advice = "Run `gemm-tuned wait` to wait for it."
            return self._say("running", f"It is being tuned now.{note}", advice, job=ticket.job)
        queue = scheduler.waiting([ticket.task.device])
        ahead = queue.index(ticket) if ticket in queue else 0
        cause = self._service.runners.get(ticket.task.device, self._runner).waiting_for
        reason = "It is queued" + (f" behind {counted(ahead, 'job')}" if ahead else "")
        reason += f", and the queue is waiting for {cause}." if cause else "."
        advice = "Free some memory: see `gemm-tuned health`." if cause == "memory" else _WAIT
        return self._say("queued", reason + note, advice, job=ticket.job)

    def _refused(self) -> Explanation | None:
        if not self._problem.operator.is_routed(self._problem):
            reason = "It is empty, or an operand lies neither by rows nor by columns."
            return self._say("refused", f"{reason} Programs leave such a call to PyTorch.")
        if refusal := self._device.refusal(self._task, self._device.hardware.memory()):
            return self._say("refused", f"It cannot be tuned: {refusal.error}.")
        return None

    def _lost(self) -> Explanation | None:
        """It was asked for, and the job failed or its result has been taken away."""
        finished = self._service.store.finished_like(self._problem)
        job = next((each for each in finished if self._shares_a_bucket(each.problem)), None)
        if job is None or (last := job.result) is None or job.state == "cancelled":
            return None
        if last.state != "done":
            reason = f"The last job, for {job.problem}, ended without a result: {last.error}."
            return self._say(last.state, reason, self._how_to_tune(), job=job)
        if last.key and self._service.store.result(last.key):
            return None
        used = last.winner, *(last.trials.names if last.trials else ())
        if ban := next((ban for ban in self._bans() if ban.candidate in used), None):
            reason = f"Its result was removed when {ban.candidate} was quarantined ({ban.reason})."
            advice = f"{self._how_to_tune()} That kernel is left out. See `gemm-tuned faults`."
            return self._say("quarantined", reason, advice)
        return None

    def _other_settings(self, mode: Mode) -> str:
        return ", ".join(_changes(mode, self._mode, str))

    def _kin(self, environment: Environment, rows: range | None = None) -> Iterator[Result]:
        """With `rows`, results for the same multiply at those m. Without, those for this one."""
        store, problem = self._service.store, self._problem
        span = self._spans[-1] if self._spans else Span(problem.sizes, problem.sizes)
        for rule in store.kin(environment, problem, rows or range(span.low.m, span.high.m + 1)):
            if rows:
                alike = rule.mode == self._mode and problem == msgspec.structs.replace(
                    rule.problem, m=problem.m
                )
            else:
                alike = (rule.bucket is None or rule.bucket in self._spans) and Task(
                    rule.problem, bucket=rule.bucket
                ).subject in self._subjects
            if alike and (result := store.result(rule.key)):
                yield self._caller.view(result)

    def elsewhere(self, home: Environment, mode: Mode) -> Explanation:
        here = self._device.environment
        if here and here != home:
            changes = "; ".join(_changes(home, here, repr))
            reason = f"Its result was measured in another environment: {changes}."
            return self._say("other_fingerprint", reason, self._how_to_tune())
        reason = f"Its result is for programs with other settings: {self._other_settings(mode)}."
        advice = self._how_to_tune()
        if mode.threads != self._mode.threads:
            advice = (
                f"If your program uses {counted(mode.threads, 'thread')}, it is tuned: add "
                f"`--threads {mode.threads}` to see how. Otherwise r{advice[1:]}"
            )
        return self._say("other_fingerprint", reason, advice)

    def _under_other_fingerprint(self) -> Explanation | None:
        here, environments = self._device.environment, self._service.store.environments().values()
        homes = (each for each in environments if each.kind == self._device.hardware.kind)
        for home in sorted(homes, key=lambda each: each != here):
            if related := list(self._kin(home))[:_MOST_RELATED]:
                told = self.elsewhere(home, related[0].mode or Mode())
                return msgspec.structs.replace(told, related=related)
        return None

    def _never_asked(self) -> Explanation:
        problem, here, advice = self._problem, self._device.environment, self._how_to_tune()
        variants = problem.operator.variants(problem)
        found = ((each, result) for each in variants for result in self._stored(each))
        if others := {result.key: (each, result) for each, result in found}:
            likely, _ = next(iter(others.values()))
            return self._say(
                "never_asked",
                f"It has no result, but {likely} has one.",
                f"If that is what you meant, run {self._command('explain', likely)}. "
                f"Otherwise r{advice[1:]}",
                related=[result for _, result in others.values()][:_MOST_RELATED],
            )
        near = list(self._kin(here, range(1, 2**31))) if here else []
        if not near:
            return self._say("never_asked", "It has no result, and is not queued.", advice)
        near.sort(key=lambda result: abs(result.problem.m - problem.m))
        nearest = buckets.named(near[0].problem, near[0].bucket)
        reason = f"It has no result. The nearest is for {nearest}"
        if near[0].bucket is None:
            reason += ", which was tuned by name and applies to that shape alone"
        return self._say("outside_range", f"{reason}.", advice, related=near[:_MOST_RELATED])
