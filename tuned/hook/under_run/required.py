"""`run --require`: what would leave a program on stock PyTorch is an error.

Most causes show when torch is imported. Whether a pinned file fits a program's settings and shapes
shows only in its calls, so that is watched for a minute, and judged again at the end. A program
that has run for longer is never ended, since it may be serving by then.
"""

import atexit
import contextlib
import ctypes
import os
import sys
import time
from collections.abc import Callable
from typing import NoReturn

from tuned.connection import launcher
from tuned.connection.transport import Transport, client_socket
from tuned.errors import DaemonUnavailable, TunedError
from tuned.hook import threads
from tuned.hook.statistics import Stats
from tuned.hook.warn import carrying_on
from tuned.protocol import Sync, Synced
from tuned.results import Environment

_WATCH_S = 60
_LOOK_S = 0.5
_ANSWER_S = 200
"""A new daemon starts a worker to learn its environment."""


def check_against_daemon(here: Environment) -> None:
    """Raises TunedError unless a daemon answers, and can tune for this environment."""
    with contextlib.closing(Transport(client_socket(), _ANSWER_S)) as transport:
        transport.call("GET", "/v1/environment?device=cpu", Environment)
        reply = transport.call("POST", "/v1/sync", Synced, Sync(environment=here, cursor=None))
    if reply.mismatch:
        raise TunedError(
            f"this environment differs from the daemon's ({'; '.join(reply.mismatch)}). Run the "
            "daemon from this Python environment, or set GEMM_TUNED_STATE_DIR for one of its own",
            "other_environment",
        )


def reach_daemon(here: Environment) -> None:
    """As `check_against_daemon`, and starts one if need be. Just after an upgrade, the old one may
    make way while it is being asked."""
    for is_last in (False, True):
        if not launcher.is_listening(path := client_socket()):
            launcher.start_daemon(path)
        try:
            return check_against_daemon(here)
        except DaemonUnavailable as error:
            if is_last or error.code == "daemon_hung":
                raise


def _has_served(stats: Stats) -> bool:
    return bool(stats.tuned_calls or stats.bypassed.get("default_wins"))


def why_stock(stats: Stats) -> str | None:
    """For a program that has ended: why no result could serve its calls."""
    if _has_served(stats):
        return None
    if stats.mismatch:
        return f"the program's environment differs from the daemon's: {stats.mismatch[0]}"
    if stats.pinned and stats.untuned:
        return next(iter(stats.unfit), None) or (
            f"the pinned file has none of the program's shapes, such as "
            f"{stats.untuned[0].problem}. Run the program under `gemm-tuned run --tune`, and "
            "export again"
        )
    return None


def watch(stats_now: Callable[[], Stats]) -> None:
    """For a program with a pinned file."""
    from torch.utils.data import get_worker_info

    def look() -> None:
        deadline = time.monotonic() + _WATCH_S
        with carrying_on():
            # A DataLoader's worker has one thread, whatever the program has.
            while time.monotonic() < deadline and not get_worker_info():
                if _has_served(stats := stats_now()):
                    return
                if stats.unfit and (cause := why_stock(stats)) and not get_worker_info():
                    _end(cause)
                with threads.waiting():
                    time.sleep(_LOOK_S)

    def judge() -> None:
        # Otherwise `run` is still there, and judges all of the program's processes together.
        is_in_runs_place = os.environ.get("GEMM_TUNED_RUN_REQUIRE") == str(os.getpid())
        if is_in_runs_place and (cause := why_stock(stats_now())):
            _complain(cause)
            _fail_at_the_very_end()

    threads.start(look)
    atexit.register(judge)


def _complain(cause: str) -> None:
    with contextlib.suppress(Exception):  # the program may have closed either
        print(f"gemm-tuned: error: {cause}", file=sys.stderr, flush=True)
        sys.stdout.flush()


def _end(cause: str) -> NoReturn:
    _complain(cause)
    os._exit(1)


def _fail_at_the_very_end() -> None:
    """Python's exit handlers cannot change the status. C's can, and they run last to first, once
    Python has run the program's own and closed its files."""
    libc = ctypes.CDLL(None)
    at_exit = libc["__cxa_atexit"]
    at_exit(libc["_exit"], ctypes.c_void_p(1), None)
    at_exit(libc.fflush, None, None)
