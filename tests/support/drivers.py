"""Putting stand-ins for the GPU drivers' libraries in a site's way."""

import re

from support.site import SUPPORT, VENDOR, compile_library


class Readings:
    def __init__(self, site):
        self._folder = site.folder / "readings"
        self._folder.mkdir()
        self.libraries = site.folder / "lib"
        self.libraries.mkdir()
        site.env["STAND_IN_READINGS"] = str(self._folder)
        site.env["LD_LIBRARY_PATH"] = str(self.libraries)

    def set(self, **values):
        for name, value in values.items():
            (self._folder / "next").write_text(str(value))
            (self._folder / "next").replace(self._folder / name)

    def was_read(self, event):
        return not (self._folder / event).exists()


def nvidia(site):
    readings = Readings(site)
    compile_library(SUPPORT / "gpu_drivers.c", readings.libraries / "libnvidia-ml.so.1")
    return readings


def amd(site):
    """The wrapper binds every function when it is imported, so the rest say "not supported"."""
    readings, source = Readings(site), (SUPPORT / "gpu_drivers.c").read_text()
    wrapper = (VENDOR / "amdsmi/amdsmi_wrapper.py").read_text()
    names = set(re.findall(r"_libraries\['libamd_smi.so'\]\.(\w+)", wrapper))
    rest = [f"int {name}(void) {{ return 2; }}" for name in names if f" {name}(" not in source]
    (site.folder / "amd.c").write_text("\n".join([source, *rest]))
    compile_library(site.folder / "amd.c", readings.libraries / "libamd_smi.so")
    site.env |= {"ROCM_PATH": str(site.folder), "PYTHONPATH": str(VENDOR)}
    return readings
