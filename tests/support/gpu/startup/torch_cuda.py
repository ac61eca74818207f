"""Stands in for the parts of torch.cuda that need a CUDA build, over the stand-in device."""

import contextlib
import ctypes
import os
import sys
import types
from pathlib import Path

driver = ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
Pointer = ctypes.c_void_p
driver.stand_in_stream.restype = driver.stand_in_new_stream.restype = Pointer
driver.stand_in_end_capture.restype = Pointer
driver.stand_in_clock.restype = driver.stand_in_host_clock.restype = ctypes.c_double
driver.stand_in_reserved.restype = ctypes.c_size_t
driver.stand_in_setting.restype = ctypes.c_long
queued_calls = []
state = types.SimpleNamespace(
    initialized=False, initializing=False, capturing=False, workspace=None, cublas_workspace=None
)


def setting(name, usual):
    return driver.stand_in_setting(name.encode(), ctypes.c_long(usual))


def is_amd():
    return os.environ["STAND_IN_GPU"] == "amd"


def uuid_of(index):
    return f"00000000-0000-0000-0000-{index:012x}"


def visible():
    present = range(setting("count", 1))
    names = {name: index for index in present for name in (str(index), f"GPU-{uuid_of(index)}")}
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return list(present) if listed is None else [names[n] for n in listed.split(",") if n in names]


def init():
    if state.initialized or state.initializing:
        return
    if not visible():
        raise RuntimeError("No CUDA GPUs are available")
    state.initializing = True
    shown = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    Path(os.environ["STAND_IN_READINGS"], f"shown-to-{os.getpid()}").write_text(shown)
    for call in queued_calls:
        call()
    state.initialized = True


def get_device_properties(ordinal):
    init()
    index = visible()[ordinal]
    return types.SimpleNamespace(
        name="Stand-in" if index != setting("other_model", -1) else "Another stand-in",
        uuid=uuid_of(index),
        major=setting("capability", 90) // 10,
        minor=setting("capability", 90) % 10,
        multi_processor_count=4,
        L2_cache_size=2**16,
        gcnArchName=f"gfx{setting('architecture', 942)}:sramecc+:xnack-",
        pci_domain_id=0,
        pci_bus_id=index,
        pci_device_id=0,
    )


def current_device():
    init()
    return driver.stand_in_device()


@contextlib.contextmanager
def device(ordinal):
    before = current_device()
    driver.stand_in_set_device(ordinal)
    yield
    driver.stand_in_set_device(before)


class Stream:
    def __init__(self, handle=None):
        self.cuda_stream = driver.stand_in_new_stream() if handle is None else handle

    def synchronize(self):
        check(driver.stand_in_wait(Pointer(self.cuda_stream)))


def current_stream():
    return Stream(driver.stand_in_stream(current_device()) or 0)


def own_stream():
    return Pointer(driver.stand_in_stream(driver.stand_in_device()))


def set_stream(to):
    driver.stand_in_set_stream(current_device(), Pointer(to.cuda_stream))


@contextlib.contextmanager
def stream(to):
    before = current_stream()
    set_stream(to)
    yield
    set_stream(before)


def check(error):
    if error:
        raise sys.modules["torch"].AcceleratorError(
            "CUDA error: an illegal memory access was encountered\nSearch for it in the docs."
        )


def synchronize():
    """What is only being timed leaves out its arithmetic."""
    timed = sys._getframe(1).f_globals["__name__"] == "tuned.worker.gpu.timer"
    check(driver.stand_in_wait_for_timing() if timed else driver.stand_in_wait_for_all())


class Event:
    def __init__(self, enable_timing):
        pass

    def record(self):
        self.seconds = driver.stand_in_clock(own_stream())

    def elapsed_time(self, end):
        return (end.seconds - self.seconds) * 1e3


class CUDAGraph:
    def capture_begin(self, capture_error_mode="global"):
        state.capturing = True
        driver.stand_in_begin_capture(own_stream())

    def capture_end(self):
        state.capturing = False
        self.graph = Pointer(driver.stand_in_end_capture(own_stream()))
        if not self.graph:
            raise RuntimeError(
                "CUDA error: operation failed due to a previous error during capture"
            )

    def replay(self):
        driver.stand_in_replay(self.graph, own_stream())


@contextlib.contextmanager
def graph(into):
    check(driver.stand_in_wait_for_all())
    with stream(Stream()):
        into.capture_begin()
        yield
        into.capture_end()


def workspace_size(size=None):
    if size is not None:
        sys.modules["torch"]._C._cuda_setCublasLtWorkspaceSize(size)
    usual = int(os.environ.get("CUBLASLT_WORKSPACE_SIZE", 76 * 1024 if is_amd() else 1024)) * 1024
    return usual if state.workspace is None else state.workspace


def cublas_workspace_size(size=None):
    state.cublas_workspace = state.cublas_workspace if size is None else size
    default = ":16384:8" if is_amd() else ":4096:8"
    _, kibibytes, count = os.environ.get("CUBLAS_WORKSPACE_CONFIG", default).split(":")
    usual = int(kibibytes) * int(count) * 1024
    return usual if state.cublas_workspace is None else state.cublas_workspace


def install(torch):
    import tunable

    ctypes.CDLL("libnvrtc.so.13")
    library = ctypes.CDLL("libtorch_cuda.so")
    amd = is_amd()
    torch.version.cuda, torch.version.hip = (None, "7.0") if amd else ("13.0", None)
    torch._C._cuda_hasPrimaryContext = lambda ordinal: driver.stand_in_reserved(ordinal) > 0
    torch._C._cuda_setCublasLtWorkspaceSize = lambda size: setattr(state, "workspace", size)
    torch.backends.cuda.cublaslt_workspace_size = workspace_size
    torch.backends.cuda.cublas_workspace_size = cublas_workspace_size
    if setting("before_2_13", 0):
        del torch.backends.cuda.cublaslt_workspace_size, torch.backends.cuda.cublas_workspace_size
    own = (init, get_device_properties, current_device, device, Stream, current_stream, set_stream)
    for each in (*own, stream, Event, CUDAGraph, graph):
        setattr(torch.cuda, each.__name__, each)
    vars(torch.cuda).update(
        _lazy_init=init,
        _lazy_call=lambda call, **_: call() if state.initialized else queued_calls.append(call),
        is_initialized=lambda: state.initialized,
        is_available=lambda: bool(visible()),
        is_current_stream_capturing=lambda: state.capturing,
        device_count=lambda: len(visible()),
        set_device=lambda ordinal: (init(), driver.stand_in_set_device(ordinal)),
        synchronize=synchronize,
        memory_reserved=lambda ordinal=0: driver.stand_in_reserved(ordinal),
        mem_get_info=lambda: (
            setting("total", 2**36) - setting("used", 0),
            setting("total", 2**36),
        ),
        manual_seed=torch.default_generator.manual_seed,
        manual_seed_all=lambda seed: None,
        empty_cache=lambda: None,
    )
    tunable.install(torch, library, amd, setting, workspace_size)
