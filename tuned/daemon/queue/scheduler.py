"""The queue of unfinished jobs. It does no I/O and reads no clock.

Identical tasks share one ticket. Someone's request goes before a running program's miss; then
higher priority goes first, then the miss that has cost most, then the oldest.
"""

import secrets
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Literal

from tuned.daemon.store.task import Task
from tuned.errors import Refused
from tuned.protocol import Job
from tuned.results import Result

State = Literal["queued", "running", "done", "failed", "refused", "cancelled"]

_NEXT: dict[State, tuple[State, ...]] = {
    "queued": ("running", "failed", "cancelled"),
    "running": ("done", "failed", "refused", "cancelled"),
}
_KEPT_CANCELLED = 1024


@dataclass(eq=False)
class Ticket:
    task: Task
    queued_at: float
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    state: State = "queued"
    result: Result | None = None
    detached: bool = False
    """Whether it goes on when nobody waits."""
    is_stored: bool = False
    needs: tuple[int, float | None] | None = None
    """Its bytes, and the seconds that verifying would take, once they have been worked out."""
    waiters: list[Callable[[], object]] = field(default_factory=list)

    @property
    def is_background(self) -> bool:
        return self.task.purpose.is_background

    @property
    def job(self) -> Job:
        return Job(self.id, self.state, self.task.problem, self.result)


class Scheduler:
    def __init__(self) -> None:
        self._by_identity: dict[str, Ticket] = {}
        self._by_id: dict[str, Ticket] = {}
        self._cancelled: deque[Ticket] = deque(maxlen=_KEPT_CANCELLED)
        self._owned: Counter[int] = Counter()
        self.ended: Counter[State] = Counter()

    @property
    def tickets(self) -> Collection[Ticket]:
        return self._by_id.values()

    def stored_jobs(self) -> list[Job]:
        """A kill would lose the id of any other: one that is still being written, or a revisit."""
        return [ticket.job for ticket in self.tickets if ticket.is_stored]

    def get(self, job_id: str) -> Ticket | None:
        return self._by_id.get(job_id)

    def cancelled(self, job_id: str) -> Ticket | None:
        """One that was lately: it leaves the queue before the store has heard of that."""
        return next((ticket for ticket in self._cancelled if ticket.id == job_id), None)

    def sharing(self, task: Task) -> Ticket | None:
        return self._by_identity.get(task.identity)

    def room(self, owner: int, limit: int, own_limit: int) -> int:
        return max(min(limit - len(self._by_id), own_limit - self._owned[owner]), 0)

    def check_room(self, tasks: Iterable[Task], room: int) -> None:
        new = {task.identity for task in tasks} - self._by_identity.keys()
        if len(new) > room:
            raise Refused(
                f"the queue is full: it has room for {room} more of your jobs, not {len(new)}. "
                "Try again later, or raise daemon.max_queue",
                "queue_full",
            )

    def add(self, task: Task, now: float, job_id: str | None = None) -> Ticket:
        if ticket := self.sharing(task):
            shared = ticket.task
            shared.priority = max(shared.priority, task.priority)
            shared.cost_s = max(shared.cost_s, task.cost_s)
            shared.purpose = shared.purpose.joined(task.purpose)
            shared.gain_s = shared.gain_s if task.gain_s is None else task.gain_s
            shared.call_s = task.call_s or shared.call_s
            return ticket
        ticket = Ticket(task, now, job_id, is_stored=True) if job_id else Ticket(task, now)
        self._by_identity[task.identity] = self._by_id[ticket.id] = ticket
        self._owned[task.owner] += 1
        return ticket

    def waiting(self, devices: Collection[str]) -> list[Ticket]:
        """The queued tickets for these devices or pools, in the order to run them."""
        queued = (t for t in self.tickets if t.state == "queued")
        here = (t for t in queued if t.task.device in devices or t.task.pool in devices)
        return sorted(here, key=lambda t: (t.is_background, -t.task.priority, -t.task.cost_s))

    def move(self, ticket: Ticket, state: State, result: Result | None = None) -> bool:
        """False if the ticket cannot go there, as when it was cancelled meanwhile."""
        if state not in _NEXT.get(ticket.state, ()):
            return False
        ticket.state, ticket.result = state, result
        if state not in _NEXT:
            del self._by_identity[ticket.task.identity], self._by_id[ticket.id]
            self._owned[ticket.task.owner] -= 1
            self.ended[state] += 1
            if state == "cancelled":
                self._cancelled.append(ticket)
            for wake in list(ticket.waiters):
                wake()
        return True
