"""The programs that the hook's tests run."""

from support.site import SUPPORT
from tuned.machine import paths

# Without oneDNN, stock PyTorch's 16-bit mm is tens of times slower than ours on any processor.
PRELUDE = f"""
import os, subprocess, sys, time, torch, tuned
sys.path.append({str(SUPPORT)!r})
from waiting import until
torch.set_num_threads(1)
torch.backends.mkldnn.enabled = False
a, b = torch.randn(48, 96).half(), torch.randn(96, 80).half()

def is_tuned(rows=48):
    before = tuned.stats().tuned_calls
    exact = (a[:rows, :, None].float() * b).sum(1)
    torch.testing.assert_close((a[:rows] @ b).float(), exact, atol=0.2, rtol=0.02)
    return tuned.stats().tuned_calls > before
"""


def program(source):
    return PRELUDE + "\n".join(line.removeprefix(" " * 8) for line in source.splitlines())


def hide_the_installed_hook(site):
    """Programs find the package's data in another folder, which has no hook."""
    data = site.folder / "data"
    data.mkdir()
    for each in paths.data_dir().iterdir():
        if each.is_dir():
            (data / each.name).symlink_to(each)
    (data / "sitecustomize.py").write_text(
        "import pathlib, tuned.machine.paths\n"
        f"tuned.machine.paths.data_dir = lambda: pathlib.Path({str(data)!r})\n"
    )
    site.env |= {"GEMM_TUNED_CACHE_DIR": str(site.folder / "cache"), "PYTHONPATH": str(data)}


def use_compiler(site, script):
    hide_the_installed_hook(site)
    compiler = site.folder / "c++"
    compiler.write_text(f"#!/bin/sh\n{script}")
    compiler.chmod(0o700)
    site.env["CXX"] = str(compiler)
