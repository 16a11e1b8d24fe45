"""A panel holds the windows of a tile's pixels, in the order and the form in which the tile reads them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.micro.gathering import Cell, Gatherer, PixelAt
from graven_compiler.kernels.micro.instructions import pin, widen_even_bytes, widen_odd_bytes
from graven_compiler.kernels.micro.tiles import PairTile, Tile
from graven_compiler.kernels.micro.windows import Windows
from graven_compiler.options import Optimize
from graven_graph import Array, Conv
from graven_runtime import DataType

_FILLER = -1
_UNROLL = 4


class Panel(ABC):
    element: DataType
    order: Array
    """For each product of a sum, the position in the window that it reads; negative if its weight is zero."""
    spacing: int
    """The elements from one pixel to the next."""
    period = 1
    """The steps after which `position` repeats its pattern."""

    def __init__(self, job: Job, tile: Tile, windows: Windows) -> None:
        self._job, self._tile, self._windows = job, tile, windows

    def position(self, step: int) -> int:
        """Where a step reads its first pixel."""
        return step * self._tile.depth

    @abstractmethod
    def load(self, pixel_at: PixelAt, count: ir.Expr, group: ir.Expr) -> ir.Expr:
        """Gives the address of a panel with the windows of `count` pixels."""


def choose_panel(job: Job, tile: Tile, windows: Windows) -> Panel:
    conv = windows.conv
    if isinstance(tile, PairTile):
        return _WidenedPanel(job, tile, windows)
    if (conv.is_pointwise or _reads_whole_source(conv)) and windows.cells * windows.depth % tile.depth == 0:
        return _SourceAsPanel(job, tile, windows)
    return _CopiedPanel(job, tile, windows)


def _reads_whole_source(conv: Conv) -> bool:
    is_plain = not any(
        sweep.before or sweep.after or sweep.dilation > 1 for sweep in (conv.rows, conv.columns)
    )
    return is_plain and (1, *conv.weights.shape[1:]) == conv.source.shape


class _SourceAsPanel(Panel):
    def __init__(self, job: Job, tile: Tile, windows: Windows) -> None:
        super().__init__(job, tile, windows)
        self.element, self.spacing = windows.conv.source.dtype, windows.cells * windows.depth
        self.order = np.arange(self.spacing)

    def load(self, pixel_at: PixelAt, count: ir.Expr, group: ir.Expr) -> ir.Expr:
        source = self._job.tensor(self._windows.conv.source)
        return source.buffer.address(source.offset([*pixel_at(ir.as_index(0)), 0]))


class _GatheredPanel(Panel):
    _buffer: ir.Buffer

    def load(self, pixel_at: PixelAt, count: ir.Expr, group: ir.Expr) -> ir.Expr:
        Gatherer(self._job, self._windows, self._put).gather(pixel_at, count, group * self._windows.depth)
        return self._buffer.address()

    @abstractmethod
    def _put(self, cells: Sequence[Cell]) -> None: ...

    def _window(self) -> Array:
        """The positions in a window, by the slot that a pixel reads, by cell and by channel."""
        windows = self._windows
        positions = np.arange(windows.taps * windows.cells * windows.depth)
        return positions.reshape(windows.cells, windows.taps, windows.depth).swapaxes(0, 1)

    def _pointer(self, index: ir.Expr) -> ir.Buffer:
        pointer = self._job.builder.pointer("to", self._buffer, index)
        pin(self._job.builder, pointer)
        return pointer

    def _unrolled(self, count: int) -> Iterator[ir.Expr]:
        unroll = 1 if self._job.goal.optimize is Optimize.SIZE else _UNROLL
        looped = 0 if count < 2 * unroll else count - count % unroll
        if looped:
            with self._job.builder.loop(looped, "k", step=unroll) as first:
                yield from (first + offset for offset in range(unroll))
        yield from map(ir.as_index, range(looped, count))


class _CopiedPanel(_GatheredPanel):
    """One slot after another, in the source's type."""

    def __init__(self, job: Job, tile: Tile, windows: Windows) -> None:
        super().__init__(job, tile, windows)
        window = self._window()
        fillers = -window.size % tile.depth
        self.order = np.append(window, np.full(fillers, _FILLER))
        self.element, self.spacing = windows.conv.source.dtype, windows.stride * windows.cells * windows.depth
        self._buffer = job.scratch("panel", self.element, windows.size + fillers, alignment=4)

    def _put(self, cells: Sequence[Cell]) -> None:
        builder, depth = self._job.builder, self._windows.depth
        starts = [(cell.slot * self._windows.cells + cell.number) * depth for cell in cells]
        to = self._pointer(starts[0])
        words = depth // 4 if self.element == ir.INT8 and self._job.features.unaligned_access else 0
        for cell, start in zip(cells, starts, strict=True):
            for index in self._unrolled(words):
                builder.store_as(to, start - starts[0] + 4 * index, cell.word(4 * index))
            for index in self._unrolled(depth - 4 * words):
                builder.store(to, start - starts[0] + 4 * words + index, cell.element(4 * words + index))


class _WidenedPanel(_GatheredPanel):
    """Lines with a pair of int16 from each slot. Slots a stride apart are neighbours, for LDRD to load.

    A word of a cell gives two lines: its even bytes, then its odd ones. The remaining bytes come last.
    """

    def __init__(self, job: Job, tile: Tile, windows: Windows) -> None:
        super().__init__(job, tile, windows)
        self._words, self._rest = divmod(windows.depth, 4)
        self._per_phase = -(-windows.slots // windows.stride)
        self._line = 2 * self._per_phase * windows.stride
        window = self._window()
        in_words = window[..., : 4 * self._words].reshape(windows.taps, -1, 4)[..., [0, 2, 1, 3]]
        fillers = np.full(windows.taps * (window[0].size % 2), _FILLER)
        parts = [
            part.reshape(windows.taps, -1) for part in (in_words, window[..., 4 * self._words :], fillers)
        ]
        lines = np.hstack(parts).reshape(windows.taps, -1, 2).swapaxes(0, 1)
        self.element, self.order, self.spacing, self.period = ir.INT16, lines.ravel(), 2, windows.taps
        self._buffer = job.scratch("panel", ir.INT16, len(lines) * self._line, alignment=4)

    def position(self, step: int) -> int:
        line, tap = divmod(step, self.period)
        return line * self._line + self._place(ir.as_index(tap)).limits[0]

    def _place(self, slot: ir.Expr) -> ir.Expr:
        return 2 * (slot % self._windows.stride * self._per_phase + slot // self._windows.stride)

    def _put(self, cells: Sequence[Cell]) -> None:
        builder, line, words = self._job.builder, self._line, self._words
        if words:
            starts = [self._place(cell.slot) + 2 * cell.number * words * line for cell in cells]
            to = self._pointer(starts[0])
            for cell, start in zip(cells, starts, strict=True):
                for index in self._unrolled(words):
                    word = builder.let("word", cell.word(4 * index))
                    for half, widen in enumerate((widen_even_bytes, widen_odd_bytes)):
                        builder.store_as(
                            to, start - starts[0] + (2 * index + half) * line, widen(word), aligned=True
                        )
        for extra in range(self._rest):
            halves = [4 * self._windows.cells * words + cell.number * self._rest + extra for cell in cells]
            starts = [
                self._place(cell.slot) + half // 2 * line + half % 2
                for cell, half in zip(cells, halves, strict=True)
            ]
            to = self._pointer(starts[0])
            for cell, start in zip(cells, starts, strict=True):
                builder.store(to, start - starts[0], cell.element(4 * words + extra).cast(ir.INT16))
