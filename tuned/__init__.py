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
from tuned.problem import Problem
from tuned.results import Result

if TYPE_CHECKING:
    from tuned.client import Client
    from tuned.hook import Stats, disable, enable, freeze, stats, wait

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


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("gemm-tuned")
    if name in __all__:
        return getattr(import_module("tuned.client" if name == "Client" else "tuned.hook"), name)
    raise AttributeError(f"module 'tuned' has no attribute {name!r}")
