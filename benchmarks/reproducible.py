"""The reproducible mode: what it costs, and whose bits stay the same, beside stock PyTorch.

All but `multiplies` need `pip install transformers`.
"""

import argparse
import collections
import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import harness
import torch
from calls import Multiplies, calls_of
from harness import interleave, ratio, verdict
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import tuned

SWITCHES: dict[str, Callable[[], object]] = {
    "stock": tuned.disable,
    "ordinary": functools.partial(tuned.enable, reproducible=False),
    "reproducible": functools.partial(tuned.enable, reproducible=True),
}
BATCH, LENGTH = 32, 21


def error_over_stocks(call: Callable[[], torch.Tensor], exact: torch.Tensor) -> float:
    errors: list[float] = []
    for side in ("reproducible", "stock"):
        SWITCHES[side]()
        errors.append((call().double() - exact).norm().item())
    return errors[0] / errors[1]


def multiplies(arguments: argparse.Namespace) -> None:
    client, problems = tuned.Client(), harness.problems(arguments.shapes)
    results = [[client.tune(p, reproducible=mode) for mode in (False, True)] for p in problems]
    client.stop()
    speeds, errors = collections.defaultdict(list), []
    print(f"{'its speed over that of':60} ordinary    stock    plain")
    for ordinary, ordered in results:
        calls = calls_of(ordinary.problem)
        sides = {
            "ordinary": calls.through_hook(ordinary.winner or "default"),
            "stock": calls.sampler(calls.plain),
            "plain": calls.through_hook("default", reproducible=True),
        }
        ours = calls.through_hook(ordered.winner or "default", reproducible=True)
        times = interleave(sides | {"ours": ours}, 2 * arguments.rounds + 1)
        for side in sides:
            speeds[side].append(ratio(times[side], times["ours"]))
        figures = " ".join(f"{speeds[side][-1]:8.2f}" for side in sides)
        print(f"{ordinary.problem!s:60} {figures} {ordered.winner}", flush=True)
        if isinstance(calls, Multiplies):
            tuned.disable()
            exact = copy.copy(calls)
            exact.bias = None if calls.bias is None else calls.bias.double()
            wanted = exact.plain(*(each.double() for each in calls.inputs[0]))
            errors.append(
                error_over_stocks(functools.partial(calls.plain, *calls.inputs[0]), wanted)
            )
    for side in ("stock", "plain"):
        print(f"over {side}: {geometric_mean(speeds[side]):.2f}, worst {min(speeds[side]):.2f}")
    print(f"the worst share of the ordinary mode's speed: {min(speeds['ordinary']):.2f}")
    verdict("share of the ordinary mode's speed", geometric_mean(speeds["ordinary"]), at_least=0.8)
    if errors:
        verdict("error against float64, over stock PyTorch's, worst", max(errors), at_most=2)


@torch.no_grad()
def speed(arguments: argparse.Namespace) -> None:
    import models

    shares, gains = [], []
    for dtype in models.DTYPES:
        for name, work in models.workloads(dtype):
            for reproducible in (False, True):
                models.first_fast_answer(work, reproducible)
            sides = {side: models.sampler(work, switch) for side, switch in SWITCHES.items()}
            times = interleave(sides, arguments.rounds)
            shares.append(ratio(times["ordinary"], times["reproducible"]))
            gains.append(ratio(times["stock"], times["reproducible"]))
            print(f"{name}, {dtype}: {shares[-1]:.2f} of ordinary, {gains[-1]:.2f}x", flush=True)
    assert tuned.stats().uncovered_calls == 0
    verdict("share of the ordinary mode's speed", geometric_mean(shares), at_least=0.8)
    verdict("over stock PyTorch, geometric mean", geometric_mean(gains), at_least=1)
    verdict("over stock PyTorch, worst", min(gains), at_least=0.9)


@contextlib.contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def loaded() -> Iterator[tuple[str, Any, torch.Tensor]]:
    import models
    from transformers import AutoModel, AutoModelForCausalLM

    for kind, name in ((AutoModel, models.MINI), (AutoModelForCausalLM, models.SMOL)):
        for dtype in models.DTYPES:
            model = kind.from_pretrained(name, dtype=dtype).eval()
            yield f"{name.partition('/')[2]}, {dtype}", model, models.tokens(BATCH, LENGTH)


