"""Maps that stand alone, such as the addition of two stored tensors or the quantisation of an input."""

from __future__ import annotations

import math

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.micro.machines import is_microcontroller
from graven_compiler.kernels.micro.rescaling import with_cheaper_rescaling
from graven_compiler.kernels.regions import Region, regions
from graven_compiler.kernels.selection import kernel
from graven_compiler.options import Goal, Optimize
from graven_graph import Concat, Layer, Map, Pad, Rounding, View
from graven_node import post_order

_ROUNDINGS = {"rint", "round", *(rounding.value for rounding in Rounding)}
_FEWEST_UNROLLED = {1: 0, 2: 4096, 4: 20000}
"""By the elements of one pass, how many a layer needs to be worth their flash."""
_LONGEST_UNROLLED = 32
_FEWEST_GATED_PIXELS = 12


def _is_improved(layer: Layer, goal: Goal) -> bool:
    if not (is_microcontroller(goal) and isinstance(layer.anchor, Map | View | Concat | Pad)):
        return False
    operations = {value.op for value in layer.inner if isinstance(value, Map)}
    narrows = layer.root.dtype.bits == 8 and {"shr", "min", "max"} <= operations
    return narrows or bool(operations & _ROUNDINGS) or _moves_bytes(layer, goal)


def _moves_bytes(layer: Layer, goal: Goal) -> bool:
    is_fast = goal.features.unaligned_access and goal.optimize is not Optimize.SIZE
    is_move = isinstance(layer.anchor, View | Concat | Pad) and layer.root.dtype in (ir.INT8, ir.UINT8)
    return is_fast and is_move


@kernel("micro.elementwise", _is_improved)
def elementwise(job: Job) -> None:
    for region in regions(job):
        if _moves_bytes(job.layer, job.goal) and _is_copy_of_words(region):
            _copy_words(job, region)
            continue
        order = -1 if _is_gated_by_channel(region) else 1
        *outer, length = region.extents[::order] or [1]
        step = unrolling(job, length)
        with job.builder.loops(outer) as counters, job.builder.loop(length, "k", step=step) as first:
            for offset in range(step):
                position, value = region.assignment(
                    [*counters, first + offset][: len(region.extents)][::order]
                )
                job.builder.store(job.output.buffer, position, with_cheaper_rescaling(job.features, value))


def _is_gated_by_channel(region: Region) -> bool:
    """Whether each channel has a number of its own, as in squeeze-excite, that is worth a register."""
    if len(region.extents) != 2 or region.extents[0] < _FEWEST_GATED_PIXELS:
        return False
    pixel, channel = (ir.Var(ir.INT32, "i", (0, extent - 1)) for extent in region.extents)
    _, value = region.assignment([pixel, channel])
    loads = [part for part in post_order([value], ir.operands) if isinstance(part, ir.Load)]
    parts = [{id(part) for part in post_order([load.index], ir.operands)} for load in loads]
    return any(id(channel) in each and id(pixel) not in each for each in parts)


def unrolling(job: Job, length: int) -> int:
    """How many elements one pass of a layer's innermost loop should compute. Long bodies gain little."""
    layer = job.layer
    if job.goal.optimize is Optimize.SIZE or len(layer.inner) > _LONGEST_UNROLLED:
        return 1
    return math.gcd(
        length, max(step for step, fewest in _FEWEST_UNROLLED.items() if layer.root.size >= fewest)
    )


def _is_copy_of_words(region: Region) -> bool:
    """Whether its innermost loop copies a whole number of words from one run of bytes to another."""
    if not region.extents or region.extents[-1] % 4:
        return False
    counters = [ir.Var(ir.INT32, "i", (0, extent - 1)) for extent in region.extents]
    position, value = region.assignment(counters)
    if not (isinstance(value, ir.Load) and value.buffer.dtype.bits == 8):
        return False
    starts = [ir.Linear.of((index, 1), (counters[-1], -1)).build() for index in (position, value.index)]
    return not any(part is counters[-1] for part in post_order(starts, ir.operands))


def _copy_words(job: Job, region: Region) -> None:
    builder, (*outer, length) = job.builder, region.extents
    step = math.gcd(length, 16)
    with builder.loops(outer) as counters:
        position, first = region.assignment([*counters, ir.as_index(0)])
        assert isinstance(first, ir.Load)
        source = builder.pointer("from", first.buffer, first.index)
        target = builder.pointer("to", job.output.buffer, position)
        with builder.loop(length, "k", step=step) as k:
            for offset in range(0, step, 4):
                builder.store_as(target, k + offset, source.load(k + offset, ir.INT32))
