"""The daemon's end of the page on which a worker announces itself (csrc/common/marker.h)."""

import mmap
import os
import struct
from typing import NamedTuple

_PAGE = struct.Struct("=QQdQ32s320s")
_CANCEL_AT = 8


class Announcement(NamedTuple):
    started: float
    phase: str
    candidate: str | None
    calls: int


class Marker:
    def __init__(self) -> None:
        self.descriptor = os.memfd_create("gemm-tuned-marker")
        """For the worker to inherit. Whoever starts it closes this."""
        os.ftruncate(self.descriptor, _PAGE.size)
        self._page = mmap.mmap(self.descriptor, _PAGE.size)

    def read(self) -> Announcement:
        for _ in range(100):  # bounded, since the worker may have been stopped in mid-write
            sequence, _, started, calls, *names = _PAGE.unpack_from(self._page)
            if sequence % 2 == 0 and sequence == _PAGE.unpack_from(self._page)[0]:
                break
        phase, candidate = (name.partition(b"\0")[0].decode(errors="replace") for name in names)
        return Announcement(started, phase or "start", candidate or None, calls)

    def set_cancel(self, cancel: bool) -> None:
        self._page[_CANCEL_AT] = cancel
