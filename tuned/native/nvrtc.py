"""`python -m tuned.native.nvrtc FOLDER LIBRARY... -- OPTION...` prints our GPU code, compiled.

It is a process of its own, so that a compiler's memory, or its crash, is never a program's.
The last library is the compiler. For a GPU that it does not know, the output may be PTX.
"""

import ctypes
import sys
from pathlib import Path

_SOURCE = b'#include "instructions.h"\n#include "copy.h"\n#include "sum.h"\n#include "thin.h"\n'
_GPU = "-arch=sm_"


def _architecture(nvrtc: ctypes.CDLL, capability: int) -> str:
    """The nearest that the compiler knows, and that runs on this GPU."""
    count = ctypes.c_int()
    nvrtc.nvrtcGetNumSupportedArchs(ctypes.byref(count))
    known = (ctypes.c_int * count.value)()
    nvrtc.nvrtcGetSupportedArchs(known)
    # Machine code for 12.0 runs on every 12.x. For a new generation the driver compiles PTX.
    for each in capability, capability // 10 * 10:
        if each in known:
            return f"sm_{each}"
    return f"compute_{max((each for each in known if each < capability), default=capability)}"


def _compile(folder: str, libraries: list[str], options: list[str]) -> bytes:
    *_, nvrtc = (ctypes.CDLL(library, ctypes.RTLD_GLOBAL) for library in libraries)
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    (wanted,) = (option for option in options if option.startswith(_GPU))
    architecture = _architecture(nvrtc, int(wanted.removeprefix(_GPU)))
    options = [f"-arch={architecture}" if option == wanted else option for option in options]

    def texts(values: list[bytes]) -> object:
        return (ctypes.c_char_p * len(values))(*values)

    def output(kind: str) -> bytes:
        getattr(nvrtc, f"nvrtcGet{kind}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{kind}")(program, buffer)
        return buffer.raw

    headers = sorted(Path(folder).glob("*.h"))
    contents, names = [h.read_bytes() for h in headers], [h.name.encode() for h in headers]
    status = nvrtc.nvrtcCreateProgram(
        ctypes.byref(program), _SOURCE, b"gemm_tuned.cu", len(names), texts(contents), texts(names)
    ) or nvrtc.nvrtcCompileProgram(program, len(options), texts([o.encode() for o in options]))
    if status != 0:
        log = output("ProgramLog").rstrip(b"\0").decode(errors="replace")
        sys.exit(f"NVRTC gave status {status}: {log}")
    return output("CUBIN" if architecture.startswith("sm_") else "PTX")


if __name__ == "__main__":
    cut = sys.argv.index("--")
    sys.stdout.buffer.write(_compile(sys.argv[1], sys.argv[2:cut], sys.argv[cut + 1 :]))
