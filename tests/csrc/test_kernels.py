"""Each instruction family, with the blocking and threading around it (the checks in support/).

Most tests link the check with the object files that `make setup` left, so they run the very
machine code that was installed. The others compile the kernels again in another way.
"""

import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.site import ROOT, SUPPORT

from tuned.native.bridge import _native

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

CSRC = ROOT / "csrc"
REGISTRY, FEATURES = CSRC / "simd/isa.cpp", CSRC / "simd/features.cpp"
FAMILIES = CSRC / "simd/families"
SOFTWARE = SUPPORT / "software"
FOR_EVERY_FAMILY = ("kernel", "attention", "operator", "conv")
CHECKS = {name: SUPPORT / f"{name}_check.cpp" for name in (*FOR_EVERY_FAMILY, "int16")}
SHARED = [
    *sorted(CSRC.glob("simd/*.cpp")),
    *sorted(CSRC.glob("ops/**/*.cpp")),
    *(CSRC / f"{name}.cpp" for name in ("common/memory", "tuner/operands", "tuner/order_check")),
]
COMMON = ["-std=c++17", "-O1", "-w", "-fopenmp", "-DGT_ROLLED", f"-I{CSRC}"]
LINES = [line.split() for line in (FAMILIES / "families.txt").read_text().splitlines()]
FLAGS = {words[0]: words[2:] for words in LINES if words and words[0] != "#"}
USABLE = _native.isas()
# Each family whose instructions have a software form, after the families that it extends.
WITH_DOTS = {
    "avxvnni": ["avx2"],
    "avx512vnni": ["avx512"],
    "avx512bf16": ["avx512", "avx512vnni"],
}
ON_X86 = platform.machine() == "x86_64"


def run(*command):
    # Up to 64 threads share few cores, so none may spin while it waits.
    environment = os.environ | {"OMP_WAIT_POLICY": "passive"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.split()


def compiled(folder, sources, flags=(), compiler="c++"):
    """An object for each source, made two at a time. A family's own flags are added."""

    def compile_one(source):
        path = folder / f"{source.parent.name}-{source.stem}.o"
        own = FLAGS[source.stem] if source.parent == FAMILIES else []
        run(compiler, *flags, *COMMON, *own, f"-I{folder}", "-c", source, "-o", path)
        return path

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(compile_one, sources))


def list_families(folder, names):
    """For the registry that is compiled in this folder."""
    listed = " ".join(f"each({name})" for name in names)
    (folder / "families.h").write_text(f"#define GT_FAMILIES(each) {listed}\n")


def linked(folder, checks, objects, flags=(), compiler="c++"):
    """Each check's program, by the check's name."""
    for name, check in zip(CHECKS, checks, strict=True):
        run(compiler, "-fopenmp", *flags, check, *objects, "-ldl", "-o", folder / name)
    return {name: folder / name for name in CHECKS}


def built_anew(folder, families, flags=(), compiler="c++"):
    """From the sources of `families`, and with nothing from the installed module."""
    list_families(folder, [source.stem for source in families])
    made = compiled(folder, [*CHECKS.values(), *families, *SHARED], flags, compiler)
    return linked(folder, made[: len(CHECKS)], made[len(CHECKS) :], flags, compiler)


