"""The router under ThreadSanitizer (support/router_check.cpp)."""

import subprocess

import pytest
from support.site import ROOT, SUPPORT

pytestmark = [pytest.mark.extended, pytest.mark.slow, pytest.mark.timeout(1200)]

CSRC = ROOT / "csrc"
FOLDERS = ("common", "simd", "ops/**", "cuda", "routing")


def test_calls_trials_and_new_rules_do_not_race(tmp_path):
    (tmp_path / "families.h").write_text("#define GT_FAMILIES(each) each(baseline)\n")
    sources = [path for folder in FOLDERS for path in CSRC.glob(f"{folder}/*.cpp")]
    flags = ["-std=c++17", "-O1", "-w", "-fopenmp", "-DGT_ROLLED", "-fsanitize=thread"]
    inputs = [SUPPORT / "router_check.cpp", *sources, CSRC / "simd/families/baseline.cpp"]
    check = tmp_path / "check"
    subprocess.run(["c++", *flags, f"-I{CSRC}", f"-I{tmp_path}", *inputs, "-o", check], check=True)
    # The sanitizer cannot lay out its memory under the widest randomisation of addresses.
    done = subprocess.run(["setarch", "-R", check], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "passed\n"), done.stderr
