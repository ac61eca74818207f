"""precision="high": its speed beside our usual kernels and other runtimes, and its error.

Needs `pip install transformers`, and for `models` what runtimes.py does.
"""

import argparse
import copy
import functools
import inspect
import statistics
import textwrap
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import harness
import sides
import torch
from calls import calls_of
from harness import ratio, verdict
from models import MINI, SMOL, tokens
from roofline import Ceilings
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer
from transformers.pytorch_utils import Conv1D

import tuned

BERT, DINO = "google-bert/bert-base-uncased", "facebook/dinov2-small"
GPT2, T5 = "openai-community/gpt2", "google/flan-t5-small"
PROSE = " ".join((harness.HERE.parent / "docs" / "guide.md").read_text().split())


def _single(problems: list[tuned.Problem], folder: Path, rounds: int) -> dict[str, list[float]]:
    """Our speed at precision high over each other side's, and over the roofline's."""
    with tuned.Client() as client:
        results = [(client.tune(p), client.tune(p, precision="high")) for p in problems]
        client.stop()
    ceilings = Ceilings(folder)
    figures: dict[str, list[float]] = {"stock": [], "usual": [], "roofline": []}
    print(f"{'':60}", *(f"{name:>8}" for name in figures))
    for usual, high in results:
        calls = calls_of(usual.problem)
        samplers = {
            "stock": calls.sampler(calls.plain),
            "usual": calls.through_hook(usual.winner or "default"),
            "high": calls.through_hook(high.winner or "default", precision="high"),
            "roofline": lambda: ceilings.per_flop_in_int16() * usual.problem.flops,  # noqa: B023
        }
        times = harness.interleave(samplers, rounds)
        for name, ratios in figures.items():
            ratios.append(ratio(times[name], times["high"]))
        print(f"{usual.problem!s:60}", *(f"{r[-1]:8.2f}" for r in figures.values()), high.winner)
    print(f"{'geometric mean':60}", *(f"{geometric_mean(r):8.2f}" for r in figures.values()))
    return figures


def multiplies(folder: Path, rounds: int) -> None:
    weights_gradient = tuned.Problem.mm(768, 768, 1024, a_strides=(1, 768))
    listed = harness.problems(harness.HERE / "precision-shapes.txt")
    figures = _single([*listed, weights_gradient], folder, 2 * rounds)
    verdict("over our usual kernels", geometric_mean(figures["usual"]), at_least=1.5)


def attention(folder: Path, rounds: int) -> None:
    listed = harness.problems(harness.HERE / "attention-shapes.txt")
    figures = _single([p for p in listed if p.m >= 64 and not p.backward], folder, 2 * rounds)
    verdict("over stock PyTorch", geometric_mean(figures["stock"]), at_least=2)


class LastHiddenState(torch.nn.Module):
    def __init__(self, name: str, **options: object) -> None:
        super().__init__()
        self.model = AutoModel.from_pretrained(name, dtype=torch.float32, **options)
        self.eval()

    def forward(self, given: torch.Tensor) -> Any:
        if self.model.config.is_encoder_decoder:
            return self.model(given, decoder_input_ids=given).last_hidden_state
        return self.model(given).last_hidden_state


@torch.no_grad()
def models(folder: Path, rounds: int) -> None:
    import runtimes

    inputs = {
        MINI: tokens(32, 48),
        BERT: tokens(4, 64),
        DINO: torch.randn(1, 3, 224, 224),
        SMOL: tokens(1, 256),
    }
    over_usual, over_others = [], []
    for name, given in inputs.items():
        model, bert = LastHiddenState(name), name if name in (MINI, BERT) else ""
        others = {} if name == SMOL else runtimes.exported(model, given, bert)
        times = sides.timed(functools.partial(model, given), others, rounds)
        over = {side: ratio(each, times["high"]) for side, each in times.items()}
        print(f"{name}, in ms: {sides.in_words(times)}", flush=True)
        over_usual.append(over["ours"])
        over_others += [min(over[side] for side in others)] if others else []
    verdict("over our usual kernels", geometric_mean(over_usual), at_least=1.35)
    verdict("encoders, over the faster other runtime", geometric_mean(over_others), at_least=1.25)


def as_tf32(x: torch.Tensor) -> torch.Tensor:
    bits = x.contiguous().view(torch.int32)
    return ((bits + 0xFFF + ((bits >> 13) & 1)) & ~0x1FFF).view(torch.float32)


