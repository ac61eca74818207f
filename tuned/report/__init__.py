"""The report: one HTML page that loads nothing and runs no script."""

import statistics
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

from tuned import life
from tuned.buckets import named
from tuned.problem import Problem
from tuned.protocol import Fault, Health, History
from tuned.report.charts import Series, bars, plot
from tuned.results import DEFAULT, Result
from tuned.units import counted, duration

_BARS = 20
_ROWS = 500
_POINTS = 2000
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 900px; margin: 2em auto; padding: 0 1em;
  color: #222; background: #fff }
h2 { margin: 2em 0 .3em; font-size: 1.2em } p { margin: .3em 0 .8em; color: #555 }
svg { width: 100%; font-size: 12px } .grid { stroke: #e3e3e3 }
.table { overflow-x: auto } table { border-collapse: collapse; width: 100%; font-size: 13px }
th, td { text-align: left; padding: 3px 10px 3px 0; border-bottom: 1px solid #e8e8e8;
  vertical-align: top } .number { text-align: right; white-space: nowrap }
"""


class _Row(NamedTuple):
    result: Result
    problem: Problem
    default_s: float
    best_s: float

    @property
    def speedup(self) -> float:
        return self.default_s / self.best_s


def page(results: list[Result], faults: list[Fault], history: History, health: Health) -> str:
    rows = [
        _Row(result, result.problem, result.default_us / 1e6, result.best_us / 1e6)
        for result in map(life.decided, results)
        if result.default_us and result.best_us and not result.is_reproducible
    ]
    rows.sort(key=lambda row: -row.speedup)
    sections = {
        "Time saved by shape": _saved(rows),
        "Speed-ups": _speedups(rows),
        "Roofline": _roofline(rows),
        "Why candidates were rejected": _rejections(results),
        "Faults": _faults(faults),
        "Memory over time": _memory(history),
    }
    devices = ", ".join(device.model or device.name for device in health.devices)
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width">'
        '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; '
        "style-src 'unsafe-inline'\">"
        f"<title>gemm-tuned report</title><style>{_STYLE}</style><h1>gemm-tuned report</h1>"
        + _say(f"{_when(time.time())}; {devices}; health {health.status}.")
        + _summary(rows)
        + _on_trial(results)
        + _reproducible(results)
        + "".join(f"<h2>{title}</h2>{body}" for title, body in sections.items())
        + "</html>\n"
    )


def _say(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _when(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A heading that starts with ">" holds numbers."""

    def line(tag: str, cells: Sequence[object]) -> str:
        kinds = (' class="number"' * heading.startswith(">") for heading in headings)
        pairs = zip(kinds, cells, strict=True)
        tagged = (f"<{tag}{kind}>{escape(str(cell))}</{tag}>" for kind, cell in pairs)
        return f"<tr>{''.join(tagged)}</tr>"

    head = line("th", [heading.lstrip(">") for heading in headings])
    body = "".join(line("td", row) for row in rows)
    return f'<div class="table"><table>{head}{body}</table></div>'


def _summary(rows: list[_Row]) -> str:
    if not rows:
        return ""
    won = sum(row.result.winner != DEFAULT for row in rows)
    mean = statistics.geometric_mean(row.speedup for row in rows)
    return _say(
        f"{won:,} of {counted(len(rows), 'problem')} beat PyTorch; geometric mean {mean:.2f}x."
    )


def _on_trial(results: list[Result]) -> str:
    count = sum(life.decided(result).best_us is None for result in results)
    return _say(f"Still on trial in programs, with no times yet: {count:,}.") if count else ""


def _reproducible(results: list[Result]) -> str:
    count = sum(result.is_reproducible for result in results)
    text = f"Left out, since the reproducible mode is not timed against PyTorch: {count:,}."
    return _say(text) if count else ""


def _saved(rows: list[_Row]) -> str:
    if used := sorted(
        (row for row in rows if row.result.saved_s), key=lambda row: -row.result.saved_s
    ):
        total = duration(sum(row.result.saved_s for row in used))
        shown = [
            (str(problem), r.saved_s, f"{duration(r.saved_s)} in {counted(r.calls, 'call')}")
            for r, problem, _, _ in used[:_BARS]
        ]
        return _say(f"Programs have saved at least {total}, over all processes.") + bars(shown)
    gains = sorted(((str(r.problem), r.default_s - r.best_s) for r in rows), key=lambda g: -g[1])
    if not gains:
        return _say("Nothing has been tuned yet.")
    shown = [(name, gain, duration(gain)) for name, gain in gains[:_BARS]]
    if any(row.result.calls for row in rows):
        return _say("What programs saved is not measured, so this is for one call.") + bars(shown)
    return _say("No program has used these results yet, so this is for one call.") + bars(shown)


def _speedups(rows: list[_Row]) -> str:
    if not rows:
        return _say("Nothing has been tuned yet.")
    cells = [
        (
            named(row.problem, row.result.bucket),
            "~" * row.result.default_estimated + duration(row.default_s),
            duration(row.best_s),
            f"{row.speedup:.2f}x",
            f"{row.result.winner} ({life.caveat_of(row.result)})".removesuffix(" ()"),
        )
        for row in rows[:_ROWS]
    ]
    cut = _say(f"The best {_ROWS} of {len(rows):,}.") if len(rows) > _ROWS else ""
    return cut + _table(("problem", ">PyTorch", ">tuned", ">speed-up", "winner"), cells)


def _roofline(rows: list[_Row]) -> str:
    rows = [row for row in rows if row.problem.flops and not row.result.provisional]
    rows = rows[:: len(rows) // _POINTS + 1]
    if not rows:
        return _say("There is nothing to plot yet.")

    def point(row: _Row, seconds: float) -> tuple[float, float]:
        dense = row.problem.resized(row.problem.sizes)
        return row.problem.flops / dense.nbytes, row.problem.flops / seconds / 1e9

    tuned = [point(row, row.best_s) for row in rows]
    peak, bandwidth = max(y for _, y in tuned), max(y / x for x, y in tuned)
    ends = min(x for x, _ in tuned), max(x for x, _ in tuned)
    roof = [(x, min(peak, bandwidth * x)) for x in sorted((*ends, peak / bandwidth))]
    labels = [str(row.problem) for row in rows]
    series = [
        Series("tuned", tuned, labels),
        Series("stock PyTorch", [point(row, row.default_s) for row in rows], labels),
        Series("roof", roof),
    ]
    note = f"The roof is the best of any result: {peak:.3g} GFLOP/s and {bandwidth:.3g} GB/s."
    note += " Provisional results, which were timed on a busy device, are left out."
    return _say(note) + plot(series, "FLOP per byte of operands", "GFLOP/s", log=True)


def _rejections(results: list[Result]) -> str:
    reasons: Counter[str] = Counter()
    faulty: dict[tuple[str, str], list[str]] = {}
    for result in map(life.decided, results):
        is_unraced = life.state_of(result) in life.UNRACED
        on_trial = result.trials.names if result.trials and is_unraced else ()
        for candidate in result.candidates:
            if candidate.name not in (result.winner, DEFAULT, *on_trial):
                words = {"ok": "correct, but slower", "skipped": "skipped (budget)"}
                reasons[words.get(candidate.verdict, candidate.verdict)] += 1
            if candidate.verdict not in ("ok", "skipped") and candidate.detail:
                faulty.setdefault((candidate.name, candidate.verdict), []).append(candidate.detail)
    if not reasons:
        return _say("None has been.")
    cells = [(*key, len(details), details[-1]) for key, details in list(faulty.items())[:_ROWS]]
    listed = _table(("candidate", "verdict", ">problems", "latest reason"), cells) if cells else ""
    return bars([(reason, count, f"{count:,}") for reason, count in reasons.most_common()]) + listed


def _faults(faults: list[Fault]) -> str:
    cells = [(fault.id, _when(fault.time), fault.kind, fault.message) for fault in reversed(faults)]
    return _table((">id", ">when", "kind", "what"), cells) if faults else _say("There are none.")


def _memory(history: History) -> str:
    first = history.seconds[0].time if history.seconds else 0
    samples = [sample for sample in history.minutes if sample.time < first] + history.seconds
    if len(samples) < 2:
        return _say("The daemon has only just started.")
    now = samples[-1].time
    series = [
        Series(
            "whole machine" if name == "cpu" else name,
            [((s.time - now) / 60, s.used[name] / 2**20) for s in samples if name in s.used],
        )
        for name in samples[-1].used
    ]
    return _say("Since the daemon started, up to a day.") + plot(series, "minutes", "MiB in use")
