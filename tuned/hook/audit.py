"""What the audit has found in this process, and telling the user and the daemon of it.

The audit itself is in csrc/routing/audit.h.
"""

import contextlib
import os
from typing import NamedTuple

from tuned.connection.transport import Transport
from tuned.errors import BadInput, DaemonUnavailable, TunedError
from tuned.hook import threads
from tuned.hook.warn import warn_once
from tuned.native.bridge import _native, cpu_mode_of, exact_problem_of
from tuned.protocol import Added, WrongOutput


class Totals(NamedTuple):
    calls: int
    seconds: float
    largest_error: float
    """Of the outputs that were right, relative to the size of the terms that each one sums."""


def prepare() -> None:
    _native.audit_every_call(bool(os.environ.get("GEMM_TUNED_RUN_AUDIT")))
    _native.on_wrong_output(_warn)


def totals() -> Totals:
    return Totals(*_native.audit_totals())


def wrong_outputs() -> list[WrongOutput]:
    """Each kernel's first, the oldest first."""
    listed = []
    for found in _native.wrong_outputs():
        problem = None
        with contextlib.suppress(BadInput):
            problem = exact_problem_of(found.problem)
        listed.append(
            WrongOutput(kernel=found.kernel, problem=problem, mode=cpu_mode_of(found.mode))
        )
    return listed


def _warn() -> None:
    for wrong in wrong_outputs():
        if not wrong.mode.reproducible:  # where the call itself has raised
            warn_once(
                f"{wrong}. That call got PyTorch's result, and this process no longer uses the "
                "kernel. Earlier calls that were not audited may have been wrong too."
            )


class Messenger:
    """Tells a daemon of each wrong output once."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._told = 0

    def tell(self) -> None:
        _warn()  # Python's main thread does so at once, unless it is waiting for another
        for wrong in wrong_outputs()[self._told :]:
            try:
                with threads.waiting():
                    self._transport.call("POST", "/v1/wrong_outputs", Added, wrong)
            except DaemonUnavailable:
                return
            except TunedError as error:
                warn_once(f"the daemon has not recorded a wrong output: {error}")
            self._told += 1
