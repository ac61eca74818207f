"""Which NVRTC compiles our own GPU code, for which GPU, and what the real one makes of it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import gpu

from tuned import Problem

pytestmark = pytest.mark.slow

NO_SPILLS = [f"--ptxas-options=--{each}" for each in ("warn-on-spills", "warning-as-error")]


def compile_for(capability, *more, types=("bfloat16", "bfloat16"), folder=gpu.OWN_CODE):
    gpu.need_headers()
    libraries = sorted(gpu.CUDA.glob("lib/libnvrtc*.so.13*"))
    libraries = [each for each in libraries if ".alt." not in each.name]
    options = [f"-arch=sm_{capability}", "-std=c++17", *more]
    options += [f"-DGT_{name}=Type::{each}" for name, each in zip("AB", types, strict=True)]
    command = [sys.executable, "-m", "tuned.native.nvrtc", folder, *libraries, "--", *options]
    return subprocess.run(command, capture_output=True)


@pytest.mark.extended
@pytest.mark.parametrize("capability", [75, 80, 89, 90, 100, 120])
@pytest.mark.parametrize("types", [("bfloat16",) * 2, ("float16",) * 2, ("e4m3", "e5m2")])
def test_the_real_compiler_takes_our_own_code_and_spills_nothing(capability, types):
    done = compile_for(capability, *NO_SPILLS, types=types)
    assert done.stdout.startswith(b"\x7fELF"), done.stderr
    assert all(b"gemm_tuned_" + name in done.stdout for name in (b"copy", b"sum", b"thin_8x16_4"))


@pytest.mark.extended
def test_a_spill_would_be_noticed(tmp_path):
    arguments = shutil.copytree(gpu.OWN_CODE, tmp_path / "device") / "arguments.h"
    arguments.write_text(arguments.read_text().replace("kMostWarps = 8", "kMostWarps = 16"))
    assert b"bytes spill stores" in compile_for(90, *NO_SPILLS, folder=arguments.parent).stderr


@pytest.mark.extended
def test_the_real_compiler_serves_gpus_that_it_does_not_know():
    assert compile_for(129).stdout == compile_for(120).stdout != b""
    later = compile_for(190).stdout
    assert b".target sm_12" in later and b"griddepcontrol.wait" in later and later.endswith(b"\0")


@pytest.mark.parametrize(("capability", "newest"), [(121, 120), (100, 90)])
def test_a_gpu_newer_than_its_compiler_has_our_kernels(site, capability, newest):
    gpu.stand_in(site, step_ns=1000, capability=capability, newest_architecture=newest)
    site.configure(tuning={"budget_s": 8, "rotation_mb": 0})
    site.env["GEMM_TUNED_CACHE_DIR"] = str(site.folder / "cache")
    site.serve()
    result = site.client().tune(Problem.linear(21, 35, 16, "bfloat16"), device="cuda")
    assert result.winner.startswith("align+")


def version_beside(site, *others):
    """Of our code, in a program that has loaded these too."""
    done = site.python(f"""
        import ctypes, torch
        from tuned.native import gpu_code

        for other in {[*map(str, others)]}:
            ctypes.CDLL(other)
        print(gpu_code.version())
    """)
    return done.stdout


def another_compiler(site, path, longer_by):
    """The fingerprint tells two compilers apart by their sizes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    own = Path(site.env["LD_LIBRARY_PATH"], "libnvrtc.so.13")
    path.write_bytes(own.read_bytes() + bytes(longer_by))
    return path


def test_another_librarys_compiler_leaves_the_fingerprint_alone(site):
    gpu.stand_in(site)
    names = "libnvrtc.so.12", "libnvrtc.so.14.0.1", "libnvrtc.alt.so.13"
    others = [another_compiler(site, site.folder / name, 1) for name in names]
    assert len({version_beside(site), *(version_beside(site, other) for other in others)}) == 1


@pytest.mark.parametrize("place", ["nvidia/cu13/lib", "torch/lib"])
def test_the_compiler_of_torchs_wheel_is_chosen_whatever_is_loaded(site, place):
    gpu.stand_in(site)
    packages = site.folder / "packages"
    own = another_compiler(site, packages / place / "libnvrtc.so.13", 1)
    another_compiler(site, packages / "nvidia/another/lib/libnvrtc.so.12", 2)
    builtins = own.with_name("libnvrtc-builtins.so.13.0")
    builtins.touch()
    done = site.python(f"""
        import pathlib
        from tuned.native import gpu_code

        gpu_code.torch_folder = lambda: pathlib.Path("{packages}/torch")
        print(*gpu_code._compiler())
    """)
    assert done.stdout.split() == [str(builtins), str(own)]
