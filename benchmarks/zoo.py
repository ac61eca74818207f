"""Ordinary models of many kinds, with random weights. This file knows nothing of gemm-tuned.

Needs `pip install transformers`.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import torch
import transformers
from torch import nn

_MINI: dict[str, Any] = {
    "hidden_size": 384,
    "num_hidden_layers": 6,
    "num_attention_heads": 12,
    "intermediate_size": 1536,
}
_SMOL: dict[str, Any] = {
    "hidden_size": 576,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "intermediate_size": 1536,
    "vocab_size": 49152,
    "tie_word_embeddings": True,
}
_VIT: dict[str, Any] = _MINI | {"num_hidden_layers": 12, "num_attention_heads": 6}
_RESNET18: dict[str, Any] = {
    "layer_type": "basic",
    "depths": [2] * 4,
    "hidden_sizes": [64, 128, 256, 512],
}


class FirstOutput(nn.Module):
    def __init__(self, kind: str, head: str = "Model", **settings: object) -> None:
        super().__init__()
        config = getattr(transformers, f"{kind}Config")(**settings)
        self.model = getattr(transformers, kind + head)(config)

    def forward(self, given: torch.Tensor) -> Any:
        out = self.model(given)
        return out if torch.is_tensor(out) else out[0]


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256)) -> None:
        super().__init__()

        def twice(ins: int, outs: int) -> nn.Module:
            return nn.Sequential(
                *(
                    layer
                    for each in (ins, outs)
                    for layer in (nn.Conv2d(each, outs, 3, 1, 1), nn.BatchNorm2d(outs), nn.ReLU())
                )
            )

        self.down = nn.ModuleList(map(twice, (3, *widths), widths))
        self.widen = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in widths[-2::-1])
        self.up = nn.ModuleList(twice(2 * w, w) for w in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: torch.Tensor) -> Any:
        skipped: list[torch.Tensor] = []
        for block in self.down:
            skipped.append(x := block(nn.functional.max_pool2d(x, 2) if skipped else x))
        for widen, block, skip in zip(self.widen, self.up, skipped[-2::-1], strict=True):
            x = block(torch.cat([skip, widen(x)], 1))
        return self.head(x)


class Workload(NamedTuple):
    make: Callable[[], nn.Module]
    shape: tuple[int, ...]
    takes_tokens: bool = False
    use: Literal["infer", "generate", "train"] = "infer"

    def prepare(self, dtype: torch.dtype) -> tuple[Any, torch.Tensor]:
        """The model and its input."""
        torch.manual_seed(0)
        model = self.make().to(dtype).train(self.use == "train")
        if self.takes_tokens:
            return model, torch.randint(1000, 20000, self.shape)
        return model, torch.randn(self.shape).to(dtype)

    def step_of(self, model: Any, given: torch.Tensor) -> Callable[[], object]:
        if self.use == "infer":
            return torch.no_grad()(lambda: model(given))
        if self.use == "generate":
            options = {"min_new_tokens": 16, "max_new_tokens": 16, "pad_token_id": 0}
            mask = torch.ones_like(given)
            return lambda: model.model.generate(given, attention_mask=mask, **options)
        optimiser = torch.optim.SGD(model.parameters(), lr=1e-6, foreach=True)

        def step() -> None:
            optimiser.zero_grad()
            model(given).square().mean().backward()
            optimiser.step()

        return step


_IMAGE = 1, 3, 224, 224
WORKLOADS = {
    "MiniLM, one query": Workload(lambda: FirstOutput("Bert", **_MINI), (1, 16), True),
    "MiniLM, 32 texts": Workload(lambda: FirstOutput("Bert", **_MINI), (32, 48), True),
    "BERT-base": Workload(lambda: FirstOutput("Bert"), (4, 64), True),
    "GPT-2 prefill": Workload(lambda: FirstOutput("GPT2"), (1, 128), True),
    "SmolLM2 generation": Workload(
        lambda: FirstOutput("Llama", "ForCausalLM", **_SMOL), (1, 16), True, "generate"
    ),
    "ViT-S": Workload(
        lambda: FirstOutput("ViT", **_VIT),
        _IMAGE,
    ),
    "ResNet-50": Workload(lambda: FirstOutput("ResNet"), _IMAGE),
    # With its usual small initial weights, the activations would fade to nothing.
    "MobileNetV2": Workload(lambda: FirstOutput("MobileNetV2", initializer_range=0.2), _IMAGE),
    "ConvNeXt-T": Workload(lambda: FirstOutput("ConvNext"), _IMAGE),
    "U-Net": Workload(UNet, (1, 3, 256, 256)),
    "wav2vec2": Workload(lambda: FirstOutput("Wav2Vec2"), (1, 48000)),
    "HiFi-GAN": Workload(
        lambda: FirstOutput("SpeechT5HifiGan", "", initializer_range=0.03), (1, 40, 80)
    ),
    "ResNet-18 training": Workload(
        lambda: FirstOutput("ResNet", **_RESNET18), (8, 3, 128, 128), use="train"
    ),
    "MiniLM training": Workload(lambda: FirstOutput("Bert", **_MINI), (8, 48), True, "train"),
}
