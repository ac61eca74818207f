"""Stock PyTorch's fused attention."""

from collections.abc import Sequence

import torch

from tuned.operators.attention.native import Native
from tuned.operators.description import Call, Wrap


def calls_of(call: Native, wrap: Wrap) -> tuple[Call, Call]:
    batch, m, n, k, *_ = call.axes

    def operand(place: int, heads: int, rows: int, cols: int) -> Sequence[torch.Tensor]:
        return wrap(place, (batch, heads, rows, cols), (*call.strides[place], 1))

    query, out = (operand(place, call.heads, m, k) for place in (0, 4))
    key, value = (operand(place, call.kv_heads, n, k) for place in (1, 2))
    mask: Sequence[torch.Tensor | None] = [None] * len(query)
    if (masking := call.masking.name) != "none":
        mask = operand(3, 1, 1 if masking == "keys" else m, 1 if masking == "queries" else n)
    causal = call.causal

    if not call.backward:
        forward = torch._scaled_dot_product_flash_attention_for_cpu
        return (
            lambda i: forward(query[i], key[i], value[i], 0.0, causal, attn_mask=mask[i]),
            lambda i: torch.empty_like(query[i]),
        )
    backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default
    logsumexp = wrap(5, (batch, call.heads, m), call.strides[5], torch.float32)
    inputs = list(zip(operand(6, call.heads, m, k), query, key, value, out, logsumexp, strict=True))
    return (
        lambda i: backward(*inputs[i], 0.0, causal, attn_mask=mask[i]),
        lambda i: [torch.empty_like(each) for each in inputs[i][1:4]],
    )
