"""The stores and export files that earlier releases wrote open whole.

Each folder's results.jsonl is what that release listed for its store. Commit 3670047 wrote
release-1, whose GPU results come from the stand-in. Commit e51f1a9 wrote release-2, where the last
result's live verdict is a real program's.
"""

import json
import os
import shutil

import pytest
from support.site import SUPPORT

from tuned import Problem
from tuned.formats import bundles

pytestmark = pytest.mark.by_fork

FIRST, SECOND = (SUPPORT.parent / f"fixtures/release-{number}" for number in (1, 2))
LIVE_WINNER = "dot2_64x4096x4096_b4096_p0_n"


def listed(release):
    return [json.loads(line) for line in (release / "results.jsonl").read_text().splitlines()]


def exported(release):
    return json.loads((release / "export.json").read_text())


def serve(site, release):
    site.state.mkdir(mode=0o700)
    shutil.copy(release / "store.sqlite", site.state)
    site.serve()


def as_it_was(now, then):
    """Without the fields that have been added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: as_it_was(now[name], then[name]) for name in then if name in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(as_it_was, now, then))
    return now


@pytest.mark.parametrize(("release", "count"), [(FIRST, 4), (SECOND, 7)])
def test_the_store_lists_and_exports_what_it_did(site, release, count):
    serve(site, release)
    results, file = listed(release), exported(release)
    # A user is shown only their own programs' verdicts, and the second store's is root's.
    if os.geteuid() != 0 and results[-1].pop("live", None):
        file["bundles"][-1]["results"].pop()
    assert as_it_was(site.json("results"), results) == results and len(results) == count
    assert as_it_was(json.loads(site.run("export").stdout), file) == file


@pytest.mark.parametrize("release", [FIRST, SECOND])
def test_the_export_files_results_keep_their_keys(site, release):
    site.serve()
    for bundle in bundles.read(release / "export.json"):
        site.client().add_results(bundle, foreign=True)
    kept = {result.key: result.winner for result in site.client().results()}
    assert kept == {
        result["key"]: result.get("live", [result])[0]["winner"] for result in listed(release)
    }


def test_every_operator_and_a_live_verdict_come_back_with_their_values(site):
    serve(site, SECOND)
    (bundle,) = bundles.read(SECOND / "export.json")
    sizes = {"width": 20, "kernel_size": (3, 1), "stride": 2, "padding": (1, 0)}
    speedups = {
        Problem.attention(1, 256, 64, "bfloat16", heads=4, kv_heads=2): 7.679,
        Problem.attention(48, 48, 32, heads=2, causal=True, backward=True): 2.546,
        Problem.conv2d(14, 32, 16, "float16", bias=True, **sizes): 4.896,
        Problem.linear(4, 64, 128, "bfloat16", weights="int4", group_size=32): 1,
    }
    for results in list(site.client().results()), bundle.results:
        assert {each.problem: each.speedup for each in results[:4]} == speedups
    judged = bundle.results[-1]
    assert (judged.winner, judged.speedup, judged.default_us) == (LIVE_WINNER, 9.258, 214.903)
    (live,) = judged.live
    assert (live.winner, live.pairs, len(live.beaten)) == (LIVE_WINNER, 61, 2)
    assert (judged.covers.low.m, judged.covers.high.m, judged.calls) == (5, 8, 68892)
