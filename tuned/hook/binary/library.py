"""The functions of the hook's compiled library (csrc/hook/hook.cpp)."""

import ctypes
import itertools
import struct
from collections.abc import Iterable
from pathlib import Path

from tuned.errors import TunedError
from tuned.hook.statistics import Uncovered

_ELF_HEADER = struct.Struct("40xQ10xHH")
"""Where its table of sections begins, an entry's size, and their number. That table comes last."""


def load(path: Path) -> ctypes.CDLL:
    """Raises OSError. Loading a file that has been cut short would end the process with SIGBUS."""
    with path.open("rb") as file:
        header = file.read(_ELF_HEADER.size).ljust(_ELF_HEADER.size, b"\xff")
    begin, size, count = _ELF_HEADER.unpack(header)
    if path.stat().st_size < begin + size * count:
        raise OSError(f"{path} is not whole")
    return ctypes.CDLL(str(path))


def overloads(hook: ctypes.CDLL, on_gpu: bool = False) -> list[str]:
    """The overloads of aten that it stands in for, as in "mm.out"."""
    name_at = hook.gemm_tuned_overload
    name_at.argtypes, name_at.restype = [ctypes.c_int, ctypes.c_bool], ctypes.c_char_p
    names = itertools.takewhile(bool, (name_at(index, on_gpu) for index in itertools.count()))
    return [name.decode() for name in names]


def leave_out(hook: ctypes.CDLL, names: Iterable[str]) -> None:
    """Only before it is first activated."""
    for name in names:
        hook.gemm_tuned_leave_out(name.encode())


def time_operators(hook: ctypes.CDLL) -> None:
    """Before it is activated. Called again, it starts the sums again."""
    hook.gemm_tuned_time_operators()


def operator_times(hook: ctypes.CDLL) -> list[Uncovered]:
    times = []

    @ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64)  # type: ignore[untyped-decorator]
    def tell(name: bytes, calls: int, nanoseconds: int) -> None:
        times.append(Uncovered(name.decode(errors="replace"), calls, nanoseconds / 1e9))

    hook.gemm_tuned_operator_times(tell)
    return times


def activate(hook: ctypes.CDLL, router: int | None) -> None:
    """None turns it off."""
    turn = hook.gemm_tuned_activate
    turn.argtypes, turn.restype = [ctypes.c_void_p], ctypes.c_char_p
    if error := turn(router):
        raise TunedError(f"cannot install the hook: {error.decode(errors='replace')}")
