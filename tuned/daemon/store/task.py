"""What a job is asked to do, and what for. It is stored, so that the job outlives a restart."""

from enum import IntEnum, auto
from typing import Literal

import msgspec

from tuned.problem import Problem
from tuned.results import Mode, Result, Span, digest, subject_of


class Purpose(IntEnum):
    """From the least demanding to the most."""

    TRIAL = auto()
    """A running program's miss, for which it can judge candidates on its own calls."""
    MISS = auto()
    """One that only a race can settle."""
    REVISIT = auto()
    """A stored result that is to be raced in quiet."""
    REQUEST = auto()
    """Someone waits for a result."""
    RETUNE = auto()
    """Someone waits for a new race, whatever is stored."""

    @property
    def is_background(self) -> bool:
        """Nobody waits for it, so it must stay out of programs' way."""
        return self < Purpose.REQUEST

    @property
    def ignores_stored(self) -> bool:
        return self in (Purpose.REVISIT, Purpose.RETUNE)

    def joined(self, other: "Purpose") -> "Purpose":
        """That of one job which serves both."""
        if {self, other} == {Purpose.REVISIT, Purpose.REQUEST}:
            return Purpose.RETUNE
        return max(self, other)


class Task(msgspec.Struct, omit_defaults=True):
    problem: Problem
    device: str = "cpu"
    mode: Mode = Mode()
    bucket: Span | None = None
    priority: int = 0
    purpose: Purpose = Purpose.REQUEST
    cost_s: float = 0
    call_s: float = 0
    """What the default has taken in that program: in all, and for one call."""
    owner: int = 0
    pool: str | None = None
    """An idle device of this pool may run it instead."""
    gain_s: float | None = None
    """The most that our kernels could have saved of `cost_s`, if that is known."""

    @property
    def subject(self) -> str:
        return subject_of(self.problem, self.bucket)

    @property
    def identity(self) -> str:
        return digest(self.pool or self.device, self.mode, self.subject)

    def unfinished(self, state: Literal["failed", "refused"], error: str, code: str) -> Result:
        return Result(problem=self.problem, state=state, cached=False, error=error, error_code=code)


class StoredTask(Task):
    """The store spells a purpose as flags, which earlier releases read and write too."""

    force: bool = False
    background: bool = False
    may_try: bool = False

    @classmethod
    def of(cls, task: Task) -> "StoredTask":
        fields = msgspec.structs.asdict(task)
        purpose = fields.pop("purpose")
        flags = {"force": purpose.ignores_stored, "background": purpose.is_background}
        return cls(**fields | flags, may_try=purpose is Purpose.TRIAL)

    def task(self) -> Task:
        task = Task(*(getattr(self, name) for name in Task.__struct_fields__))
        if self.background:
            task.purpose = Purpose.TRIAL if self.may_try else Purpose.MISS
        if self.force:
            task.purpose = task.purpose.joined(Purpose.REVISIT)
        return task
