"""How the records of a depthwise convolution hold its filters, and how a strip reads them."""

from __future__ import annotations

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.instructions.words import low_nibble, pack_halves, widen_nibbles
from graven_compiler.kernels.problem.contraction import Contraction
from graven_compiler.kernels.scalar_tile.records import Reader
from graven_compiler.kernels.scalar_tile.tiles import bytes_of_nibbles
from graven_graph import Array
from graven_runtime import DataType


class StripWeights:
    """The first `paired_rows` of a window are multiplied two at a time. Their pairs are stored as words."""

    def __init__(self, filters: Array, of: DataType, paired_rows: int) -> None:
        """`filters` are by channel, row and column."""
        self.dtype = of
        self.paired_rows, (channels, _, columns) = paired_rows, filters.shape
        two_rows = filters[:, :paired_rows].reshape(channels, -1, 2, columns)
        self._pairs, self._singles = two_rows.swapaxes(2, 3), filters[:, paired_rows:].reshape(channels, -1)

    def fields(self) -> dict[str, Array]:
        return {"pairs": np.ascontiguousarray(self._pairs, "<i2").view("<i4"), "weights": self._singles}

    def pair(self, reader: Reader, index: int) -> ir.Expr:
        return reader.read("pairs", index)

    def single(self, reader: Reader, index: int) -> ir.Expr:
        return reader.read("weights", index)


class NibbleStripWeights(StripWeights):
    """A byte holds a pair, or two single weights. A channel's offset is added to each as it is read."""

    def __init__(self, filters: Array, paired_rows: int, offsets: Array) -> None:
        super().__init__(filters, ir.INT8, paired_rows)
        self._offsets = offsets.astype(np.int8) if offsets.any() else None

    def fields(self) -> dict[str, Array]:
        singles = np.pad(self._singles, [(0, 0), (0, self._singles.shape[1] % 2)])
        fields = {
            "pairs": bytes_of_nibbles(self._pairs[..., 0], self._pairs[..., 1]).view(np.int8),
            "weights": bytes_of_nibbles(singles[:, 0::2], singles[:, 1::2]).view(np.int8),
        }
        return fields if self._offsets is None else fields | {"offset": self._offsets}

    def pair(self, reader: Reader, index: int) -> ir.Expr:
        byte = reader.read("pairs", index)
        if self._offsets is None:
            return widen_nibbles(byte)
        offset = reader.read("offset")
        return pack_halves(low_nibble(byte) + offset, (byte >> 4) + offset)

    def single(self, reader: Reader, index: int) -> ir.Expr:
        byte = reader.read("weights", index // 2)
        nibble = byte >> 4 if index % 2 else low_nibble(byte)
        return nibble if self._offsets is None else nibble + reader.read("offset")


def choose_strip_weights(contraction: Contraction, rows: int, paired_rows: int) -> StripWeights:
    shape = (contraction.conv.shape[3], rows, -1)
    if contraction.nibbles_and_offsets is None:
        return StripWeights(contraction.weights.words.reshape(shape), contraction.weights.dtype, paired_rows)
    nibbles, offsets = contraction.nibbles_and_offsets
    return NibbleStripWeights(nibbles.reshape(shape), paired_rows, offsets)
