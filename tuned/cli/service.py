"""`serve`, `stop` and `install-service`."""

import os
import re
import sys
from pathlib import Path
from typing import Annotated

import platformdirs
import typer

from tuned.cli.attached import WITHOUT_A_DAEMON, active_programs
from tuned.cli.output import JsonFlag, answer, complain
from tuned.client import Client
from tuned.errors import DaemonUnavailable
from tuned.machine import paths

commands = typer.Typer()

_PLACEHOLDER = "/usr/bin/env gemm-tuned"
_SYSTEM_FOLDERS = {
    "gemm-tuned.service": "systemd/system",
    "gemm-tuned.socket": "systemd/system",
    "gemm-tuned.conf": "sysusers.d",
}


@commands.command()
def serve(
    group: Annotated[str | None, typer.Option(help="Admit this group's members too.")] = None,
) -> None:
    """Run the daemon in the foreground."""
    from tuned.daemon.main import serve as run

    run(group)


@commands.command()
def stop() -> None:
    """Stop the daemon. Unfinished jobs resume when it next starts. See also `pause`."""
    try:
        with Client(start=False, timeout=5) as client:
            running = active_programs(client)
            client.stop()
    except DaemonUnavailable as error:
        if error.code != "no_daemon":
            raise
        complain(f"No daemon is running. {WITHOUT_A_DAEMON}")
        return
    if running:
        complain(
            f"Tuned kernels stay in use in {running}. For stock PyTorch, run `gemm-tuned pause`."
        )


def _quoted(word: str) -> str:
    """As one argument of a systemd command line."""
    doubled = os.fsencode(word).replace(b"%", b"%%").replace(b"$", b"$$")
    escaped = re.sub(rb"""[^ -~]|["'\\]""", lambda byte: b"\\x%02x" % byte[0][0], doubled)
    return f'"{escaped.decode()}"'


def _exec_line(program: str) -> str:
    """systemd refuses quotes, backslashes and control characters in a program's own path, and
    reads a dollar there in two ways. Such a path goes to a shell as an argument."""
    if re.search(r"""[\x00-\x1f\x7f"'\\$*?[]""", program):
        return f"""/bin/sh -c 'exec "$$0" "$$@"' {_quoted(program)}"""
    return _quoted(program)


@commands.command()
def install_service(
    system: Annotated[
        bool, typer.Option("--system/--user", help="For the whole machine, or for this user.")
    ] = False,
    directory: Annotated[
        Path | None, typer.Option(help="Write the files here, not where systemd looks.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write systemd units that start this installation on demand."""
    command = f"{_exec_line(sys.executable)} -P -m tuned"
    written = []
    for source in sorted(
        (paths.data_dir() / "systemd" / ("system" if system else "user")).iterdir()
    ):
        usual = platformdirs.user_config_path() / "systemd/user"
        folder = directory or (Path("/etc", _SYSTEM_FOLDERS[source.name]) if system else usual)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / source.name).write_text(source.read_text().replace(_PLACEHOLDER, command))
        written.append(str(folder / source.name))
    answer(as_json, {"files": [*map(paths.shown, written)]}, "\n".join(written))
    control = "systemctl" if system else "systemctl --user"
    steps = ["systemd-sysusers"] if system else ["gemm-tuned stop"]
    steps += [f"{control} daemon-reload", f"{control} enable --now gemm-tuned.socket"]
    steps += ["usermod -aG gemm-tuned USER    # for each user"] if system else []
    complain("Next:\n  " + "\n  ".join(steps))
    homes = ("/home/", "/root/")
    if system and any(p.startswith(homes) for p in (sys.prefix, os.path.realpath(sys.executable))):
        complain("The service cannot read home folders: install gemm-tuned elsewhere, as in /opt.")
