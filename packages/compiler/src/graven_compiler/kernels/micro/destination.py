"""Where a tile puts its results."""

from __future__ import annotations

import math
from collections.abc import Sequence

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.micro.channel_tables import channel_tables
from graven_compiler.kernels.micro.elementwise import unrolling
from graven_compiler.kernels.micro.gathering import PixelAt
from graven_compiler.kernels.micro.rescaling import with_cheaper_rescaling
from graven_compiler.memory.reuse import overwritable_reads
from graven_compiler.options import Optimize
from graven_graph import Value


class Destination:
    """Holds a tile's elements of `value`. If the epilogue goes on after that, `flush` completes it.

    They go straight to the output if they fit there and overwrite nothing that the epilogue still reads.
    """

    def __init__(self, job: Job, value: Value, pixels: int) -> None:
        self._job, self._value, self._channels = job, value, value.shape[3]
        layer = job.layer
        fits = value is layer.root or (value.dtype == layer.root.dtype and not overwritable_reads(layer))
        self._staged = None if fits else job.scratch("staged", value.dtype, pixels * self._channels)
        self._tables = None if job.goal.optimize is Optimize.SIZE else channel_tables(layer, value)

    def address(self, pixel: Sequence[ir.Expr], channel: ir.Expr | int = 0) -> ir.Expr:
        """Of a channel of the tile's first pixel. The other pixels follow it."""
        output = self._job.output
        if self._staged is None:
            return output.buffer.address(output.offset([*pixel, channel]))
        return self._staged.address(channel)

    def flush(self, count: ir.Expr | int, pixel_at: PixelAt) -> None:
        job, staged = self._job, self._staged
        if self._value is job.layer.root:
            return
        tables = self._tables
        step = unrolling(job, self._channels) if tables is None else math.gcd(self._channels, 4)
        with (
            job.builder.loop(count, "pixel") as pixel,
            job.builder.loop(self._channels, "channel", step=step) as first,
        ):
            for channel in (first + offset for offset in range(step)):
                index = [*pixel_at(pixel), channel]
                held = job.output[index] if staged is None else staged[pixel * self._channels + channel]
                if tables is None:
                    result = job.element(job.layer.root, index, {self._value: held})
                else:
                    result = job.tensor(tables)[channel, held.cast(ir.INT32) + 128]
                job.store(index, with_cheaper_rescaling(job.features, result))
