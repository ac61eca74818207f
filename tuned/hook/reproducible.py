"""What the reproducible mode needs besides the hook: a check of its kernels, and its warnings."""

import functools
import signal
import subprocess

import torch

from tuned.connection import launcher
from tuned.errors import TunedError
from tuned.hook.statistics import REASONS
from tuned.hook.warn import warn_once
from tuned.native import gpus
from tuned.native.bridge import _native

_CHECK_S = 120


@functools.cache
def prepare() -> None:
    """The plain kernel runs without a daemon's word, so it is checked first, where a crash does no
    harm. Raises TunedError."""
    try:
        done = subprocess.run(
            launcher.helper_command("tuned.worker.order_check"),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=launcher.helper_environment(),
            timeout=_CHECK_S,
        )
    except subprocess.TimeoutExpired:
        raise TunedError(f"the check of its kernels took over {_CHECK_S} s") from None
    if done.returncode < 0:
        raise TunedError(
            f"the check of its kernels ended with {signal.Signals(-done.returncode).name}"
        )
    if done.returncode != 0:
        raise TunedError(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
    _native.on_first_uncovered(_warn_of)
    if gpus.is_amd():
        warn_once("the reproducible mode covers only the CPU, and cannot count an AMD GPU's calls.")


def _warn_of(operator: str, reason: int) -> None:
    warn_once(
        f"a call of {operator} is not reproducible, because it was left to PyTorch "
        f"({REASONS[reason]}). stats().uncovered_calls counts all such calls."
    )


def warn_of_later_overrides(hooked: list[str]) -> None:
    """A library that replaces an operator after us takes calls that the hook never sees."""
    # `convolution` is not hooked itself, but its kernel is what calls `_convolution`.
    expected = dict.fromkeys(hooked, "gemm-tuned")
    for name, owner in (expected | {"convolution": "RegisterComposite"}).items():
        kernels = torch._C._dispatch_dump_table(f"aten::{name}").splitlines()
        if not any(line.startswith("CPU: ") and owner in line for line in kernels):
            warn_once(
                f"another library has replaced aten::{name} since the hook was enabled. "
                "Its calls are not reproducible, and are not counted."
            )
            return
