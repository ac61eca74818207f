"""How much this process's threads have had to wait for a core."""

import contextlib
import itertools
from pathlib import Path

_MOST_THREADS = 512


def _times() -> dict[str, tuple[int, int]]:
    """By thread, the nanoseconds that it has run, and that it was ready to run but had no core."""
    times = {}
    with contextlib.suppress(OSError):
        for thread in itertools.islice(Path("/proc/self/task").iterdir(), _MOST_THREADS):
            with contextlib.suppress(OSError, ValueError):  # it has ended
                ran, waited, _ = map(int, (thread / "schedstat").read_bytes().split())
                times[thread.name] = ran, waited
    return times


class Crowding:
    """From when it is made."""

    def __init__(self) -> None:
        self._before = _times()

    def share_run(self) -> float:
        """Of the time that the threads were ready to run. 1 if the kernel does not say."""
        ran = waited = 0
        for thread, (ran_now, waited_now) in _times().items():
            ran_before, waited_before = self._before.get(thread, (0, 0))
            ran += max(ran_now - ran_before, 0)
            waited += max(waited_now - waited_before, 0)
        return ran / (ran + waited) if ran else 1
