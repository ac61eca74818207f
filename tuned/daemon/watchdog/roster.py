"""The programs that are attached, and what each has been told to do.

A program holds its own directive, and shows it at every check-in. So a pause outlasts the daemon,
passes to forked children, and can never fall on a process that reuses a pid. The daemon keeps only
what a program has yet to hear. Everything here runs on the event loop.
"""

import asyncio
import contextlib
import os
import random
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from tuned.daemon.store.journal import nap
from tuned.daemon.store.pauses import Pauses
from tuned.daemon.watchdog.gains import Cause, cause_of
from tuned.protocol import CHECK_IN_S, CheckIn, Directive

MOST_PROGRAMS = 4096
"""Each takes three file descriptors. A user who is no administrator may have half of them."""
SILENT_S = 5
_GONE_S = 10
"""Of silence, for a program whose end the daemon cannot see."""
GATHERING_S = 1.5
"""By then, running programs have found a new daemon, and a forked child has checked in."""

_Key = tuple[int, int, int]


@dataclass(eq=False)
class Attached:
    uid: int
    seen_pid: int
    """As the daemon sees it. 0 if the program is in a pid namespace that is hidden from it."""
    said: CheckIn
    heard: float = 0
    unheard: Directive | None = None
    """Given to this program alone, and not yet shown back."""
    cause: Cause | None = None
    """Why it gains nothing."""
    cause_since: float = 0
    pidfd: int | None = None
    wake: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def key(self) -> _Key:
        return self.uid, self.said.pid_namespace, self.said.pid

    def pid_in(self, namespace: int) -> int:
        """The number that a caller in that pid namespace is likeliest to know it by."""
        is_near = namespace == self.said.pid_namespace
        return self.said.pid if is_near or not self.seen_pid else self.seen_pid


class Roster:
    def __init__(self, pauses: Pauses) -> None:
        self.pauses = pauses
        self._began = time.monotonic()
        self._attached: dict[_Key, Attached] = {}
        self._counts: Counter[int] = Counter()

    @property
    def is_complete(self) -> bool:
        return time.monotonic() - self._began > GATHERING_S

    def __iter__(self) -> Iterator[Attached]:
        return iter(list(self._attached.values()))

    def __contains__(self, program: Attached) -> bool:
        return self._attached.get(program.key) is program

    def directive_for(self, program: Attached) -> Directive:
        held, general = program.said.directive, self.pauses.of(program.uid)
        return program.unheard or (general if general and general.series != held.series else held)

    def is_pending(self, program: Attached) -> bool:
        return program.unheard is not None or self.directive_for(program) != program.said.directive

    def direct(self, program: Attached, paused: bool, force: bool) -> None:
        program.unheard = Directive(paused, force, self.directive_for(program).series)
        program.wake.set()

    def direct_all(self, uid: int, directive: Directive) -> None:
        self.pauses.set(uid, directive)
        for program in self:
            if program.uid == uid:
                program.unheard = None
                program.wake.set()

    async def check_in(self, said: CheckIn, uid: int, seen_pid: int, is_admin: bool) -> Directive:
        """One for which there is no room is not listed, but still follows its user's pause."""
        program = self._admit(Attached(uid, seen_pid, said), is_admin)
        program.said, program.heard = said, time.monotonic()
        if program.unheard == said.directive:
            program.unheard = None
        if (cause := cause_of(said)) is not program.cause:
            program.cause, program.cause_since = cause, time.time()
        if said.wait and not self.is_pending(program):
            program.wake.clear()
            try:
                # Or programs that were once answered together would come back together for ever.
                await nap(program.wake, CHECK_IN_S * random.uniform(0.5, 1))
            except asyncio.CancelledError:  # it has hung up: it ended, or became another by exec
                self._remove(program)
                raise
        return self.directive_for(program)

    def _admit(self, new: Attached, is_admin: bool) -> Attached:
        if known := self._attached.get(new.key):
            if known.said.began == new.said.began:
                return known
            self._remove(known)
        share = MOST_PROGRAMS if is_admin else MOST_PROGRAMS // 2
        if len(self._attached) < MOST_PROGRAMS and self._counts[new.uid] < share:
            self._attached[new.key] = new
            self._counts[new.uid] += 1
            # Unlike /proc, this shows the end of another user's process to a confined daemon.
            # It needs Linux 5.3, and a Python that was built for that.
            with contextlib.suppress(OSError, AttributeError):
                new.pidfd = os.pidfd_open(new.seen_pid)
                asyncio.get_running_loop().add_reader(new.pidfd, self._remove, new)
        return new

    def _remove(self, program: Attached) -> None:
        if program not in self:
            return
        del self._attached[program.key]
        self._counts[program.uid] -= 1
        if program.pidfd is not None:
            asyncio.get_running_loop().remove_reader(program.pidfd)
            os.close(program.pidfd)

    def drop_the_gone(self) -> None:
        now = time.monotonic()
        for program in self:
            if program.pidfd is None and now - program.heard > _GONE_S:
                self._remove(program)
