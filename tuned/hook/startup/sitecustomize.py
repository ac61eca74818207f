"""`gemm-tuned run` puts this folder on PYTHONPATH. It enables the hook when a program imports
torch, and costs a program that never does nothing."""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType


def _start_daemon() -> None:
    """Importing torch leaves time, and cores, for that."""
    if os.environ.get("GEMM_TUNED_RUN_RESULTS"):
        return
    try:
        from tuned.connection import launcher

        launcher.start_for_program_soon()
    except Exception:
        return  # enabling the hook meets the same trouble, and reports it


def _enable() -> None:
    is_reproducible = os.environ.get("GEMM_TUNED_RUN_REPRODUCIBLE")
    try:
        import tuned.hook

        results = os.environ.get("GEMM_TUNED_RUN_RESULTS") or None
        freezes = os.environ.get("GEMM_TUNED_RUN_FREEZE")
        if results or freezes or is_reproducible:  # these are about every call, from the first
            tuned.hook.enable(results=results)
        else:
            tuned.hook._enable_beside()
        if freezes:
            tuned.hook.freeze()
    except Exception as error:
        if is_reproducible:  # an exception could be caught, and the program would then run on
            print(f"gemm-tuned: error: {error}", file=sys.stderr, flush=True)
            os._exit(1)
        print(
            f"gemm-tuned: cannot be used from {sys.executable} ({error}), so the program runs as "
            "stock PyTorch. Install gemm-tuned there.",
            file=sys.stderr,
        )


class _AfterTorch:
    searching = False

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> "ModuleSpec | None":
        if name != "torch" or self.searching:
            return None
        self.searching = True
        try:
            spec = find_spec(name)
        finally:
            self.searching = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_then_enable(module: ModuleType) -> None:
                _start_daemon()
                execute(module)
                _enable()

            spec.loader.exec_module = execute_then_enable  # type: ignore[method-assign]
        return spec


def _run_the_one_we_hide() -> None:
    here = os.path.dirname(__file__)  # noqa: PTH120 - pathlib would slow every start
    spec = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if entry != here])
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


if os.environ.get("GEMM_TUNED_RUN"):
    sys.meta_path.insert(0, _AfterTorch())
_run_the_one_we_hide()
