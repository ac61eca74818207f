"""Rules from an exported file. Its winners are verified first, once for each file and machine, in
a supervised worker that lasts only that long."""

import contextlib
import functools
import hashlib
import platform
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import msgspec
import torch

from tuned import config
from tuned.connection import launcher
from tuned.errors import BadInput, TunedError
from tuned.formats import bundles
from tuned.hook.rules.sources import Hooked, Source, gpus_in_use
from tuned.hook.rules.table import table
from tuned.hook.rules.tunable import Switch
from tuned.hook.warn import warn_once
from tuned.machine import paths
from tuned.machine.files import is_writable, write_atomically
from tuned.native import gpus
from tuned.orders import library_names
from tuned.protocol import Bundle, Miss, Rule
from tuned.results import Environment, Mode, digest, subject_of
from tuned.units import counted

_REMEDY = "run the program here under `gemm-tuned run --tune`, and export again"


class _Rules:
    """One device's."""

    def __init__(self, listed: list[Rule]) -> None:
        self.listed = listed
        self._modes = {rule.mode for rule in listed}

    @functools.cached_property
    def _modes_by_subject(self) -> dict[str, set[Mode]]:
        modes = defaultdict(set)
        for rule in self.listed:
            modes[subject_of(rule.problem, rule.bucket)].add(rule.mode)
        return dict(modes)

    def other_settings(self, miss: Miss) -> dict[str, object]:
        """The nearest that the file is for. Empty if the call's shape was just never tuned."""
        modes = self._modes
        if len(modes) > 1 and not all(_settings(mode, miss.mode) for mode in modes):
            subjects = (subject_of(miss.problem, bucket) for bucket in (miss.bucket, None))
            modes = {mode for each in subjects for mode in self._modes_by_subject.get(each, ())}
        return min((_settings(mode, miss.mode) for mode in modes), key=len, default={})


class Pinned:
    """A file's rules for this process's devices, and where they do not fit its calls."""

    def __init__(self, path: Path, amd: Switch | None) -> None:
        self.path = path
        listed = bundles.read(path)
        self._libraries = library_names(config.load().cpu.blas_libraries)
        self._sources = _sources(listed, amd)
        self._rules: dict[str, _Rules] = {}
        self._elsewhere: dict[str, str] = {}
        """For a device that has no rules, how the file's results for its kind differ."""
        self._looked_at: set[tuple[str, int]] = set()
        self._unfit: dict[str, None] = {}
        for device, source in self._sources.items():
            if here := [each for each in listed if not _differences(each, source.environment)]:
                verified = _verified(path, device, source, self._libraries)
                self._rules[device] = _Rules(verified)
                self._count_dropped(here, verified)
            elif kin := [b for b in listed if b.environment.kind == source.device]:
                nearest = min((_differences(each, source.environment) for each in kin), key=len)
                self._elsewhere[device] = "; ".join(nearest)
        if not self._rules:
            why = min(self._elsewhere.values(), key=len, default="it has no results for them")
            self._say(
                f"is not for this program's devices and builds ({why}). To mend it, {_REMEDY}"
            )
            self._elsewhere = {}

    def apply(self) -> None:
        table.clear()
        for device, source in self._sources.items():
            source.update(self.rules_for(device), self._libraries, reset=True)
            source.apply()

    def rules_for(self, device: str) -> list[Rule]:
        return self._rules[device].listed if device in self._rules else []

    def check_use(self) -> None:
        """Raises TunedError if no call at all could be served."""
        if not any(map(self.rules_for, self._sources)):
            empty = f"the pinned file {self.path} has no results. To mend it, {_REMEDY}"
            raise TunedError(next(iter(self._unfit), empty), "unfit")

    def unfit(self) -> list[str]:
        """By the calls so far. Each is also given as a warning, once."""
        for device, source in self._sources.items():
            for shape in source.without_rules() if isinstance(source, Hooked) else ():
                if (device, shape) not in self._looked_at:
                    with contextlib.suppress(BadInput):  # no file could have a result for it
                        if miss := source.miss(shape):
                            self._explain(device, miss)
                    self._looked_at.add((device, shape))
        return list(self._unfit)

    def _say(self, what: str) -> None:
        self._unfit[line := f"the pinned file {self.path} {what}"] = None
        warn_once(f"{line}.")

    def _count_dropped(self, here: list[Bundle], rules: list[Rule]) -> None:
        if (dropped := sum(len(bundle.results) for bundle in here) - len(rules)) > 0:
            self._say(
                f"has {counted(dropped, 'result')} that could not be verified here, and went "
                f"unused. To mend it, {_REMEDY}"
            )

    def _explain(self, device: str, miss: Miss) -> None:
        if why := self._elsewhere.get(device):
            self._say(f"is not for this program's {device} ({why}). To mend it, {_REMEDY}")
        elif device in self._rules and (settings := self._rules[device].other_settings(miss)):
            theirs = ", ".join(f"{name}={value}" for name, value in settings.items())
            ours = ", ".join(f"{name}={getattr(miss.mode, name)}" for name in settings)
            how = f" (OMP_NUM_THREADS={settings['threads']})" if "threads" in settings else ""
            self._say(
                f"is for {theirs}, so it does nothing for the program's calls with {ours}. "
                f"Give the program the file's settings{how}, or {_REMEDY}"
            )


def _sources(listed: list[Bundle], amd: Switch | None) -> dict[str, Source]:
    sources: dict[str, Source] = {"cpu": Hooked()}
    if any(bundle.environment.validators for bundle in listed) and torch.cuda.is_available():
        current = torch.cuda.current_device()
        if amd and amd.source:
            sources[f"cuda:{current}"] = amd.source
        elif gpus.is_nvidia():
            sources |= {f"cuda:{gpu}": Hooked(gpu) for gpu in (current, *gpus_in_use())}
    return sources


def _differences(bundle: Bundle, here: Environment) -> list[str]:
    return msgspec.structs.replace(bundle.environment, libraries="").differences(here)


def _settings(of_file: Mode, of_call: Mode) -> dict[str, object]:
    """The file's, where they differ. One that an earlier release did not record fits any."""
    return {
        name: value
        for name, value in msgspec.structs.asdict(of_file).items()
        if value is not None and value != getattr(of_call, name)
    }


def _verified(path: Path, device: str, source: Source, libraries: dict[str, str]) -> list[Rule]:
    contents = [
        hashlib.sha256(Path(p).read_bytes()).hexdigest() for p in (str(path), *libraries.values())
    ]
    key = digest(contents, source.environment, platform.node())
    record = paths.cache_dir() / f"verified-{key}.json"
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(record.read_bytes(), type=list[Rule])

    how_often = "once"
    if not is_writable(record.parent):
        how_often = (
            f"as at every start, because {record.parent} cannot be written. To do it once, set "
            "GEMM_TUNED_CACHE_DIR to a folder that can"
        )
    print(f"gemm-tuned: verifying {path} on this machine, {how_often}", file=sys.stderr, flush=True)
    done = subprocess.run(
        launcher.helper_command("tuned.daemon.verify_file", str(path), device),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env=launcher.helper_environment(),
    )
    if done.returncode != 0:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise TunedError(f"cannot verify {path}: {said}")
    with contextlib.suppress(OSError):
        record.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(record, done.stdout)
    return msgspec.json.decode(done.stdout, type=list[Rule])
