"""`gemm-tuned run` puts this folder on PYTHONPATH. It enables the hook when a program imports
torch, and costs a program that never does nothing."""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType


def _note(name: str, text: str = "") -> None:
    """So that `run --tune` can say why it has no shapes. See ../notes.py."""
    if os.environ.get("GEMM_TUNED_RUN_TUNE"):
        try:
            path = f"{os.environ['GEMM_TUNED_RUN']}/{name}"
            with open(path, "w", encoding="utf-8", errors="replace") as file:  # noqa: PTH123
                file.write(text)
        except (OSError, KeyError):
            return  # a process may outlive `run`


def _start_daemon() -> None:
    """Importing torch leaves time, and cores, for that."""
    if _is_disabled or os.environ.get("GEMM_TUNED_RUN_RESULTS"):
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
        # These are about every call, from the first.
        if results or freezes or is_reproducible or os.environ.get("GEMM_TUNED_RUN_TUNE"):
            tuned.hook.enable(results=results)
        else:
            tuned.hook._enable_beside()
        if freezes:
            tuned.hook.freeze()
    except Exception as error:
        if is_reproducible:  # an exception could be caught, and the program would then run on
            print(f"gemm-tuned: error: {error}", file=sys.stderr, flush=True)
            os._exit(1)
        trouble = f"cannot be used from {sys.executable} ({error})"
        advice = "Install gemm-tuned there"
        _note(f"{os.getpid()}.obstacle", f"the hook {trouble}. {advice}")
        print(
            f"gemm-tuned: {trouble}, so the program runs as stock PyTorch. {advice}.",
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
                _note("saw-torch")
                _enable()

            spec.loader.exec_module = execute_then_enable  # type: ignore[method-assign]
        return spec


def _run_the_one_we_hide() -> None:
    here = os.path.dirname(__file__)  # noqa: PTH120 - pathlib would slow every start
    spec = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if entry != here])
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


_NO = ("", "0", "false", "no", "off", "n", "f")
_is_disabled = os.environ.get("GEMM_TUNED_DISABLE", "").strip().lower() not in _NO
if os.environ.get("GEMM_TUNED_RUN") and (
    not _is_disabled or os.environ.get("GEMM_TUNED_RUN_REPRODUCIBLE")
):
    _note("saw-python")
    sys.meta_path.insert(0, _AfterTorch())
_run_the_one_we_hide()
