"""The functions of the hook's compiled library (csrc/hook/hook.cpp)."""

import ctypes
import itertools
from collections.abc import Iterable

from tuned.errors import TunedError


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


def activate(hook: ctypes.CDLL, router: int | None) -> None:
    """None turns it off."""
    turn = hook.gemm_tuned_activate
    turn.argtypes, turn.restype = [ctypes.c_void_p], ctypes.c_char_p
    if error := turn(router):
        raise TunedError(f"cannot install the hook: {error.decode(errors='replace')}")
