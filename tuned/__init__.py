"""gemm-tuned makes PyTorch's matrix multiplies faster, safely.

Importing this package imports neither torch nor the daemon.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tuned.errors import (
    BadInput,
    DaemonUnavailable,
    Refused,
    StoreError,
    TunedError,
    TuningFailed,
)

if TYPE_CHECKING:
    from tuned.client import Client
    from tuned.hook import Stats, disable, enable, freeze, stats, wait
    from tuned.problem import Problem
    from tuned.results import Result

__all__ = [
    "BadInput",
    "Client",
    "DaemonUnavailable",
    "Problem",
    "Refused",
    "Result",
    "Stats",
    "StoreError",
    "TunedError",
    "TuningFailed",
    "disable",
    "enable",
    "freeze",
    "stats",
    "wait",
]

_HOMES = {"Client": "tuned.client", "Problem": "tuned.problem", "Result": "tuned.results"}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("gemm-tuned")
    if name in __all__:
        value = globals()[name] = getattr(import_module(_HOMES.get(name, "tuned.hook")), name)
        return value
    raise AttributeError(f"module 'tuned' has no attribute {name!r}")
