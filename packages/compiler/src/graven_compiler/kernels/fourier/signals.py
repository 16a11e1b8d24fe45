"""Moves complex numbers between memory and lanes, in any regular order."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.lanes import WidenedLanes, open_lanes
from graven_graph import Complex

Offsets: TypeAlias = Sequence[int]
"""For each lane of a vector, its distance from some position."""
_Placed: TypeAlias = tuple[Offsets, ir.Expr]


@dataclass(frozen=True)
class Signal(ABC):
    """Complex numbers in a buffer. The vectors of one call must fill whole runs of lanes between them."""

    job: Job
    buffer: ir.Buffer

    @abstractmethod
    def load(self, start: ir.Expr, offsets: Offsets) -> Complex: ...

    @abstractmethod
    def store(self, start: ir.Expr, numbers: Sequence[tuple[Offsets, Complex]]) -> None: ...

    def _load(self, start: ir.Expr, wanted: Sequence[Offsets]) -> list[ir.Expr]:
        builder, width = self.job.builder, len(wanted[0])
        first = min(map(min, wanted))
        lanes = open_lanes(self.job, width)
        if isinstance(lanes, WidenedLanes) and not all(map(_is_run, wanted)):
            return [lanes.gather_words(*self._from_least(start, offsets)) for offsets in wanted]
        of = self.buffer.dtype.with_lanes(width)
        runs = [
            builder.let("loaded", self.buffer.load(start + first + width * run, of))
            for run in range(len(wanted))
        ]
        if all(map(_is_run, wanted)):
            return runs
        return [
            builder.let(
                "picked",
                ir.vector([ir.lane(runs[(at - first) // width], (at - first) % width) for at in offsets]),
            )
            for offsets in wanted
        ]

    def _store(self, start: ir.Expr, vectors: Sequence[_Placed]) -> None:
        builder, lanes = self.job.builder, open_lanes(self.job, len(vectors[0][0]))
        if not all(_is_run(offsets) for offsets, _ in vectors):
            vectors = [(offsets, builder.let("result", vector)) for offsets, vector in vectors]
            if isinstance(lanes, WidenedLanes):
                for offsets, vector in vectors:
                    lanes.scatter_words(*self._from_least(start, offsets), vector)
                return
            vectors = self._in_order(vectors)
        for offsets, vector in vectors:
            builder.store(self.buffer, start + offsets[0], vector.cast(self.buffer.dtype))

    def _from_least(self, start: ir.Expr, offsets: Offsets) -> tuple[ir.Buffer, ir.Expr]:
        """The operands of a gather or scatter, whose offsets cannot be negative."""
        pointer = self.job.builder.pointer("least", self.buffer, start + min(offsets))
        return pointer, ir.vector([ir.as_index(at - min(offsets)) for at in offsets])

    def _in_order(self, vectors: Sequence[_Placed]) -> list[_Placed]:
        """A merge sort of the lanes. A vector that is made from two others compiles to one shuffle."""
        if len(vectors) > 2:
            vectors = [*self._in_order(vectors[::2]), *self._in_order(vectors[1::2])]
        lanes = {at: ir.lane(vector, lane) for offsets, vector in vectors for lane, at in enumerate(offsets)}
        width, order = len(vectors[0][0]), sorted(lanes)
        runs = (order[first : first + width] for first in range(0, len(order), width))
        return [(run, self.job.builder.let("mixed", ir.vector([lanes[at] for at in run]))) for run in runs]


def _is_run(offsets: Offsets) -> bool:
    return list(offsets) == list(range(offsets[0], offsets[0] + len(offsets)))


@dataclass(frozen=True)
class Planes(Signal):
    """All the real parts and, from `length` on, all the imaginary ones. Vectors then need no shuffles."""

    length: int

    def load(self, start: ir.Expr, offsets: Offsets) -> Complex:
        return Complex(*self._load(start, [offsets]), *self._load(start + self.length, [offsets]))

    def store(self, start: ir.Expr, numbers: Sequence[tuple[Offsets, Complex]]) -> None:
        self._store(start, [(offsets, z.real) for offsets, z in numbers])
        self._store(start + self.length, [(offsets, z.imag) for offsets, z in numbers])


class Pairs(Signal):
    """Each real part is followed by its imaginary one, as in a tensor."""

    def load(self, start: ir.Expr, offsets: Offsets) -> Complex:
        return Complex(*self._load(2 * start, [[2 * at + part for at in offsets] for part in range(2)]))

    def store(self, start: ir.Expr, numbers: Sequence[tuple[Offsets, Complex]]) -> None:
        reals = [([2 * at for at in offsets], z.real) for offsets, z in numbers]
        imaginaries = [([2 * at + 1 for at in offsets], z.imag) for offsets, z in numbers]
        self._store(2 * start, [each for pair in zip(reals, imaginaries, strict=True) for each in pair])


@dataclass(frozen=True)
class Norms(Signal):
    """Keeps only the magnitude of each number, or its square."""

    squared: bool

    def load(self, start: ir.Expr, offsets: Offsets) -> Complex:
        raise NotImplementedError("only the last step of a transform writes norms")

    def store(self, start: ir.Expr, numbers: Sequence[tuple[Offsets, Complex]]) -> None:
        self._store(start, [(offsets, self._norm(z)) for offsets, z in numbers])

    def _norm(self, z: Complex) -> ir.Expr:
        return ir.multiply_add(z.real, z.real, z.imag * z.imag) if self.squared else ir.hypot(z.real, z.imag)
