"""A tile's sums: registers, and what they are carried into if they grow too long for those."""

from __future__ import annotations

from collections.abc import Sequence

import graven_ir as ir
from graven_compiler.kernels.long_sums import Blocking, RegisterSums, block_length

TERMS_IN_BLOCK = 256
"""int32 holds 511 products of an int16 and a byte, which leaves room for the steps before a tile's loop."""


class TileSums:
    """`starts`, `registers` and the result of `finish` are by pixel, then by channel."""

    blocks: Blocking

    def __init__(self, builder: ir.Builder, starts: Sequence[Sequence[ir.Expr]], terms: int) -> None:
        self.registers = [[builder.variable("total", start) for start in each] for each in starts]
        length = block_length(starts[0][0].dtype, terms, of_products=True)
        self.blocks = self._compensated = RegisterSums(
            builder, [each for row in self.registers for each in row], length
        )

    def finish(self) -> Sequence[Sequence[ir.Expr]]:
        self._compensated.finish()
        return self.registers


class LongTileSums(TileSums):
    """Each is an int64 in memory, plus an int32 register that holds the latest block of products."""

    def __init__(self, builder: ir.Builder, starts: Sequence[Sequence[ir.Expr]], terms: int) -> None:
        self._builder, self._width = builder, len(starts[0])
        self._carried = builder.array("carried", ir.INT64, len(starts) * self._width)
        for position, start in enumerate(each for row in starts for each in row):
            builder.store(self._carried, position, start)
        super().__init__(builder, [[ir.as_index(0)] * self._width] * len(starts), terms)
        self.blocks = Blocking(builder, TERMS_IN_BLOCK, self._carry)

    def _carry(self) -> None:
        for position, total in enumerate(each for row in self.registers for each in row):
            self._builder.store(self._carried, position, self._carried[position] + total.cast(ir.INT64))
            self._builder.assign(total, 0)

    def finish(self) -> Sequence[Sequence[ir.Expr]]:
        return [
            [
                self._carried[pixel * self._width + channel] + total.cast(ir.INT64)
                for channel, total in enumerate(row)
            ]
            for pixel, row in enumerate(self.registers)
        ]
