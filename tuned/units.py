"""Amounts as people read them."""


def size(count: float | None) -> str:
    if count is None:
        return "unknown"
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if count < 1000:
            return f"{count:.3g} {unit}" if count < 999.5 else f"{count:.0f} {unit}"
        count /= 1024
    return f"{count:,.0f} PiB"


def duration(seconds: float) -> str:
    steps = ((1e-6, 999.5, "us"), (1e-3, 999.5, "ms"), (1, 120, "s"), (60, 120, "min"))
    for length, limit, unit in (*steps, (3600, 48, "h")):
        if seconds < length * limit:
            return f"{seconds / length:.3g} {unit}"
    return f"{seconds / 86400:.0f} days"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
