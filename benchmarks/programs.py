"""Ordinary PyTorch programs, which know nothing of gemm-tuned: `programs.py NAME STEPS`.

Each prints the time at which each of its steps ended. Needs `pip install transformers`.
"""

import ctypes
import json
import random
import sys
import time
from collections.abc import Callable

import torch

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINI = "sentence-transformers/all-MiniLM-L6-v2"
Step = Callable[[], object]


def tokens(batch: int, shortest: int, longest: int) -> torch.Tensor:
    return torch.randint(1000, 20000, (batch, random.randint(shortest, longest)))


def embedding() -> Step:
    from transformers import AutoModel

    model = AutoModel.from_pretrained(MINI, dtype=torch.float32).eval()
    return torch.inference_mode()(lambda: model(tokens(random.randint(1, 16), 8, 128)))


def generation() -> Step:
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32).eval()
    options = {"min_new_tokens": 16, "max_new_tokens": 16, "do_sample": False, "pad_token_id": 0}

    def step() -> None:
        prompt = tokens(1, 8, 64)
        model.generate(prompt, attention_mask=torch.ones_like(prompt), **options)

    return step


def tuning() -> Step:
    from transformers import AutoModelForSequenceClassification

    model = AutoModelForSequenceClassification.from_pretrained(MINI, dtype=torch.float32).train()
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)

    def step() -> None:
        optimiser.zero_grad()
        model(tokens(8, 24, 96), labels=torch.randint(0, 2, (8,))).loss.backward()
        optimiser.step()

    return step


def convolution() -> Step:
    """Nothing to gain: we have no kernels for grouped convolutions in float64. Nor does it take
    page faults, which would differ from run to run by more than our costs."""
    trim_threshold, mmap_threshold = -1, -3
    ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
    ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
    layers = [torch.nn.Conv2d(64, 64, 3, padding=1, groups=2) for _ in range(4)]
    head = torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(64, 10)
    model = torch.nn.Sequential(*layers, *head).double()
    return torch.no_grad()(lambda: model(torch.randn(random.randint(1, 6), 64, 32, 32).double()))


def script() -> Step:
    model = torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True).train()
    return lambda: model(torch.randn(4, random.randint(8, 64), 256)).sum().backward()


def from_the_zoo(name: str) -> Step:
    from zoo import WORKLOADS

    return WORKLOADS[name].step_of(*WORKLOADS[name].prepare(torch.float32))


if __name__ == "__main__":
    random.seed(0)
    torch.manual_seed(0)
    work = {each.__name__: each for each in (embedding, generation, tuning, convolution, script)}
    step = work[sys.argv[1]]() if sys.argv[1] in work else from_the_zoo(sys.argv[1])
    ends = [time.time()]
    for _ in range(int(sys.argv[2])):
        step()
        ends.append(time.time())
    print(json.dumps(ends))
