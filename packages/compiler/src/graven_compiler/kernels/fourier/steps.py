"""The loops of a transform. Each step reads one signal and writes another, so its last vector may overlap."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.fourier.signals import Signal
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.lanes import widest_within
from graven_compiler.kernels.loops import ceil_div, cover
from graven_graph import Array, Butterflies, Complex, ops
from graven_runtime import DataType


@dataclass(frozen=True)
class Steps:
    job: Job
    butterflies: Butterflies
    widths: Sequence[int]
    word: DataType
    """The type of the buffers and tables."""

    def join(self, radix: int, done: int, source: Signal, target: Signal) -> None:
        """A pass in Stockham's order, which needs no reversal of digits.

        Bin `k` of the short transform `j` lies at `j * done + k`. So input `q` of butterfly `i` is
        `i + q * count`, and neighbouring butterflies are the lanes of a vector. Where `done` is less than
        a vector, that holds several short transforms, and their outputs are shuffled together.
        """
        count = self.butterflies.points // radix
        width = next(
            width for width in self.widths if width <= done or (width <= count and width % done == 0)
        )
        groups = max(width // done, 1)
        table = None
        if done > 1:
            table = self._table(np.tile(self.butterflies.twiddles(radix, done), (groups, 1, 1)), width)
        with (
            self._vectors(count // done, groups, "group") as (_, group),
            self._vectors(done, width // groups, "bin") as (number, k),
        ):
            first = group * done + k
            inputs = [self._load(source, first + q * count, range(width)) for q in range(radix)]
            twiddles = [] if table is None else self._twiddles(table, number, radix - 1, width)
            outputs = self.butterflies.butterfly(inputs, twiddles)
            places = [lane // done * done * radix + lane % done for lane in range(width)]
            placed = [([at + p * done for at in places], z) for p, z in enumerate(outputs)]
            target.store(group * done * radix + k, placed)

    def mirror(self, source: Signal, target: Signal) -> None:
        """Turns the complex transform of a real signal's pairs into its spectrum or, if inverse, back."""
        butterflies, points, start = self.butterflies, self.butterflies.points, ir.as_index(0)
        first = self._load(source, start, [0])
        if butterflies.inverse:
            target.store(
                start, [([0], butterflies.ends(first.real, self._load(source, start, [points]).real))]
            )
        else:
            ends, zero = butterflies.ends(first.real, first.imag), ir.const(0, first.real.dtype)
            target.store(start, [([0], Complex(ends.real, zero)), ([points], Complex(ends.imag, zero))])
        if points < 2:
            return
        width = widest_within(self.widths, points // 2)
        table = self._table(butterflies.mirror_twiddles()[:, None], width)
        upwards, downwards = range(1, width + 1), range(points - 1, points - 1 - width, -1)
        with self._vectors(points // 2, width, "bin") as (number, k):
            inputs = self._load(source, k, upwards), self._load(source, -k, downwards)
            low, high = butterflies.mirrored(*inputs, *self._twiddles(table, number, 1, width))
            target.store(k, [(upwards, low)])
            target.store(-k, [(downwards, high)])

    def _load(self, source: Signal, start: ir.Expr, offsets: Sequence[int]) -> Complex:
        return source.load(start, offsets).map(_widened)

    @contextmanager
    def _vectors(self, extent: int, width: int, name: str) -> Iterator[tuple[ir.Expr, ir.Expr]]:
        """The number and the start of each vector of `cover`."""
        with self.job.builder.loop(ceil_div(extent, width), name) as number:
            yield number, ir.minimum(number * width, extent - width)

    def _table(self, twiddles: Array, width: int) -> ir.Buffer:
        """Stores [bins, factors, 2] in the order in which vectors of bins read it."""
        vectors = [
            np.moveaxis(twiddles[start : start + width], 0, -1) for start in cover(len(twiddles), width)
        ]
        table = ops.table("twiddles", np.ravel(vectors), self.word)
        return self.job.tensor(table, alignment=width * self.word.bytes).buffer

    def _twiddles(self, table: ir.Buffer, number: ir.Expr, count: int, width: int) -> list[Complex]:
        of, first = self.word.with_lanes(width), number * (2 * count * width)
        parts = [
            self.job.builder.let("twiddle", _widened(table.load(first + part * width, of, aligned=True)))
            for part in range(2 * count)
        ]
        return list(map(Complex, parts[::2], parts[1::2]))


def _widened(part: ir.Expr) -> ir.Expr:
    """Fixed-point butterflies compute in words."""
    return part.cast(ir.INT32) if part.dtype.is_integer else part
