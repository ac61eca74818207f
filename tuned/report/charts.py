"""Small SVG charts. Every label is escaped here."""

import math
from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import NamedTuple

COLOURS = ("#1f6fb2", "#d9731a", "#2e8b57", "#8659a8", "#b03a48", "#6b6b6b")
_WIDTH, _HEIGHT = 860, 340
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 20, 30, 45


class Series(NamedTuple):
    name: str
    points: Sequence[tuple[float, float]]
    labels: Sequence[str] = ()
    """With a label for each point it is drawn as dots, and otherwise as a line."""


def _text(x: float, y: float, text: str, anchor: str = "middle", more: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {more}>{escape(text)}</text>'


def _svg(height: int, parts: Iterable[str]) -> str:
    return f'<svg role="img" viewBox="0 0 {_WIDTH} {height}">{"".join(parts)}</svg>'


def bars(rows: Sequence[tuple[str, float, str]]) -> str:
    """A row is a name, a length, and the length in words."""
    longest = max(value for _, value, _ in rows) or 1
    parts = []
    for index, (name, value, words) in enumerate(rows):
        y, length = index * 22, 330 * value / longest
        parts += [
            _text(330, y + 15, name[:56], "end"),
            f'<rect x="340" y="{y + 3}" width="{length:.1f}" height="15" fill="{COLOURS[0]}"/>',
            _text(346 + length, y + 15, words, "start"),
        ]
    return _svg(22 * len(rows), parts)


def _axis(
    values: list[float], start: float, end: float, log: bool
) -> tuple[Callable[[float], float], list[float]]:
    """From a value to its place, and the values to mark."""
    if log:
        low, high = math.floor(math.log10(min(values))), math.floor(math.log10(max(values))) + 1
        ticks = [10.0**power for power in range(low, high + 1)]
        return lambda v: start + (math.log10(v) - low) / (high - low) * (end - start), ticks
    least, most = min(*values, 0), max(*values, 0)
    rough = (most - least or 1) / 5
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    first = math.floor(least / step)
    ticks = [step * i for i in range(first, max(math.ceil(most / step), first + 1) + 1)]
    return lambda v: start + (v - ticks[0]) / (ticks[-1] - ticks[0]) * (end - start), ticks


def plot(series: Sequence[Series], x_title: str, y_title: str, log: bool = False) -> str:
    points = [point for each in series for point in each.points]
    right, bottom = _WIDTH - _RIGHT, _HEIGHT - _BOTTOM
    across, x_ticks = _axis([x for x, _ in points], _LEFT, right, log)
    up, y_ticks = _axis([y for _, y in points], bottom, _TOP, log)
    parts = []
    for tick in x_ticks:
        parts.append(f'<path class="grid" d="M{across(tick):.1f} {_TOP}V{bottom}"/>')
        parts.append(_text(across(tick), bottom + 16, f"{tick:g}"))
    for tick in y_ticks:
        parts.append(f'<path class="grid" d="M{_LEFT} {up(tick):.1f}H{right}"/>')
        parts.append(_text(_LEFT - 6, up(tick) + 4, f"{tick:g}", "end"))
    parts.append(_text((_LEFT + right) / 2, _HEIGHT - 8, x_title))
    parts.append(_text(-(_TOP + bottom) / 2, 14, y_title, more='transform="rotate(-90)"'))
    legend = _LEFT
    for index, each in enumerate(series):
        colour = COLOURS[index % len(COLOURS)]
        places = [(f"{across(x):.1f}", f"{up(y):.1f}") for x, y in each.points]
        if each.labels:
            parts += [
                f'<circle cx="{x}" cy="{y}" r="4" fill="{colour}" fill-opacity=".75">'
                f"<title>{escape(label)}</title></circle>"
                for (x, y), label in zip(places, each.labels, strict=True)
            ]
        else:
            path = " ".join(f"{x},{y}" for x, y in places)
            parts.append(
                f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>'
            )
        parts.append(f'<rect x="{legend}" y="8" width="10" height="10" fill="{colour}"/>')
        parts.append(_text(legend + 15, 17, each.name, "start"))
        legend += 35 + 7 * len(each.name)
    return _svg(_HEIGHT, parts)
