"""An NVIDIA GPU: stock PyTorch, the best of cuBLASLt's first 8 guesses, and our winners.

The daemon picks each winner. It is then stopped, and everything is measured again here, in
interleaved rounds of graph replays, ours through the hook.
"""

import argparse
import contextlib
import math
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import harness
import torch
from harness import ratio, verdict

import tuned
from tuned.hook.rules.table import table
from tuned.native import gpus
from tuned.native.bridge import _native
from tuned.operators.gemm.native import native_of
from tuned.protocol import Rule
from tuned.results import DEFAULT, Mode
from tuned.worker.gpu.bench import Unsupported
from tuned.worker.gpu.cublaslt import kernel_for, launch_of, options_for
from tuned.worker.gpu.operands import TORCH_ALIGNMENT, Call, Guarded, Launch, Operands
from tuned.worker.gpu.timer import Timer, host_s

_GUESSES = 8
_LONG_S = 5e-4
_FEW_ROWS = 16
_MISALIGNED = [
    # The three multiplies of GPT-2's last layer, in a training step.
    tuned.Problem.linear(8192, 50257, 768, "bfloat16"),
    tuned.Problem.mm(8192, 768, 50257, "bfloat16"),
    tuned.Problem.mm(50257, 768, 8192, "bfloat16", a_strides=(1, 50257)),
    tuned.Problem.linear(4096, 4096, 4093, "bfloat16"),
    tuned.Problem.linear(512, 30522, 768, "bfloat16"),
    tuned.Problem.linear(2048, 2730, 1024, "bfloat16"),
    tuned.Problem.linear(2048, 1024, 2730, "bfloat16"),
]
_SMALL = [
    [tuned.Problem.linear(4, 16, 1024, "bfloat16"), tuned.Problem.linear(16, 16, 32, "fp8")],
    [tuned.Problem.linear(24, 35, 16, "bfloat16")],
]


class Row(NamedTuple):
    over_stock: float
    over_guesses: float
    host_time: float
    """Ours over stock PyTorch's."""
    stock_s: float
    result: tuned.Result


def program_call(on: Operands) -> torch.Tensor:
    if on.scales:
        left, right = on.scales
        return torch._scaled_mm(on.a, on.b, left, right, on.bias, out_dtype=on.out.dtype)
    if on.bias is None:
        return on.a @ on.b
    return (torch.addmm if on.a.dim() == 2 else torch.baddbmm)(on.bias, on.a, on.b)


def guesses(problem: tuned.Problem, on: Operands) -> list[Launch]:
    """As PyTorch 2.14 would try them, but with NVIDIA's advised workspace."""
    call, launches = Call(problem.bias), []
    options = options_for(problem, Mode(), call, lossy=True)
    for name in _native.Matmul(native_of(problem), "", options, on.addresses).heuristic(_GUESSES):
        with contextlib.suppress(Unsupported):
            kernel = kernel_for(problem, Mode(), call, on.addresses, name, lossy=True)
            launch = launch_of(kernel, call, Guarded(kernel.temporary_bytes))
            launch(on)
            launches.append(launch)
    return launches


