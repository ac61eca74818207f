"""The only code inside a user's torch process. Whatever goes wrong here, the program runs on.

It enables the hook, and exchanges misses and winners with the daemon. It may touch the native
module and the connection, but never the daemon's or the worker's code.
"""

import contextlib
import os
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from tuned.errors import BadInput, TunedError
from tuned.hook import threads
from tuned.hook.statistics import Stats
from tuned.hook.under_run import notes
from tuned.hook.warn import warn_once
from tuned.machine import switches
from tuned.precision import Precision, is_precision_high

if TYPE_CHECKING:
    from tuned.hook.session import Session

__all__ = ["Stats", "disable", "enable", "freeze", "stats", "wait"]

_session: "Session | None" = None
_unavailable = False
_is_building = False
"""The hook is being built beside the program, and is to be enabled afterwards."""
_watcher: threading.Thread | None = None
"""It enables the hook once that build has ended."""
_BUILD_POLL_S = 0.5
_starting = threading.RLock()
_FORK_WAIT_S = 60
_forking = threading.local()


def _before_fork() -> None:
    """A child must not inherit half an `enable`, with locks that no thread of its own holds."""
    _forking.is_whole = _starting.acquire(timeout=_FORK_WAIT_S)


def _in_parent() -> None:
    if _forking.is_whole:
        _starting.release()


def _in_child() -> None:
    global _starting, _unavailable
    _starting = threading.RLock()
    _unavailable |= not _forking.is_whole and not (_session and _session.has_hook)
    if _is_building and not _unavailable:
        _await_build()


os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)


def enable(
    *,
    results: str | os.PathLike[str] | None = None,
    start_daemon: bool = True,
    reproducible: bool | None = None,
    precision: Precision | None = None,
) -> bool:
    """Makes this process's matrix multiplies use tuned kernels, and reports the untuned ones.

    With `results`, a file from `gemm-tuned export` is applied instead, and no daemon is used.
    Returns False, after one warning, where the hook cannot be built or GEMM_TUNED_DISABLE is set,
    and raises for a `results` file that cannot be read.

    With `reproducible`, a row's bits on the CPU depend neither on the batch, nor on the threads,
    nor on tuning, and TunedError is raised if that cannot be had.

    With `precision="high"`, large multiplies on the CPU may round their operands to 16-bit
    integers, for more speed at about TF32's error. "highest" is the usual precision.

    The two do not go together. Unless it is given, each stays as it is until `disable`.
    """
    global _is_building, _unavailable
    with _starting:
        if reproducible is None:
            is_asked_for = bool(os.environ.get("GEMM_TUNED_RUN_REPRODUCIBLE"))
            reproducible = is_asked_for or bool(_session and _session.is_reproducible)
        is_high = is_precision_high(_precision() if precision is None else precision, reproducible)
        _is_building = False
        if switches.is_disabled():
            return _stay_stock(reproducible)
        if not reproducible:
            return _guarded(
                lambda session: session.enable(results, start_daemon, False, is_high),
                results is not None,
            )
        try:
            _the_session().enable(results, start_daemon, True, False)
        except BadInput:
            raise
        except (TunedError, OSError) as error:
            raise TunedError(
                f"the reproducible mode cannot be used: {error}", "not_reproducible"
            ) from error
        _unavailable = False
        return True


def _precision() -> Precision:
    """The one in use, or else the one that `run` has asked for."""
    if _session and _session.is_active:
        return "high" if _session.is_precision_high else "highest"
    return "high" if os.environ.get("GEMM_TUNED_RUN_PRECISION") == "high" else "highest"


def _enable_lazily(session: "Session") -> None:
    is_high = _precision() == "high"
    session.enable(None, True, in_order=False, precision_high=is_high, may_lie_dormant=True)


