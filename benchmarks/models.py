"""Particular uses of two models from Hugging Face, with the hook on and off in interleaved rounds.

Needs `pip install transformers`, and for `quantized` also torchao.
"""

import argparse
import copy
import functools
import itertools
import os
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import harness
import torch
from harness import interleave, ratio, seconds, verdict
from transformers import AutoModel, AutoModelForCausalLM

import tuned

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINI = "sentence-transformers/all-MiniLM-L6-v2"
DTYPES = (torch.float32, torch.bfloat16)
Work = Callable[[], object]


def tokens(batch: int, length: int) -> torch.Tensor:
    return torch.randint(1000, 20000, (batch, length), generator=torch.Generator().manual_seed(0))


def generate(model: Any, prompt: torch.Tensor, count: int) -> object:
    options = {"min_new_tokens": count, "max_new_tokens": count, "do_sample": False}
    return model.generate(prompt, attention_mask=torch.ones_like(prompt), pad_token_id=0, **options)


def workloads(dtype: torch.dtype) -> Iterator[tuple[str, Work]]:
    smol = AutoModelForCausalLM.from_pretrained(SMOL, dtype=dtype).eval()
    yield "SmolLM2 generate, batch 1", lambda: generate(smol, tokens(1, 16), 16)
    yield "SmolLM2 generate, batch 4", lambda: generate(smol, tokens(4, 16), 16)
    yield "SmolLM2 prefill, 256 tokens", lambda: smol(tokens(1, 256))
    mini = AutoModel.from_pretrained(MINI, dtype=dtype).eval()
    yield "MiniLM 1x16", lambda: mini(tokens(1, 16))
    yield "MiniLM 8x64", lambda: mini(tokens(8, 64))


def sampler(work: Work, switch: Work) -> Callable[[], float]:
    switch()
    repeats = max(int(0.1 / seconds(work)), 1)

    def sample() -> float:
        switch()
        return seconds(work, repeats)

    return sample


def first_fast_answer(work: Work, reproducible: bool = False) -> float:
    start = time.perf_counter()
    tuned.enable(reproducible=reproducible)
    work()
    assert tuned.wait(1200)
    work()
    return time.perf_counter() - start


def compare(name: str, work: Work, rounds: int) -> float:
    waited = first_fast_answer(work)
    sides = {"stock": sampler(work, tuned.disable), "ours": sampler(work, tuned.enable)}
    times = interleave(sides, rounds)
    stock, ours = (statistics.median(times[side]) * 1e3 for side in sides)
    speedup = ratio(times["stock"], times["ours"])
    print(
        f"{name:40} {stock:8.1f} ms {ours:8.1f} ms {speedup:5.2f}x  tuned in {waited:.0f} s",
        flush=True,
    )
    return speedup


@torch.no_grad()
def accuracy(rounds: int) -> None:
    worst = 0.0
    for kind, name in ((AutoModelForCausalLM, SMOL), (AutoModel, MINI)):
        for dtype in DTYPES:
            model, prompt = kind.from_pretrained(name, dtype=dtype).eval(), tokens(2, 24)
            tuned.disable()
            exact, stock = copy.deepcopy(model).double()(prompt)[0], model(prompt)[0]
            first_fast_answer(lambda: model(prompt))  # noqa: B023
            before = tuned.stats().tuned_calls
            errors = [(out.double() - exact).norm().item() for out in (model(prompt)[0], stock)]
            ran = tuned.stats().tuned_calls - before
            print(
                f"{name} {dtype}: {errors[0] / errors[1]:.2f} of stock's error, {ran} tuned calls"
            )
            worst = max(worst, errors[0] / errors[1])
    verdict("error against float64, over stock PyTorch's", worst, at_most=2)


@torch.no_grad()
def compiled(rounds: int) -> None:
    for dtype in DTYPES:
        model, prompt = AutoModel.from_pretrained(MINI, dtype=dtype).eval(), tokens(1, 16)
        rival = torch.compile(model, options={"max_autotune": True, "freezing": True})

        def eager(model: Any = model, prompt: torch.Tensor = prompt) -> object:
            return model(prompt)

        tuned.disable()
        waits = {"torch.compile": seconds(lambda: eager(rival), 2) * 2}  # noqa: B023
        waits["ours"] = first_fast_answer(eager)
        sides = {
            "stock": sampler(eager, tuned.disable),
            "torch.compile": sampler(lambda: eager(rival), tuned.disable),  # noqa: B023
            "ours": sampler(eager, tuned.enable),
        }
        times = interleave(sides, 3 * rounds)
        for side, wait in waits.items():
            speedup = ratio(times["stock"], times[side])
            print(f"MiniLM 1x16, {dtype}, {side}: {speedup:.2f}x, fast after {wait:.0f} s")


