"""Keeping the daemon's tuning out of the times that are compared."""

import contextlib
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from tuned.cli.output import complain
from tuned.client import Client
from tuned.errors import DaemonUnavailable, TunedError
from tuned.protocol import QueueHealth

_LONGEST_WAIT_S = 300
_START_S = 5
"""A daemon that a short program has started may need this long to answer."""


class Bystander:
    """The user's daemon, if one runs. This never starts one."""

    def __init__(self) -> None:
        self._patience_s: float = _LONGEST_WAIT_S
        self._before: QueueHealth | None = None

    def _queue(self) -> QueueHealth | None:
        with contextlib.suppress(TunedError), Client(start=False, timeout=5) as client:
            return client.health().queue
        return None

    def settle(self) -> None:
        """Has its queued work done now. All the waits together have a limit, since other programs
        may keep it busy for ever."""
        queue = self._queue()
        if queue and (queue.queued or queue.running) and self._patience_s > 0:
            complain("Waiting for the daemon to finish its work")
            began = time.monotonic()
            with contextlib.suppress(TunedError), Client(start=False) as client:
                for _ in client.wait_for_all(self._patience_s):
                    pass
            self._patience_s -= time.monotonic() - began
            queue = self._queue()
        self._before = queue

    def has_worked(self) -> bool:
        """Since `settle`."""
        before, now = self._before, self._queue()
        ended = before.done + before.failed if before else 0
        return now is not None and (now.running > 0 or now.done + now.failed > ended)


@contextlib.contextmanager
def empty_store() -> Iterator[dict[str, str]]:
    """Variables that give a program a daemon of its own, which is stopped afterwards."""
    with tempfile.TemporaryDirectory(prefix="gt-", ignore_cleanup_errors=True) as folder:
        socket, state = Path(folder, "s.sock"), Path(folder, "state")
        try:
            yield {"GEMM_TUNED_SOCKET": str(socket), "GEMM_TUNED_STATE_DIR": str(state)}
        finally:
            deadline = time.monotonic() + _START_S
            while state.exists() and time.monotonic() < deadline:
                with contextlib.suppress(DaemonUnavailable), Client(socket, start=False) as client:
                    client.stop()
                    break
                time.sleep(0.1)
