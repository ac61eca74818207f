"""Each user's latest `pause` or `resume` of all their programs, kept for those that start later.

They are small files beside the store, so that a store that is restored or replaced ends no pause.
"""

import asyncio
import contextlib
from pathlib import Path

import msgspec

from tuned.machine.files import write_atomically
from tuned.protocol import Directive

_DAMAGED = Directive(paused=True, series="damaged")
"""Stock PyTorch is the safe guess, and `resume` writes the file anew."""


class Pauses:
    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "pauses"
        self._by_uid: dict[int, Directive] = {}
        self._saving = asyncio.Lock()
        for file in self._folder.glob("*.json"):
            if file.stem.isdecimal():
                self._by_uid[int(file.stem)] = _read(file)

    def of(self, uid: int) -> Directive | None:
        return self._by_uid.get(uid)

    def set(self, uid: int, directive: Directive) -> None:
        """It holds at once, and `save` makes it last."""
        self._by_uid[uid] = directive

    async def save(self, uid: int) -> None:
        """Raises OSError."""
        async with self._saving:
            await asyncio.to_thread(_write, self._folder / f"{uid}.json", self._by_uid[uid])


def _read(file: Path) -> Directive:
    try:
        return msgspec.json.decode(file.read_bytes(), type=Directive)
    except (OSError, ValueError, msgspec.DecodeError):
        return _DAMAGED


def _write(file: Path, directive: Directive) -> None:
    try:
        file.parent.mkdir(mode=0o700, exist_ok=True)
        write_atomically(file, msgspec.json.encode(directive))
    except OSError:
        with contextlib.suppress(OSError):  # the next daemon would pass the older one off as news
            file.unlink()
        raise
