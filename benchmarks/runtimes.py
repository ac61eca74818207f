"""Any model that returns one tensor, exported to ONNX Runtime and OpenVINO, in float32.

Both get as many threads as torch has. Needs `pip install onnx onnxruntime`, and
`pip install --no-deps openvino`, which leaves its telemetry out.
"""

import logging
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import onnx_runtime
import openvino
import torch
from harness import seconds
from onnxruntime.transformers.optimizer import optimize_model

import tuned

NAMES = ("ONNX Runtime", "OpenVINO")
Work = Callable[[], object]


def exported(model: torch.nn.Module, given: torch.Tensor, bert: str = "") -> dict[str, Work]:
    """ONNX Runtime gets the fastest of the plain graph, the one from its optimiser for transformers
    and, for the BERT model that `bert` names, one with fused attention."""
    tuned.disable()
    logging.disable(logging.WARNING)
    wanted, feed = model(given), {"given": given.numpy()}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        plain, fused = Path(folder, "plain.onnx"), Path(folder, "fused.onnx")
        torch.onnx.export(model, (given,), plain, input_names=["given"], dynamo=False)
        optimize_model(str(plain), "bert", opt_level=0).save_model_to_file(str(fused))
        runs = [onnx_runtime.session(path).run for path in (plain, fused)]
        settings = {
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "PERFORMANCE_HINT": "LATENCY",
            "ENABLE_CPU_PINNING": False,
        }
        request = openvino.Core().compile_model(plain, "CPU", settings).create_infer_request()
    ways: list[Work] = [lambda run=run: run(None, feed)[0] for run in runs]  # type: ignore[misc]
    ways += [onnx_runtime.encoder(bert, given)] if bert else []
    fastest = min(ways, key=lambda way: min(seconds(way) for _ in range(3)))
    works: dict[str, Work] = dict(
        zip(NAMES, (fastest, lambda: request.infer(feed)[0]), strict=True)
    )
    for name, work in works.items():
        error = (torch.as_tensor(work()) - wanted).norm() / wanted.norm()
        assert error < 1e-2, f"{name} computes something else"
    return works
