"""hipblaslt-bench and rocblas-bench command lines, as those libraries log them.

Each option is read, or known to leave the problem as it is. Any other makes its line a bad one.
"""

import functools
import re
from collections.abc import Iterator

from tuned.errors import BadInput
from tuned.formats.grammar import Blas, Findings, by_line, is_blank
from tuned.problem import Problem

_COMMAND = re.compile(r"\b(hipblaslt|rocblas)-bench\s+(?=-)")
_REST_OF_THE_SHELLS_LINE = re.compile(r" [12]>|[#>|;&]")
_OPTION = re.compile(r"(?<!\S)--?([a-z][\w-]*)(?:(?:=|\s+)(?!--?[a-z])(\S+))?")
_SEVERAL_SIZES = re.compile(r" (-[mnk]|--size[mnk])\s+\d+ +\d")
_ALIASES = {
    "sizem": "m",
    "sizen": "n",
    "sizek": "k",
    "transposea": "transa",
    "transposeb": "transb",
    "precision": "r",
    "function": "f",
    # As older versions of rocBLAS log them.
    "batch": "batch_count",
    **{f"bs{name}": f"stride_{name}" for name in "abcd"},
}
_READ = {
    *_ALIASES.values(),
    *(name for x in "abcd" for name in (f"ld{x}", f"{x}_type")),
    *("compute_type", "math_mode", "bias_vector", "bias_source", "scalea", "scaleb"),
}
_SAME_PROBLEM = re.compile(
    # Scalars: a winner is verified with others, and serves them all.
    r"(alpha|beta)i?|scale[cd]|scale_type|bias_type"
    # The choice of a kernel.
    r"|algo(_method)?|solution_index|requested_solution|api_method|flags|splitk|wgm"
    r"|(user_allocated_)?workspace(_size)?|atomics_(not_)?allowed|use_user_args|use_ext(_\w+)?"
    r"|api|fortran"
    # How the benchmark runs, and what it prints.
    r"|[ijvt]|(cold_)?iters|verify|(norm|unit|allclose)_check|timing|initiali[sz]ation|device"
    r"|rotating|flush(_\w+)?|use_gpu_timer|skip_slow_solution_ratio|hmm|any_stride|streams|threads"
    r"|c_(no)?(equal|alias)_d|outofplace|(print|log|dump)_\w+|function_filter|name|pad"
    r"|parallel_devices"
    # What matters only beside an option that is refused.
    r"|lde|stride_e|aux_type|activation_arg[12]"
)
_OFF = ("0", "false", "none")
_NOT_TUNED = re.compile(
    r"grouped_gemm|activation_type|scalealpha_vector|amax\w+|use_e|gradient|swizzle[ab]"
)
_TYPES = {
    **dict.fromkeys(("s", "f32_r"), "float32"),
    **dict.fromkeys(("d", "f64_r"), "float64"),
    **dict.fromkeys(("h", "f16_r"), "float16"),
    "bf16_r": "bfloat16",
    "f8_r": "float8_e4m3fn",
    "bf8_r": "float8_e5m2",
    "f8_fnuz_r": "float8_e4m3fnuz",
    "bf8_fnuz_r": "float8_e5m2fnuz",
}
_GEMMS = re.compile(r"matmul|gemm(_strided_batched|_batched)?(_ex)?")


def is_command(line: str) -> bool:
    return _COMMAND.search(line.lower().replace("\\", " -")) is not None


def read(lines: list[str]) -> Findings:
    return by_line(_commands(lines), _problem)


def _commands(lines: list[str]) -> Iterator[tuple[int, str]]:
    """As in a shell, a backslash continues a line, unless that is a comment."""
    parts: list[str] = []
    for number, line in enumerate([*lines, ""], 1):
        line = line.rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\") or is_blank(line):
            yield number + 1 - len(parts), " ".join(parts)
            parts = []


@functools.lru_cache(maxsize=1024)
def _name(spelled: str) -> str | None:
    """The usual name of an option, or None if it leaves the problem as it is."""
    name = spelled.replace("-", "_")
    name = _ALIASES.get(name, name)
    if name in _READ or _NOT_TUNED.fullmatch(name):
        return name
    if not _SAME_PROBLEM.fullmatch(name):
        raise BadInput(f"the option {spelled} is unknown, and may change the problem: remove it")
    return None


