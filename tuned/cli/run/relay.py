"""Running a program so that each signal reaches it once, whoever it was sent to.

The program stays in our process group, so the terminal, job control and SIGKILL treat it as they
would without us. A signal for the group, or for each process of a service, reaches it unaided, and
only one for this process alone must be passed on. Nothing in a signal says which it is, so a third
process in the group bears witness: what it has had too was not for us alone.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

RELAYED = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH),
)
_AWAITED = (*RELAYED, signal.SIGCHLD)
_OTHERS_S = 0.2
"""systemd and `timeout` signal us first, and are given this long to reach the others."""
_ANSWER_S = 5


class _Witness:
    """One that is missing or silent has had nothing, since a signal is better doubled than lost."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        # With no folder of ours in its command line, `pkill -f gemm-tuned` means `run` alone.
        python = os.path.realpath(sys.executable)
        with contextlib.suppress(OSError):
            self._process = subprocess.Popen(
                [python, "-I", "-S", "witness.py", *(str(int(each)) for each in RELAYED)],
                cwd=Path(__file__).parent,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )

    def has_had(self, number: int) -> bool:
        if (process := self._process) and process.stdin and process.stdout:
            with contextlib.suppress(OSError):
                process.stdin.write(bytes([number]))
                answer = select.poll()
                answer.register(process.stdout, select.POLLIN)
                if answer.poll(1000 * _ANSWER_S):
                    return process.stdout.read(1) == b"y"
        self.dismiss()
        return False

    def dismiss(self) -> None:
        if self._process:
            with self._process:
                self._process.kill()
        self._process = None


class Program:
    """From its start until `release`, the relayed signals cannot end this process."""

    def __init__(self, command: list[str], environment: Mapping[str, str]) -> None:
        """Raises OSError. The process must have no other thread."""
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, it is never sent

        def as_inherited() -> None:
            signal.signal(signal.SIGCHLD, on_child)
            signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

        self._process = subprocess.Popen(
            command, env=environment, close_fds=False, preexec_fn=as_inherited
        )
        self._witness = _Witness()

    def wait(self) -> int:
        """Its status, as `subprocess` gives it."""
        try:
            while (status := self._process.poll()) is None:
                if (number := signal.sigwaitinfo(_AWAITED).si_signo) != signal.SIGCHLD:
                    self._relay(number)
            return status
        finally:
            self._witness.dismiss()

    def release(self) -> None:
        """Drops the signals that were meant for the program, and lets later ones act as usual."""
        for number in RELAYED:
            signal.sigtimedwait([number], 0)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def _relay(self, number: int) -> None:
        if not (is_shared := self._witness.has_had(number)):
            time.sleep(_OTHERS_S)
            is_shared = self._witness.has_had(number)
        # `timeout` signals us and then the group, so that we have two where the others have one.
        while is_shared and signal.sigtimedwait([number], 0):
            self._witness.has_had(number)
            if self._process.poll() is not None:
                return
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if not is_shared or os.getpgid(self._process.pid) != os.getpgrp():
                self._process.send_signal(number)
