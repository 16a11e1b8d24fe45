"""The scales of groups of weights, as vectors that match a tile's totals."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.long_sums import Blocking
from graven_compiler.kernels.loops import Blocks, split
from graven_compiler.kernels.outer_product.tiles import VectorTile, lane_channels
from graven_compiler.kernels.outer_product.weights import vector_buffer
from graven_compiler.kernels.problem.contraction import FLOAT4, Contraction
from graven_graph import Array, Constant, as_learned, flatten

Decoder: TypeAlias = Callable[[list[ir.Expr]], list[list[ir.Expr]]]
"""From the vectors that one turn of a loop loads to the weights of each step that it takes."""


class ScaleVectors:
    """They are stored in reading order, as are any zero points."""

    def __init__(self, contraction: Contraction, parts: Sequence[Blocks], widest: int) -> None:
        assert contraction.group_scales is not None
        self._contraction, self._scales = contraction, contraction.group_scales
        self._parts, self._widest = parts, widest
        contraction.decline_unless_scales_are_plain(FLOAT4, has_zero_points=True)

    def _by_part(self, numbers: Constant) -> list[Array]:
        """By group of channels, block, scale of a filter, and lane."""
        contraction, by_part = self._contraction, []
        scales = numbers.data.reshape(contraction.conv.groups, contraction.outputs, -1)
        for part in self._parts:
            firsts = part.start + np.arange(part.number) * part.length
            channels = np.add.outer(firsts, lane_channels(part, self._widest).ravel())
            by_part.append(scales[:, channels].swapaxes(2, 3))
        return by_part

    @cached_property
    def _stored(self) -> list[Constant]:
        """The scales, and then any zero points."""
        given = (each for each in (self._scales.stored, self._scales.zero_points) if each is not None)
        return [
            as_learned(Constant(np.concatenate(self._by_part(each), None), each.dtype, name=each.name))
            for each in given
        ]

    def of_block(self, job: Job, part: int, in_part: ir.Expr) -> list[ir.Buffer]:
        by_part = self._by_part(self._scales.stored)
        start = sum(each.size for each in by_part[:part]) + in_part * by_part[part][0, 0].size
        return [
            job.builder.pointer("scales", vector_buffer(job, each, each.dtype), start)
            for each in self._stored
        ]

    def turns(
        self,
        builder: ir.Builder,
        buffers: Sequence[ir.Buffer],
        tile: VectorTile,
        sums: Blocking,
        tap: Sequence[ir.Expr],
    ) -> Iterator[Decoder]:
        """Opens each loop along one tap's inputs. Each turn takes one step."""
        shape, lanes, vectors = self._scales.stored.shape[1:], tile.block.lanes, len(tile.block.offsets)

        def load(buffer: ir.Buffer, block: ir.Expr, vector: int) -> ir.Expr:
            position = (flatten([*tap, block], shape) * vectors + vector) * lanes
            return buffer.load(position, buffer.dtype.with_lanes(lanes)).cast(ir.FLOAT32)

        longest, (scales, *zero_points) = self._scales.length, buffers
        for start, number, length in split(self._contraction.inputs, longest):
            with (
                sums.loop(number, "part") as part,
                tile.scaled_part(partial(load, scales, start // longest + part)),
            ):
                zeros = [
                    builder.let("zero", load(buffer, start // longest + part, vector))
                    for buffer in zero_points
                    for vector in range(vectors)
                ]
                with builder.loop(length, "k"):
                    yield partial(_centered, zeros)


def _centered(zeros: Sequence[ir.Expr], steps: list[ir.Expr]) -> list[list[ir.Expr]]:
    return [
        [each.cast(ir.FLOAT32) - zero for each, zero in zip(steps, zeros, strict=True)] if zeros else steps
    ]
