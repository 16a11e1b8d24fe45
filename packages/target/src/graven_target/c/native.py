"""The machine that Python runs on, as ordinary options that print and parse like any others."""

import platform
import re
import sys
import sysconfig
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from ..features import Architecture
from .processors import VECTOR_SETS
from .triples import TRIPLES

_CPU_INFO = Path("/proc/cpuinfo")
_NARROW = {Architecture.X86_64: Architecture.X86, Architecture.AARCH64: Architecture.ARM}

# The vector set behind each name that Linux or NumPy spells otherwise.
_MEANINGS = {
    "asimd": "neon",
    "asimddp": "dotprod",
    "avx_vnni": "avxvnni",
    "avx512_vnni": "avx512vnni",
    "fma3": "fma",
}
_WINDOWS_MACHINES = {"win32": "x86", "win-amd64": "amd64", "win-arm64": "arm64"}


def native_options() -> dict[str, Any]:
    """`mtriple` and `mattr` for this machine. An architecture that Graven does not know gets portable C."""
    # On Windows, `platform` names the processor even where Python is emulated, as x86-64 is on Arm.
    machine = _WINDOWS_MACHINES.get(sysconfig.get_platform()) or platform.machine()
    architecture = TRIPLES.get(machine.lower())
    if architecture is None:
        return {}
    if sys.maxsize < 2**32:
        # A 32-bit system on a 64-bit kernel, as Raspberry Pi OS often is.
        architecture = _NARROW.get(architecture, architecture)
    reported = _linux_flags() or _numpy_extensions()
    present = {_MEANINGS.get(name, name) for name in reported}
    found = [f"+{name}" for name in VECTOR_SETS.get(architecture, {}) if name in present]
    return {"mtriple": architecture.value} | ({"mattr": found} if found else {})


@cache
def _linux_flags() -> list[str]:
    """The processor's extensions as the kernel lists them. Empty on any other system."""
    text = _CPU_INFO.read_text(errors="replace") if sys.platform == "linux" and _CPU_INFO.exists() else ""
    line = re.search(r"^(?:flags|Features)\s*:(.*)", text, re.MULTILINE)
    return line[1].split() if line else []


def _numpy_extensions() -> list[str]:
    """The processor's extensions that NumPy looks for, which leaves out AVX-VNNI.

    Its public report has only those that it has code for, and so no AVX-512 on Windows.
    """
    found: Mapping[str, bool] = import_module("numpy._core._multiarray_umath").__cpu_features__
    return [name.lower() for name, is_present in found.items() if is_present]