def _stay_stock(reproducible: bool) -> bool:
    if reproducible:
        raise TunedError(
            f"the reproducible mode cannot be used while {switches.DISABLE} is set: unset that, "
            "or do without the mode",
            "not_reproducible",
        )
    disable()
    warn_once(f"{switches.DISABLE} is set, so the program runs as stock PyTorch.")
    return False


def _the_session() -> "Session":
    global _session
    if _session is None:
        import torch  # noqa: F401 - under `run`, this import enables the hook itself

        from tuned.hook.session import Session

        _session = _session or Session()
    return _session


def _guarded(work: "Callable[[Session], object]", has_file: bool = False) -> bool:
    global _unavailable
    if _unavailable:
        return False
    try:
        work(_the_session())
    except Exception as error:
        has_hook = _session is not None and _session.has_hook
        if has_file and has_hook and isinstance(error, BadInput):
            raise
        _unavailable = not has_hook
        notes.leave_obstacle(f"the hook could not be loaded: {error}")
        warn_once(f"{error}. The program runs as stock PyTorch.")
        return False
    return True


def _enable_beside() -> None:
    """For `run`: like `enable`, but a hook that has yet to be built is not waited for."""

    def begin(session: "Session") -> None:
        global _is_building
        from tuned.hook.binary import build

        if build.exists():
            _enable_lazily(session)
        elif not _is_building:
            _is_building = True
            session.expect_hook()
            _await_build()

    with _starting:
        _guarded(begin)


def _enable_or_raise(results: str | None) -> None:
    """For `run --require`."""
    from tuned.hook.under_run import required
    from tuned.native.bridge import cpu_environment

    if os.environ.get("GEMM_TUNED_RUN_REPRODUCIBLE"):
        enable(results=results)
    with _starting:
        session = _the_session()
        if results is None:
            required.reach_daemon(cpu_environment())
        session.enable(results, True, session.is_reproducible, _precision() == "high")
    if session.pinned:
        session.pinned.check_use()
        required.watch(session.stats)


def _await_build() -> None:
    global _watcher
    from tuned.hook.binary import build
    from tuned.hook.rules.table import table

    def look(session: "Session") -> None:
        global _is_building
        try:
            if next(builds):
                _enable_lazily(session)
                _is_building = False
        except Exception:
            _is_building = False
            session.give_up()
            raise

    def keep_looking() -> None:
        while _is_building and not _unavailable:
            with threads.waiting():
                time.sleep(_BUILD_POLL_S)
            with threads.holding(_starting):
                if _is_building:
                    _guarded(look)

    table.began_late, builds = True, build.beside_the_program()
    _guarded(look)
    _watcher = threads.start(keep_looking)


def disable() -> None:
    """Sends every call to PyTorch's kernels again. The background thread and the wrappers in
    checkpoints.py stay, and winners are kept for the next `enable`."""
    global _is_building
    with _starting if _is_building else contextlib.nullcontext():
        _is_building = False
    if _session:
        _session.disable()


def wait(timeout: float | None = None) -> bool:
    """Tunes every shape seen so far, now, and applies the winners.

    False on time-out, if some shape could not be tuned, and at once if nothing can be tuned for
    this process. Without a time limit, False once no daemon has answered for a minute.
    """
    if switches.is_disabled():
        return False
    if _is_building and _watcher:
        warn_once(
            "the hook is still being built, so wait() has no shapes to tune yet. Call "
            "tuned.enable() first, or run `gemm-tuned build-hook` after installing."
        )
        _watcher.join(timeout)  # so that the next shapes are seen
        return not (_watcher.is_alive() or _unavailable or threads.have_ended())
    return _session.wait(timeout) if _session and not _unavailable else not _unavailable


def freeze() -> None:
    """No kernel changes from here on. Misses are still reported, for the next run."""
    if switches.is_disabled() and _session is None:
        return
    import torch  # noqa: F401 - this import may enable the hook, which needs the next one whole

    from tuned.hook.rules.table import table

    table.freeze()


def stats() -> Stats:
    """What the hook has done in this process."""
    return _session.stats() if _session else Stats()
