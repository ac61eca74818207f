"""Enables the hook when a program imports torch, under `gemm-tuned run` or GEMM_TUNED_ENABLE.

gemm-tuned.pth imports this in every Python of the environment, so it imports nothing until it is
needed, and works even if the rest of gemm-tuned is broken or missing. The variables are read at
torch's import, since a notebook sets them after Python has started.

torch's own `torch.backends` entry points would not do: they run before torch has registered all of
its kernels, and one that cannot be loaded makes `import torch` fail.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

# As in tuned/machine/switches.py.
_YES = ("1", "true", "yes", "on", "y", "t")
_NO = ("", "0", "false", "no", "off", "n", "f")


def _switch(name: str) -> str:
    return os.environ.get(f"GEMM_TUNED_{name}", "").strip().lower()


def _flag(name: str) -> str:
    """One of `run`'s."""
    return os.environ.get(f"GEMM_TUNED_RUN_{name}", "")


def _say(message: str) -> None:
    try:
        sys.stderr.write(f"gemm-tuned: {message}\n")
        sys.stderr.flush()
    except Exception:
        return  # the program may have closed it


def _note(name: str, text: str = "") -> None:
    """So that `run` can say why it has failed. See ../under_run/notes.py."""
    if _flag("TUNE") or _flag("REQUIRE"):
        try:
            path = f"{os.environ['GEMM_TUNED_RUN']}/{name}"
            with open(path, "w", encoding="utf-8", errors="replace") as file:  # noqa: PTH123
                file.write(text)
        except (OSError, KeyError):
            return  # a process may outlive `run`


def _is_wanted() -> bool:
    if not os.environ.get("GEMM_TUNED_RUN") and _switch("ENABLE") in _NO:
        return False
    if _switch("DISABLE") not in _NO:
        return bool(_flag("REPRODUCIBLE"))  # only to fail
    if os.environ.get("GEMM_TUNED_RUN") or _switch("ENABLE") in _YES:
        return True
    _say(
        f"GEMM_TUNED_ENABLE is {_switch('ENABLE')[:40]!r}, which is neither 1 nor 0, so the "
        "program runs as stock PyTorch."
    )
    return False


def _check_package() -> None:
    """Importing a script that happens to be named tuned.py would run it."""
    from importlib.util import find_spec

    spec = find_spec("tuned")
    if spec and spec.submodule_search_locations is None:
        raise ImportError(f"{spec.origin} hides the package `tuned`")


def _is_eager() -> bool:
    """These flags are about every call, from the first."""
    return any(map(_flag, ("RESULTS", "FREEZE", "REPRODUCIBLE", "TUNE", "REQUIRE")))


def _start_daemon() -> None:
    """Importing torch leaves time, and cores, for that."""
    if _flag("RESULTS") or _switch("DISABLE") not in _NO:
        return
    try:
        _check_package()
        from tuned.connection import launcher
        from tuned.machine import paths

        if _is_eager() or paths.has_store():
            launcher.start_for_program_soon()
    except Exception:
        return  # enabling the hook meets the same trouble, and reports it


def _enable_as_asked() -> None:
    import tuned.hook

    results = _flag("RESULTS") or None
    if _flag("REQUIRE"):
        tuned.hook._enable_or_raise(results)
    elif _is_eager():
        tuned.hook.enable(results=results)
    else:
        tuned.hook._enable_beside()
    if _flag("FREEZE"):
        tuned.hook.freeze()


def _enable() -> None:
    try:
        _check_package()
        _enable_as_asked()
    except Exception as error:
        trouble = str(error)
        if not any(kind.__name__ == "TunedError" for kind in type(error).__mro__):
            trouble = (
                f"the hook cannot be used from {sys.executable} ({error}). Install gemm-tuned there"
            )
        _note(f"{os.getpid()}.obstacle", trouble)
        if _flag("REPRODUCIBLE") or _flag("REQUIRE"):
            _say(f"error: {trouble}")
            os._exit(1)  # an exception could be caught, and the program would then run on
        _say(f"{trouble}. The program runs as stock PyTorch.")


class _AfterTorch:
    def __init__(self) -> None:
        self._is_searching = False

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> "ModuleSpec | None":
        if "torch" in sys.modules:
            stand_down()  # so that torch's thousand modules do not each ask here
        elif name == "torch" and not self._is_searching and _is_wanted():
            return self._enabling_spec()
        return None

    def _enabling_spec(self) -> "ModuleSpec | None":
        from importlib.util import find_spec

        self._is_searching = True
        try:
            spec = find_spec("torch")
        finally:
            self._is_searching = False
        if not (spec and spec.loader and hasattr(spec.loader, "exec_module")):
            return None
        execute = spec.loader.exec_module

        def execute_then_enable(module: "ModuleType") -> None:
            if module.__name__ != "torch":  # some loaders serve many modules
                return execute(module)
            _start_daemon()
            execute(module)
            _note("saw-torch")
            _enable()

        try:
            spec.loader.exec_module = execute_then_enable  # type: ignore[method-assign]
        except (AttributeError, TypeError):
            _say("torch's loader cannot be hooked, so call tuned.enable() in the program.")
        return spec


def stand_down() -> None:
    """The list is replaced, since an import that is going through it would skip an entry."""
    sys.meta_path = [finder for finder in sys.meta_path if not isinstance(finder, _AfterTorch)]


_note("saw-python")
sys.meta_path.insert(0, _AfterTorch())
