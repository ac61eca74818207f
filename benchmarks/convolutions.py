"""Single convolutions, forward and backward, beside stock PyTorch in float32.

Each problem is tuned in the three dtypes, and then timed through the hook in interleaved rounds.
"""

import argparse
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import harness
import msgspec
import torch
from calls import Convolutions
from harness import ratio, verdict

import tuned
from tuned.machine import host
from tuned.operators.conv import windows

DTYPES = ("float32", "bfloat16", "float16")
_TARGETS = {"3x3": 1.6, "backward": 1.3} | dict.fromkeys(
    ("depthwise", "grouped", "transposed", "3D"), 1.5
)


class Row(NamedTuple):
    kind: str
    speeds: dict[str, float]
    """In each dtype, over stock PyTorch's in float32."""
    error: float
    """Against float64, over stock PyTorch's."""


def kind_of(problem: tuned.Problem) -> str:
    is_large = min(problem.n, problem.k) >= 32 and problem.m >= 28
    kinds = {
        "backward": problem.backward,
        "transposed": windows.is_transposed(problem),
        "3D": problem.op == "conv3d",
        "depthwise": problem.groups == problem.k,
        "grouped": problem.groups,
        "3x3": problem.kernel_size == (3, 3) and not problem.stride and is_large,
    }
    return next((kind for kind, applies in kinds.items() if applies), "others")


def error_of(calls: Convolutions, winner: str) -> float:
    """Of the worst output."""

    def outputs(*inputs: torch.Tensor) -> tuple[Any, ...]:
        out = calls.plain(*inputs)
        return out if isinstance(out, tuple) else (out,)

    calls.through_hook(winner)
    ours = outputs(*calls.inputs[0])
    tuned.disable()
    stock, exact = outputs(*calls.inputs[0]), outputs(*(x.double() for x in calls.inputs[0]))
    return max(
        float((a - wanted).norm() / (b - wanted).norm())
        for a, b, wanted in zip(ours, stock, exact, strict=True)
        if a is not None and wanted is not None
    )


def measure(results: list[tuned.Result], rounds: int) -> Row:
    calls = [Convolutions(each.problem) for each in results]
    winners = [each.winner or "default" for each in results]
    samplers = {"stock": calls[0].sampler(calls[0].plain)}
    samplers |= {c.problem.dtype: c.through_hook(w) for c, w in zip(calls, winners, strict=True)}
    times = harness.interleave(samplers, rounds)
    speeds = {dtype: ratio(times["stock"], times[dtype]) for dtype in DTYPES}
    row = Row(kind_of(calls[0].problem), speeds, error_of(calls[0], winners[0]))
    figures = " ".join(f"{each:8.2f}" for each in (*speeds.values(), row.error))
    print(f"{figures}  {calls[0].problem}: {winners[0]}", flush=True)
    return row


def summarise(rows: list[Row]) -> None:
    for kind in dict.fromkeys(row.kind for row in rows):
        means = [geometric_mean(r.speeds[t] for r in rows if r.kind == kind) for t in DTYPES]
        name = f"{kind} (bfloat16 {means[1]:.2f}x, float16 {means[2]:.2f}x)"
        verdict(name, means[0], at_least=_TARGETS.get(kind, 1))
    slowest = min(row.speeds[dtype] for row in rows for dtype in DTYPES[1:])
    verdict("the slowest in 16 bits, over stock PyTorch's float32", slowest, at_least=0.9)
    verdict("the worst error, over stock PyTorch's", max(row.error for row in rows), at_most=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="?", type=Path, default=harness.HERE / "conv-shapes.txt")
    parser.add_argument("--rounds", type=int, default=11)
    arguments = parser.parse_args()
    with harness.scratch_daemon():
        client = tuned.Client()
        results = [
            [client.tune(msgspec.structs.replace(problem, dtype=dtype)) for dtype in DTYPES]
            for problem in harness.problems(arguments.shapes)
        ]
        client.stop()
        print(f"{host.processor()}, {torch.get_num_threads()} threads, torch {torch.__version__}")
        print(" ".join(f"{each:>8}" for each in (*DTYPES, "error")))
        summarise([measure(each, arguments.rounds) for each in results])


if __name__ == "__main__":
    main()
