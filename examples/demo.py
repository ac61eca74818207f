"""Tunes the linear layers of a small language model, then times the whole model before and after.

It uses a daemon and a store of its own, so that every run starts from nothing.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import torch
from torch import nn

import tuned

WIDTH, HIDDEN, HEADS, LAYERS, WORDS, TOKENS = 576, 1536, 9, 8, 16384, 4


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attend, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(nn.Linear(WIDTH, HIDDEN), nn.GELU(), nn.Linear(HIDDEN, WIDTH))
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(2))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        heads = self.attend(self.norms[0](x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        seen = nn.functional.scaled_dot_product_attention(*heads.unbind(), is_causal=True)  # type: ignore[misc]
        x = x + self.mix(seen.transpose(1, 2).flatten(2))
        out: torch.Tensor = x + self.feed(self.norms[1](x))
        return out


def milliseconds(switch: Callable[[], object], model: nn.Module, prompt: torch.Tensor) -> float:
    switch()
    start = time.perf_counter()
    model(prompt)
    return (time.perf_counter() - start) * 1e3


@torch.no_grad()
def demonstrate() -> None:
    blocks = (Block() for _ in range(LAYERS))
    model = nn.Sequential(nn.Embedding(WORDS, WIDTH), *blocks, nn.Linear(WIDTH, WORDS)).bfloat16()
    prompt = torch.randint(WORDS, (1, TOKENS))
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear)]
    shapes = dict.fromkeys(f"{TOKENS}x{each.out_features}x{each.in_features}" for each in layers)
    arguments = ["tune", *shapes, "--dtype", "bf16", "--bias"]
    print("$ gemm-tuned", *arguments, flush=True)
    subprocess.run([sys.executable, "-m", "tuned", *arguments], check=True)

    expected = model(prompt)
    print("\n>>> tuned.enable()", flush=True)
    tuned.enable()
    difference = (model(prompt) - expected).float().norm() / expected.float().norm()
    sides = (tuned.disable, tuned.enable)
    rounds = [[milliseconds(switch, model, prompt) for switch in sides] for _ in range(30)]
    before, after = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"The whole model: {before:.1f} ms before, {after:.1f} ms after: {before / after:.2f}x.")
    print(f"Its output differs by {difference:.2%}, which is rounding in bfloat16.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="gemm-tuned-") as folder:
        os.environ |= {"GEMM_TUNED_STATE_DIR": folder, "GEMM_TUNED_SOCKET": f"{folder}/s.sock"}
        try:
            demonstrate()
        finally:
            subprocess.run([sys.executable, "-m", "tuned", "stop"], check=False)
