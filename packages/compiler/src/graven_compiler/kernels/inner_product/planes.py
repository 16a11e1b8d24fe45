"""The inner loops of an int8 depthwise convolution, on four channels at a time.

Helium cannot multiply two vectors and add the products lane by lane. So each channel is transposed into a
plane of its own: an im2col buffer in which a column of up to four rows is one word, and a 3x3 window one
dot product. The words reach the four planes by a scatter store, which takes more cycles than a plain one.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.inner_product.assembly import (
    LANES,
    VECTOR_BYTES,
    Instruction,
    Unit,
    advance,
    dot,
    interleaved,
    repeated,
    steps_through,
    store_pair,
    transfer,
)
from graven_compiler.kernels.inner_product.im2col import Im2col
from graven_compiler.kernels.loops import even_share, round_up
from graven_compiler.kernels.problem.geometry import Geometry
from graven_graph import Array
from graven_runtime import DataType

WORD_BYTES = 4
_TOTALS = ("r4", "r6", "r8", "r10")
"""Mostly high registers: the loads and stores that widen and narrow need the low ones."""
_WINDOWS, _FILTERS = ("q0", "q1"), ("q2", "q3", "q4", "q5")
_STREAMED_FILTERS = 2
_PLANE_BYTES = 168
"""Three planes of this size are the longest step back that a load can take."""
_FEWEST_PIXELS = 12


def column_bytes(rows: int) -> int:
    return round_up(rows, WORD_BYTES)


@dataclass(frozen=True)
class Planes:
    im2col: Im2col
    pixels: int
    """The longest strip that they hold."""
    cell: DataType = ir.INT8

    @staticmethod
    def of(geometry: Geometry) -> Planes:
        im2col = Im2col(geometry.columns, column_bytes(geometry.rows.taps))
        most = im2col.pixels_in(_PLANE_BYTES - im2col.spare_bytes)
        return Planes(im2col, even_share(geometry.width, max(most, _FEWEST_PIXELS)))

    @property
    def pitch(self) -> int:
        """The bytes of one plane. Its last window is read as whole vectors."""
        return self.im2col.bytes_for(self.pixels) + self.im2col.spare_bytes

    @property
    def bytes(self) -> int:
        return LANES * self.pitch

    @property
    def computed_pixels(self) -> int:
        return self.pixels

    def packed(self, filters: Array) -> Array:
        """[groups, channels, rows, columns] as [groups, vectors, channels, bytes]."""
        groups, _, rows, _ = filters.shape
        columns = np.pad(filters, [(0, 0), (0, 0), (0, self.im2col.column_bytes - rows), (0, 0)]).swapaxes(
            2, 3
        )
        windows = np.pad(columns.reshape(groups * LANES, -1), [(0, 0), (0, self.im2col.spare_bytes)])
        return np.ascontiguousarray(windows.reshape(groups, LANES, -1, VECTOR_BYTES).swapaxes(1, 2))

    def transpose(
        self, builder: ir.Builder, to: ir.Expr, rows: Sequence[ir.Buffer], columns: ir.Expr, source_step: int
    ) -> None:
        """Joins up to four rows into one word of each column, from the address `to` in the first plane."""
        step, body = self.im2col.run_steps[0], []
        for row in range(len(rows)):
            body += transfer("vldrb.u32", "q1" if row else "q0", f"%[row{row}]", source_step)
            if row:
                body.append(Instruction(f"vsli.32 q0, q1, #{8 * row}", Unit.ADDER, ("q0",), ("q1",)))
        body.append(Instruction(f"vstrw.32 q0, [q2, #{step}]!", Unit.MEMORY, ("q2",), ("q0",)))
        starts = ir.vector([ir.as_index(lane * self.pitch - step) for lane in range(LANES)])
        builder.assembly(
            ["vadd.i32 q2, %q[starts], %[to]", *repeated("%[columns]", body)],
            {f"row{row}": ("+l", pointer) for row, pointer in enumerate(rows)},
            {"starts": ("w", starts), "to": ("r", to), "columns": ("r", columns)},
            ["q0", "q1", "q2", "lr", "memory"],
        )

    def multiply(
        self,
        builder: ir.Builder,
        sums: ir.Buffer,
        planes: ir.Buffer,
        weights: ir.Buffer,
        pixels: ir.Expr,
        *,
        moves_on: bool,
    ) -> None:
        """Leaves four sums for each pixel. As many vectors of the filters as fit stay in registers.

        If `moves_on`, the pointer to the weights is left at those of the next four channels.
        """
        offsets = range(0, self.im2col.window_bytes, VECTOR_BYTES)
        places = [lane * self.pitch + offset for offset in offsets for lane in range(LANES)]
        window_steps = steps_through(places, self.im2col.window_step)
        resident = _FILTERS[: LANES if len(offsets) == 1 else LANES - _STREAMED_FILTERS]
        streamed = _FILTERS[len(resident) :]
        held_bytes, filter_bytes = len(resident) * VECTOR_BYTES, len(places) * VECTOR_BYTES
        ahead = filter_bytes if moves_on else 0
        filter_steps = steps_through(range(0, filter_bytes, VECTOR_BYTES), held_bytes if streamed else ahead)
        setup: list[Instruction] = []
        body: list[Instruction] = []
        for at in range(len(places)):
            is_resident, window = at < len(resident), _WINDOWS[at % len(_WINDOWS)]
            held = resident[at] if is_resident else streamed[at % len(streamed)]
            (setup if is_resident else body).extend(
                transfer("vldrw.32", held, "%[weights]", filter_steps[at])
            )
            body += transfer("vldrw.32", window, "%[window]", window_steps[at])
            body.append(dot(_TOTALS[at % LANES], window, held, first=at < LANES))
        body += [store_pair(pair, "%[sums]", step=2 * WORD_BYTES) for pair in (_TOTALS[:2], _TOTALS[2:])]
        ending = advance("%[weights]", ahead - held_bytes) if streamed else []
        pointers = {
            "sums": builder.pointer("sums", sums),
            "window": builder.pointer("window", planes),
            "weights": weights,
        }
        builder.assembly(
            [*interleaved(setup), *repeated("%[pixels]", body), *interleaved(ending)],
            {name: ("+r", pointer) for name, pointer in pointers.items()},
            {"pixels": ("r", pixels)},
            [*_TOTALS, *_WINDOWS, *_FILTERS, "lr", "memory"],
        )
