"""Kernels that a program's audit has caught. Its word is recorded as a fault, and changes nothing
for anyone else: only a worker that sees the kernel fail on the same problem quarantines it."""

import time
from collections import deque
from typing import NamedTuple

from tuned.daemon.store.task import Task
from tuned.daemon.workers.attempt import Attempt
from tuned.daemon.workers.clock import JobClock
from tuned.daemon.workers.device import Device
from tuned.errors import Refused, TunedError
from tuned.protocol import PLAIN, Fault, WrongOutput
from tuned.results import DEFAULT

_REMEMBERED_S = 600
_MOST_FROM_ONE_USER = 20
"""Within that time, so that nobody can keep the worker busy, or push others' faults out."""


class _Heard(NamedTuple):
    at: float
    uid: int
    wrong: WrongOutput


class Suspects:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._heard: deque[_Heard] = deque()
        self._waiting: deque[Fault] = deque()

    async def hear(self, wrong: WrongOutput, uid: int) -> bool:
        """False if it is no news, as when all of a service's processes meet the same."""
        now, device = time.monotonic(), self._device
        while self._heard and now - self._heard[0].at > _REMEMBERED_S:
            self._heard.popleft()
        if any(each.wrong == wrong for each in self._heard):
            return False
        if sum(each.uid == uid for each in self._heard) >= _MOST_FROM_ONE_USER:
            raise Refused(
                f"you have reported {_MOST_FROM_ONE_USER} within {_REMEMBERED_S // 60} minutes: "
                "see `gemm-tuned faults`",
                "too_many",
            )
        self._heard.append(_Heard(now, uid, wrong))
        fault = Fault(
            time=time.time(),
            kind="audit",
            message=f"in a program, {wrong}",
            device=device.name,
            problem=wrong.problem,
            mode=wrong.mode,
            candidate=DEFAULT if wrong.kernel == PLAIN else wrong.kernel,
            libraries=device.hardware.libraries(device.config),
            phase="audit",
        )
        await device.journal.record(fault)
        self._waiting.append(fault)
        return True

    async def try_next(self) -> bool:
        """False if none is waiting. Only the device's runner calls this."""
        if not self._waiting:
            return False
        fault = self._waiting.popleft()
        try:
            fault.message += f"; {await self._outcome(fault)}"
        except TunedError as error:
            fault.message += f"; no worker could try it, because {error}"
        await self._device.journal.record(fault)
        return True

    async def _outcome(self, fault: Fault) -> str:
        device = self._device
        if fault.problem is None:
            raise Refused("the call's strides cannot be described")
        task = Task(fault.problem, device.name, fault.mode)
        if refusal := device.refusal(task, device.hardware.memory()):
            raise Refused(refusal.error or "")
        clock = JobClock(time.monotonic(), device.deadline_s(task))
        verdict = await Attempt(device, task, "race", clock, lambda: False).confirm(fault)
        if verdict.verdict == "unsupported":
            raise Refused(verdict.detail or "the kernel does not take this problem")
        if verdict.verdict == "ok":
            return "it passed in a worker, on random values, and other programs still use it"
        where = "failed in a worker too"
        return f"it {where}, and is quarantined" if fault.blamed else f"it {where}"
