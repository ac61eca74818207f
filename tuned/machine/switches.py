"""The variables that turn gemm-tuned on and off for a whole process.

hook/startup repeats these words, since it may be unable to import them.
"""

import os

ENABLE = "GEMM_TUNED_ENABLE"
DISABLE = "GEMM_TUNED_DISABLE"
KEEP_MEMORY = "GEMM_TUNED_KEEP_MEMORY"
_YES = ("1", "true", "yes", "on", "y", "t")
_NO = ("", "0", "false", "no", "off", "n", "f")


def value_of(variable: str) -> bool | None:
    """None if it says neither yes nor no."""
    word = os.environ.get(variable, "").strip().lower()
    return True if word in _YES else False if word in _NO else None


def is_disabled() -> bool:
    """A misspelt value stops us too: stock PyTorch is the safe side."""
    return value_of(DISABLE) is not False


def may_keep_memory() -> bool:
    """A misspelt value counts as no."""
    return not os.environ.get(KEEP_MEMORY) or value_of(KEEP_MEMORY) is True
