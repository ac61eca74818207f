"""The native module itself, loaded after torch's OpenMP."""

import os

import tuned.native.torch_files  # noqa: F401 - it loads OpenMP for the next import

# isort: split
import tuned._native as _native

__all__ = ["_native"]

_TORCH_CAPABILITIES = {"avx512": "AVX512", "avx2": "AVX2"}
"""By the first of these families that the processor has."""


def foreseen_capability() -> str | None:
    """The instructions that torch will choose, if that can be told without importing it."""
    if "ATEN_CPU_CAPABILITY" in os.environ:
        return None
    return next(filter(None, map(_TORCH_CAPABILITIES.get, _native.isas())), None)
