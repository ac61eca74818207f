"""Our declarations against NVIDIA's real headers and library, and having no GPU."""

import subprocess

import pytest
import torch
from support import gpu
from support.site import ROOT, SUPPORT, compile_library


def check_against_headers(folder, source=SUPPORT / "abi_check.cpp"):
    flags = ["-std=c++20", "-fsyntax-only", "-I", folder, "-isystem", gpu.CUDA / "include"]
    return subprocess.run(
        ["c++", *flags, "-DWITH_NVIDIAS_HEADERS", source], capture_output=True, text=True
    )


@pytest.mark.slow
@pytest.mark.extended
def test_our_declarations_agree_with_the_headers():
    gpu.need_headers()
    assert check_against_headers(ROOT / "csrc").stderr == ""


@pytest.mark.slow
@pytest.mark.extended
@pytest.mark.parametrize("source", ["cublaslt.cpp", "device.cpp"])
def test_the_stand_ins_agree_with_the_headers(source):
    gpu.need_headers()
    assert check_against_headers(ROOT / "csrc", gpu.HERE / source).stderr == ""


@pytest.mark.slow
@pytest.mark.extended
@pytest.mark.parametrize(
    ("right", "wrong"),
    [("CUDA_R_16BF, 14", "CUDA_R_16BF, 15"), ("std::int64_t", "int"), ("reserved[4]", "more[6]")],
)
def test_a_wrong_declaration_would_be_noticed(tmp_path, right, wrong):
    gpu.need_headers()
    (tmp_path / "cuda").mkdir()
    text = (ROOT / "csrc/cuda/abi.h").read_text()
    (tmp_path / "cuda/abi.h").write_text(text.replace(right, wrong))
    assert "static assertion failed" in check_against_headers(tmp_path).stderr


@pytest.mark.slow
@pytest.mark.extended
def test_the_real_library_loads_with_every_symbol(site):
    gpu.need_headers()
    done = site.python(f"""
        from tuned._native import load_cublaslt
        try:
            load_cublaslt("libm.so.6")
        except RuntimeError as error:
            print(error)
        print(load_cublaslt("{gpu.CUDA}/lib/libcublasLt.so.13"))
    """)
    missing, version = done.stdout.splitlines()
    assert "undefined symbol: cublasLtGetVersion" in missing and version == "130101"


@pytest.mark.slow
@pytest.mark.extended
def test_the_real_library_takes_our_descriptions_and_configs(site):
    gpu.need_headers()
    real = ["-Wl,--no-as-needed", gpu.CUDA / "lib/libcublasLt.so.13", f"-Wl,-rpath,{gpu.CUDA}/lib"]
    front = compile_library(SUPPORT / "without_driver.c", site.folder / "front.so", *real)
    site.python(f"""
        from tuned import Problem
        from tuned.native.bridge import _native, gemm_of

        _native.load_cublaslt("{front}")
        name = "Gemm_Cublaslt_id_6_tile_15_stages_7_splitk_4_red_2"
        name += "_swizzle_1_custom_0_inner_0_cluster_3"
        for problem in (
            Problem.linear(16, 32, 64, "fp8", bias=True, scaling="row"),
            Problem.mm(8, 16, 24, "tf32", batch=2),
            Problem.linear(1, 16, 24, "float64", bias=True),
        ):
            options = _native.Options(0, 2**20, 7, True, _native.Activation.gelu)
            assert len(_native.Matmul(gemm_of(problem), "", options, [256] * 6).heuristic(8)) == 1
            assert _native.GpuKernel(gemm_of(problem), name, options, [256] * 6, None)
            for bad in ("", name[:-1], name + "x", name + "9" * 9, name.replace("_4_", "_04_")):
                assert not _native.is_cublaslts(bad), bad
    """)


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_it_says_what_is_missing(site):
    said = site.run("tune", "4x8x16", "--device", "cuda", status=1).stderr
    assert ("finds no GPU" if torch.version.cuda else "a build for the CPU only") in said
    assert site.health().status == "ok"


@pytest.mark.slow
def test_results_of_other_gpu_code_have_another_fingerprint(site):
    gpu.stand_in(site)
    done = site.python("""
        from tuned.native import gpus
        from tuned.native.bridge import _native

        ours = gpus.environment_of(0)
        _native.GPU_KERNELS_VERSION += "changed"
        print(*(line.split(":")[0] for line in ours.differences(gpus.environment_of(0))))
    """)
    assert done.stdout == "kernels\n"


@pytest.mark.slow
def test_with_every_gpu_hidden_it_names_the_variable(site):
    gpu.stand_in(site)
    site.env["CUDA_VISIBLE_DEVICES"] = ""
    said = site.run("tune", "4x8x16", "--device", "cuda:0", status=1).stderr
    assert "No CUDA GPUs are available. Check CUDA_VISIBLE_DEVICES=''" in said
