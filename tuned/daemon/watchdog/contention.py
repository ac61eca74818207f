"""How much of the time a process is kept waiting for a core, by the scheduler's statistics."""

import contextlib
from pathlib import Path

_PERIOD_S = 0.5
"""It takes a file for each thread, and a worker may have hundreds."""


class Contention:
    def __init__(self, pid: int, now: float) -> None:
        self._threads = Path(f"/proc/{pid}/task")
        self._read_at, self._waited_s = now, self._read()
        self._share = 0.0

    def share(self, now: float) -> float:
        """Lately, for the thread that has waited most: the others wait for that one in turn. It is
        0 where the kernel keeps no such statistics."""
        if (passed_s := now - self._read_at) >= _PERIOD_S:
            before, self._waited_s, self._read_at = self._waited_s, self._read(), now
            waits = (total - before.get(thread, 0) for thread, total in self._waited_s.items())
            self._share = min(max(waits, default=0) / passed_s, 1)
        return self._share

    def _read(self) -> dict[str, float]:
        waited_s = {}
        with contextlib.suppress(OSError):  # the process has just ended
            for thread in self._threads.iterdir():
                with contextlib.suppress(OSError, IndexError):
                    waited_s[thread.name] = int((thread / "schedstat").read_text().split()[1]) / 1e9
        return waited_s