@torch.no_grad()
def decoding(rounds: int) -> None:
    speedups = []
    for dtype in DTYPES:
        model = AutoModelForCausalLM.from_pretrained(SMOL, dtype=dtype).eval()
        cache = model(tokens(1, 1024), logits_to_keep=1).past_key_values

        def steps(model: Any = model, cache: Any = cache) -> None:
            for token in tokens(8, 1):
                model(token[None], past_key_values=cache)
            cache.crop(-8)

        name = f"SmolLM2, 8 tokens after 1,024, {str(dtype)[6:]}"
        speedups.append(compare(name, steps, 2 * rounds))
    verdict("decoding, geometric mean", statistics.geometric_mean(speedups), at_least=2.8)


@torch.no_grad()
def quantized(rounds: int) -> None:
    from torchao.prototype.quantization.int4 import inference_workflow
    from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

    configs = {
        "int8": Int8DynamicActivationInt8WeightConfig(),
        "int4": inference_workflow.PrototypeInt4WeightOnlyConfig(group_size=32),
    }
    speedups = []
    for name, config in configs.items():
        model = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.bfloat16).eval()
        tuned.disable()
        quantize_(model.model, config)  # all but the output layer, which shares the embeddings
        works = {
            "generate, batch 1": functools.partial(generate, model, tokens(1, 16), 16),
            "prefill, 256 tokens": functools.partial(model, tokens(1, 256), logits_to_keep=1),
        }
        speedups += [
            compare(f"SmolLM2 {name} {what}", work, rounds) for what, work in works.items()
        ]
    verdict("quantized models, worst", min(speedups), at_least=0.98)


@torch.no_grad()
def experts(rounds: int) -> None:
    """One projection of a layer with 32 experts, of which each token takes 4."""
    speedups = []
    for dtype, count in itertools.product(DTYPES, (1, 16, 128)):
        weights, x = torch.randn(32, 768, 2048).to(dtype).mT, torch.randn(4 * count, 2048).to(dtype)
        chosen = torch.rand(count, 32).topk(4).indices.flatten()
        ends = chosen.bincount(minlength=32).cumsum(0).int()
        work = functools.partial(torch._grouped_mm, x, weights, ends)
        speedups.append(
            compare(f"grouped multiply, {count} tokens, {str(dtype)[6:]}", work, rounds)
        )
    verdict("grouped multiplies, geometric mean", statistics.geometric_mean(speedups), at_least=2.5)


@torch.no_grad()
def buckets(rounds: int) -> None:
    # Every layer has the same shapes, so two stand for all.
    options = {"attn_implementation": "eager", "num_hidden_layers": 2}
    model = AutoModelForCausalLM.from_pretrained(SMOL, **options).eval()
    tuned.enable(start_daemon=False)
    for length in range(5, 305, 15):
        generate(model, tokens(1, length), 100)
    verdict(
        "jobs from 2,000 tokens after 20 different prompts", len(tuned.stats().untuned), at_most=99
    )


def overhead(rounds: int) -> None:
    a = torch.ones(4, 4)
    tuned.enable(start_daemon=False)

    def call() -> None:
        for _ in range(1000):
            torch.mm(a, a)

    times = interleave({"off": sampler(call, tuned.disable), "on": sampler(call, tuned.enable)}, 31)
    added = statistics.median(on - off for off, on in zip(times["off"], times["on"], strict=True))
    print(f"the call itself: {statistics.median(times['off']) * 1e3:.2f} us")
    verdict("added to a call that is passed on, us", added * 1e3, at_most=0.3)


def main() -> None:
    every = accuracy, compiled, decoding, quantized, experts, buckets, overhead
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=parts)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with harness.scratch_daemon() as folder:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "inductor")
        parts[arguments.what](arguments.rounds)


if __name__ == "__main__":
    main()
