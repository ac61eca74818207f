"""`gemm-tuned run` puts this folder on PYTHONPATH, so that even a Python in which gemm-tuned is not
installed can say so."""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

import _gemm_tuned_startup  # type: ignore  # noqa: F401 - it waits for torch


def _run_the_one_we_hide() -> None:
    here = os.path.dirname(__file__)  # noqa: PTH120 - pathlib would slow every start
    spec = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if entry != here])
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


_run_the_one_we_hide()
