"""What kernels ask of lanes, and the simplest case: one scalar at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.machine import Goal, VectorUnit
from graven_compiler.kernels.plan import Declined
from graven_graph import Layer, Value
from graven_runtime import DataType

SCALAR = (1,)
"""The widths of code that uses no vectors."""


class Lanes:
    """`width` neighbouring elements. A kernel writes the expression of one, that at the position `lane`.

    This class computes one element at a time. A vector unit names a subclass that computes several.
    """

    unroll: ClassVar[int] = 1
    """How many vectors one pass of a long loop should compute."""
    has_gathers: ClassVar[bool] = False
    """Whether one instruction looks up each lane in a table."""
    most_loads: int | None = None
    """How many an element should have, if they all take a register before any is used."""

    def __init__(self, job: Job, width: int) -> None:
        self.job, self.builder, self.width = job, job.builder, width
        self.lane: ir.Expr = ir.as_index(0)

    @classmethod
    def widths(cls, unit: VectorUnit, leaves: Sequence[Value], steps: Sequence[Value]) -> tuple[int, ...]:
        """The numbers of lanes, from the most, in which the steps can be computed from the leaves.

        Raises `Declined` where users should hear why there are none.
        """
        return ()

    def vector(self, element: ir.Expr) -> ir.Expr:
        """All the lanes of an element. This may emit its loads."""
        return self.job.in_instructions(element)

    def element_of(self, vector: ir.Expr, of: DataType) -> ir.Expr:
        """The element, of this type, that stands for the lanes of something that `vector` gave."""
        return vector.cast(of)

    def store(self, buffer: ir.Buffer, index: ir.Expr, vector: ir.Expr) -> None:
        self.builder.store(buffer, index, vector)

    @contextmanager
    def loop(self, stop: ir.Expr | int, name: str, *, step: int = 1) -> Iterator[ir.Expr]:
        """An innermost loop, without branches. Some lanes move work out of it."""
        with self.builder.loop(stop, name, step=step) as counter:
            yield counter


def open_lanes(job: Job, width: int) -> Lanes:
    return Lanes(job, 1) if width == 1 else job.goal.vectors.lanes(job, width)


def widths_for(
    goal: Goal, layer: Layer, parts: Sequence[Value], given: Value | None = None, *, or_decline: bool = False
) -> tuple[int, ...]:
    """The numbers of lanes, from the most down to one, in which some of a layer's values can be computed.

    `given` is a value among them that the kernel computes itself.
    """
    unit = goal.machine.vectors
    if unit is None:
        return SCALAR
    leaves = [part for part in parts if part is given or part in layer.reads or not part.operands]
    try:
        return (*unit.lanes.widths(unit, leaves, [part for part in parts if part not in leaves]), 1)
    except Declined:
        if or_decline:
            raise
        return SCALAR
