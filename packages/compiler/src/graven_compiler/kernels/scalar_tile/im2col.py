"""The im2col buffer: the windows of a tile's pixels, in the order and the type in which the tile reads them.

A dot product may take its terms in any order. So each layout picks the order that is cheapest to fill, and
tells the tile function, which stores the weights to match. `windows.py` explains slots and cells.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.instructions.words import pin, widen_even_bytes, widen_odd_bytes
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.loops import ceil_div
from graven_compiler.kernels.plan import Scratch
from graven_compiler.kernels.scalar_tile.gathering import FEWEST_LOOPED, Cell, Gatherer, PixelAt
from graven_compiler.kernels.scalar_tile.tiles import ScalarTile
from graven_compiler.kernels.scalar_tile.windows import Windows
from graven_compiler.options import Optimize
from graven_graph import Array, Conv
from graven_runtime import DataType

FILLER = -1
"""In `order`, an element that only completes a step. Its weight is zero, so it is never written."""
_UNROLL = 4
_WORD_BYTES = 4


class Im2col(ABC):
    element: DataType
    order: Array
    """For each product of a sum, which weight of the filter it takes, counted by row, column and channel."""
    spacing: int
    """The elements from one pixel's inputs to the next's."""
    period = 1
    """The steps after which `position` repeats its pattern."""
    scratch: Scratch | None = None

    def __init__(self, tile: ScalarTile, windows: Windows) -> None:
        self._tile, self._windows = tile, windows

    def position(self, step: int) -> int:
        """Where a step reads the inputs of its first pixel."""
        return step * self._tile.depth

    @abstractmethod
    def load(self, job: Job, pixel_at: PixelAt, count: ir.Expr, group: ir.Expr) -> ir.Expr:
        """Gives the address of the windows of `count` pixels."""


def choose_im2col(conv: Conv, tile: ScalarTile, windows: Windows) -> Im2col:
    if tile.reads_pairs:
        return _Pairs(tile, windows)
    terms, of = windows.cells * windows.depth, conv.source.dtype
    is_readable = tile.padded_terms(terms) == terms and tile.input_type(of) == of
    if is_readable and (conv.is_pointwise or _reads_whole_source(conv)):
        return _InPlace(tile, windows)
    return _Copy(tile, windows)


def _reads_whole_source(conv: Conv) -> bool:
    sweeps = conv.rows, conv.columns
    is_plain = not any(sweep.before or sweep.after or sweep.dilation > 1 for sweep in sweeps)
    return is_plain and (1, *conv.weights.shape[1:]) == conv.source.shape


class _InPlace(Im2col):
    """The windows lie one after the other in the source already."""

    def __init__(self, tile: ScalarTile, windows: Windows) -> None:
        super().__init__(tile, windows)
        self.element, self.spacing = windows.geometry.anchor.source.dtype, windows.cells * windows.depth
        self.order = np.arange(self.spacing)

    def load(self, job: Job, pixel_at: PixelAt, count: ir.Expr, group: ir.Expr) -> ir.Expr:
        line, x = pixel_at(ir.as_index(0))
        return line.source.buffer.address(line.offset(line.source_row(0), x))


class _Gathered(Im2col):
    scratch: Scratch

    def load(self, job: Job, pixel_at: PixelAt, count: ir.Expr, group: ir.Expr) -> ir.Expr:
        buffer = job.reserve(self.scratch)
        gatherer = Gatherer(job, self._windows, partial(self._put, job, buffer))
        gatherer.gather(pixel_at, count, group * self._windows.depth)
        return buffer.address()

    @abstractmethod
    def _put(self, job: Job, buffer: ir.Buffer, cells: Sequence[Cell]) -> None:
        """Copies cells into their places."""

    def _filter_positions(self) -> Array:
        """Which weight multiplies each element that a pixel reads, by slot, cell and channel."""
        windows = self._windows
        positions = np.arange(windows.taps * windows.cells * windows.depth)
        return positions.reshape(windows.cells, windows.taps, windows.depth).swapaxes(0, 1)


class _Copy(_Gathered):
    """One slot after another, in the type that the tile reads."""

    def __init__(self, tile: ScalarTile, windows: Windows) -> None:
        super().__init__(tile, windows)
        positions = self._filter_positions()
        fillers = tile.padded_terms(positions.size) - positions.size
        self.order = np.append(positions, np.full(fillers, FILLER))
        self.element = tile.input_type(windows.geometry.anchor.source.dtype)
        self.spacing = windows.stride * windows.cells * windows.depth
        self.scratch = Scratch("im2col", self.element, windows.size + fillers, _WORD_BYTES)

    def _put(self, job: Job, buffer: ir.Buffer, cells: Sequence[Cell]) -> None:
        builder, depth = job.builder, self._windows.depth
        per_word = _WORD_BYTES // self.element.bytes
        words = depth // per_word if per_word > 1 and job.goal.scalars.has_unaligned_words else 0
        in_words = words * per_word
        to, starts = _destinations(
            job, buffer, [(c.slot * self._windows.cells + c.number) * depth for c in cells]
        )
        for cell, start in zip(cells, starts, strict=True):
            for word in _unrolled(job, words):
                builder.store_as(to, start + word * per_word, cell.word(word * per_word))
            for channel in _unrolled(job, depth - in_words):
                element = cell.element(in_words + channel).cast(self.element)
                builder.store(to, start + in_words + channel, element)


class _Pairs(_Gathered):
    """Pairs of int16. A *rank* holds one pair from every slot, and a step reads within one rank.

    Widening a word gives its even bytes as one pair and its odd bytes as the next. For three slots `a`, `b`
    and `c` of one cell with five channels:

        rank 0    a0 a2  b0 b2  c0 c2
        rank 1    a1 a3  b1 b3  c1 c3
        rank 2    a4 --  b4 --  c4 --       channels that fill no word come last, for all the cells together

    A word of int16 is a pair as it stands, so their ranks are `a0 a1`, `a2 a3` and so on.

    With a stride of two, a rank has the even slots first. So the pairs that neighbouring pixels read in one
    step are always neighbours, and load two at a time.
    """

    def __init__(self, tile: ScalarTile, windows: Windows) -> None:
        super().__init__(tile, windows)
        self._widens = windows.geometry.anchor.source.dtype == ir.INT8
        self._per_word = _WORD_BYTES if self._widens else 2
        self._words, self._spare_channels = divmod(windows.depth, self._per_word)
        self._slots_per_phase = ceil_div(windows.slots, windows.stride)
        self._rank_size = 2 * self._slots_per_phase * windows.stride
        self.element, self.spacing, self.period = ir.INT16, 2, windows.taps
        ranks = self._ranks()
        self.order = ranks.ravel()
        self.scratch = Scratch("im2col", ir.INT16, len(ranks) * self._rank_size, _WORD_BYTES)

    def _ranks(self) -> Array:
        """The filter's positions by rank, by the slot that a pixel reads, and by half of the pair."""
        slots, positions = self._windows.taps, self._filter_positions()
        in_words, spare = np.split(positions, [self._per_word * self._words], axis=2)
        if self._widens:
            in_words = in_words.reshape(slots, -1, _WORD_BYTES)[..., [0, 2, 1, 3]]
        filler = np.full((slots, positions[0].size % 2), FILLER)
        by_slot = np.hstack([in_words.reshape(slots, -1), spare.reshape(slots, -1), filler])
        return by_slot.reshape(slots, -1, 2).swapaxes(0, 1)

    def position(self, step: int) -> int:
        rank, slot = divmod(step, self.period)
        return rank * self._rank_size + self._place_in_rank(ir.as_index(slot)).limits[0]

    def _place_in_rank(self, slot: ir.Expr) -> ir.Expr:
        stride = self._windows.stride
        return 2 * (slot % stride * self._slots_per_phase + slot // stride)

    def _put(self, job: Job, buffer: ir.Buffer, cells: Sequence[Cell]) -> None:
        if self._words:
            self._put_words(job, buffer, cells)
        for spare in range(self._spare_channels):
            self._put_spare_channel(job, buffer, cells, spare)

    def _put_words(self, job: Job, buffer: ir.Buffer, cells: Sequence[Cell]) -> None:
        builder, rank_size, ranks_per_word = job.builder, self._rank_size, self._per_word // 2
        places = [
            self._place_in_rank(cell.slot) + cell.number * ranks_per_word * self._words * rank_size
            for cell in cells
        ]
        to, starts = _destinations(job, buffer, places)
        for cell, start in zip(cells, starts, strict=True):
            for number in _unrolled(job, self._words):
                word = builder.let("word", cell.word(number * self._per_word))
                pairs = (widen_even_bytes(word), widen_odd_bytes(word)) if self._widens else (word,)
                for rank, pair in enumerate(pairs):
                    place = start + (ranks_per_word * number + rank) * rank_size
                    builder.store_as(to, place, pair, aligned=True)

    def _put_spare_channel(self, job: Job, buffer: ir.Buffer, cells: Sequence[Cell], spare: int) -> None:
        in_words, places = self._per_word * self._words, []
        for cell in cells:
            in_slot = self._windows.cells * in_words + cell.number * self._spare_channels + spare
            places.append(self._place_in_rank(cell.slot) + in_slot // 2 * self._rank_size + in_slot % 2)
        to, starts = _destinations(job, buffer, places)
        for cell, start in zip(cells, starts, strict=True):
            job.builder.store(to, start, cell.element(in_words + spare).cast(ir.INT16))


def _destinations(job: Job, buffer: ir.Buffer, places: Sequence[ir.Expr]) -> tuple[ir.Buffer, list[ir.Expr]]:
    """A pointer to the first place, held in a register, and each place as a constant offset from it."""
    pointer = job.builder.pointer("to", buffer, places[0])
    if not job.goal.scalars.is_plain_c:
        pin(job.builder, pointer)
    return pointer, [place - places[0] for place in places]


def _unrolled(job: Job, count: int) -> Iterator[ir.Expr]:
    """The numbers below `count`: in straight-line code if they are few, and otherwise in an unrolled loop."""
    is_small = job.goal.optimize is Optimize.SIZE
    unroll = 1 if is_small or job.goal.scalars.is_plain_c else _UNROLL
    looped = 0 if count < (2 if is_small else FEWEST_LOOPED) else count - count % unroll
    if looped:
        with job.builder.loop(looped, "k", step=unroll) as first:
            yield from (first + offset for offset in range(unroll))
    yield from map(ir.as_index, range(looped, count))
