"""What a device remembers of its tries to measure provisional results again.

None of it is stored: after a restart, each result merely gets one more try.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from tuned.daemon.workers.device import Device
from tuned.results import Mode, Result

T = TypeVar("T")

PASSING = ("no_memory", "no_worker", "worker_died", "wedged", "device_failing", "store")
"""The codes of failures that say nothing of the problem."""
_FIRST_PAUSE_S = 10
_LONGEST_PAUSE_S = 3600
_MOST_KEPT = 16384


class _Postponed(NamedTuple):
    until: float
    pause_s: float


def _remember(kept: dict[str, T], key: str, value: T) -> None:
    kept[key] = value
    if len(kept) > _MOST_KEPT:
        del kept[next(iter(kept))]


class Revisits:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._disturbed: dict[str, Mode] = {}
        """By key, the results whose last full race was."""
        self._postponed: dict[str, _Postponed] = {}

    def note_race(self, result: Result) -> None:
        if result.key is None or result.cached:
            return
        self._postponed.pop(result.key, None)
        self._disturbed.pop(result.key, None)
        if result.provisional:
            _remember(self._disturbed, result.key, result.mode or Mode())

    async def in_vain(self, keys: Iterable[str]) -> set[str]:
        """Those of these results that someone who waits would gain nothing by racing again: their
        race was disturbed, and either the device is still busy or they have had all their tries."""
        hardware, store = self._device.hardware, self._device.store
        modes = {key: self._disturbed[key] for key in keys if key in self._disturbed}
        spent = {key for key in modes if not store.is_to_be_revisited(key)}
        # A GPU's readings still show the program that has just begun to wait.
        if len(spent) == len(modes) or hardware.readings_lag:
            return spent
        fewest = min(modes.values(), key=lambda mode: mode.threads)
        return spent if await hardware.is_idle(fewest) else set(modes)

    def postpone(self, key: str, now: float) -> None:
        """For twice as long each time."""
        last = self._postponed.get(key)
        pause_s = min(2 * last.pause_s, _LONGEST_PAUSE_S) if last else _FIRST_PAUSE_S
        _remember(self._postponed, key, _Postponed(now + pause_s, pause_s))

    def not_before(self, key: str) -> float:
        return self._postponed[key].until if key in self._postponed else -math.inf
