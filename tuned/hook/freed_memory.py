"""Keeping freed memory for the next tensors, so that fresh outputs take no page faults.

glibc gives the free top of a heap back to the system once that is twice as large as the largest
block that the program has freed. A model then takes the same faults in every step. Freeing one
untouched block raises that threshold, as a tensor of its size would (mallopt(3), M_MMAP_THRESHOLD).
Unlike `mallopt`, that changes nothing for a program that has set a threshold itself.
"""

import ctypes
import os
import resource
import time
from collections.abc import Callable

from tuned.hook import threads
from tuned.hook.warn import carrying_on
from tuned.machine import cgroups, switches
from tuned.native.bridge import _native

_BLOCK_BYTES = (32 << 20) - (128 << 10)
"""With its header and in whole pages, it is under the most that glibc adjusts to."""
_LEAST_ROOM_BYTES = 1 << 30
_MANY_FAULTS_A_SECOND = 5000
_LOOK_S = 0.25
_LOOKING_SHARE = 0.002
_IDLE_S = 30
_IDLE_SHARE = 0.05
"""Of one core."""


def _rest(seconds: float) -> None:
    with threads.waiting():
        time.sleep(seconds)


def _faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def _has_room() -> bool:
    total = os.sysconf("SC_PHYS_PAGES") * resource.getpagesize()
    return cgroups.own().memory(total, total)[1] >= _LEAST_ROOM_BYTES


def _raise_threshold() -> None:
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    libc.free(ctypes.c_void_p(libc.malloc(ctypes.c_size_t(_BLOCK_BYTES))))


class FreedMemory:
    def __init__(self, is_wanted: Callable[[], bool]) -> None:
        self._is_wanted = is_wanted
        self._is_started = self._is_kept = False

    def start(self) -> None:
        if not self._is_started and switches.may_keep_memory():
            self._is_started = True
            with carrying_on():
                threads.start(self._watch)

    def after_fork(self) -> None:
        if self._is_started:
            self._is_started = False
            self.start()

    def _watch(self) -> None:
        with carrying_on():
            if not self._is_kept:
                if not (self._await_faults() and _has_room()):
                    return
                self._is_kept = True
                _raise_threshold()
            self._give_back_when_idle()

    def _await_faults(self) -> bool:
        """Until there are many while the program makes our calls. False if it uses a GPU."""
        calls, pause_s = None, _LOOK_S
        while True:
            faults, began = _faults(), time.monotonic()
            _rest(pause_s)
            rate = (_faults() - faults) / (time.monotonic() - began)
            if rate < _MANY_FAULTS_A_SECOND or not self._is_wanted():
                calls = None
                continue
            start_s, totals = time.thread_time(), _native.all_totals()
            pause_s = max(_LOOK_S, (time.thread_time() - start_s) / _LOOKING_SHARE)
            before, calls = calls, totals.tuned_calls + totals.default_calls
            if totals.has_gpu_calls or (before is not None and calls > before):
                return not totals.has_gpu_calls

    def _give_back_when_idle(self) -> None:
        """Once for each spell of idleness."""
        was_busy = True
        while True:
            start_s = time.process_time()
            for _ in range(round(_IDLE_S / _LOOK_S)):
                _rest(_LOOK_S)
            is_busy = time.process_time() - start_s > _IDLE_SHARE * _IDLE_S
            if was_busy and not is_busy:
                with threads.waiting():
                    ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(0))
            was_busy = is_busy
