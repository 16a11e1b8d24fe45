"""What a first try should hear: what a slow build will cost, and that faster targets exist."""

from __future__ import annotations

from argparse import Namespace

from graven.cli.option_groups import DefaultTarget
from graven_linker import Manifest, Storage
from graven_runtime import dtype

# What initialisers cost for each number, and for each of its bytes. docs/parameters.md has the method.
_TEXT_BYTES, _SECONDS, _MEMORY_BYTES = (0.5, 4.3), (1.2e-6, 0.6e-6), (90, 30)
_LONGEST_QUIET_SECONDS = 5


def build_cost_view(manifest: Manifest) -> list[str]:
    """Nothing, unless the parameters are so many initialisers that a C compiler will struggle."""
    if manifest["storage"] != Storage.TYPED:
        return []
    stored = {each.get("symbol"): each for each in manifest["parameters"]}.values()
    numbers = sum(each["bytes"] // dtype(each["dtype"]).numpy.itemsize for each in stored)
    text, seconds, memory = (
        each_number * numbers + each_byte * manifest["parameter_bytes"]
        for each_number, each_byte in (_TEXT_BYTES, _SECONDS, _MEMORY_BYTES)
    )
    if seconds < _LONGEST_QUIET_SECONDS:
        return []
    return [
        f"The parameters are about {text / 1e6:,.0f} MB of C, which will take some {seconds:,.0f} s and "
        f"{memory / 1e9:,.1f} GB of memory to build.\n"
        "With --storage incbin, gcc and clang take them in at once.\n"
    ]


def faster_targets_view(arguments: Namespace) -> list[str]:
    if not isinstance(arguments.target, DefaultTarget):
        return []
    return [
        "\nThe default target, portable, is ISO C for any machine. These are often several times faster:\n"
        "--target native for this machine, or x86-64-v3, aarch64, cortex-m4 and others of `graven targets`."
    ]
