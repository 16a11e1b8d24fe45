"""The machine that Python runs on, as ordinary options that print and parse like any others."""

import platform
import re
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ..features import Architecture
from .processors import PROCESSORS, VECTOR_SETS
from .triples import TRIPLES

_CPU_INFO = Path("/proc/cpuinfo")
_NARROW = {Architecture.X86_64: Architecture.X86, Architecture.AARCH64: Architecture.ARM}

# The vector sets behind each name that Linux or NumPy spells otherwise. NumPy also reports whole levels.
_MEANINGS = {
    "asimd": ("neon",),
    "asimddp": ("dotprod",),
    "avx_vnni": ("avxvnni",),
    "avx512_vnni": ("avx512vnni",),
    "fma3": ("fma",),
    "x86_v3": PROCESSORS["x86-64-v3"].vector_sets,
    **dict.fromkeys(("x86_v4", "avx512_skx"), PROCESSORS["x86-64-v4"].vector_sets),
    **dict.fromkeys(("avx512_clx", "avx512_icl"), PROCESSORS["cascadelake"].vector_sets),
}


def native_options() -> dict[str, Any]:
    """`mtriple` and `mattr` for this machine. An architecture that Graven does not know gets portable C."""
    architecture = TRIPLES.get(platform.machine().lower())
    if architecture is None:
        return {}
    if sys.maxsize < 2**32:
        # A 32-bit system on a 64-bit kernel, as Raspberry Pi OS often is.
        architecture = _NARROW.get(architecture, architecture)
    reported = _linux_flags() or _numpy_extensions()
    present = {vector_set for name in reported for vector_set in _MEANINGS.get(name, (name,))}
    found = [f"+{name}" for name in VECTOR_SETS.get(architecture, {}) if name in present]
    return {"mtriple": architecture.value} | ({"mattr": found} if found else {})


@cache
def _linux_flags() -> list[str]:
    """The processor's extensions as the kernel lists them. Empty on any other system."""
    text = _CPU_INFO.read_text(errors="replace") if _CPU_INFO.exists() else ""
    line = re.search(r"^(?:flags|Features)\s*:(.*)", text, re.MULTILINE)
    return line[1].split() if line else []


def _numpy_extensions() -> list[str]:
    """The processor's extensions that NumPy has code for, which leaves out AVX-VNNI."""
    report: Mapping[str, Any] = np.show_config(mode="dicts")
    extensions = report.get("SIMD Extensions", {})
    return [name.lower() for group in ("baseline", "found") for name in extensions.get(group, ())]
