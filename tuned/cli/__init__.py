"""The `gemm-tuned` command: one short module for each group of commands. It may use any other part
of the package. Data goes to stdout; progress, logs and errors go to stderr."""

import io
import itertools
import os
import sys
from typing import Any

from tuned.errors import BadInput, DaemonUnavailable, TunedError

_RUN_FLAGS = {
    "--quiet": "quiet",
    "--json": "as_json",
    "--tune": "tune",
    "--freeze": "freeze",
    "--reproducible": "reproducible",
    "--audit": "audit",
    "--require": "require",
    "--exec": "by_exec",
}


def main() -> None:
    if startup := sys.modules.get("_gemm_tuned_startup"):  # some commands import torch
        startup.stand_down()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name is printed as it was given
        sys.stdout.reconfigure(errors="surrogateescape")
    try:
        try:
            _dispatch(sys.argv[1:])
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except UnicodeEncodeError as error:
        text = ascii(error.object[:200])
        _complain(f"error: {text} is not {error.encoding}: type it again, in a UTF-8 locale")
        sys.exit(2)
    except BrokenPipeError:
        os._exit(1)
    except (TunedError, OSError) as error:
        _complain(f"error: {error}")
        sys.exit(
            2 if isinstance(error, BadInput) else 3 if isinstance(error, DaemonUnavailable) else 1
        )


def _dispatch(words: list[str]) -> None:
    """Importing every command takes as long as `run` may add to a program. So the usual forms of
    `run`, and the daemon that starts beside it, do without."""
    if words == ["serve"]:
        from tuned.daemon.main import serve

        serve(None)
        sys.exit(0)
    if words[:1] == ["run"] and "--" in words[:-1]:
        flags, command = words[1 : words.index("--")], words[words.index("--") + 1 :]
        given: dict[str, Any] = {}
        if ("--precision", "high") in itertools.pairwise(flags):
            at = flags.index("--precision")
            _, given["precision"] = flags.pop(at), flags.pop(at)
        if _RUN_FLAGS.keys() >= set(flags):
            from tuned.cli.run import carry_out
            from tuned.cli.run.options import Options

            given |= {_RUN_FLAGS[flag]: True for flag in flags}
            sys.exit(carry_out(command, Options(**given)))
    __getattr__("app")(prog_name="gemm-tuned")


def _complain(message: str) -> None:
    from tuned.cli.output import complain

    complain(message)


def __getattr__(name: str) -> Any:
    if name != "app":
        raise AttributeError(f"module 'tuned.cli' has no attribute {name!r}")
    from tuned.cli.commands import app

    return app
