"""`run --tune`: once a program has ended, and its devices are free, its shapes are fully tuned.

Each of its processes leaves what it would have asked the daemon for, and this asks in their place.
"""

import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from tuned import life
from tuned.connection import launcher
from tuned.connection.transport import Transport, client_socket
from tuned.errors import TunedError
from tuned.hook.under_run import notes
from tuned.machine import switches
from tuned.protocol import Miss, Rule, Sync, Synced
from tuned.results import Environment, Mode, subject_of

_TIMEOUT_S = 30
_PERIOD_S = 0.25

_Shape = tuple[Environment, Mode, str]


class Outcome(NamedTuple):
    """Numbers of shapes."""

    tuned: int
    provisional: int
    failed: int


def obstacles(folder: Path) -> list[str]:
    """Why the notes do not hold every shape that the program used."""
    if switches.is_disabled():
        return [f"{switches.DISABLE} is set, so the hook was never loaded. Unset it"]
    if (known := notes.obstacles(folder)) or any(folder.glob(f"*{notes.WANTED}")):
        return known
    return [
        why_never_loaded(folder)
        or "the program ended before the hook could list its shapes, as it does with os._exit(). "
        "Let it end normally"
    ]


def why_never_loaded(folder: Path) -> str | None:
    if (folder / notes.SAW_TORCH).exists():
        return None
    if (folder / notes.SAW_PYTHON).exists():
        return (
            "the hook was never loaded, because no process that `run` could reach imported torch. "
            "Check the command, and that it passes its variables on to any Python that it starts"
        )
    return (
        "the hook was never loaded, because the command started no Python that `run` could "
        "reach. Start Python without -S and keep its variables, or call tuned.enable() in it"
    )


def _shape(environment: Environment, of: Miss | Rule) -> _Shape:
    return environment, of.mode, subject_of(of.problem, of.bucket)


def _for_each_count(requests: list[Sync], threads: Sequence[int]) -> Iterator[Sync]:
    """The program's own thread count comes first, and its winners are the others' first guesses."""
    yield from requests
    replace = msgspec.structs.replace
    for count, request in itertools.product(threads, requests):
        if request.device == "cpu":
            misses = [replace(m, mode=replace(m.mode, threads=count)) for m in request.misses]
            yield replace(request, misses=misses)


def _requests(folder: Path, threads: Sequence[int]) -> Iterator[Sync]:
    """With each shape once, however many ranks have used it."""
    seen: set[_Shape] = set()
    for requests in notes.read(folder, notes.WANTED, list[Sync]):
        for request in _for_each_count(requests, threads):
            shapes = {_shape(request.environment, miss): miss for miss in request.misses}
            if misses := [miss for shape, miss in shapes.items() if shape not in seen]:
                seen.update(shapes)
                yield msgspec.structs.replace(request, misses=misses)


def _provisional(transport: Transport, requests: list[Sync]) -> set[_Shape]:
    """By the rules that the next run would be given."""
    shapes = set()
    for environment, request in {each.environment: each for each in requests}.items():
        page, more = msgspec.structs.replace(request, misses=[], cursor=""), True
        while more:
            reply = transport.call("POST", "/v1/sync", Synced, page)
            shapes |= {_shape(environment, r) for r in reply.rules if not life.is_final(r)}
            page.cursor, more = reply.cursor, reply.more
    return shapes


def tune(folder: Path, threads: Sequence[int], progress: Callable[[int, int], object]) -> Outcome:
    """For the program's own thread counts, and for `threads`. Raises TunedError."""
    requests, transport = list(_requests(folder, threads)), Transport(client_socket(), _TIMEOUT_S)
    shapes = [_shape(each.environment, miss) for each in requests for miss in each.misses]

    def ask(refresh: bool) -> list[str]:
        if requests and not launcher.is_listening(transport.path):
            launcher.start_daemon(transport.path)
        fates: list[str] = []
        for request in requests:
            misses = [msgspec.structs.replace(miss, refresh=refresh) for miss in request.misses]
            urgent = msgspec.structs.replace(request, misses=misses, urgent=True, cursor=None)
            reply = transport.call("POST", "/v1/sync", Synced, urgent)
            if reply.mismatch:
                raise TunedError(
                    f"the program's environment differs from the daemon's: {reply.mismatch[0]}. "
                    "Run the daemon from the program's Python environment",
                    "other_environment",
                )
            fates += reply.misses
        progress(fates.count("settled") + fates.count("failed"), len(shapes))
        return fates

    # What was measured beside the program is provisional, and the second pass measures it again.
    for refresh in (False, True):
        fates = ask(refresh)
        while {"pending", "later"} & set(fates):
            time.sleep(_PERIOD_S)
            fates = ask(False)
    provisional = _provisional(transport, requests)
    ends = Counter(
        "provisional" if fate == "settled" and shape in provisional else fate
        for shape, fate in zip(shapes, fates, strict=True)
    )
    return Outcome(ends["settled"], ends["provisional"], ends["failed"])
