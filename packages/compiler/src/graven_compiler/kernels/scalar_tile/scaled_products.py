"""A float tile's products with weights that have a scale for each group."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.instructions.words import pin
from graven_compiler.kernels.loops import split
from graven_compiler.kernels.problem.contraction import Contraction
from graven_compiler.kernels.problem.group_scales import GroupScales
from graven_compiler.kernels.scalar_tile.records import Reader
from graven_compiler.kernels.scalar_tile.tile_sums import TileSums
from graven_compiler.kernels.scalar_tile.tiles import ScalarTile, StepOperands, Sums, multiply_into
from graven_graph import Array


def scales_in_order(scales: GroupScales, blocks: Array, order: Array) -> Array:
    """By block of channels, group and channel. `order` is that of `Im2col`, which keeps each tap whole."""
    inputs = scales.unscaled.shape[3]
    by_tap = scales.stored.data[blocks].reshape(*blocks.shape, -1, scales.stored.shape[3])
    return np.moveaxis(by_tap[:, :, order[::inputs] // inputs], 1, -1)


@dataclass(frozen=True)
class ScaledProducts:
    """The sums of a group have the registers. The totals, which change once for each, are left to spill."""

    builder: ir.Builder
    contraction: Contraction
    tile: ScalarTile
    spacing: int
    bytes_per_step: int

    def add(self, sums: TileSums, inputs: ir.Buffer, reader: Reader) -> None:
        builder, contraction, groups = self.builder, self.contraction, self.contraction.group_scales
        assert groups is not None
        weights, scales = reader.start_of("weights", ir.INT8), reader.start_of("scales", groups.stored.dtype)
        zero = ir.const(0, ir.FLOAT32)
        with builder.loop(contraction.terms // contraction.inputs, "tap"):
            for _, number, length in split(contraction.inputs, groups.length):
                with sums.blocks.loop(number, "group"):
                    parts = [[builder.variable("part", zero) for _ in totals] for totals in sums.registers]
                    self._multiply(parts, inputs, weights, length)
                    self._scale_into(sums.registers, parts, scales)

    def _multiply(self, parts: Sums, inputs: ir.Buffer, weights: ir.Buffer, length: int) -> None:
        builder = self.builder

        def weight(step: int, index: int) -> ir.Expr:
            return builder.let("weights", weights[step * self.bytes_per_step + index].cast(ir.INT32))

        for _, passes, steps in split(length, self.tile.unroll):
            with builder.loop(passes, "k"):
                for step in range(steps):
                    operands = StepOperands(builder, inputs, step, self.spacing, partial(weight, step))
                    self.tile.accumulate(parts, operands)
                builder.advance(inputs, steps)
                builder.advance(weights, steps * self.bytes_per_step)
                pin(builder, inputs, weights)

    def _scale_into(self, totals: Sums, parts: Sums, scales: ir.Buffer) -> None:
        for channel in range(len(parts[0])):
            scale = self.builder.let("scale", scales[channel].cast(ir.FLOAT32))
            for own, part in zip(totals, parts, strict=True):
                multiply_into(self.builder, own[channel], scale, part[channel])
        self.builder.advance(scales, len(parts[0]))