def outputs_of_one_text(model: Any, texts: torch.Tensor) -> Iterator[torch.Tensor]:
    for count in (1, 2):
        with threads(count):
            yield from (model(texts[7:8])[0][0], model(texts)[0][7])


def decoded(model: Any, text: torch.Tensor) -> torch.Tensor:
    """The logits of a text that is given one token at a time."""
    steps = [model(text[None, :1])]
    for token in text[1:]:
        steps.append(model(token.view(1, 1), past_key_values=steps[-1].past_key_values))
    return torch.cat([step.logits[0] for step in steps])


def changes(model: Any, texts: torch.Tensor, side: str) -> dict[str, float]:
    """The largest share of one text's outputs that differs from those alone on one thread."""
    SWITCHES[side]()
    first, *batched = outputs_of_one_text(model, texts)
    if side == "reproducible":
        assert tuned.wait(1200)
        batched += outputs_of_one_text(model, texts)
        assert tuned.stats().tuned_calls > 0 and tuned.stats().uncovered_calls == 0
    ways = {"in a batch or on 2 threads": batched}
    if model.can_generate():
        ways["token by token"] = [decoded(model, texts[7])]
    return {
        way: max((other != first).double().mean().item() for other in others)
        for way, others in ways.items()
    }


@torch.no_grad()
def bits(arguments: argparse.Namespace) -> None:
    changed, errors = 0.0, []
    for name, model, texts in loaded():
        for length, side in itertools.product((7, LENGTH), ("stock", "reproducible")):
            shares = changes(model, texts[:, :length], side)
            figures = ", ".join(f"{share:.1%} {way}" for way, share in shares.items())
            print(f"{name}, {length} tokens, {side}: {figures}", flush=True)
            if side == "reproducible":
                changed = max(changed, *shares.values())
        tuned.disable()
        exact = copy.deepcopy(model).double()(texts[:2])[0]
        errors.append(error_over_stocks(lambda: model(texts[:2])[0], exact))  # noqa: B023
    verdict("share of the outputs that change", changed, at_most=0)
    verdict("error against float64, over stock PyTorch's, worst", max(errors), at_most=2)


class Recomputing(TorchDispatchMode):
    """Runs each of a batch's operators again: on other threads, and for the last text alone."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.varies: dict[str, set[str]] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def call(*arguments: Any) -> Any:
            return op(*arguments, **kwargs or {})

        def last_text(tensor: torch.Tensor) -> torch.Tensor:
            is_batch = tensor.ndim > 1 and len(tensor) in (BATCH, BATCH * LENGTH)
            return tensor.chunk(BATCH)[-1] if is_batch else tensor

        result = call(*args)
        first = tree_leaves(result)[0]
        reshapes = op.is_view or op is torch.ops.aten._unsafe_view.default
        if reshapes or not (torch.is_tensor(first) and first.is_floating_point() and first.numel()):
            return result
        found = self.varies.setdefault(op.overloadpacket.__name__, set())
        with threads(1):
            wanted = tree_leaves(call(*args))[0]
            alone = tree_leaves(call(*tree_map_only(torch.Tensor, last_text, args)))[0]
        if alone.shape != wanted.shape and not torch.equal(alone, last_text(wanted)):
            found.add("the batch")
        for count in (2, 3, 4, 5, 8):
            with threads(count):
                if not torch.equal(tree_leaves(call(*args))[0], wanted):
                    found.add(f"{count} threads")
        return result


@torch.no_grad()
def operators(arguments: argparse.Namespace) -> None:
    for name, model, texts in loaded():
        tuned.enable(reproducible=True, start_daemon=False)
        with Recomputing() as mode:
            model(texts)
        print(f"{name}\n  never vary:", *(op for op, found in mode.varies.items() if not found))
        for op, found in mode.varies.items():
            if found:
                print(f"  {op} varies with", ", ".join(sorted(found)))


def main() -> None:
    parts = {part.__name__: part for part in (multiplies, speed, bits, operators)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=parts)
    parser.add_argument("--shapes", type=Path, default=harness.SHAPES)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with harness.scratch_daemon():
        parts[arguments.what](arguments)


if __name__ == "__main__":
    main()
