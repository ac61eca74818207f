"""Starting a Ray that keeps to this machine. Nothing here imports ray."""

import contextlib
import os
import site
import tempfile
from collections.abc import Iterator
from pathlib import Path


def keep_to_loopback() -> None:
    """Ray reads these when it is imported. Despite its name, the second holds on Linux too."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"


@contextlib.contextmanager
def quiet_home() -> Iterator[dict[str, str]]:
    """The environment to start Ray's processes with; it must outlast them.

    Even with usage statistics off, a head node asks the clouds' metadata addresses where it runs,
    unless its home folder has a cluster file.
    """
    with tempfile.TemporaryDirectory(prefix="gemm-tuned-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        yield {"HOME": home, "PYTHONUSERBASE": site.getuserbase()}


@contextlib.contextmanager
def environment(changes: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
