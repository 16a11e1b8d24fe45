"""Operators that move blocks of pixels into the channels or the batch, and back."""

from __future__ import annotations

import math

from graven_graph import Value, frontend, ops, require
from graven_tflite.registry import operator
from graven_tflite.tensors import Tensor
from graven_tflite.translation import Call


@operator("SPACE_TO_DEPTH", keeps_scale=True)
def space_to_depth(_: Call, x: Tensor, *, block_size: int) -> Value:
    return frontend.space_to_depth(x.value, block_size)


@operator("DEPTH_TO_SPACE", keeps_scale=True)
def depth_to_space(_: Call, x: Tensor, *, block_size: int) -> Value:
    return frontend.depth_to_space(x.value, block_size)


@operator("SPACE_TO_BATCH_ND", keeps_scale=True)
def space_to_batch(_: Call, x: Tensor, block: Tensor, paddings: Tensor) -> Value:
    sizes, before, after = _block_and_margins(x, block, paddings)
    padded, count = ops.pad(x.value, before, after, x.zero), len(sizes)
    grid = [extent // size for extent, size in zip(padded.shape[1:], sizes, strict=False)]
    cut = [extent for pair in zip(grid, sizes, strict=True) for extent in pair]
    rest = x.shape[1 + count :]
    blocks = ops.reshape(padded, (x.shape[0], *cut, math.prod(rest)))
    moved = ops.transpose(blocks, [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), -1])
    return ops.reshape(moved, (x.shape[0] * math.prod(sizes), *grid, *rest))


@operator("BATCH_TO_SPACE_ND", keeps_scale=True)
def batch_to_space(_: Call, x: Tensor, block: Tensor, crops: Tensor) -> Value:
    sizes, before, after = _block_and_margins(x, block, crops)
    count, batch = len(sizes), x.shape[0] // math.prod(sizes)
    grid, rest = x.shape[1 : 1 + count], x.shape[1 + count :]
    blocks = ops.reshape(x.value, (*sizes, batch, *grid, math.prod(rest)))
    order = [axis for inner in range(count) for axis in (count + 1 + inner, inner)]
    merged = [extent * size for extent, size in zip(grid, sizes, strict=True)]
    whole = ops.reshape(ops.transpose(blocks, [count, *order, -1]), (batch, *merged, *rest))
    return ops.pad(whole, [-amount for amount in before], [-amount for amount in after])


def _block_and_margins(x: Tensor, block: Tensor, margins: Tensor) -> tuple[list[int], list[int], list[int]]:
    """The block's sizes, and the margins before and after along every axis of `x`."""
    sizes, amounts = block.integers, margins.integers
    require(len(amounts) == 2 * len(sizes) < 2 * x.rank, f"its block and margins do not fit {x.value.type}")
    require(
        min(sizes, default=1) > 0 and min(amounts, default=0) >= 0, "a block is empty or a margin negative"
    )
    rest = [0] * (x.rank - 1 - len(sizes))
    return sizes, [0, *amounts[::2], *rest], [0, *amounts[1::2], *rest]
