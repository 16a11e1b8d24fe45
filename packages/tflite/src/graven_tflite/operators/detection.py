"""The last step of detectors. Results have fixed shapes, with zeros past a count of their own."""

from __future__ import annotations

import math
from dataclasses import MISSING, dataclass, fields

import graven_ir as ir
from graven_graph import SuppressionRules, Value, bounded, number_of, ops, require
from graven_tflite.registry import FLOAT, REAL, bounded_rule, operator
from graven_tflite.tensors import Tensor
from graven_tflite.translation import Call

_OF_NMS = SuppressionRules(suppresses_equal_overlap=True, is_stable=False)
_OF_POST_PROCESS = SuppressionRules(admits_equal_score=True)


@operator("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", types=FLOAT)
@bounded_rule("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", types=FLOAT)
def non_max_suppression(
    _: Call,
    boxes: Tensor,
    scores: Tensor,
    most: Tensor,
    iou_threshold: Tensor,
    score_threshold: Tensor,
    sigma: Tensor | None = None,
) -> list[Value]:
    require(boxes.rank == 2 and scores.rank == 1, "it takes a list of boxes and a list of scores")
    decay = None
    if sigma is not None and number_of(sigma.value) != 0:
        decay = ops.where(sigma.value > 0, -0.5 / sigma.value, 0)
    kept = bounded.suppress(
        bounded.expand_dims(boxes.whole, [0]),
        bounded.expand_dims(scores.whole, [0, 1]),
        most.value,
        score_threshold.value,
        iou_threshold.value,
        _OF_NMS,
        decay=decay,
        rows=most.integer,
    )
    return [kept.positions, *([] if sigma is None else [kept.scores]), bounded.value_of(kept.count)]


@dataclass(frozen=True)
class _Options:
    max_detections: int
    max_classes_per_detection: int
    num_classes: int
    nms_score_threshold: float
    nms_iou_threshold: float
    y_scale: float
    x_scale: float
    h_scale: float
    w_scale: float
    detections_per_class: int = 100
    use_regular_nms: int = False

    @property
    def rows(self) -> int:
        return self.max_detections * self.max_classes_per_detection


@operator("TFLite_Detection_PostProcess", types=REAL)
def detection_post_process(
    call: Call, encodings: Tensor, predictions: Tensor, anchors: Tensor
) -> list[Value]:
    """Gives the boxes, their classes, their scores and the number of detections, all as floats."""
    options, count = _options_of(call), anchors.shape[0] if anchors.rank else 0
    fits = anchors.shape == (count, 4) and encodings.shape[:-1] == predictions.shape[:-1] == (1, count)
    require(
        fits and count and encodings.shape[2] >= 4, "it takes a box and scores for each anchor of one image"
    )
    background = predictions.shape[2] - options.num_classes
    require(
        options.num_classes and background in (0, 1), f"its scores are not for {options.num_classes} classes"
    )
    require(options.rows, "it has room for no detection")
    boxes, scores = (
        _decoded(encodings.real[:, :, :4], anchors.real, options),
        predictions.real[:, :, background:],
    )
    select = _by_each_class if options.use_regular_nms else _by_best_class
    anchor, label, score, is_real, detections = select(boxes, scores, options)
    corners = ops.where(is_real[:, None], ops.take(boxes[0], anchor), 0)
    columns = [corners, ops.where(is_real, ops.cast(label, ir.FLOAT32), 0), ops.where(is_real, score, 0)]
    whole = [ops.pad(x, [0] * x.rank, [options.rows - x.shape[0], 0][: x.rank])[None] for x in columns]
    return [*whole, ops.cast(detections, ir.FLOAT32)[None]]


def _options_of(call: Call) -> _Options:
    given = {}
    for each in fields(_Options):
        number = call.options.get(each.name, each.default)
        require(number is not MISSING, f"its option {each.name!r} is missing")
        require(each.type == "float" or 0 <= number < 2**31, f"its option {each.name!r} is {number}")
        given[each.name] = number if each.type == "float" else int(number)
    return _Options(**given)


def _decoded(encodings: Value, anchors: Value, options: _Options) -> Value:
    """Corners, from shifts and logarithms of sizes. Only what the readers ask for is computed."""
    shifts = encodings[..., :2] / ops.table("scales", [options.y_scale, options.x_scale], ir.FLOAT32)
    growth = encodings[..., 2:] / ops.table("scales", [options.h_scale, options.w_scale], ir.FLOAT32)
    center, half = shifts * anchors[:, 2:] + anchors[:, :2], 0.5 * ops.apply("exp", growth) * anchors[:, 2:]
    return ops.concat([center - half, center + half], -1)


def _kept(boxes: Value, scores: Value, options: _Options, limit: int, rows: int) -> bounded.Kept:
    least_score, most_overlap = (
        ops.constant(each, ir.FLOAT32) for each in (options.nms_score_threshold, options.nms_iou_threshold)
    )
    most = ops.constant(limit, ir.INT32)
    return bounded.suppress(boxes, scores, most, least_score, most_overlap, _OF_POST_PROCESS, rows=rows)


def _by_best_class(boxes: Value, scores: Value, options: _Options) -> tuple[Value, ...]:
    """The fast form: one suppression, by each anchor's best score. A detection has a row for each class."""
    most, places = options.max_detections, options.max_classes_per_detection
    kept = _kept(boxes, ops.reshape(ops.reduce("max", scores, 2), (1, 1, -1)), options, most, most)
    own = ops.take(scores[0], kept.positions)
    ranked = min(places, options.num_classes)
    order = ops.arg_reduce("max", own, 1) if ranked == 1 else ops.argsort(own, descending=True, count=ranked)
    label = ops.pad(order, [0, 0], [0, places - ranked])
    flat = ops.arange(most)[:, None] * options.num_classes + label
    score = ops.take(ops.reshape(own, [own.size]), flat, checked=False)
    is_real = (bounded.ramp(0 - kept.count, most) < 0)[:, None] & (ops.arange(places) < ranked)
    anchor = ops.broadcast_to(kept.positions[:, None], label.shape)
    return *(ops.reshape(x, [x.size]) for x in (anchor, label, score, is_real)), bounded.value_of(kept.count)


def _by_each_class(boxes: Value, scores: Value, options: _Options) -> tuple[Value, ...]:
    """The regular form: a suppression for each class, and then the best of all that they keep."""
    most, anchors = options.max_detections, boxes.shape[1]
    limit = min(options.detections_per_class, most, anchors)
    rows = max(limit * options.num_classes, most)
    kept = _kept(boxes, ops.transpose(scores, (0, 2, 1)), options, limit, rows)
    keys = ops.where(bounded.ramp(0 - kept.count, rows) < 0, kept.scores, -math.inf)
    order, count = ops.argsort(keys, descending=True, count=most), bounded.combined("min", kept.count, most)
    position, score = (ops.take(each, order, checked=False) for each in (kept.positions, keys))
    is_real = bounded.ramp(0 - count, most) < 0
    return position % anchors, position // anchors, score, is_real, bounded.value_of(count)