def _options(arguments: str) -> dict[str, str]:
    if several := _SEVERAL_SIZES.search(f" {arguments}"):
        raise BadInput(f"{several[1]} has several sizes: give each multiply a line")
    options: dict[str, str] = {}
    for spelled, value in _OPTION.findall(arguments):
        if (name := _name(spelled)) is None:
            continue
        # Before another function's own options, which would only hide why its line is not read.
        if name == "f" and not _GEMMS.fullmatch(value):
            raise BadInput(f"{value} is not tuned")
        if name not in _READ and value not in _OFF:
            option = f"--{name} {value}".strip()
            raise BadInput(f"{option} is not tuned: remove it to tune the multiply without it")
        if options.setdefault(name, value) != value:
            raise BadInput(f"{name} is both {options[name]!r} and {value!r}: remove one")
    return options


def _problem(line: str) -> Problem:
    line = line.lower().strip('" \t,')
    if (command := _COMMAND.search(line)) is None:
        raise BadInput(f"{line[:60]!r} is not a hipblaslt-bench or rocblas-bench command")
    arguments = _REST_OF_THE_SHELLS_LINE.split(line[command.end() :], 1)[0].rstrip('" ')
    options = _options(arguments)

    def number(name: str) -> int | None:
        if name in options and not (options[name].isdecimal() and len(options[name]) < 20):
            raise BadInput(f"{name} is {options[name]!r}, which is not a whole number")
        return int(options[name]) if name in options else None

    def dtype(name: str) -> str:
        given = options.get(name, options.get("r", "f16_r" if command[1] == "hipblaslt" else "s"))
        if given not in _TYPES:
            raise BadInput(f"the type {given} is not supported")
        return _TYPES[given]

    m, n, k = map(number, "mnk")
    if m is None or n is None or k is None:
        raise BadInput("it does not give all of -m, -n and -k")
    transposes = [options.get(name, "n") for name in ("transa", "transb")]
    if not set(transposes) <= set("ntc"):
        raise BadInput(f"the transposes {transposes} must each be N or T")
    # The output is D, which lies as C does unless it is described apart.
    ldc, ldd, batch = number("ldc"), number("ldd"), number("batch_count")
    as_c = "stride_d" not in options and ldd in (None, ldc)
    blas = Blas(
        (transposes[0] != "n", transposes[1] != "n"),
        *(m, n, k, 1 if batch is None else batch),
        (number("lda") or None, number("ldb") or None, (ldc if ldd is None else ldd) or None),
        (
            number("stride_a"),
            number("stride_b"),
            number("stride_c" if as_c else "stride_d") or None,
        ),
    )
    left, out = dtype("b_type"), dtype("d_type" if "d_type" in options else "c_type")
    return blas.problem(left, b_dtype=dtype("a_type"), out_dtype=out, **_arithmetic(options, left))


def _arithmetic(options: dict[str, str], dtype: str) -> dict[str, object]:
    more: dict[str, object] = {"bias": options.get("bias_vector", "0") not in _OFF}
    if more["bias"] and options.get("bias_source", "d") != "d":
        raise BadInput(f"a bias from {options['bias_source']} is a gradient, which is not tuned")
    # 1 is a scale for the tensor, 2 one for each row, and the rest are for blocks.
    scales = [options.get(name) or "1" for name in ("scalea", "scaleb")]
    if scales == ["2", "2"]:
        more["scaling"] = "row"
    elif not set(scales) <= {"0", "1"}:
        raise BadInput(
            f"--scaleA {scales[0]} with --scaleB {scales[1]} is not tuned: "
            "use 1 for both (by tensor) or 2 for both (by row)"
        )
    if dtype == "float32":
        compute = options.get("compute_type", "s")
        more["tf32"] = compute == "x" or "xf32" in compute or options.get("math_mode") == "1"
        if re.search("16|8", compute):
            raise BadInput(f"float32 computed as {compute} is not tuned: use f32_r or xf32_r")
    return more
