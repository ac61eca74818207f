"""Single problems: stock PyTorch, other libraries, our tuned kernels, and the roofline.

The daemon picks each winner. It is then stopped, and everything is measured again here, in
interleaved rounds, through the hook, with nothing taken from the tuner's own figures.
"""

import argparse
import statistics
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import ggml
import harness
import torch
from calls import calls_of, is_plain_multiply
from harness import ratio, seconds, verdict
from libraries import NAMES as LIBRARIES
from libraries import Libraries
from roofline import Ceilings

import tuned
from tuned.machine import host


class Row(NamedTuple):
    problem: tuned.Problem
    over: dict[str, float]
    """Each other's time over ours."""
    roofline: float

    @property
    def over_best_library(self) -> float:
        return min(self.over.values())


def measure(result: tuned.Result, ceilings: Ceilings, libraries: Libraries, rounds: int) -> Row:
    problem, calls = result.problem, calls_of(result.problem)
    others = {"stock": calls.sampler(calls.plain), **libraries.samplers(calls)}
    ours = {"ours": calls.through_hook(result.winner or "default")}
    limits = {"flop": lambda: ceilings.per_flop(problem.dtype), "byte": ceilings.per_byte}
    times = harness.interleave(others | ours | limits, rounds)
    flop, byte = (statistics.median(times[name]) for name in limits)
    own = statistics.median(times["ours"])
    roof = max(problem.flops * flop, calls.input_bytes * byte)
    row = Row(problem, {name: ratio(times[name], times["ours"]) for name in others}, roof / own)
    figures = " ".join(
        f"{row.over[name]:8.2f}" if name in row.over else " " * 8 for name in ("stock", *LIBRARIES)
    )
    print(
        f"{problem!s:60} {own * 1e6:7.0f} {figures} {row.roofline:6.0%} "
        f"{1e-9 / flop:5.0f} {1e-9 / byte:4.0f} {result.winner}",
        flush=True,
    )
    return row


def mean_of(name: str, values: list[float], target: float | None = None) -> None:
    if values and target:
        verdict(name, geometric_mean(values), at_least=target)
    elif values:
        print(f"{name:64} {geometric_mean(values):9.3f}")


def summarise_multiplies(rows: list[Row], has_pairs: bool) -> None:
    """The targets are others where the processor multiplies bfloat16 in pairs."""
    targets = {("float32", "linear"): (2.0, 2.6), ("bfloat16", "linear"): (4.5, 2.0)}
    for kind in sorted({(row.problem.dtype, row.problem.op) for row in rows}):
        some = [r.over["stock"] for r in rows if (r.problem.dtype, r.problem.op) == kind]
        target = targets[kind][has_pairs] if kind in targets else None
        mean_of(f"over stock PyTorch, {' '.join(kind)}", some, target)
    for name in LIBRARIES:
        mean_of(f"over {name}", [row.over[name] for row in rows if name in row.over])
    best = [row.over_best_library for row in rows]
    mean_of("over the best other library", best, (1.9, 1.5)[has_pairs])
    verdict("over the best other library, worst", min(best), at_least=0.95)
    for name, (low, high) in {
        "one row": (1, 1),
        "2 to 16 rows": (2, 16),
        "more": (17, 2**31),
    }.items():
        some = [r.roofline for r in rows if low <= r.problem.m <= high and r.problem.batch == 1]
        mean_of(f"share of the roofline, {name}", some)
    mean_of("share of the roofline, batches", [r.roofline for r in rows if r.problem.batch > 1])


def summarise_others(rows: list[Row]) -> None:
    def kind_of(row: Row) -> str:
        return f"{row.problem.operator.name}, {row.problem.dtype.removeprefix('u')}"

    for kind in dict.fromkeys(map(kind_of, rows)):
        mean_of(
            f"over stock PyTorch, {kind}", [r.over["stock"] for r in rows if kind_of(r) == kind]
        )
    mean_of("over stock PyTorch, all of these", [row.over["stock"] for row in rows], 2.5)
    mean_of("over llama.cpp", [row.over["llama.cpp"] for row in rows if "llama.cpp" in row.over])


def summarise(rows: list[Row], tuning_s: list[float], has_pairs: bool) -> None:
    if plain := [row for row in rows if is_plain_multiply(row.problem)]:
        summarise_multiplies(plain, has_pairs)
    summarise_others([row for row in rows if not is_plain_multiply(row.problem)])
    verdict("over stock PyTorch, worst", min(row.over["stock"] for row in rows), at_least=0.97)
    mean_of("share of the roofline", [row.roofline for row in rows], 0.8)
    verdict("median tuning time, s", statistics.median(tuning_s), at_most=2)


def plot(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    dtypes = list(dict.fromkeys(row.problem.dtype for row in rows))
    figure = Figure(figsize=(4.4 * len(dtypes) + 1, 5.5), layout="constrained")
    for axes, dtype in zip(figure.subplots(1, len(dtypes), squeeze=False)[0], dtypes, strict=True):
        some = [row for row in rows if row.problem.dtype == dtype]
        names = [str(row.problem).replace(f" {dtype}", "") for row in some]
        axes.barh(names, [100 * row.roofline for row in some], color="#9cc3e4", label="gemm-tuned")
        for name, marker in zip(("stock", *LIBRARIES), "o^sx+d", strict=True):
            shares = [100 * r.roofline / r.over.get(name, float("nan")) for r in some]
            axes.plot(shares, names, marker, markersize=5, label=name)
        axes.set(title=dtype, xlabel="% of the roofline", xlim=(0, None))
        axes.invert_yaxis()
        axes.tick_params(labelleft=dtype == dtypes[0])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=7)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="?", type=Path, default=harness.SHAPES)
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--plot", type=Path, help="write a PNG here")
    # The OpenMP build shares torch's threads, which is OpenBLAS at its best.
    found = next(Path("/usr/lib").glob("*/openblas-openmp/libopenblas.so.0"), None)
    parser.add_argument("--openblas", type=Path, default=found)
    parser.add_argument("--ggml", type=Path, default=ggml.installed(), help="libggml-cpu.so")
    arguments = parser.parse_args()
    with harness.scratch_daemon() as folder:
        client, results, tuning_s = tuned.Client(), [], []
        client.tune(tuned.Problem.mm(2, 2, 2))
        for problem in harness.problems(arguments.shapes):
            tuning_s.append(seconds(lambda: results.append(client.tune(problem))))  # noqa: B023
        client.stop()
        print(f"{host.processor()}, {torch.get_num_threads()} threads, torch {torch.__version__}")
        headings = " ".join(f"{name[:8]:>8}" for name in ("stock", *LIBRARIES))
        print(f"{'our time in us, and others over ours':68} {headings}   roof GFLOP/s GB/s")
        ceilings, libraries = Ceilings(folder), Libraries(arguments.openblas, arguments.ggml)
        rows = [measure(result, ceilings, libraries, arguments.rounds) for result in results]
    summarise(rows, tuning_s, ceilings.has("pairs"))
    if arguments.plot:
        plot(rows, arguments.plot)


if __name__ == "__main__":
    main()
