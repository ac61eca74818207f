"""The models of zoo.py in stock PyTorch, at both of our precisions and in other runtimes.

Each model's sides take turns in one run. Needs what zoo.py and runtimes.py do.
"""

import argparse
import functools
from pathlib import Path
from statistics import geometric_mean

import first_run
import harness
import runtimes
import sides
import torch
from harness import ratio, verdict
from zoo import WORKLOADS

import tuned
from tuned.machine import host

Speeds = dict[str, dict[str, float]]
"""By model, each side's speed over that of stock PyTorch in float32."""
_CONVOLUTIONAL = ("ResNet-50", "MobileNetV2", "ConvNeXt-T", "wav2vec2")
_FIRST_RUN_S = 15
"""Of work in stock PyTorch, after start-up."""
_LABELS = {"ours": "gemm-tuned", "high": "with --precision high"}


def in_float32(name: str, rounds: int) -> dict[str, list[float]]:
    workload = WORKLOADS[name]
    model, given = workload.prepare(torch.float32)
    with torch.no_grad():
        others = runtimes.exported(model, given) if workload.use == "infer" else {}
    return sides.timed(workload.step_of(model, given), others, rounds)


def in_bfloat16(name: str, rounds: int) -> dict[str, list[float]]:
    workload = WORKLOADS[name]
    wide, narrow = (workload.step_of(*workload.prepare(t)) for t in (torch.float32, torch.bfloat16))
    sides.tune(narrow, "ours")
    samplers = {
        "stock": sides.sampler(wide, tuned.disable),
        "ours": sides.sampler(narrow, sides.SWITCHES["ours"]),
    }
    return harness.interleave(samplers, rounds)


def in_a_first_run(name: str, rounds: int) -> dict[str, list[float]]:
    """Whole processes, from start to exit."""
    probe = first_run.run(name, 4)
    steps = round(_FIRST_RUN_S / ((probe.ends[-1] - probe.ends[1]) / 3))
    samplers = {
        "stock": lambda: first_run.run(name, steps).seconds,
        "ours": lambda: first_run.first_run(name, steps),
    }
    return harness.interleave(samplers, rounds)


def summarise(speeds: Speeds) -> None:
    def mean(side: str, names: tuple[str, ...] = tuple(WORKLOADS)) -> float:
        return geometric_mean(speeds[name][side] for name in names)

    verdict("all models", mean("ours"), at_least=1.5)
    verdict("the worst", min(each["ours"] for each in speeds.values()), at_least=0.98)
    verdict("all models, at precision high", mean("high"), at_least=1.9)
    verdict(", ".join(_CONVOLUTIONAL), mean("ours", _CONVOLUTIONAL), at_least=1.5)
    verdict("a ResNet's training step", speeds["ResNet-18 training"]["ours"], at_least=1.3)
    exported = tuple(name for name, each in WORKLOADS.items() if each.use == "infer")
    means = (f"{side} {mean(side, exported):.2f}x" for side in ("ours", "high", *runtimes.NAMES))
    print(f"The {len(exported)} that were exported:", ", ".join(means))


def plot(speeds: Speeds, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 6), layout="constrained")
    axes, names = figure.subplots(), list(speeds)
    for side, colour in (("high", "#cfe3f3"), ("ours", "#4a90c8")):
        height = 0.7 if side == "high" else 0.4
        widths = [speeds[name][side] for name in names]
        axes.barh(names, widths, height, color=colour, label=_LABELS[side])
    for side, marker in zip(runtimes.NAMES, ("o", "^"), strict=True):
        known = [name for name in names if side in speeds[name]]
        axes.plot(
            [speeds[name][side] for name in known],
            known,
            marker,
            label=side,
            color="k",
            fillstyle="none",
        )
    axes.axvline(1, color="grey", linewidth=1)
    axes.set(xlabel="speed over stock PyTorch's, in float32", xlim=(0, None))
    axes.invert_yaxis()
    figure.legend(loc="outside lower center", ncols=4)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"some of: {'; '.join(WORKLOADS)}")
    parser.add_argument("--rounds", type=int, default=7)
    other = functools.partial(
        parser.add_mutually_exclusive_group().add_argument, dest="measure", action="store_const"
    )
    other("--bfloat16", const=in_bfloat16, help="over stock PyTorch's float32")
    other("--first-run", const=in_a_first_run, help="whole processes, on an empty store")
    parser.add_argument("--plot", type=Path, help="write a PNG here")
    arguments = parser.parse_args()
    print(f"{host.processor()}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    speeds: Speeds = {}
    first_run.prepare()
    with harness.scratch_daemon():
        for name in arguments.models or WORKLOADS:
            times = (arguments.measure or in_float32)(name, arguments.rounds)
            speeds[name] = {side: ratio(times["stock"], each) for side, each in times.items()}
            gains = (f"{side} {x:.2f}x" for side, x in speeds[name].items() if side != "stock")
            print(f"{name:20} {', '.join(gains):62} in ms: {sides.in_words(times)}", flush=True)
    if arguments.measure:
        print(f"geometric mean {geometric_mean(each['ours'] for each in speeds.values()):.2f}x")
        return
    if not arguments.models:
        summarise(speeds)
    if arguments.plot:
        plot(speeds, arguments.plot)


if __name__ == "__main__":
    main()
