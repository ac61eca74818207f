"""Fused attention on the CPU, forward or backward: m queries, n keys, and a head size of k."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import TYPE_CHECKING, ClassVar

import msgspec
from msgspec import UNSET

from tuned.errors import BadInput
from tuned.operators.description import Operator, Spelling, assign
from tuned.operators.dtypes import ITEM_SIZES, dtype_named
from tuned.operators.views import Ends, Sizes, bucket_ends

if TYPE_CHECKING:
    from tuned.problem import Problem

# The limits are those of csrc/ops/attention/problem.h.
MOST_HEADS = LARGEST_HEAD = 4096
MOST_TOKENS = 2**24
DTYPES = ("float32", "bfloat16", "float16")
MASKS = ("keys", "queries", "full")

_LONG_CACHE_ELEMENTS = 2**21
_LONG_CACHE_KEYS = 515, 8195
"""The fewest and the most. Either is several blocks for every plan, and ends in a ragged one."""


class Attention(Operator):
    name = owner = "attention"
    package = __name__
    spellings: ClassVar[dict[str, Spelling]] = {
        "heads": "size",
        "kv_heads": "size",
        "causal": "switch",
        "mask": "word",
        "backward": "switch",
    }
    options = tuple(spellings)
    telltales: ClassVar = {"attention": r"heads \d"}
    aliases: ClassVar = dict.fromkeys(
        ("sdpa", "scaled_dot_product_attention", "flash_attention"), "attention"
    )
    runs_on_gpus = False
    exact_sizes = ("k",)

    def normalise(self, problem: Problem) -> None:
        assign(problem, bias=UNSET, dtype=dtype_named(problem.dtype))
        if problem.dtype not in DTYPES:
            raise BadInput(f"attention is tuned in {', '.join(DTYPES)}, not in {problem.dtype}")
        for name in ("heads", "kv_heads"):
            if getattr(problem, name) is UNSET:
                assign(problem, **{name: problem.heads or 1})
            if type(count := getattr(problem, name)) is not int or not 1 <= count <= MOST_HEADS:
                raise BadInput(f"{name} is {count!r}: use a whole number from 1 to {MOST_HEADS}")
        heads, kv_heads = heads_of(problem)
        if heads % kv_heads:
            raise BadInput(f"heads is {heads}, which is no multiple of kv_heads, {kv_heads}")
        for name, unset in ("causal", False), ("backward", UNSET):
            if (flag := getattr(problem, name)) is not UNSET and type(flag) is not bool:
                raise BadInput(f"{name} is {flag!r}: use true or false")
            assign(problem, **{name: flag or unset})
        if problem.mask not in (*MASKS, UNSET):
            raise BadInput(f"mask is {problem.mask!r}: use {', '.join(MASKS)}, or leave it out")
        if problem.mask == "full" and problem.m == 1:
            assign(problem, mask="keys")
        limits = Sizes(MOST_TOKENS, MOST_TOKENS, MOST_TOKENS, LARGEST_HEAD)
        for name, size, most in zip(Sizes._fields, problem.sizes, limits, strict=True):
            if not 1 <= size <= most:
                raise BadInput(f"{name} is {size}: for attention, use 1 to {most:,}")

    def family(self, problem: Problem) -> tuple[object, ...]:
        heads, kv_heads = heads_of(problem)
        # A plan for one query is far from the best for many, however near their buckets are.
        rows = min((problem.m * heads // kv_heads).bit_length() // 2, 3)
        return problem.op, problem.dtype, bool(problem.backward), rows

    def stock(self, problem: Problem) -> str:
        name = "aten::_scaled_dot_product_flash_attention_for_cpu"
        return f"{name}_backward" if problem.backward else name

    def share_of_pace(self, problem: Problem) -> float:
        return 0.8

    def flops(self, problem: Problem) -> int:
        batch, m, n, k = problem.sizes
        seen = min(m, n)
        pairs = seen * m - seen * (seen - 1) // 2 if problem.causal else m * n
        return (10 if problem.backward else 4) * batch * heads_of(problem)[0] * pairs * k

    def nbytes(self, problem: Problem) -> int:
        of_queries, of_keys, of_mask = _elements(problem)
        elements = (4 if problem.backward else 2) * (of_queries + of_keys) + of_mask
        return elements * ITEM_SIZES[problem.dtype] + 4 * of_queries // problem.k

    def reference_bytes(self, problem: Problem, is_whole: bool) -> int:
        """Its own inputs and the outputs in float32, for both kinds of call, and a head's keys."""
        of_queries, of_keys, of_mask = _elements(problem)
        each = 4 * of_queries + 2 * of_keys if problem.backward else 2 * of_queries
        return 8 * (each + of_mask) + 64 * problem.n * problem.k

    def resized(self, problem: Problem, sizes: Sizes, keep_strides: bool) -> Problem:
        """The end of a cache's bucket would fit no memory, so a long cache stands for it."""
        if (sizes.m, sizes.n) == (1, MOST_TOKENS):
            fewest, most = _LONG_CACHE_KEYS
            fitting = _LONG_CACHE_ELEMENTS // (sizes.batch * heads_of(problem)[1] * sizes.k)
            sizes = sizes._replace(n=min(max(fitting | 3, fewest), most))
        return super().resized(problem, sizes, keep_strides)

    def bucket(self, problem: Problem, on_gpu: bool, wide: bool) -> list[Ends] | None:
        batch, m, n, k = problem.sizes
        keys = (1, MOST_TOKENS) if m == 1 else bucket_ends(n)
        return None if on_gpu else [bucket_ends(batch), bucket_ends(m), keys, (k, k)]

    def settings(self, problem: Problem) -> dict[str, str]:
        settings = super().settings(problem)
        if problem.kv_heads == problem.heads:
            del settings["kv_heads"]
        return settings

    def variants(self, problem: Problem) -> Iterator[Problem]:
        for dtype, causal, mask in product(DTYPES, (False, True), (UNSET, *MASKS)):
            yield msgspec.structs.replace(problem, dtype=dtype, causal=causal, mask=mask)


def heads_of(problem: Problem) -> tuple[int, int]:
    """Of the queries, and of the keys and values."""
    return problem.heads or 1, problem.kv_heads or 1


def _elements(problem: Problem) -> tuple[int, int, int]:
    """In the queries, in the keys and in the mask."""
    (batch, m, n, k), (heads, kv_heads) = problem.sizes, heads_of(problem)
    of_mask = {"keys": n, "queries": m, "full": m * n}[problem.mask] if problem.mask else 0
    return batch * heads * m * k, batch * kv_heads * n * k, of_mask