class EmulatedTf32(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Rounds the factors of every multiply. Attention is among them only if it is `eager`."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_product = op.overloadpacket.__name__ in ("mm", "addmm", "bmm", "baddbmm")
        if (
            is_product and args[-1].shape[-2] > 1
        ):  # models keep their positions' outer product exact
            args = (*args[:-2], *map(as_tf32, args[-2:]))
        return op(*args, **kwargs or {})


def _errors(module: Any, in_tf32: Any, given: torch.Tensor) -> tuple[float, float]:
    """Ours and TF32's, against float64."""
    sides.SWITCHES["high"]()
    ours = module(given)
    tuned.disable()
    exact = copy.deepcopy(module).double()(given.double() if given.is_floating_point() else given)
    with EmulatedTf32():  # type: ignore[no-untyped-call]
        rounded = in_tf32(given)
    return tuple(((out - exact).norm() / exact.norm()).item() for out in (ours, rounded))


def _layers_of(model: Any, given: torch.Tensor) -> Iterator[tuple[Any, torch.Tensor]]:
    seen: list[tuple[Any, torch.Tensor]] = []
    layers = [each for each in model.modules() if isinstance(each, (torch.nn.Linear, Conv1D))]
    hooks = [each.register_forward_pre_hook(lambda m, x: seen.append((m, x[0]))) for each in layers]
    model(given)
    for hook in hooks:
        hook.remove()
    return iter(seen)


@torch.no_grad()
def error(folder: Path, rounds: int) -> None:
    whole, worst_layers = [], []
    torch.manual_seed(0)
    for name in (MINI, BERT, DINO, SMOL, GPT2, T5):
        if name == DINO:
            given = torch.nn.functional.interpolate(torch.randn(1, 3, 32, 32), 224, mode="bicubic")
        else:
            given = AutoTokenizer.from_pretrained(name)(PROSE[:1500], return_tensors="pt").input_ids
            given = given[:, :256]
        model = LastHiddenState(name)
        sides.tune(functools.partial(model, given), "high")
        ours, tf32 = _errors(model, LastHiddenState(name, attn_implementation="eager"), given)
        by_layer = [_errors(layer, layer, x) for layer, x in _layers_of(model, given)]
        whole.append(ours / tf32)
        worst_layers.append(max(own / theirs for own, theirs in by_layer))
        print(
            f"{name:45} {ours:.1e}, TF32 {tf32:.1e}; worst layer {worst_layers[-1]:.2f} of TF32's"
        )
    verdict("the worst model's error, over TF32's", max(whole), at_most=1)
    verdict("the worst layer's error, over TF32's", max(worst_layers), at_most=1.5)


def _fine_tune(seed: int, texts: torch.Tensor, labels: torch.Tensor, steps: int) -> float:
    """The mean loss of the last quarter of the steps."""
    torch.manual_seed(seed)
    model = AutoModelForSequenceClassification.from_pretrained(MINI, num_labels=4).train()
    optimiser, losses = torch.optim.AdamW(model.parameters(), lr=2e-5, fused=True), []
    for rows in torch.randint(len(texts), (steps, 8)):
        optimiser.zero_grad()
        loss = model(texts[rows], labels=labels[rows]).loss
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return statistics.fmean(losses[-steps // 4 :])


def training(folder: Path, rounds: int) -> None:
    """The task is to tell which of four modules of Python's own a piece of source is from."""
    tokenizer = AutoTokenizer.from_pretrained(MINI, model_max_length=10**6)
    sources = [inspect.getsource(module) for module in (argparse, inspect, statistics, textwrap)]
    pieces = [
        tokenizer(each, return_tensors="pt").input_ids[0].unfold(0, 32, 32) for each in sources
    ]
    labels = torch.cat([torch.full((len(each),), label) for label, each in enumerate(pieces)])
    run = functools.partial(_fine_tune, texts=torch.cat(pieces), labels=labels)
    sides.tune(lambda: run(0, steps=4), "high")
    ours = run(0, steps=200)
    tuned.disable()
    stock = [run(seed, steps=200) for seed in range(3)]
    assert ours != stock[0], "no tuned kernel has run"
    print(f"loss {ours:.6f}; stock PyTorch's, the same seed first:", *(f"{x:.6f}" for x in stock))
    spread = max(stock) - min(stock)
    verdict("the difference, over the seeds' spread", abs(ours - stock[0]) / spread, at_most=1)


def main() -> None:
    parts = {part.__name__: part for part in (multiplies, attention, models, error, training)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=parts)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    with harness.scratch_daemon() as folder:
        parts[arguments.what](folder, arguments.rounds)


if __name__ == "__main__":
    main()
