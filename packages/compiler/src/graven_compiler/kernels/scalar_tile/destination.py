"""Where a tile puts its results, and the rest of the epilogue."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import graven_ir as ir
from graven_compiler.kernels.epilogue import EpilogueWriter
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.lanes import open_lanes, write_run
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.maps import scalar_unrolling
from graven_compiler.kernels.plan import Scratch
from graven_compiler.kernels.scalar_tile.channel_tables import channel_tables
from graven_compiler.memory.reuse import overwritable_reads
from graven_compiler.options import Optimize
from graven_graph import Layer, Value

_UNROLLED_LOOKUPS = 4


class Destination:
    """Holds a tile's elements of `value`. If the epilogue goes on after that, `flush` completes it.

    They go straight to the output if they fit there and overwrite nothing that the epilogue still reads.
    """

    def __init__(self, layer: Layer, goal: Goal, value: Value, pixels: int) -> None:
        self._layer, self._goal, self._value, self._channels = layer, goal, value, value.shape[3]
        fits = value is layer.root or (value.dtype == layer.root.dtype and not overwritable_reads(layer))
        self.scratch = None if fits else Scratch("results", value.dtype, pixels * self._channels)

    @cached_property
    def _tables(self) -> Value | None:
        return None if self._goal.optimize is Optimize.SIZE else channel_tables(self._layer, self._value)

    def address(self, job: Job, pixel: Sequence[ir.Expr], channel: ir.Expr | int = 0) -> ir.Expr:
        """Of a channel of the tile's first pixel. The other pixels follow it."""
        if self.scratch is None:
            return job.output.buffer.address(job.output.offset([*pixel, channel]))
        return job.reserve(self.scratch).address(channel)

    def flush(self, job: Job, count: ir.Expr | int, index_of: Callable[[ir.Expr], Sequence[ir.Expr]]) -> None:
        """`index_of` gives the index of one of the tile's pixels."""
        if self._value is self._layer.root:
            return
        channels, output = self._channels, job.output
        with job.builder.loop(count, "pixel") as pixel:
            index = [*index_of(pixel), ir.as_index(0)]
            held, start = output.buffer, output.offset(index)
            if self.scratch is not None:
                held, start = job.reserve(self.scratch), pixel * channels
            if self._tables is None:
                EpilogueWriter(job, self._value).from_memory(
                    held, start, index, channels, scalar_unrolling(job)
                )
                return
            tables = job.tensor(self._tables)

            def entry(channel: ir.Expr) -> ir.Expr:
                return tables[channel, held[start + channel].cast(ir.INT32) + 128]

            write_run(
                open_lanes(job, 1), output.buffer, output.offset(index), channels, entry, _UNROLLED_LOOKUPS
            )
