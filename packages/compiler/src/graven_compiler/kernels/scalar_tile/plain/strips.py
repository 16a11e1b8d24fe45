"""Depthwise strips in which the loop over the channels is one that a compiler can vectorise."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial

import graven_ir as ir
from graven_compiler.kernels.loops import pieces
from graven_compiler.kernels.scalar_tile.finishing import FinishSums
from graven_compiler.kernels.scalar_tile.plain.results import VECTOR_BYTES, store_results
from graven_compiler.kernels.scalar_tile.records import Reader, Records, by_field
from graven_compiler.kernels.scalar_tile.strips import Strip, StripFunction


class PlainStripFunction(StripFunction):
    """Integers are summed and finished in separate loops: few vector units multiply to 64 bits."""

    is_pinned = False

    @cached_property
    def record_runs(self) -> list[Records]:
        return by_field(self._fields(), side_by_side=True)

    def _write(
        self,
        builder: ir.Builder,
        strip: Strip,
        reader: Reader,
        rows: Sequence[ir.Buffer],
        output: ir.Buffer,
        finish_sums: FinishSums,
    ) -> None:
        channels, of = self.conv.shape[3], reader.type_of("bias")
        copies = channels // self.conv.source.shape[3]

        def sums_of(channel: ir.Expr) -> list[ir.Var]:
            reader.seek(channel)
            return self._sums(builder, reader, strip, rows, channel // copies, output)

        def results_of(channel: ir.Expr) -> list[ir.Expr]:
            return finish_sums(sums_of(channel))

        if of.is_float or channels < VECTOR_BYTES // 2:
            store_results(builder, self.finish, output, strip.pixels, ir.as_index(channels), results_of)
            return
        sums = builder.array("sums", of, strip.pixels * VECTOR_BYTES)

        def results_from_array(first: ir.Expr, lane: ir.Expr) -> list[ir.Expr]:
            reader.seek(first + lane)
            totals = (sums[pixel * VECTOR_BYTES + lane] for pixel in range(strip.pixels))
            return finish_sums([builder.variable("total", total) for total in totals])

        for first, count in pieces(builder, channels, VECTOR_BYTES, "first"):
            with builder.loop(count, "lane") as lane:
                own = builder.pointer("own", sums, lane)
                for pixel, total in enumerate(sums_of(first + lane)):
                    builder.store(own, pixel * VECTOR_BYTES, total)
            to, results = builder.pointer("results", output, first), partial(results_from_array, first)
            store_results(builder, self.finish, to, strip.pixels, ir.as_index(count), results)
