"""An NVIDIA GPU: stock PyTorch, the best of cuBLASLt's first 8 guesses, and our winners.

The daemon picks each winner. It is then stopped, and everything is measured again here, in
interleaved rounds of graph replays, ours through the hook.
"""

import argparse
import math
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple
from xml.etree import ElementTree

import harness
import torch
from harness import ratio, seconds, verdict

import tuned
from tuned import gpus
from tuned.hook.table import table
from tuned.protocol import Rule
from tuned.results import DEFAULT, Mode
from tuned.worker.gpu.nvidia import matmul_for
from tuned.worker.gpu.operands import TORCH_ALIGNMENT, Call, Launch, Operands
from tuned.worker.gpu.timer import Timer

_GUESSES = 8
_BURST = 32
"""Calls whose host time is taken together: too few to fill the stream's queue."""


class Row(NamedTuple):
    over_stock: float
    over_guesses: float
    host_time: float
    """Ours over stock PyTorch's."""
    has_winner: bool


def program_call(on: Operands) -> torch.Tensor:
    if on.scales:
        left, right = on.scales
        return torch._scaled_mm(on.a, on.b, left, right, on.bias, out_dtype=on.out.dtype)
    if on.bias is None:
        return on.a @ on.b
    return (torch.addmm if on.a.dim() == 2 else torch.baddbmm)(on.bias, on.a, on.b)


def guesses(problem: tuned.Problem, addresses: list[int]) -> list[Launch]:
    """As PyTorch 2.14 would try them, but with NVIDIA's advised workspace."""
    matmul = matmul_for(problem, Mode(), Call(problem.bias), addresses, lossy=True)
    prepared = list(filter(None, map(matmul.prepare, matmul.heuristic(_GUESSES))))
    most = max((each.workspace_bytes for each in prepared), default=0)
    workspace = torch.empty(most, dtype=torch.uint8, device="cuda")
    stream = torch.cuda.current_stream().cuda_stream

    def launcher(index: int) -> Launch:
        return lambda on: matmul.launch(
            prepared[index], on.addresses, 1, 0, workspace.data_ptr(), stream
        )

    return [launcher(index) for index in range(len(prepared))]


def measure(result: tuned.Result, rounds: int) -> Row:
    problem = result.problem
    torch.backends.cuda.matmul.allow_tf32 = bool(problem.tf32)
    count = min(math.ceil(2 * gpus.facts_of(0).cache_bytes / problem.nbytes), 64)
    copies = [Operands(problem, TORCH_ALIGNMENT, exact=False) for _ in range(count)]
    table.use_workspace(0, gpus.workspace_bytes())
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

    def host_s() -> float:
        torch.cuda.synchronize()
        return seconds(lambda: program_call(copies[0]), _BURST)

    sides = {}
    for name, switch in hook.items():
        switch()
        sides[name] = after(switch, Timer(program_call, copies).seconds)
    # The best guess is picked in rounds of its own, so that its luck there does not count.
    launches = [each for each in guesses(problem, copies[0].addresses) if not each(copies[0])]
    tried = {str(place): Timer(each, copies).seconds for place, each in enumerate(launches)}
    picks = harness.interleave(tried, 5)
    best = min(picks, key=lambda place: statistics.median(picks[place]), default=None)
    sides["guesses"] = sides["stock"] if best is None else tried[best]
    times = harness.interleave(sides, rounds)
    host = harness.interleave({name: after(switch, host_s) for name, switch in hook.items()}, 7)
    torch.cuda.synchronize()

    over = (ratio(times[name], times["ours"]) for name in ("stock", "guesses"))
    row = Row(next(over), next(over), ratio(host["ours"], host["stock"]), result.winner != DEFAULT)
    print(
        f"{problem!s:50} {statistics.median(times['ours']) * 1e6:8.1f} {row.over_stock:6.2f} "
        f"{row.over_guesses:6.2f} {row.host_time:6.2f} {result.winner}",
        file=sys.stderr,
    )
    return row


def run_tests() -> dict[str, bool]:
    with tempfile.NamedTemporaryFile() as report:
        tests = harness.HERE.parent / "tests/test_gpu_hardware.py"
        command = [sys.executable, "-m", "pytest", "-q", f"--junitxml={report.name}", str(tests)]
        subprocess.run(command, stdout=sys.stderr)
        cases = ElementTree.parse(report.name).iter("testcase")
    return {
        case.attrib["name"].removeprefix("test_").replace("_", " "): len(case) == 0
        for case in cases
    }


def summarise(rows: list[Row], tuning_s: list[float]) -> list[bool]:
    met = [
        verdict("over stock PyTorch, worst", min(r.over_stock for r in rows), at_least=0.98),
        verdict("over stock PyTorch", geometric_mean(r.over_stock for r in rows), at_least=1.1),
        verdict("over the top 8", geometric_mean(r.over_guesses for r in rows), at_least=1.03),
        verdict("longest tuning time, s", max(tuning_s), at_most=2),
        verdict("host time over stock's", geometric_mean(r.host_time for r in rows), at_most=1),
    ]
    if won := [row.host_time for row in rows if row.has_winner]:
        met.append(verdict("the same, where there is a winner", geometric_mean(won), at_most=1))
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="?", type=Path, default=harness.HERE / "gpu-shapes.csv")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--with-tests", action="store_true", help="run the GPU tests first")
    arguments = parser.parse_args()
    if not (gpus.is_nvidia() and torch.cuda.is_available()):
        sys.exit(f"This needs an NVIDIA GPU, and torch {torch.__version__} finds none.")
    tests = run_tests() if arguments.with_tests else {}
    with harness.scratch_daemon():
        client, problems = tuned.Client(), harness.problems(arguments.shapes)
        client.tune(tuned.Problem.linear(8, 16, 32, problems[0].dtype), device="cuda:0")
        results = list(client.tune_many(problems, device="cuda:0"))
        faults = client.faults()
        client.stop()
        for trouble in (*(f.message for f in faults), *(r.error for r in results if r.error)):
            print(trouble, file=sys.stderr)
        done = [result for result in results if result.state == "done"]
        torch.cuda.set_stream(torch.cuda.Stream())  # type: ignore[no-untyped-call]
        here = gpus.environment_of(0)
        print(f"{'our time in us; over stock, top 8; host time':50}", file=sys.stderr)
        rows = [measure(result, arguments.rounds) for result in done]
    print(f"\n{here.device}, torch {torch.__version__}, {here.kernels}")
    for name, passed in tests.items():
        print(f"{name:93} {'passed' if passed else 'FAILED'}")
    met = [
        verdict(
            "problems not tuned, and faults", len(results) - len(done) + len(faults), at_most=0
        ),
        *summarise(rows, [result.tuning_s or 0 for result in done]),
    ]
    sys.exit(0 if all(met) and all(tests.values()) else 1)


if __name__ == "__main__":
    main()
