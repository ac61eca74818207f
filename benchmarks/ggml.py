"""llama.cpp's multiply, with llamafile's kernels in it, through ggml's C interface."""

import ctypes
import importlib.util
from collections.abc import Callable
from ctypes import c_bool, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import torch

# ggml's numbers for the weights' types: F32, F16, BF16, Q8_0 and Q4_1.
TYPES = {"float32": 0, "float16": 1, "bfloat16": 30, "int8": 8, "int4": 3}
_FUNCTIONS = {
    "new_tensor_2d": (c_void_p, c_void_p, c_int, c_int64, c_int64),
    "get_data": (c_void_p, c_void_p),
    "quantize_chunk": (c_size_t, c_int, c_void_p, c_void_p, c_int64, c_int64, c_int64, c_void_p),
    "mul_mat": (c_void_p, c_void_p, c_void_p, c_void_p),
    "new_graph_custom": (c_void_p, c_void_p, c_size_t, c_bool),
    "build_forward_expand": (None, c_void_p, c_void_p),
    "backend_cpu_init": (c_void_p,),
    "backend_cpu_set_n_threads": (None, c_void_p, c_int),
    "backend_graph_compute": (c_int, c_void_p, c_void_p),
    "free": (None, c_void_p),
}


class _Memory(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool))


def installed() -> Path | None:
    """pip builds llama-cpp-python for this processor. conda-forge's llama.cpp has no AVX."""
    spec = importlib.util.find_spec("llama_cpp")
    return Path(spec.origin).parent / "lib/libggml-cpu.so" if spec and spec.origin else None


class Ggml:
    def __init__(self, path: Path) -> None:
        self._library = ctypes.CDLL(str(path))
        for name, (result, *arguments) in {**_FUNCTIONS, "init": (c_void_p, _Memory)}.items():
            function = getattr(self._library, f"ggml_{name}")
            function.restype, function.argtypes = result, arguments
        self._backend = self._library.ggml_backend_cpu_init()
        self._library.ggml_backend_cpu_set_n_threads(self._backend, torch.get_num_threads())
        self._context = None

    def linear(self, m: int, n: int, k: int, weights: str, copies: int) -> list[Callable[[], int]]:
        """A call for each copy of the operands. Those of the last request are freed."""
        ggml, x, w = self._library, torch.rand(m, k) - 0.5, torch.rand(n, k) - 0.5
        ggml.ggml_free(self._context)
        each = 4 * (m * k + m * n + n * k) + 8192  # pages that are not used take no memory
        self._context = context = ggml.ggml_init(_Memory(copies * each, None, False))

        def call() -> Callable[[], int]:
            rows = ggml.ggml_new_tensor_2d(context, TYPES["float32"], k, m)
            weight = ggml.ggml_new_tensor_2d(context, TYPES[weights], k, n)
            ctypes.memmove(ggml.ggml_get_data(rows), x.data_ptr(), x.nbytes)
            ggml.ggml_quantize_chunk(
                TYPES[weights], w.data_ptr(), ggml.ggml_get_data(weight), 0, n, k, None
            )
            product, graph = (
                ggml.ggml_mul_mat(context, weight, rows),
                ggml.ggml_new_graph_custom(context, 4, False),
            )
            ggml.ggml_build_forward_expand(graph, product)
            assert ggml.ggml_backend_graph_compute(self._backend, graph) == 0
            got = torch.empty(m, n)
            ctypes.memmove(got.data_ptr(), ggml.ggml_get_data(product), got.nbytes)
            assert (got[0] - w @ x[0]).norm() < 0.2 * got[0].norm()
            return lambda: ggml.ggml_backend_graph_compute(self._backend, graph)

        return [call() for _ in range(copies)]
