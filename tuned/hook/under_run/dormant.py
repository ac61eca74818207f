"""With an empty store, a program under `run` starts no daemon until one could pay for itself."""

import os

from tuned.connection import unsent
from tuned.hook.rules.prospects import prospects
from tuned.hook.rules.table import miss_of, tallies
from tuned.machine import cgroups, paths
from tuned.machine.crowding import Crowding
from tuned.native.bridge import _native

_LONG_ENOUGH_S = 1
"""In misses. A program that has spent less may end before anything is verified."""
_START_S = 0.6
"""Of processor time, for a daemon and its first worker."""
_LARGE_SHARE = 0.25
"""Of the time in misses. Starting and verifying stall a busy program for a second or two, and a
smaller gain takes most of a minute to repay that."""
_PATIENCE = 16
"""A smaller gain must first add up to so many starts."""


def could_repay(missed_s: float, gain_s: float, cores: float, share_run: float = 1) -> bool:
    """`gain_s` is the most that tuning could have saved of `missed_s`. A thread that waits for a
    core makes the default look slow, so only `share_run` of `missed_s` can show a large gain."""
    waited_s = (1 - share_run) * missed_s
    is_large = gain_s - waited_s >= _LARGE_SHARE * (missed_s - waited_s)
    starts = gain_s * share_run * min(cores, 2) / _START_S  # a start keeps at most two cores busy
    return starts >= (1 if is_large else _PATIENCE)


class Dormancy:
    def __init__(self) -> None:
        """Earlier runs count too, so that a short script which is run often gets tuned."""
        earlier = [miss for each in unsent.read(paths.state_dir()) for miss in each.misses]
        self._earlier_s = sum(miss.seconds for miss in earlier)
        self._earlier_gain_s = sum(miss.most_gain_s for miss in earlier)
        self._crowding: Crowding | None = None

    def is_over(self) -> bool:
        own_s = _native.all_totals().default_seconds
        if own_s and self._crowding is None:  # from the first miss, since imports use one thread
            self._crowding = Crowding()
        missed_s = own_s + self._earlier_s
        if missed_s < _LONG_ENOUGH_S:
            return False
        prospects.prepare(missed_s)
        gain_s = self._earlier_gain_s
        for tally in tallies():
            is_on_cpu = tally.untuned and tally.mode.gpu < 0
            gain_s += miss_of(tally).most_gain_s if is_on_cpu else tally.missed_seconds
        cpus = os.cpu_count() or 1
        cores = min(cgroups.own().cores() or cpus, cpus)
        share_run = self._crowding.share_run() if self._crowding else 1
        return could_repay(missed_s, gain_s, cores, share_run)
