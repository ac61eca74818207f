"""The pool of working memory (support/scratch_check.cpp)."""

import subprocess

import pytest
from support.site import ROOT, SUPPORT

from tuned.daemon.devices.hardware import most_scratch_bytes
from tuned.native.bridge import _native

CSRC = ROOT / "csrc"


@pytest.mark.slow
def test_all_calling_threads_share_one_cap(tmp_path):
    sources = [SUPPORT / "scratch_check.cpp", CSRC / "backends/shared_scratch.cpp"]
    check = tmp_path / "check"
    subprocess.run(
        ["c++", "-std=c++17", "-pthread", f"-I{CSRC}", *sources, "-o", check], check=True
    )
    for name in ("keeping", "cap", "fork", "many_callers"):
        done = subprocess.run([check, name], capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (0, "passed\n"), (name, done.stderr)


@pytest.mark.parametrize("threads", [1, 2, 128])
def test_the_watchdog_allows_a_worker_that_cap(threads):
    assert most_scratch_bytes(threads) == _native.most_scratch_bytes(threads)
