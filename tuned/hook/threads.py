"""The hook's background threads, and their end.

Once Python is finalising, it ends any other thread that asks for the GIL, by unwinding its stack.
With a C++ frame on that stack, ours or torch's, the whole program aborts. Joining the threads would
prevent that, but would make the exit wait for a daemon that may be hung.

So a thread is *working*, and may enter native code, except inside `waiting()`. The exit waits only
for those that are working. One that comes back from waiting after that ends on the spot.
"""

import contextlib
import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

_END_S = 5
"""Work between two waits takes milliseconds, unless it is compiling for a GPU."""

_working: set[int] = set()
_changed = threading.Condition()
_have_ended = False


def _in_child() -> None:
    global _changed
    _changed = threading.Condition()
    _working.clear()


os.register_at_fork(after_in_child=_in_child)


def _begin_work() -> None:
    with _changed:
        if _have_ended:
            raise SystemExit  # which unwinds the thread, and so frees its locks
        _working.add(threading.get_ident())


def _stop_work() -> None:
    with _changed:
        _working.discard(threading.get_ident())
        _changed.notify_all()


def start(work: Callable[[], object]) -> threading.Thread:
    def run() -> None:
        with contextlib.suppress(SystemExit):
            try:
                _begin_work()
                work()
            finally:
                _stop_work()

    thread = threading.Thread(target=run, name="gemm-tuned", daemon=True)
    thread.start()
    return thread


@contextlib.contextmanager
def waiting() -> Iterator[None]:
    """Goes around whatever may block, which must not call torch or the native module. On the
    program's own threads it does nothing."""
    if threading.get_ident() not in _working:
        yield
        return
    _stop_work()
    try:
        yield
    finally:
        _begin_work()


@contextlib.contextmanager
def holding(lock: contextlib.AbstractContextManager[Any]) -> Iterator[None]:
    """For a lock whose holder may be waiting."""
    with contextlib.ExitStack() as held:
        with waiting():
            held.enter_context(lock)
        yield


def have_ended() -> bool:
    return _have_ended


def end_all() -> None:
    """For the exit. Afterwards no thread of the hook is working, or ever will be."""
    global _have_ended
    with _changed:
        _have_ended = True
        try:
            _changed.wait_for(lambda: not _working, _END_S)
        finally:  # one that is stuck raises as soon as it gets back to Python
            for thread in _working:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(thread), ctypes.py_object(SystemExit)
                )
