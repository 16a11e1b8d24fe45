"""Kernels are prioritised attributes of a target kind. The highest one that accepts a layer lowers it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from graven_codegen import TUNED_LEVEL
from graven_compiler.kernels.job import Job
from graven_compiler.options import CompileError, Goal
from graven_graph import Layer
from graven_target import get_kind

Lowering: TypeAlias = Callable[[Job], None]


@dataclass(frozen=True)
class Kernel:
    name: str
    accepts: Callable[[Layer, Goal], bool]
    lower: Lowering


def kernel(
    name: str, accepts: Callable[[Layer, Goal], bool], *, level: int = TUNED_LEVEL, kind: str = "c"
) -> Callable[[Lowering], Lowering]:
    """Registers a lowering. Generic kernels have level 5, tuned ones 10 to 19, and plug-ins 20 or more."""

    def register(lower: Lowering) -> Lowering:
        get_kind(kind).set_attr(f"kernel.{name}", Kernel(name, accepts, lower), level)
        return lower

    return register


def kernels_for(goal: Goal) -> list[Kernel]:
    return goal.target.kind.ranked_attrs("kernel.")


def select_kernel(kernels: Sequence[Kernel], layer: Layer, goal: Goal) -> Kernel:
    for candidate in kernels:
        if candidate.accepts(layer, goal):
            return candidate
    raise CompileError(
        f"the target kind {goal.target.kind.name!r} has no kernel for the layer {layer.name!r}"
    )
