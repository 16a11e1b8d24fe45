"""Operators that select by value. The lengths of their results depend on the data."""

import math

import graven_ir as ir
from graven_graph import SuppressionRules, Value, bounded, ops, require
from graven_graph.bounded import Tensor, extents_of, padded_of
from graven_onnx.registry import operator


@operator("NonZero")
def non_zero(x: Tensor) -> Tensor:
    return bounded.nonzero(x, axis=0)


@operator("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    require(condition.rank == 1, "its condition must be a vector")
    x, axis = (bounded.reshape(x, [-1]), 0) if axis is None else (x, axis)
    # As in onnxruntime, a condition may be longer than the axis.
    extent = extents_of(x)[ops.axis_of(axis, x.rank)]
    return bounded.take(x, bounded.true_positions(bounded.slice_axis(condition, 0, 0, extent)), axis)


@operator("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: bool = True) -> tuple[Tensor, ...]:
    x, axis = (bounded.reshape(x, [-1]), 0) if axis is None else (x, ops.axis_of(axis, x.rank))
    order = [axis, *(other for other in range(x.rank) if other != axis)]
    values, *positions = bounded.unique(bounded.transpose(x, order), in_order_of_value=sorted)
    return bounded.transpose(values, list(map(order.index, range(x.rank)))), *map(as_int64, positions)


def as_int64(x: Tensor) -> Tensor:
    return bounded.with_lengths_of(x, ops.cast(padded_of(x), ir.INT64))


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: bool = False,
) -> Tensor:
    if center_point_box:
        require(extents_of(boxes)[2:] == (4,), "a box must have four numbers")
        center, half = padded_of(boxes)[..., :2], ops.clip(padded_of(boxes)[..., 2:], 0, None) * 0.5
        boxes = bounded.with_lengths_of(boxes, ops.concat([center - half, center + half], -1))
    kept = bounded.suppress(
        boxes,
        scores,
        _or_else(max_output_boxes_per_class, ops.constant(0, ir.INT64)),
        _or_else(score_threshold, ops.constant(-math.inf, ir.FLOAT32)),
        _or_else(iou_threshold, ops.constant(0, ir.FLOAT32)),
        SuppressionRules(admits_equal_score=score_threshold is None),
    )
    return bounded.coordinates(bounded.tensor(kept.positions, [kept.count]), padded_of(scores).shape, axis=1)


def _or_else(given: Value | None, default: Value) -> Value:
    """Exporters also leave an input out by giving it no elements."""
    return default if given is None or not given.size else given
