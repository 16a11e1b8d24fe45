"""Registers a generic kernel by the primitives that it lowers."""

from __future__ import annotations

from collections.abc import Callable

from graven_codegen import GENERIC_LEVEL
from graven_compiler.kernels.selection import Lowering, kernel
from graven_graph import Value


def generic(*anchors: type[Value]) -> Callable[[Lowering], Lowering]:
    def register(lower: Lowering) -> Lowering:
        name = f"generic.{lower.__name__}"
        return kernel(name, lambda layer, _: isinstance(layer.anchor, anchors), level=GENERIC_LEVEL)(lower)

    return register
