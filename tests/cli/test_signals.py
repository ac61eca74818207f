"""Under `run`, a signal reaches the program once, however it was sent."""

import fcntl
import os
import pty
import select
import signal
import subprocess
import sys
import termios
import time

import psutil
import pytest
from support.site import COMMAND, is_gone, until

from tuned.cli.run.relay import RELAYED

# The wake-up descriptor gets a byte for each delivery, where Python's handlers would merge two.
COUNTER = f"""
    import os, signal, sys
    if "alone" in sys.argv:
        os.setsid()
    heard, told = os.pipe()
    os.set_blocking(told, False)
    signal.set_wakeup_fd(told)
    for number in {[int(each) for each in RELAYED]}:
        signal.signal(number, lambda *_: None)
    print(os.getpid(), flush=True)
    while True:
        print(os.read(heard, 1)[0], flush=True)
"""
LAST = signal.SIGWINCH
"""Of the signals that `run` has pending, it takes the one with the highest number last."""


class Counted:
    def __init__(self, site, *arguments, **options):
        command = [*COMMAND, "run", "--", *site.script(COUNTER), *arguments]
        self.run = site.start(
            command,
            stdout=subprocess.PIPE,
            text=False,
            bufsize=0,
            start_new_session=True,
            **options,
        )
        self.program = self.next()
        self.heard()  # so that `run` is ready, too
        self.children = [each.pid for each in psutil.Process(self.run.pid).children()]

    def next(self):
        assert select.select([self.run.stdout], [], [], 60)[0], "a signal was lost"
        return int(self.run.stdout.readline())

    def heard(self):
        """All that has reached the program, once `run` has dealt with what it has had."""
        self.run.send_signal(LAST)
        return list(iter(self.next, LAST))

    def to_group(self, number):
        os.killpg(self.run.pid, number)

    def as_timeout_does(self, number):
        self.run.send_signal(number)
        self.to_group(number)

    def as_systemd_does(self, number):
        for pid in (self.run.pid, *self.children):
            os.kill(pid, number)


@pytest.fixture
def counted(site):
    started = []
    yield (
        lambda *arguments, **options: (
            started.append(Counted(site, *arguments, **options)) or started[-1]
        )
    )
    for each in started:
        if not is_gone(each.program):
            os.kill(each.program, signal.SIGKILL)


def test_each_signal_arrives_once_whoever_it_was_sent_to(counted):
    program = counted()
    numbers = sorted(set(RELAYED) - {LAST})
    ways = program.to_group, program.as_timeout_does, program.as_systemd_does
    for send in (*ways, program.run.send_signal):
        for number in numbers:
            send(number)
        assert sorted(program.heard()) == numbers, send.__name__
    for _ in range(3):  # an impatient user's
        program.to_group(signal.SIGINT)
        assert program.next() == signal.SIGINT
    assert program.heard() == []


@pytest.mark.slow
def test_a_signal_that_only_the_others_once_had_hides_no_later_one(counted):
    program = counted()
    for pid in program.children:
        os.kill(pid, signal.SIGTERM)
    assert program.heard() == [signal.SIGTERM]
    time.sleep(2)
    program.run.terminate()
    assert program.heard() == [signal.SIGTERM]


def test_a_program_that_has_left_the_group_still_gets_its_signals(counted):
    program = counted("alone")
    program.to_group(signal.SIGTERM)
    assert program.heard() == [signal.SIGTERM]


def test_without_its_witness_run_passes_signals_on(counted):
    program = counted()
    (witness,) = set(program.children) - {program.program}
    assert "tuned" not in " ".join(psutil.Process(witness).cmdline()[1:])
    os.kill(witness, signal.SIGKILL)
    program.run.terminate()
    assert program.heard() == [signal.SIGTERM]


def test_the_group_stops_goes_on_and_is_killed_as_one(counted):
    program = counted()
    program.to_group(signal.SIGSTOP)
    until(lambda: psutil.Process(program.program).status() == psutil.STATUS_STOPPED)
    program.to_group(signal.SIGTERM)  # as `kill %1` does to a stopped job
    program.to_group(signal.SIGCONT)
    assert program.heard() == [signal.SIGTERM]
    program.to_group(signal.SIGKILL)
    until(lambda: all(map(is_gone, program.children)))


def test_the_witness_ends_with_run(counted):
    program = counted()
    (witness,) = set(program.children) - {program.program}
    program.run.kill()
    until(lambda: is_gone(witness))


def take_terminal():
    fcntl.ioctl(0, termios.TIOCSCTTY)


def test_a_terminals_keys_and_its_hang_up_arrive_once(counted):
    keyboard, terminal = pty.openpty()
    program = counted(stdin=terminal, preexec_fn=take_terminal)
    os.close(terminal)
    for key, number in (b"\x03", signal.SIGINT), (b"\x1c", signal.SIGQUIT):
        os.write(keyboard, key)
        assert (program.next(), program.heard()) == (number, [])
    os.close(keyboard)
    assert (program.next(), program.heard()) == (signal.SIGHUP, [])


def test_a_shell_can_suspend_the_program_and_give_it_the_terminal_again(site):
    reader = site.script("""
        import os
        print(os.getpid(), flush=True)
        print(input(), flush=True)
    """)
    keyboard, terminal = pty.openpty()
    shell = site.start(
        ["bash", "-mc", '"$@"; echo $?; fg >/dev/null', "-", *COMMAND, "run", "--", *reader],
        **{"stdin": terminal, "stderr": terminal, "stdout": subprocess.PIPE},
        start_new_session=True,
        preexec_fn=take_terminal,
    )
    try:
        shell.stdout.readline()
        os.write(keyboard, b"\x1a")
        assert int(shell.stdout.readline()) == 128 + signal.SIGTSTP
        os.write(keyboard, b"typed\n")
        assert (shell.stdout.readline(), shell.wait()) == ("typed\n", 0)
    finally:
        os.close(keyboard), os.close(terminal)


def test_the_program_inherits_what_is_blocked_and_ignored(site):
    def inherit():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])

    command = ["grep", "-E", "SigBlk|SigIgn", "/proc/self/status"]
    expected = subprocess.check_output(command, preexec_fn=inherit, text=True)
    assert site.run("run", "--", *command, preexec_fn=inherit).stdout == expected
    exits = [sys.executable, "-c", "raise SystemExit(5)"]
    site.run("run", "--", *exits, preexec_fn=inherit, status=5)
