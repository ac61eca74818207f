"""Attention to and from the native module."""

from tuned.native.module import _native
from tuned.operators.attention import heads_of
from tuned.problem import Problem

Native = _native.Attention
SHORTEST_TUNED_CACHE = 512


def native_of(problem: Problem) -> Native:
    heads, kv_heads = heads_of(problem)
    return Native(
        dtype=getattr(_native.DType, problem.dtype),
        batch=problem.batch,
        queries=problem.m,
        keys=problem.n,
        head_size=problem.k,
        heads=heads,
        kv_heads=kv_heads,
        causal=bool(problem.causal),
        backward=bool(problem.backward),
        masking=getattr(_native.Masking, problem.mask or "none"),
    )


def problem_of(call: Native, on_gpu: bool) -> Problem:
    batch, queries, keys, head_size, *_ = call.axes
    if queries == 1:  # a cache is first seen when it is short, and one result serves all lengths
        keys = max(keys, SHORTEST_TUNED_CACHE)
    options = {name: getattr(call, name) for name in ("heads", "kv_heads", "causal", "backward")}
    if call.masking.name != "none":
        options["mask"] = call.masking.name
    return Problem.attention(queries, keys, head_size, call.dtype.name, batch=batch, **options)
