"""Attention: stock PyTorch, ONNX Runtime, our tuned kernels, and the roofline.

The daemon picks each winner. It is then stopped, and everything is measured again here, in
interleaved rounds, through the hook. Needs `pip install onnx onnxruntime transformers`.
"""

import argparse
import statistics
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import harness
import onnx_runtime
import torch
from calls import Attentions
from harness import ratio, verdict
from roofline import Ceilings

import tuned
from tuned.formats import Defaults, read_sources
from tuned.machine import host

DTYPES = ("float32", "bfloat16")


class Row(NamedTuple):
    problem: tuned.Problem
    over_stock: float
    over_onnx: float | None
    roofline: float
    of_memory: float
    """The share of the memory's speed at which it reads its inputs."""


def measure(result: tuned.Result, ceilings: Ceilings, rounds: int) -> Row:
    problem, calls = result.problem, Attentions(result.problem)
    samplers: dict[str, Callable[[], float]] = {
        "stock": calls.sampler(calls.plain),
        "ours": calls.through_hook(result.winner or "default"),
        "flop": lambda: ceilings.per_flop(problem.dtype),
        "byte": ceilings.per_byte,
    }
    if problem.dtype == "float32" and not problem.backward:
        samplers["onnx"] = onnx_runtime.attention_sampler(calls)
    times = harness.interleave(samplers, rounds)
    flop, byte, own = (statistics.median(times[name]) for name in ("flop", "byte", "ours"))
    reading = calls.input_bytes * byte
    row = Row(
        problem,
        ratio(times["stock"], times["ours"]),
        ratio(times["onnx"], times["ours"]) if "onnx" in times else None,
        max(problem.flops * flop, reading) / own,
        reading / own,
    )
    onnx = f"{row.over_onnx:6.2f}" if row.over_onnx else ""
    print(
        f"{str(problem).removeprefix('attention '):60} {own * 1e6:7.0f} {row.over_stock:6.2f} "
        f"{onnx:6} {row.roofline:5.0%} {1e-9 / flop:5.0f} {1e-9 / byte:4.0f} {result.winner}",
        flush=True,
    )
    return row


def summarise(rows: list[Row]) -> None:
    forward = [row for row in rows if not row.problem.backward]
    decoding = [row for row in forward if row.problem.m == 1 and 512 <= row.problem.n <= 8192]
    groups = {
        "64 queries or more": (2.0, [row for row in forward if row.problem.m >= 64]),
        "one query": (6.0, decoding),
        "backward": (2.0, [row for row in rows if row.problem.backward]),
    }
    for name, (target, some) in groups.items():
        if not some:
            continue
        verdict(f"over stock, {name}", geometric_mean(r.over_stock for r in some), at_least=target)
        for dtype in dict.fromkeys(row.problem.dtype for row in some):
            typed = [row for row in some if row.problem.dtype == dtype]
            peers = [row.over_onnx for row in typed if row.over_onnx]
            print(
                f"  {dtype}: {geometric_mean(row.over_stock for row in typed):.2f}x, "
                f"{geometric_mean(row.roofline for row in typed):.0%} of the roofline"
                + (f", {geometric_mean(peers):.2f}x over ONNX Runtime" if peers else "")
            )
    if decoding:
        share = geometric_mean(row.of_memory for row in decoding)
        verdict("or else, one query: share of the memory's speed", share, at_least=0.8)
    verdict("over stock, worst", min(row.over_stock for row in rows), at_least=0.97)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    shapes = harness.HERE / "attention-shapes.txt"
    parser.add_argument("shapes", nargs="?", type=Path, default=shapes)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--dtypes", nargs="+", default=DTYPES)
    arguments = parser.parse_args()
    problems = [
        problem
        for dtype in arguments.dtypes
        for problem in read_sources([str(arguments.shapes)], Defaults(dtype=dtype)).problems
    ]
    with harness.scratch_daemon() as folder:
        client = tuned.Client()
        results = [client.tune(problem) for problem in problems]
        client.stop()
        print(f"{host.processor()}, {torch.get_num_threads()} threads, torch {torch.__version__}")
        print(f"{'our time in us, and others over ours':68}  stock   ONNX  roof GFLOP/s GB/s")
        ceilings = Ceilings(folder)
        rows = [measure(result, ceilings, arguments.rounds) for result in results]
    summarise(rows)


if __name__ == "__main__":
    main()
