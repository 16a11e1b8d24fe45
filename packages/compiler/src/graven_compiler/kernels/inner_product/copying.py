"""Loops that fill and copy bytes at any alignment, without the overhead of the C library."""

from __future__ import annotations

import graven_ir as ir
from graven_compiler.kernels.inner_product.assembly import VECTOR_BYTES, repeated, steps_through, transfer
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.loops import ceil_div, round_up
from graven_compiler.kernels.plan import Scratch
from graven_graph import Conv
from graven_runtime import DataType

_MOVES = {
    1: ("ldrb", "strb", "r12"),
    2: ("ldrh", "strh", "r12"),
    4: ("ldr", "str", "r12"),
    8: ("vldrb.u16", "vstrb.16", "q0"),
    16: ("vldrb.u8", "vstrb.8", "q0"),
}
_LONGEST_UNROLLED = 8 * VECTOR_BYTES
_FILL_BYTES = 4 * VECTOR_BYTES


def fillable_scratch(name: str, size: int) -> Scratch:
    """Bytes with room for the whole turns in which `fill` writes."""
    return Scratch(name, ir.INT8, round_up(size, _FILL_BYTES), VECTOR_BYTES)


def padding_of(job: Job) -> ir.Expr | int:
    """What a sliding window's buffers are filled with. A pool adds zeros."""
    anchor = job.layer.anchor
    if not isinstance(anchor, Conv):
        return 0
    return job.fill(ir.INT32) if anchor.has_learned_fill else anchor.fill


def fill(builder: ir.Builder, buffer: ir.Buffer, size: int, value: ir.Expr | float, of: DataType) -> None:
    """Fills `size` bytes with elements of that type. Floats can only be zero."""
    if isinstance(value, ir.Expr) or (of.bytes > 1 and value):
        word = value.cast(ir.INT32) if isinstance(value, ir.Expr) else ir.as_index(int(value))
        start, operand = f"vdup.{of.bits} q0, %[value]", {"value": ("r", word)}
    else:
        start, operand = f"vmov.i8 q0, #{int(value) & 255}", {}
    stores = transfer("vstrb.8", "q0", "%[to]", VECTOR_BYTES) * (_FILL_BYTES // VECTOR_BYTES)
    builder.assembly(
        [start, *repeated("%[count]", stores)],
        {"to": ("+r", builder.pointer("to", buffer))},
        {"count": ("r", ir.as_index(ceil_div(size, _FILL_BYTES))), **operand},
        ["q0", "lr", "memory"],
    )


def copy_cells(
    builder: ir.Builder,
    to: ir.Buffer,
    source: ir.Buffer,
    count: ir.Expr | int,
    size: int,
    steps: tuple[int, int],
) -> None:
    """Copies one or more cells of `size` bytes. Both pointers move, by their step for each cell."""
    if size > _LONGEST_UNROLLED:
        with builder.loop(count, "cell"):
            vectors = (size - 1) // VECTOR_BYTES
            rest = size - vectors * VECTOR_BYTES
            copy_cells(builder, to, source, vectors, VECTOR_BYTES, (VECTOR_BYTES, VECTOR_BYTES))
            copy_cells(builder, to, source, 1, rest, (steps[0] - size + rest, steps[1] - size + rest))
        return
    pieces, body = _pieces(size), []
    ahead, behind = (steps_through(list(pieces), step) for step in steps)
    for width, to_step, source_step in zip(pieces.values(), ahead, behind, strict=True):
        load, store, register = _MOVES[width]
        body += transfer(load, register, "%[source]", source_step) + transfer(
            store, register, "%[to]", to_step
        )
    builder.assembly(
        repeated("%[count]", body),
        {"to": ("+l", to), "source": ("+l", source)},
        {"count": ("r", ir.as_index(count))},
        ["q0", "r12", "lr", "memory"],
    )


def _pieces(size: int) -> dict[int, int]:
    """The width of each move by its offset. The last may overlap the one before."""
    widest = max(width for width in _MOVES if width <= size)
    pieces = dict.fromkeys(range(0, size - widest + 1, widest), widest)
    if size % widest:
        last = min(width for width in _MOVES if width >= size % widest)
        pieces[size - last] = last
    return pieces
