"""Stands in for torch.cuda.tunable, by the rules of TunableOp's files and variables."""

import ctypes
import os
import types
from pathlib import Path

SLOWNESS = {"Default": 1.0, "Gemm_Hipblaslt_7": 0.5, "Gemm_Rocblas_-42": 0.7}
ILLEGAL_ACCESS, HANG, UNWRITTEN = 1, 2, 4
state = types.SimpleNamespace(on=False, tuning=True, recording=False, checked=False, off=None)
results, recorded = {}, set()


def library_of(solution):
    return solution.split("_")[1].lower() if "_" in solution else None


def search(setting):
    """It runs every candidate, and its numerical check misses all but what is left unwritten."""
    assert state.checked, "the numerical check is off"
    names = (library_of(solution) for solution in SLOWNESS)
    if state.off is None:
        state.off = {
            n for n in names if os.environ.get(f"PYTORCH_TUNABLEOP_{n}_ENABLED".upper()) == "0"
        }
    tried = [solution for solution in SLOWNESS if library_of(solution) not in state.off]
    faults = {solution: setting(f"{library_of(solution)}_fault", 0) for solution in tried}
    if ILLEGAL_ACCESS in faults.values():
        os.abort()  # as a page fault does under ROCm
    while HANG in faults.values():
        ctypes.CDLL(None).pause()
    return min((s for s in tried if faults[s] != UNWRITTEN), key=SLOWNESS.get)


def install(torch, library, amd, setting):
    validators = {
        "PT_VERSION": "2.14.1",
        "CUBLASLT_VERSION": "130101",
        "CUDA_DEVICE": "9.0:Stand-in",
    }
    if amd:
        validators = {"PT_VERSION": "2.14.1", "HIP_VERSION": "702", "GCN_ARCH_NAME": "gfx942"}
    elif setting("before_2_14", 0):
        validators = {"PT_VERSION": "2.13.0"}

    def read_file(path):
        rows = [line.split(",") for line in Path(path).read_text().split("\n")]
        if {row[1]: row[2] for row in rows if row[0] == "Validator"} != validators:
            return False
        for row in rows:
            if len(row) >= 3 and row[0] != "Validator":
                results.setdefault(f"{row[0]},{row[1]}", row[2])
        return True

    @ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_char_p, ctypes.POINTER(ctypes.c_int))
    def on_gemm(name, fault):
        key = name.decode()
        if state.on and key not in results:
            if state.tuning:
                results[key] = search(setting)
            elif state.recording and key not in recorded:
                recorded.add(key)
                path = Path(os.environ["PYTORCH_TUNABLEOP_UNTUNED_FILENAME"])
                with path.with_stem(f"{path.stem}0").open("a") as file:
                    print(key, file=file)
        solution = results.get(key, "Default") if state.on else "Default"
        fault[0] = (
            setting(f"{library_of(solution)}_fault", 0) if solution in SLOWNESS else UNWRITTEN
        )
        return SLOWNESS.get(solution, 1)

    if amd:
        state.callback = on_gemm
        slot = ctypes.c_void_p.in_dll(library, "stand_in_tunable")
        slot.value = ctypes.cast(on_gemm, ctypes.c_void_p).value
    vars(torch.cuda.tunable).update(
        enable=lambda on=True: setattr(state, "on", on),
        is_enabled=lambda: state.on or os.environ.get("PYTORCH_TUNABLEOP_ENABLED") == "1",
        tuning_enable=lambda on=True: setattr(state, "tuning", on),
        record_untuned_enable=lambda on=True: setattr(state, "recording", on),
        set_numerical_check_tolerances=lambda on, atol, rtol: setattr(state, "checked", on),
        set_filename=lambda name: None,
        set_rotating_buffer_size=lambda mebibytes: None,
        get_validators=lambda: tuple(validators.items()),
        get_results=lambda: tuple((*key.split(","), name, 0.1) for key, name in results.items()),
        read_file=read_file,
    )
