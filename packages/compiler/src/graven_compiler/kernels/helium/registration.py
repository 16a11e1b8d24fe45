"""Registers the Helium kernels for the cores that have the extension."""

from __future__ import annotations

from collections.abc import Callable

from graven_codegen import TUNED_LEVEL
from graven_compiler.kernels.selection import Lowering, kernel
from graven_compiler.options import Goal
from graven_graph import Layer


def helium(
    accepts: Callable[[Layer], bool], *, rank: int = 0, floats: bool = False
) -> Callable[[Lowering], Lowering]:
    """Registers a kernel above those of the other Cortex-M cores, and above those of a lower `rank`."""

    def is_accepted(layer: Layer, goal: Goal) -> bool:
        has_unit = goal.features.has_mve_float if floats else goal.features.has_mve
        return has_unit and layer.root.size > 0 and accepts(layer)

    def register(lower: Lowering) -> Lowering:
        return kernel(f"helium.{lower.__name__}", is_accepted, level=TUNED_LEVEL + 4 + rank)(lower)

    return register
