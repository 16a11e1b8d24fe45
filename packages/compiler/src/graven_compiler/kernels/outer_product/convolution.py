"""Convolutions and dense layers, as products of windows with weights that are stored in reading order."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.long_sums import Blocking, terms_in_word
from graven_compiler.kernels.loops import Blocks, ceil_div, round_up, split
from graven_compiler.kernels.machine import Goal, VectorUnit
from graven_compiler.kernels.nibbles import nibble_offsets, paired
from graven_compiler.kernels.outer_product.bands import Band, BandFormat, Bands
from graven_compiler.kernels.outer_product.products import (
    add_products,
    best_product,
    best_shape,
    plain_product,
    tile_cycles,
)
from graven_compiler.kernels.outer_product.scale_vectors import Decoder, ScaleVectors
from graven_compiler.kernels.outer_product.tiles import (
    Block,
    VectorTile,
    each_block,
    lane_channels,
    lanes_of,
    plane_cycles,
    tiles,
)
from graven_compiler.kernels.outer_product.weights import (
    decline_other_operands,
    decoded,
    load_nibbles,
    nibble_order,
    split_nibbles,
    vector_buffer,
    window_runs,
)
from graven_compiler.kernels.plan import Kernel, Plan, decline_unless
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.problem.contraction import FLOAT4, INT4
from graven_compiler.kernels.tasks import Tasks, longest_share
from graven_graph import Array, Constant, Conv, ops
from graven_runtime import dtype

_LONGEST_SCALED = 2**31 // (128 * 128)
"""The most products of bytes that fit int32."""
_PRODUCT_BYTES_PER_READ_BYTE = 8
"""A core multiplies about so many bytes of inputs while one byte arrives from beyond its own caches."""


class ConvolutionPlan(Plan):
    def __init__(self, problem: Problem, goal: Goal) -> None:
        problem = problem.unscaled
        decline_other_operands(problem, goal.vectors)
        self._contraction, self._unit = contraction, unit = problem.contraction, goal.vectors
        conv, stored = contraction.conv, contraction.weights
        self._product = product = best_product(
            unit, conv.source.dtype, stored.dtype, ir.FLOAT32 if conv.dtype.is_float else ir.INT32
        )
        self._word_terms = terms_in_word(contraction)
        decline_unless(not (self._word_terms and product.input_offset), "its sums may not fit 32 bits")
        offsets = nibble_offsets(contraction) if conv.dtype.is_integer else None
        self._pairs_steps = offsets is not None and contraction.terms < _LONGEST_SCALED
        """Whether a byte holds the int4 weights of two steps. Those of floats lie in neighbouring lanes."""
        self._offsets = offsets if self._pairs_steps and offsets is not None and offsets.any() else None
        self._scale = 16 if self._pairs_steps and self._offsets is None and product.weights.bits == 8 else 1
        self._has_nibbles = stored.dtype in (INT4, FLOAT4)
        wastes_nibbles = self._has_nibbles and _wastes_lanes(contraction.outputs)
        decline_unless(not wastes_nibbles, "whole vectors of its four-bit weights would be largely padding")
        # Narrow weights are there to be small, so their vectors overlap in memory instead of being padded.
        self._is_compact = conv.dtype.is_float and stored.dtype != conv.dtype and not self._has_nibbles
        self._runs = window_runs(problem)
        self._run_length = contraction.terms // math.prod(self._runs)
        self._steps = ceil_div(self._run_length, product.depth)
        self._slack = self._steps * product.depth - self._run_length

        # A scalar is widened by its load.
        held = conv.source.dtype if unit.takes_scalars and product.depth == 1 else product.inputs
        bands = Bands(problem.geometry, goal, BandFormat(held, product.input_offset, slack=self._slack))
        steps = math.prod(self._runs) * self._steps
        shape_for = partial(best_shape, unit, product, channels=contraction.outputs, steps=steps)
        vectors = None if contraction.lead is None else shape_for((1, contraction.pixels)).vectors
        self._shape = shape_for((bands.height, bands.width), vectors=vectors)
        self._parts = split(contraction.outputs, self._shape.vectors * unit.words)
        self._scales = (
            ScaleVectors(contraction, self._parts, unit.words) if contraction.group_scales else None
        )
        # Each band reads all the weights again, so large weights call for large bands.
        weight_bytes = stored.words.size * stored.dtype.bits // 8
        budget = min(max(unit.caches[0], weight_bytes), 2 * unit.caches[1])
        row_turns = conv.shape[0] * ceil_div(bands.height, self._shape.rows)
        self._shares_channels = _shares_channels(problem, row_turns, self._parts, weight_bytes)
        self._bands = bands.for_tiles(self._shape, budget, 1 if self._shares_channels else problem.tasks)
        self._band = self._bands.scratch
        self.scratch = [self._band] if self._band else []
        if stored.dtype == ir.FLOAT32 and conv.groups == 1 and not unit.is_in_order:
            self.cost, self.weight_bytes = direct_cycles(conv, unit), weight_bytes

    @cached_property
    def _filters(self) -> list[Array]:
        """For each part: by group, block, step, lane of the block's vectors, and element of that lane."""
        contraction = self._contraction
        filters = contraction.weights.words.reshape(
            contraction.conv.groups, contraction.outputs, -1, self._run_length
        )
        if self._slack:
            filters = np.pad(filters, [(0, 0), (0, 0), (0, 0), (0, self._slack)])
        picked = (filters[:, self._stored_channels(part)] for part in self._parts)
        return [each.reshape(*each.shape[:3], -1, self._product.depth).swapaxes(2, 3) for each in picked]

    def _stored_channels(self, part: Blocks) -> Array:
        """By block, the channel of each stored lane."""
        lanes = lane_channels(part, self._unit.words)
        if self._has_nibbles:
            lanes = lanes[:, nibble_order(lanes.shape[1])]
        in_block = np.arange(part.length) if self._is_compact else lanes.ravel()
        return part.start + np.add.outer(np.arange(part.number) * part.length, in_block)

    @cached_property
    def _stored(self) -> list[Array]:
        """The filters, with the steps of each run in pairs if they are int4. An odd one stays in bytes."""
        if not self._pairs_steps:
            return self._filters
        stored, even = [], self._steps - self._steps % 2
        for part, filters in zip(self._parts, self._filters, strict=True):
            runs = filters.reshape(*filters.shape[:2], -1, self._steps, *filters.shape[3:])
            nibbles = runs[:, :, :, :even] - self._lane_offsets(part)[:, :, None, None]
            pairs = paired(nibbles[:, :, :, ::2], nibbles[:, :, :, 1::2])
            stored.append(np.concatenate([pairs, runs[:, :, :, even:] * self._scale], 3))
        return stored

    def _lane_offsets(self, part: Blocks) -> Array:
        """What int4 weights are stored without: by group, block, lane, and element of that lane."""
        conv = self._contraction.conv
        offsets = np.zeros(conv.shape[3], np.int8) if self._offsets is None else self._offsets
        return offsets.reshape(conv.groups, -1, 1)[:, self._stored_channels(part)].repeat(
            self._product.depth, -1
        )

    def _offset_vectors(self, job: Job, part: Blocks, in_part: ir.Expr, block: Block) -> list[ir.Expr | None]:
        count, size = len(block.offsets), block.lanes * self._product.depth
        if self._offsets is None or self._steps == 1:
            return [None] * count
        table = vector_buffer(job, ops.table("offsets", self._lane_offsets(part)), ir.INT32)
        return [
            table.load((in_part * count + vector) * size, ir.INT8.with_lanes(size)) for vector in range(count)
        ]

    @cached_property
    def _weights(self) -> Constant:
        last = self._parts[-1]
        overrun = max(lanes_of(last, self._unit.words) - last.length, 0) if self._is_compact else 0
        words = [each.ravel() for each in self._stored]
        stored = self._contraction.weights
        # The linker packs only integers two to a byte.
        stored = replace(stored, dtype=dtype("uint4")) if stored.dtype == FLOAT4 else stored
        return stored.packed(np.concatenate([*words, np.zeros(overrun, words[0].dtype)]))

    @cached_property
    def _corrections(self) -> list[Constant]:
        """Initial totals, for an instruction that needs unsigned inputs.

        128 is added to each input, so these start at -128 times the sum of the weights, to cancel it.
        """
        sums = (each.sum((2, 4), np.int32).ravel() for each in self._filters)
        return [
            ops.table("correction", each * np.int32(-self._product.input_offset * self._scale))
            for each in sums
        ]

    def write(self, job: Job) -> None:
        contraction, builder = self._contraction, job.builder
        tasks = job.tasks if self._shares_channels else Tasks(builder)
        with (
            tasks.share(sum(part.number for part in self._parts)) as share,
            self._bands.sweep(job, self._band) as band,
            builder.loop(contraction.conv.groups, "group") as group,
        ):
            start = 0
            for which, (part, own) in enumerate(share.of_parts(self._parts)):
                filters, lanes = self._stored[which], lanes_of(part, self._unit.words)
                with each_block(builder, part, lanes, group * contraction.outputs, own) as (number, block):
                    in_part = group * part.number + number
                    initial = self._initial_totals(job, which, in_part, block)
                    first, offsets = (
                        start + in_part * filters[0, 0].size,
                        self._offset_vectors(job, part, in_part, block),
                    )
                    scales = self._scales.of_block(job, which, in_part) if self._scales else []
                    self._write_block(job, band, group, block, first, initial, offsets, scales)
                start += filters.size

    def _initial_totals(self, job: Job, part: int, in_part: ir.Expr, block: Block) -> list[ir.Expr]:
        words, count = self._product.total.with_lanes(block.lanes), len(block.offsets)
        if not self._product.input_offset:
            return [ir.const(0, words)] * count
        corrections = vector_buffer(job, self._corrections[part], ir.INT32)
        return [corrections.load((in_part * count + vector) * block.lanes, words) for vector in range(count)]

    def _write_block(
        self,
        job: Job,
        band: Band,
        group: ir.Expr,
        block: Block,
        start: ir.Expr,
        initial: list[ir.Expr],
        offsets: list[ir.Expr | None],
        scales: list[ir.Buffer],
    ) -> None:
        builder, bands, product = job.builder, self._bands, self._product
        stored = vector_buffer(
            job, self._weights, self._weights.dtype if product.total.is_float else ir.INT32
        )
        per_element = 2 if self._has_nibbles else 1
        size, count = block.lanes * product.depth // per_element, len(block.offsets)
        places = block.offsets if self._is_compact else range(0, count * size, size)
        with tiles(job, band.plane, self._shape, block) as tile:
            window = bands.window(job, band, tile, group * self._contraction.inputs)
            weights = builder.pointer("weights", stored, start // per_element)
            sums = tile.start(initial, self._contraction.addends, self._word_terms)
            with builder.loops(self._runs, "tap") as tap:
                run = builder.pointer("run", window, bands.tap_offset(*tap))
                turns = (
                    self._scales.turns(builder, scales, tile, sums, tap)
                    if self._scales
                    else self._turns(sums, offsets)
                )
                for decode in turns:
                    for step in decode([self._load(weights, place, block.lanes) for place in places]):
                        self._add_step(builder, tile, run, step)
                    builder.advance(weights, block.width if self._is_compact else count * size)
            tile.finish(lambda total: total >> 4 if self._scale > 1 else total)

    def _turns(self, sums: Blocking, offsets: list[ir.Expr | None]) -> Iterator[Decoder]:
        """Opens each loop along a run."""
        for _, turns, steps in split(self._steps, 2 if self._pairs_steps else 1):
            with sums.loop(turns, "k", terms=steps * self._product.depth if self._word_terms else 1):
                yield partial(self._split_steps, offsets) if steps > 1 else lambda vectors: [vectors]

    def _split_steps(self, offsets: list[ir.Expr | None], vectors: list[ir.Expr]) -> list[list[ir.Expr]]:
        pairs, of = list(zip(vectors, offsets, strict=True)), self._product.weights
        return [
            [split_nibbles(each, of, offset, high=high) for each, offset in pairs] for high in (False, True)
        ]

    def _add_step(
        self, builder: ir.Builder, tile: VectorTile, run: ir.Buffer, weights: list[ir.Expr]
    ) -> None:
        def inputs(y: int, x: int) -> ir.Expr:
            at, operand = self._bands.pixel_offset(y, x), self._product.operand
            return run[at].cast(operand) if self._product.depth == 1 else run.load(at, operand)

        add_products(builder, self._product, tile, inputs, weights)
        builder.advance(run, self._product.depth)

    def _load(self, weights: ir.Buffer, place: int, lanes: int) -> ir.Expr:
        if self._has_nibbles:
            return decoded(self._unit, load_nibbles(weights, place, lanes), self._contraction.weights.dtype)
        return weights.load(place, weights.dtype.with_lanes(lanes * self._product.depth))


def direct_cycles(conv: Conv, unit: VectorUnit) -> float:
    """An estimate for a float32 layer without groups, to weigh other kernels against."""
    (images, height, width, outputs), product = conv.shape, plain_product(ir.FLOAT32)
    steps = math.prod(conv.weights.shape[1:])
    shape, of_tile = (
        best_shape(unit, product, (height, width), outputs, steps),
        partial(tile_cycles, unit, product, steps),
    )
    return images * plane_cycles(height, width, ceil_div(outputs, unit.words), of_tile, shape)


def _shares_channels(problem: Problem, row_turns: int, parts: list[Blocks], weight_bytes: int) -> bool:
    """Whether tasks are done sooner with some blocks of channels each than with some rows.

    With channels, each task reads the whole source. With rows, each reads all the weights.
    """
    conv, tasks = problem.contraction.conv, problem.tasks
    rows, blocks = longest_share(row_turns, tasks), longest_share(sum(part.number for part in parts), tasks)
    part_of_layer = problem.geometry.call_rows / conv.shape[1]
    products = part_of_layer * conv.macs * conv.source.dtype.bytes / _PRODUCT_BYTES_PER_READ_BYTE
    source_bytes = part_of_layer * conv.source.type.bytes
    return (products + weight_bytes) * blocks + source_bytes < (products + source_bytes) * rows + weight_bytes


def _wastes_lanes(outputs: int) -> bool:
    """Whether padding to whole vectors would undo a noticeable part of what int4 saves."""
    return outputs not in (4, 8) and round_up(outputs, 16) - outputs > outputs / 16


KERNEL = Kernel(
    "outer_product.convolution", lambda problem, _: problem.is_convolution, ConvolutionPlan, is_large=True
)
