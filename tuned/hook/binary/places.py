"""Where the hook's library is kept: beside the package, or in the cache folder.

A cache folder belongs to one user, and is not copied to an image's next stage. So `build-hook` and
`make dist` put the library beside the package, and only a program that finds none uses the cache.
"""

import csv
import io
import os
from pathlib import Path

from tuned.machine import paths
from tuned.machine.files import write_atomically

_SUFFIXES = (".so", ".probe", ".lock", ".failed")


def existing(name: str) -> list[Path]:
    """The one to prefer comes first."""
    both = [paths.data_dir() / name, paths.cache_dir() / name]
    if paths.override("GEMM_TUNED_CACHE_DIR"):
        both.reverse()
    return [path for path in both if os.access(path, os.F_OK)]


def for_new(name: str, to_keep: bool) -> Path:
    is_beside = to_keep and os.access(paths.data_dir(), os.W_OK)
    is_chosen = paths.override("GEMM_TUNED_CACHE_DIR")
    return (paths.data_dir() if is_beside and not is_chosen else paths.cache_dir()) / name


def others(name: str) -> list[str]:
    """The libraries beside the package that are for other builds of torch or of gemm-tuned."""
    return sorted(path.name for path in paths.data_dir().glob("hook-*.so") if path.name != name)


def list_as_installed(library: Path) -> None:
    """Adds a library's files to the installer's record, which is all that an uninstall removes. One
    file left in the package's folder would keep `import tuned` working, as an empty package."""
    from importlib.metadata import distributions

    files = {*map(library.with_suffix, _SUFFIXES), *library.parent.glob("hook-*")}
    for installed in distributions(name=paths.APP, path=[str(library.parents[2])]):
        listed = {str(file): file for file in installed.files or ()}
        new = {str(file.relative_to(library.parents[2])) for file in files} - listed.keys()
        for record in (file for file in listed.values() if new and file.name == "RECORD"):
            rows = io.StringIO()
            csv.writer(rows).writerows((name, "", "") for name in sorted(new))
            text = f"{record.read_text().rstrip()}\n{rows.getvalue()}"
            write_atomically(Path(str(record.locate())), text.encode())