def measure(result: tuned.Result, rounds: int) -> Row:
    problem = result.problem
    torch.backends.cuda.matmul.allow_tf32 = bool(problem.tf32)
    count = min(math.ceil(2 * gpus.facts_of(0).cache_bytes / problem.nbytes), 64)
    copies = [Operands(problem, TORCH_ALIGNMENT, exact=False) for _ in range(count)]
    table.use_workspaces(0, gpus.workspaces())
    table.update([Rule.of(result)], {}, reset=True, gpu=0)
    table.apply()
    before = tuned.stats().tuned_calls
    hook: dict[str, Callable[[], object]] = {
        "stock": tuned.disable,
        "ours": lambda: tuned.enable(start_daemon=False),
    }
    hook["ours"]()
    program_call(copies[0])
    assert tuned.stats().tuned_calls - before == (result.winner != DEFAULT), tuned.stats()

    def after(switch: Callable[[], object], sample: Callable[[], float]) -> Callable[[], float]:
        return lambda: (switch(), sample())[1]

    def on_host() -> float:
        return host_s(lambda: program_call(copies[0]))

    sides = {}
    for name, switch in hook.items():
        switch()
        sides[name] = after(switch, Timer(program_call, copies).seconds)
    # The best guess is picked in rounds of its own, so that its luck there does not count.
    launches = guesses(problem, copies[0])
    tried = {str(place): Timer(each, copies).seconds for place, each in enumerate(launches)}
    picks = harness.interleave(tried, 5)
    best = min(picks, key=lambda place: statistics.median(picks[place]), default=None)
    sides["guesses"] = sides["stock"] if best is None else tried[best]
    times = harness.interleave(sides, rounds)
    stock_s = statistics.median(times["stock"])
    hosts = {name: after(switch, on_host) for name, switch in hook.items()}
    host = harness.interleave(hosts, 1 if stock_s > _LONG_S else rounds)
    torch.cuda.synchronize()

    over = (ratio(times[name], times["ours"]) for name in ("stock", "guesses"))
    row = Row(next(over), next(over), ratio(host["ours"], host["stock"]), stock_s, result)
    print(
        f"{problem!s:50} {stock_s * 1e6:8.1f} {row.over_stock:6.2f} {row.over_guesses:6.2f} "
        f"{row.host_time:6.2f} {result.tuning_s:5.1f} {harness.winner_of(result)}"
    )
    return row


def summarise(usual: list[Row], misaligned: list[Row]) -> list[bool]:
    def mean(name: str, values: list[float], **target: float) -> bool:
        return not values or verdict(name, geometric_mean(values), **target)

    rows = usual + misaligned
    long = [row.over_stock for row in misaligned if row.stock_s >= _LONG_S]
    short = [row.over_stock for row in misaligned if row.stock_s < _LONG_S]
    host = [row.host_time for row in usual if row.result.problem.m <= _FEW_ROWS]
    return [
        mean("misaligned, where stock takes 0.5 ms or more", long, at_least=3),
        mean("misaligned, under 0.5 ms", short, at_least=1.3),
        mean("over stock PyTorch", [row.over_stock for row in usual], at_least=1.1),
        verdict("over stock PyTorch, worst", min(r.over_stock for r in rows), at_least=0.98),
        mean("over the top 8", [row.over_guesses for row in usual], at_least=1.03),
        mean("host time over stock's, with 16 rows or fewer", host, at_most=0.75),
        verdict("longest tuning time, s", max(r.result.tuning_s or 0 for r in usual), at_most=2),
    ]


def tune(client: tuned.Client, problems: list[tuned.Problem]) -> list[tuned.Result]:
    results = []
    for result in client.tune_many(problems, device="cuda:0"):
        print(f"{result.problem}: {result.error or f'{result.speedup}x by its own timing'}")
        results.append(result)
    return [result for result in results if result.state == "done"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="?", type=Path, default=harness.HERE / "gpu-shapes.csv")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--small", action="store_true", help="tiny sizes and no targets")
    arguments = parser.parse_args()
    harness.require_nvidia()
    lists = _SMALL if arguments.small else [harness.problems(arguments.shapes), _MISALIGNED]
    with harness.scratch_daemon():
        client = tuned.Client()
        client.tune(tuned.Problem.linear(8, 16, 32, lists[0][0].dtype), device="cuda:0")
        results = [tune(client, problems) for problems in lists]
        troubles = harness.print_faults(client) + sum(map(len, lists)) - sum(map(len, results))
        client.stop()
        torch.cuda.set_stream(torch.cuda.Stream())  # type: ignore[no-untyped-call]
        here = gpus.environment_of(0)
        print("\nStock's time in us; ours over stock, over the top 8; host time; tuning time in s")
        usual, misaligned = ([measure(r, arguments.rounds) for r in each] for each in results)
    print(f"\n{here.device}, torch {torch.__version__}, {here.kernels}")
    sound = verdict("problems not tuned, and faults", troubles, at_most=0)
    met = all(summarise(usual, misaligned))
    sys.exit(0 if sound and (met or arguments.small) else 1)


if __name__ == "__main__":
    main()