def assert_right(programs, family, cases, emulator=()):
    for program in map(programs.get, FOR_EVERY_FAMILY):
        assert run(*emulator, program, "results", family, str(cases)) == ["passed"]
    assert run(*emulator, programs["operator"], "extremes", family) == ["passed"]
    for name in ("operator", "attention", "conv"):
        assert run(*emulator, programs[name], "audit", family, str(cases)) == ["passed"]
    if family.startswith(("avx", "wide")):
        for check, count in ("results", cases // 4), ("audit", cases), ("special", cases // 10):
            assert run(*emulator, programs["int16"], check, family, str(count)) == ["passed"]


def assert_in_order(programs, family, cases, emulator=()):
    assert run(*emulator, programs["operator"], "digests", family) == ["passed"]
    for program in map(programs.get, FOR_EVERY_FAMILY):
        assert run(*emulator, program, "order", family, str(cases)) == ["passed"]


@pytest.fixture(scope="module")
def objects():
    """The object file of each source of the installed module."""
    tag = f"cp{sys.version_info.major}{sys.version_info.minor}"
    listing = next(ROOT.glob(f"build/{tag}-*/compile_commands.json"), None)
    assert listing, "The module's object files are missing. Run: rm .venv/.built && make setup"
    found = {}
    for entry in json.loads(listing.read_text()):
        words = shlex.split(entry["command"])
        found[Path(entry["file"]).resolve()] = Path(
            entry["directory"], words[words.index("-o") + 1]
        )
    return found


@pytest.fixture(scope="module")
def check_objects(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("checks"), CHECKS.values())


@pytest.fixture(scope="module")
def family_objects(objects):
    return {source.stem: path for source, path in objects.items() if source.parent == FAMILIES}


@pytest.fixture(scope="module")
def programs(check_objects, objects, family_objects):
    shared = [objects[source] for source in SHARED]
    return linked(check_objects[0].parent, check_objects, [*shared, *family_objects.values()])


@pytest.fixture
def in_software(tmp_path, check_objects, objects, family_objects):
    """Builds the checks with families whose dot instructions run in software, on a real one."""

    def build(base, sources):
        list_families(tmp_path, [*(source.stem for source in sources), base])
        made = compiled(
            tmp_path, [*sources, REGISTRY, SOFTWARE / "features.cpp"], [f"-I{SOFTWARE}"]
        )
        kept = [objects[source] for source in SHARED if source not in (REGISTRY, FEATURES)]
        return linked(tmp_path, check_objects, [*made, *kept, family_objects[base]])

    return build


@pytest.mark.parametrize("family", USABLE)
def test_random_plans_on_random_problems(programs, family):
    assert_right(programs, family, 2500)


@pytest.mark.parametrize("family", USABLE[:-1])
def test_every_plan_keeps_the_reproducible_order_and_every_family_its_bits(programs, family):
    assert_in_order(programs, family, 800)


def test_the_baseline_family_is_refused_for_the_reproducible_mode(programs):
    done = subprocess.run([programs["operator"], "digests", "baseline"], capture_output=True)
    assert b"no fused multiply-add" in done.stdout


@pytest.mark.parametrize("family", USABLE)
def test_threads_share_the_work_and_change_no_bit(programs, family):
    assert run(programs["kernel"], "threads", family) == ["passed"]
    assert run(programs["attention"], "threads", family) == ["passed"]


def test_large_problems_fit_the_cap_on_working_memory_on_many_threads(programs):
    assert run(programs["kernel"], "scratch", USABLE[0]) == ["passed"]
    assert run(programs["conv"], "scratch", USABLE[0]) == ["passed"]


@pytest.mark.parametrize("family", USABLE)
def test_the_exponential_keeps_its_stated_error(programs, family):
    assert run(programs["attention"], "exponential", family) == ["passed"]


def test_the_kernels_for_dot_instructions_on_any_processor(in_software):
    assert_right(in_software("baseline", [SUPPORT / "families/dots.cpp"]), "dots", 600)


@pytest.mark.extended
@pytest.mark.parametrize("family", WITH_DOTS)
def test_a_family_with_its_instructions_in_software(in_software, family):
    base, *between = WITH_DOTS[family]
    if base not in USABLE:
        pytest.skip(f"needs {base}")
    sources = [FAMILIES / f"{name}.cpp" for name in (family, *between)]
    programs = in_software(base, sources)
    assert_right(programs, family, 1500)
    assert_in_order(programs, family, 300)


@pytest.mark.skipif(not ON_X86, reason="compiles for x86")
@pytest.mark.parametrize(
    ("family", "ours", "intrinsic"),
    [
        ("avxvnni", "vpdpbusd(s, a, b)", "_mm256_dpbusd_avx_epi32(s, a, b)"),
        ("avx512vnni", "vpdpbusd(s, a, b)", "_mm512_dpbusd_epi32(s, a, b)"),
        ("avxvnni", "vpdpwssd(s, a, b)", "_mm256_dpwssd_avx_epi32(s, a, b)"),
        ("avx512vnni", "vpdpwssd(s, a, b)", "_mm512_dpwssd_epi32(s, a, b)"),
        ("avx512bf16", "vdpbf16ps(s, a, b)", "_mm512_dpbf16_ps(s, (__m512bh)a, (__m512bh)b)"),
    ],
)
def test_our_assembly_is_the_compilers_own_instruction(
    tmp_path, family_objects, family, ours, intrinsic
):
    """The software forms cannot show that its operands are in the right order."""
    if family not in family_objects:
        pytest.skip("the compiler is too old")
    words = "__m256i" if family == "avxvnni" else "__m512i"
    sums = "__m512" if family == "avx512bf16" else words
    code = []
    for call in (f"gt::simd::{ours}", intrinsic):
        (tmp_path / "one.cpp").write_text(
            '#include <immintrin.h>\n#include "simd/vectors/x86_dots.h"\n'
            f"{sums} f({sums} s, {words} a, {words} b) {{ return {call}; }}"
        )
        (made,) = compiled(tmp_path, [tmp_path / "one.cpp"], FLAGS[family])
        run("objcopy", "-Obinary", "-j.text", made, tmp_path / "code")
        code.append((tmp_path / "code").read_bytes())
    assert code[0] == code[1] != b""


def test_no_family_shares_code_with_other_files(family_objects):
    """The linker may give any caller a shared function, with instructions its processor lacks."""
    assert set(family_objects) >= set(USABLE)
    for name, path in family_objects.items():
        assert run("nm", "-gj", "--defined-only", path) == [f"gt_family_{name}"]
        assert not any(symbol.startswith("_GLOBAL__sub_I") for symbol in run("nm", "-j", path))


@pytest.mark.skipif(not ON_X86, reason="reads x86's flags")
def test_the_families_are_those_that_the_processor_has_fastest_first(family_objects):
    has = set(Path("/proc/cpuinfo").read_text().replace("_", "").split())
    needs = {name: {flag.removeprefix("-m") for flag in flags} for name, flags in FLAGS.items()}
    assert [name for name in FLAGS if name in family_objects and needs[name] <= has] == USABLE


@pytest.mark.extended
def test_every_usable_family_under_the_sanitizers(tmp_path):
    sanitizers = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    families = [*(FAMILIES / f"{name}.cpp" for name in USABLE), SUPPORT / "families/dots.cpp"]
    programs = built_anew(tmp_path, families, sanitizers)
    for family in families:
        assert_right(programs, family.stem, 3000 if family == families[0] else 600)
    assert_in_order(programs, USABLE[0], 600)


@pytest.mark.extended
@pytest.mark.skipif("avx512" in USABLE, reason="the real family runs here")
def test_avx512s_tiles_from_narrower_instructions(tmp_path):
    programs = built_anew(tmp_path, [SUPPORT / "families/wide.cpp"])
    assert_right(programs, "wide", 2000)
    assert_in_order(programs, "wide", 600)


@pytest.mark.extended
@pytest.mark.skipif(
    not (ON_X86 and shutil.which("aarch64-linux-gnu-g++") and shutil.which("qemu-aarch64")),
    reason="needs Debian's g++-aarch64-linux-gnu and qemu-user, on x86",
)
def test_arms_families_under_emulation(tmp_path):
    names = [name for name in FLAGS if name.startswith("neon")]
    families = [FAMILIES / f"{name}.cpp" for name in names]
    programs = built_anew(tmp_path, families, ["-static"], "aarch64-linux-gnu-g++")
    for name in names:
        assert_right(programs, name, 600, ["qemu-aarch64", "-cpu", "max"])
        assert_in_order(programs, name, 150, ["qemu-aarch64", "-cpu", "max"])
    assert run("qemu-aarch64", programs["kernel"], "threads", "neon") == ["passed"]
    # Graviton 2's core has the dot product, and nothing newer.
    older = ["qemu-aarch64", "-cpu", "neoverse-n1"]
    assert_right(programs, "neondot", 300, older)
    refused = subprocess.run(
        [*older, programs["kernel"], "results", "neoni8mm", "1"], capture_output=True
    )
    assert refused.stdout == b"no such family on this processor\n"


@pytest.mark.extended
@pytest.mark.skipif(not (ON_X86 and shutil.which("qemu-x86_64")), reason="needs qemu-user, on x86")
def test_a_processor_without_avx_runs_the_baseline_family(programs):
    old = ["qemu-x86_64", "-cpu", "Nehalem"]
    source = "import tuned._native as native; print(*native.isas())"
    assert run(*old, sys.executable, "-c", source) == ["baseline"]
    assert_right(programs, "baseline", 200, old)
