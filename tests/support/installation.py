"""A virtual environment that has our dependencies, the wheel beside it, and no compiler."""

import fcntl
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import torch

from support.site import ROOT

_AS_OWNER = ["--inh-caps=-all", "--bounding-set=-dac_override,-dac_read_search"]
"""With these, setpriv makes root obey a file's mode, as its owner."""


def make_wheel(shared):
    """One process at a time, since all of them build in the same folder."""
    folder = shared / f"dist-{os.environ.get('PYTEST_XDIST_TESTRUNUID', os.getpid())}"
    with (shared / "dist.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            # With -o, make does not install the package again under the other tests.
            words = "make", "-o", "setup", "dist", f"VENV={sys.prefix}", f"DIST={folder}"
            subprocess.run(words, cwd=ROOT, check=True)
    (made,) = folder.glob("*.whl")
    return made


class Installation:
    def __init__(self, site, wheel):
        self.site, self.prefix = site, site.folder / "venv"
        venv.create(self.prefix, symlinks=True)
        (self.packages,) = self.prefix.glob("lib/python*/site-packages")
        for folder in (Path(sysconfig.get_path("purelib")), Path(torch.__path__[0]).parent):
            for entry in folder.iterdir():
                link = self.packages / entry.name
                is_ours = "tuned" in entry.name or entry.name == "__pycache__"
                if not (is_ours or entry.suffix == ".pth" or link.exists()):
                    link.symlink_to(entry)
        programs = self.prefix / "bin"
        for name in ("pip", "gunicorn"):
            (programs / name).write_text(f'#!/bin/sh\nexec python -m {name} "$@"\n')
            (programs / name).chmod(0o755)
        shutil.copy(wheel, site.folder)
        (site.folder / "home").mkdir()
        site.env = {k: v for k, v in site.env.items() if not k.startswith(("XDG_", "PIP_", "CXX"))}
        site.env.pop("GEMM_TUNED_CACHE_DIR", None)
        site.env |= {"PATH": str(programs), "HOME": str(site.folder / "home"), "PIP_NO_INDEX": "1"}

    def command(self, script):
        owner = [shutil.which("setpriv"), *_AS_OWNER] if os.geteuid() == 0 else []
        return [*owner, "/bin/sh", "-ec", script]

    def sh(self, script, status=0, **variables):
        done = subprocess.run(
            self.command(script),
            env=self.site.env | variables,
            cwd=self.site.folder,
            capture_output=True,
            text=True,
        )
        said = done.stdout + done.stderr
        assert done.returncode == status and "Traceback" not in said, said
        return done

    def install(self):
        self.sh("pip install --no-compile gemm_tuned-*.whl")

    def set_writable(self, is_writable):
        """The package, and the home."""
        for top in (self.packages, self.site.folder / "home"):
            for folder, _, _ in os.walk(top):
                Path(folder).chmod(0o755 if is_writable else 0o555)
