"""Misses of programs that were too short to start a daemon for. The next daemon takes them over."""

import contextlib
from pathlib import Path

import msgspec

from tuned.errors import TunedError
from tuned.machine import paths
from tuned.machine.files import write_atomically
from tuned.protocol import MAX_PROBLEMS, Miss, Sync
from tuned.results import digest, subject_of

_FILE = "unsent.json"
_MOST_REQUESTS = 8


def read(state: Path) -> list[Sync]:
    try:
        return msgspec.json.decode((state / _FILE).read_bytes(), type=list[Sync])
    except (OSError, ValueError, msgspec.DecodeError):  # there is none, or another release's
        return []


def take(state: Path) -> list[Sync]:
    requests = read(state)
    with contextlib.suppress(OSError):
        (state / _FILE).unlink()
    return requests


def add(requests: list[Sync]) -> None:
    """A shape's costs add up over runs. Programs that end at once may lose each other's."""
    state = paths.state_dir()
    places: dict[str, Sync] = {}
    misses: dict[str, dict[str, Miss]] = {}
    for request in [*requests, *read(state)]:
        places.setdefault(place := digest(request.environment, request.device), request)
        for miss in request.misses:
            known = misses.setdefault(place, {})
            kept = known.setdefault(digest(miss.mode, subject_of(miss.problem, miss.bucket)), miss)
            if kept is not miss:
                kept.calls, kept.seconds = kept.calls + miss.calls, kept.seconds + miss.seconds
                kept.gain_s = kept.gain_s and kept.gain_s + miss.most_gain_s
    for place, known in misses.items():
        places[place].misses = sorted(known.values(), key=lambda m: -m.seconds)[:MAX_PROBLEMS]
    with contextlib.suppress(OSError, TunedError):
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(state / _FILE, msgspec.json.encode([*places.values()][:_MOST_REQUESTS]))
