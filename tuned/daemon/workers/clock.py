"""How much of its deadline a job has used, over all the workers that it has had.

Only steps that have ended count. The step at hand has a deadline of its own, and one that kills its
worker leads to blame, which is progress. Time that a worker spends waiting for a core counts for
little, so a busy machine does not make a job overdue. Starting a worker does not count at all.
"""

from dataclasses import dataclass

_LEAST_SHARE = 0.05
"""Of any stretch of time, this much counts however long the worker has waited."""
_LONGEST_STRETCH_S = 2
"""The watchdog looks far more often, unless it was itself stopped, as in a paused container."""


@dataclass
class JobClock:
    began: float
    deadline_s: float
    used_s: float = 0
    _step: float | None = None
    _step_s: float = 0

    def advance(self, passed_s: float, waiting_share: float, step: float) -> None:
        """`step` tells one announced step from the next. Only the watchdog's thread calls this."""
        self._step_s += min(passed_s, _LONGEST_STRETCH_S) * max(1 - waiting_share, _LEAST_SHARE)
        if step != self._step:
            self.used_s += self._step_s
            self._step, self._step_s = step, 0

    def drop_step(self) -> None:
        """For a new order: the last one may have died in mid-step."""
        self._step_s = 0

    @property
    def is_overdue(self) -> bool:
        return self.used_s > self.deadline_s
