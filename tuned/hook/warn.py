"""Telling the program's user something, once, without ever raising."""

import contextlib
import sys
import warnings
from collections.abc import Iterator

_said: dict[str, str] = {}
"""By topic."""


def warn_once(message: str, topic: str | None = None) -> None:
    """Of the messages on one `topic`, only the first is given."""
    if (topic or message) in _said:
        return
    _said[topic or message] = message
    with contextlib.suppress(Exception):  # the program may have closed stderr
        try:
            warnings.warn(f"gemm-tuned: {message}", RuntimeWarning, stacklevel=3)
        except RuntimeWarning as warning:  # the program turns warnings into errors
            print(warning, file=sys.stderr)


def recent() -> list[str]:
    """The warnings that have been given, oldest first."""
    return list(_said.values())


@contextlib.contextmanager
def carrying_on() -> Iterator[None]:
    """For one round of background work, whose failure must not be the end of the next ones."""
    try:
        yield
    except Exception as error:
        warn_once(
            f"a round of reporting failed ({error!r}). The program keeps its winners, and "
            "reporting goes on.",
            topic=type(error).__name__,
        )
