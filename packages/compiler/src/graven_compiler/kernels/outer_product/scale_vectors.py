"""The scales of groups of weights, as vectors that match a tile's totals."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.long_sums import Blocking
from graven_compiler.kernels.loops import Blocks, split
from graven_compiler.kernels.outer_product.tiles import VectorTile, lane_channels
from graven_compiler.kernels.outer_product.weights import vector_buffer
from graven_compiler.kernels.problem.contraction import Contraction
from graven_graph import Array, Constant, flatten


class ScaleVectors:
    """They are stored in reading order."""

    def __init__(self, contraction: Contraction, parts: Sequence[Blocks], widest: int) -> None:
        assert contraction.group_scales is not None
        self._contraction, self._scales = contraction, contraction.group_scales
        self._parts, self._widest = parts, widest
        contraction.decline_unless_scales_are_plain()

    @cached_property
    def _by_part(self) -> list[Array]:
        """By group of channels, block, scale of a filter, and lane."""
        contraction, by_part = self._contraction, []
        scales = self._scales.stored.data.reshape(contraction.conv.groups, contraction.outputs, -1)
        for part in self._parts:
            firsts = part.start + np.arange(part.number) * part.length
            channels = np.add.outer(firsts, lane_channels(part, self._widest).ravel())
            by_part.append(scales[:, channels].swapaxes(2, 3))
        return by_part

    @cached_property
    def _stored(self) -> Constant:
        return self._scales.packed(np.concatenate([each.ravel() for each in self._by_part]))

    def of_block(self, job: Job, part: int, in_part: ir.Expr) -> ir.Buffer:
        start = sum(each.size for each in self._by_part[:part]) + in_part * self._by_part[part][0, 0].size
        return job.builder.pointer("scales", vector_buffer(job, self._stored, self._stored.dtype), start)

    def turns(
        self,
        builder: ir.Builder,
        scales: ir.Buffer,
        tile: VectorTile,
        sums: Blocking,
        tap: Sequence[ir.Expr],
    ) -> Iterator[int]:
        """Opens each loop along one tap's inputs. Each turn takes one step."""
        shape, lanes, vectors = self._scales.stored.shape[1:], tile.block.lanes, len(tile.block.offsets)

        def scale(block: ir.Expr, vector: int) -> ir.Expr:
            position = (flatten([*tap, block], shape) * vectors + vector) * lanes
            return scales.load(position, scales.dtype.with_lanes(lanes)).cast(ir.FLOAT32)

        longest = self._scales.length
        for start, number, length in split(self._contraction.inputs, longest):
            with (
                sums.loop(number, "part") as part,
                tile.scaled_part(partial(scale, start // longest + part)),
                builder.loop(length, "k"),
            ):
                yield 1
