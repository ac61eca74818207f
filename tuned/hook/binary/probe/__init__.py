"""Checking the hook against a torch that the conformance suite has never run on.

Another process compares each hooked overload with stock PyTorch, so that a crash does no harm. What
it finds is kept beside the hook's library, and those that disagree are left to PyTorch.
"""

import platform
import signal
import subprocess
from pathlib import Path

import msgspec

from tuned.connection import launcher
from tuned.errors import TunedError
from tuned.machine.files import write_atomically

_CONFORMING = {
    ("x86_64", "cf30153c4c13"),  # 2.13.0
}
_TIMEOUT_S = 3600
"""It needs seconds, but beside a busy program it gets only the time that nobody else wants."""
_CRASHES = ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGTRAP", "SIGXCPU")


class Step(msgspec.Struct, array_like=True):
    """A line from the probing process: an overload's name as it begins, and again if it differs."""

    overload: str
    difference: str | None = None


def is_needed(torch_commit: str) -> bool:
    return (platform.machine(), torch_commit[:12]) not in _CONFORMING


def kept(library: Path) -> dict[str, str] | None:
    """How each overload that is left out differs. None if there is no readable record."""
    try:
        return msgspec.json.decode(library.with_suffix(".probe").read_bytes(), type=dict[str, str])
    except (OSError, msgspec.DecodeError):
        return None


def run(library: Path, name: Path) -> dict[str, str]:
    """Probes `library`, and keeps the record for its final `name`. Raises TunedError."""
    differences: dict[str, str] = {}
    while not _probe_all_but(library, differences):
        pass  # each crash leaves one more overload out, so this ends
    write_atomically(name.with_suffix(".probe"), msgspec.json.encode(differences))
    return differences


def _probe_all_but(library: Path, differences: dict[str, str]) -> bool:
    """Adds what it finds. False if an overload ended the process."""
    try:
        done = subprocess.run(
            launcher.helper_command("tuned.hook.binary.probe", str(library), *differences),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=launcher.helper_environment(),
            timeout=_TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _failure(str(error)) from None
    lines = [line for line in done.stdout.splitlines() if line.startswith(b'["')]
    steps = [msgspec.json.decode(line, type=Step) for line in lines]
    known = len(differences)
    differences |= {step.overload: step.difference for step in steps if step.difference}
    if done.returncode == 0:
        return True
    if done.returncode > 0:
        raise _failure(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
    ending = f"it ended with {signal.Signals(-done.returncode).name}"
    if steps and ending.endswith(_CRASHES):
        differences.setdefault(steps[-1].overload, ending)
    if len(differences) == known or not ending.endswith(_CRASHES):
        raise _failure(ending)
    return False


def _failure(cause: str) -> TunedError:
    return TunedError(f"cannot check the hook against this torch ({cause})", "no_hook")
