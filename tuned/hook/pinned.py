"""Rules from an exported file. Its winners are verified first, once for each file and machine, in
a supervised worker that lasts only that long."""

import contextlib
import hashlib
import platform
import subprocess
import sys
from pathlib import Path

import msgspec

from tuned import config, launcher, paths
from tuned.errors import TunedError
from tuned.formats import bundles
from tuned.hook.warn import warn_once
from tuned.native import cpu_environment
from tuned.orders import library_names
from tuned.protocol import Rule
from tuned.results import digest


def verified_rules(path: Path) -> tuple[list[Rule], dict[str, str]]:
    here, listed = cpu_environment(), bundles.read(path)
    differences = [
        msgspec.structs.replace(bundle.environment, libraries="").differences(here)
        for bundle in listed
    ]
    if all(differences):
        nearest = "; ".join(sorted(differences, key=len)[0] if listed else ["it holds no results"])
        warn_once(f"{path} is for another environment, so it is not applied: {nearest}")
        return [], {}
    libraries = library_names(config.load().cpu.blas_libraries)
    contents = [
        hashlib.sha256(Path(p).read_bytes()).hexdigest() for p in (str(path), *libraries.values())
    ]
    record = paths.cache_dir() / f"verified-{digest(contents, here, platform.node())}.json"
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(record.read_bytes(), type=list[Rule]), libraries

    print(f"gemm-tuned: verifying {path} on this machine, once", file=sys.stderr, flush=True)
    done = subprocess.run(
        launcher.helper_command("tuned.daemon.verify_file", str(path)),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env=launcher.helper_environment(),
    )
    if done.returncode != 0:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise TunedError(f"cannot verify {path}: {said}")
    with contextlib.suppress(OSError):
        record.parent.mkdir(parents=True, exist_ok=True)
        bundles.write_atomically(record, done.stdout)
    return msgspec.json.decode(done.stdout, type=list[Rule]), libraries
