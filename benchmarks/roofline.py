"""The most that this machine can do: multiply-adds in registers, and reads from memory."""

import ctypes
import itertools
from pathlib import Path

import harness
import torch
from harness import seconds

from tuned.machine import topology


class Ceilings:
    def __init__(self, folder: Path) -> None:
        flags = ("-march=native", "-fopenmp", "-ffp-contract=fast")
        built = harness.compile_library(harness.HERE / "ceilings.c", folder / "ceilings.so", *flags)
        self._library = ctypes.CDLL(str(built))
        self._threads = torch.get_num_threads()
        pieces = 8 * topology.own().cache_bytes(0) // (self._threads << 23) + 2
        self._memory = itertools.cycle(torch.ones(pieces, self._threads << 21).unbind())

    def has(self, loop: str) -> bool:
        return hasattr(self._library, loop)

    def per_flop(self, dtype: str) -> float:
        """With the best instruction that gives this type's result. AMX is not counted."""
        loops = {"bfloat16": ("pairs",), **dict.fromkeys(("int8", "uint8"), ("shorts", "quads"))}
        fastest = min(map(self._per_flop, filter(self.has, ("floats", *loops.get(dtype, ())))))
        return fastest * (2 if dtype == "float64" else 1)

    def per_flop_in_int16(self) -> float:
        """With the best of the ways that precision="high" has."""
        return min(map(self._per_flop, filter(self.has, ("shorts", "crossed", "fused_shorts"))))

    def _per_flop(self, name: str) -> float:
        loop = getattr(self._library, name)
        loop.restype = ctypes.c_double
        flops = loop(ctypes.c_long(1000), self._threads) * 500
        return seconds(lambda: loop(ctypes.c_long(500_000), self._threads)) / float(flops)

    def per_byte(self) -> float:
        piece = next(self._memory)
        where = ctypes.c_void_p(piece.data_ptr()), ctypes.c_size_t(piece.nbytes), self._threads
        return seconds(lambda: self._library.read_memory(*where)) / piece.nbytes
