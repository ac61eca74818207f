"""Small modules that between them reach every hooked overload. This file never imports tuned.

Each takes the same input and returns a list of tensors, and TorchScript can compile each.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

BATCH, TOKENS, WIDTH = 3, 10, 32


def random_input(seed):
    return torch.randn(BATCH, TOKENS, WIDTH, generator=torch.Generator().manual_seed(seed))


def parameter(*shape):
    return nn.Parameter(torch.randn(shape) / 4)


class Products(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(WIDTH, 24)
        self.matrix, self.square = parameter(WIDTH, 20), parameter(20, 20)
        self.batch, self.bias = parameter(BATCH, WIDTH, 12), parameter(12)

    def forward(self, x: Tensor) -> list[Tensor]:
        return [
            self.linear(x),
            x @ self.matrix,
            x[0] @ (self.matrix @ self.square),  # freezing computes the inner one for good
            torch.bmm(x, self.batch),
            torch.baddbmm(self.bias, x, self.batch, beta=0.5, alpha=2.0),
            x[0] @ x[1, 0],
        ]


class InPlace(Products):
    def forward(self, x: Tensor) -> list[Tensor]:
        return [
            x[1, :, :20].clone().addmm_(x[0], self.matrix, beta=0.5),
            x[:, :, :12].clone().baddbmm_(x, self.batch),
        ]


class IntoOut(Products):
    def forward(self, x: Tensor) -> list[Tensor]:
        x, matrix, batch = x.detach(), self.matrix.detach(), self.batch.detach()
        rows, deep = x[1, :, :20], x[:, :, :12]
        return [
            torch.mm(x[0], matrix, out=x.new_empty(rows.shape)),
            torch.addmm(rows, x[0], matrix, out=x.new_empty(rows.shape)),
            torch.bmm(x, batch, out=x.new_empty(deep.shape)),
            torch.baddbmm(deep, x, batch, out=x.new_empty(deep.shape)),
        ]


class Vectors(nn.Module):
    def forward(self, x: Tensor) -> list[Tensor]:
        column = x[1, :, 0]
        return [torch.addmv(column, x[0], x[2, 0]), column.clone().addmv_(x[0], x[2, 0], beta=2.0)]


class OthersIntoOut(nn.Module):
    def forward(self, x: Tensor) -> list[Tensor]:
        x = x.detach()
        integers = (x * 20).to(torch.int8)
        square = torch.empty(x.shape[1], x.shape[1], dtype=torch.int32)
        return [
            torch.addmv(x[1, :, 0], x[0], x[2, 0], out=x.new_empty(x.shape[1])),
            torch._int_mm(integers[0], integers[1].t(), out=square),
        ]


class Activated(Products):
    """What nn.TransformerEncoderLayer calls for inference. It has no derivative."""

    def forward(self, x: Tensor) -> list[Tensor]:
        weight, bias = self.linear.weight.detach(), self.linear.bias.detach()
        return [torch._addmm_activation(bias, x[0].detach(), weight.t(), use_gelu=True)]


class Quantized(nn.Module):
    def __init__(self):
        super().__init__()
        nibbles = torch.randint(0, 16, (16, WIDTH), dtype=torch.int32)
        self.int8 = nn.Buffer(torch.randint(-128, 128, (24, WIDTH), dtype=torch.int8))
        self.int4 = nn.Buffer(torch._convert_weight_to_int4pack_for_cpu(nibbles, 1))
        self.scales = nn.Buffer(torch.randn(24) / 128)
        self.scales_and_zeros = nn.Buffer(torch.randn(1, 16, 2) / 8)

    def forward(self, x: Tensor) -> list[Tensor]:
        rows = x.detach().flatten(0, 1)
        integers = (rows * 20).to(torch.int8)
        return [
            torch._int_mm(integers, self.int8.t()),
            torch._weight_int8pack_mm(rows, self.int8, self.scales),
            torch._weight_int4pack_mm_for_cpu(rows, self.int4, 32, self.scales_and_zeros),
        ]


class Convolutions(nn.Module):
    """A block of a ResNet in both memory formats, and conv1d where its size-1 dimensions matter."""

    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(8, 12, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(12)
        self.second = nn.Conv2d(12, 8, 1)
        self.along = nn.Conv1d(TOKENS, 6, 3, stride=2)
        self.mono = nn.Conv1d(1, 6, 4)
        self.turned = parameter(8, 1, TOKENS)

    def forward(self, x: Tensor) -> list[Tensor]:
        images = x.reshape(x.shape[0], 8, 5, 8)
        return [
            images + self.second(torch.tanh(self.norm(self.first(images)))),
            self.first(x.reshape(x.shape[0], 5, 8, 8).permute(0, 3, 1, 2)),
            self.along(x),
            self.mono(x.reshape(x.shape[0], -1, 1).transpose(1, 2)),
            functional.conv1d(x, self.turned.transpose(1, 2)),
        ]


class OtherConvolutions(nn.Module):
    def __init__(self):
        super().__init__()
        self.depthwise = nn.Conv2d(20, 20, 3, padding=1, groups=20)
        self.up = nn.ConvTranspose1d(TOKENS, 6, 4, stride=2, padding=1, groups=2)
        self.volume = nn.Conv3d(2, 5, 3, padding=1)

    def forward(self, x: Tensor) -> list[Tensor]:
        return [
            self.depthwise(x.reshape(x.shape[0], 20, 4, 4)),
            self.depthwise(x.reshape(x.shape[0], 4, 4, 20).permute(0, 3, 1, 2)),
            self.up(x),
            self.volume(x.reshape(x.shape[0], 2, 4, 5, 8)),
        ]


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.fused = nn.Linear(WIDTH, 3 * WIDTH)
        self.visible = nn.Buffer((torch.rand(TOKENS, TOKENS) < 0.6) | torch.eye(TOKENS).bool())

    def forward(self, x: Tensor) -> list[Tensor]:
        heads = self.fused(x).reshape(x.shape[0], x.shape[1], 3, 2, -1).permute(2, 0, 3, 1, 4)
        query, key, value = heads[0], heads[1], heads[2]
        return [
            functional.scaled_dot_product_attention(query, key, value, is_causal=True),
            functional.scaled_dot_product_attention(query, key, value, self.visible),
        ]


PARTS = (
    Products,
    InPlace,
    IntoOut,
    Vectors,
    OthersIntoOut,
    Activated,
    Quantized,
    Convolutions,
    OtherConvolutions,
    Attention,
)


class Model(nn.Module):
    """The parts side by side, with the same weights in every process."""

    def __init__(self, parts):
        super().__init__()
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            self.parts = nn.ModuleList(part() for part in parts)
        self.eval()

    def forward(self, x: Tensor) -> list[Tensor]:
        outputs: list[Tensor] = []
        for part in self.parts:
            outputs += part(x)
        return outputs
