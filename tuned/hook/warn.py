"""Telling the program's user something, once, without ever raising."""

import sys
import warnings

_said: set[str] = set()


def warn_once(message: str) -> None:
    if message not in _said:
        _said.add(message)
        try:
            warnings.warn(f"gemm-tuned: {message}", RuntimeWarning, stacklevel=3)
        except RuntimeWarning as warning:  # the program turns warnings into errors
            print(warning, file=sys.stderr)
