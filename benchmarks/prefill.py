"""How long causal attention with Llama-8B's heads takes to tune, in calls of the default.

The daemon tunes each problem on its usual settings. The default is then timed here, afresh.
"""

import argparse
import statistics
import sys

import harness
import torch
from harness import seconds, verdict

import tuned
from tuned.config import Config

HEADS, KV_HEADS, HEAD_SIZE = 32, 8, 128
MOST_CALLS = 10


def default_s(tokens: int, dtype: str) -> float:
    """The median of up to five calls, or of as many as it takes to pass a second."""
    query, key, value = (
        torch.rand(1, heads, tokens, HEAD_SIZE, dtype=getattr(torch, dtype))
        for heads in (HEADS, KV_HEADS, KV_HEADS)
    )

    def attend(rows: int = tokens) -> None:
        q, k, v = (each[:, :, :rows] for each in (query, key, value))
        torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)

    attend(min(tokens, 1024))
    times: list[float] = []
    while len(times) < 5 and sum(times) < 1:
        times.append(seconds(attend))
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokens", nargs="*", type=int, default=[1024, 2048, 4096, 8192])
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16"])
    arguments, budget_s, calls = parser.parse_args(), Config().tuning.budget_s, []
    print(f"{'':16} default, s  tuning, s  calls past the budget  speed-up  winner")
    with harness.scratch_daemon("[daemon]\nworker_idle_s = 600"), tuned.Client() as client:
        client.tune(tuned.Problem.linear(1, 8, 8))  # starts the worker
        for dtype in arguments.dtypes:
            for tokens in arguments.tokens:
                problem = tuned.Problem.attention(
                    tokens, tokens, HEAD_SIZE, dtype, heads=HEADS, kv_heads=KV_HEADS, causal=True
                )
                taken_s = seconds(lambda: client.tune(problem))  # noqa: B023
                result, call_s = client.tune(problem), default_s(tokens, dtype)
                calls.append((taken_s - budget_s) / call_s)
                print(
                    f"{tokens:6} {dtype:9} {call_s:10.2f} {taken_s:10.1f} {calls[-1]:22.1f} "
                    f"{result.speedup:9.2f}  {harness.winner_of(result)}",
                    flush=True,
                )
    what = "calls of the default past the budget, at most"
    sys.exit(not verdict(what, max(calls), at_most=MOST_CALLS))


if __name__ == "__main__":
    main()
