"""Operators whose results have lengths that depend on the data, and how other operators take such tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from graven_graph import Value, bounded, identity_of, ops, require
from graven_graph.bounded import PADDING_MATTERS, Extent, padded_of
from graven_graph.frontend import NotKnownError, require_supported
from graven_tflite.registry import NUMBERS, OPERATORS, bounded_rule, operator
from graven_tflite.requantization import on_scale_of
from graven_tflite.tensors import Tensor
from graven_tflite.translation import Call

_ELEMENTWISE = """
    ABS ADD ADD_N ATAN2 BITWISE_XOR CAST CEIL COS DEQUANTIZE DIV ELU EQUAL EXP FLOOR FLOOR_DIV FLOOR_MOD GELU
    GREATER GREATER_EQUAL HARD_SWISH LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR
    LOGISTIC MAXIMUM MINIMUM MUL NEG NOT_EQUAL POW PRELU QUANTIZE RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1
    RIGHT_SHIFT ROUND RSQRT SELECT_V2 SIGN SIN SQRT SQUARE SQUARED_DIFFERENCE SUB TANH ZEROS_LIKE
"""
_COMBINERS = {
    **dict.fromkeys(("REDUCE_MAX", "REDUCE_ANY", "ARG_MAX"), "max"),
    **dict.fromkeys(("REDUCE_MIN", "REDUCE_ALL", "ARG_MIN"), "min"),
    "REDUCE_PROD": "mul",
    "SUM": "add",
    "MEAN": None,
}
"""For each reduction, the operation whose neutral number it passes over."""


def _on_padded(call: Call, inputs: Sequence[Tensor], *values: Value) -> Value:
    """The operator itself, with these values in place of its first inputs."""
    padded = [replace(x, value=value, extents=None) for x, value in zip(inputs, values, strict=False)]
    results = OPERATORS.built_in(call.operator).on_fixed_shapes(call, [*padded, *inputs[len(padded) :]])
    return padded_of(results[0])


def _extents(vector: Tensor) -> list[Extent]:
    extents = list(vector.integers) if vector.value.is_constant else bounded.extents_in(vector.value)
    if extents is None or vector.extents:
        raise NotKnownError(f"tensor {vector.name!r}", vector.value)
    return list(extents)


def _rescaled(call: Call, x: Tensor) -> bounded.Tensor:
    return bounded.with_lengths_of(x.whole, on_scale_of(call.output, x))


@operator("WHERE")
@bounded_rule("WHERE")
def where(_: Call, x: Tensor) -> bounded.Tensor:
    return bounded.nonzero(x.whole, axis=1)


@operator("UNIQUE", types=NUMBERS)
@bounded_rule("UNIQUE", types=NUMBERS)
def unique(call: Call, x: Tensor) -> list[bounded.Tensor]:
    require(x.rank == 1 and len(call.outputs) == 2, "it takes a vector, and has two outputs")
    values, _, inverse, _ = bounded.unique(_rescaled(call, x), in_order_of_value=False)
    return [values, bounded.with_lengths_of(inverse, ops.cast(padded_of(inverse), call.outputs[1].dtype))]


@bounded_rule(*_ELEMENTWISE.split())
def elementwise(call: Call, *inputs: Tensor) -> bounded.Tensor:
    return bounded.elementwise(lambda *values: _on_padded(call, inputs, *values), *(x.whole for x in inputs))


@bounded_rule("L2_NORMALIZATION", "LOG_SOFTMAX", "SOFTMAX")
def along_the_last_axis(call: Call, x: Tensor) -> bounded.Tensor:
    bounded.require_fixed(x.whole, [-1])
    return bounded.with_lengths_of(x.whole, _on_padded(call, [x], x.value))


@bounded_rule(*_COMBINERS)
def reduce(call: Call, x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> bounded.Tensor:
    combiner = _COMBINERS[call.operator]
    neutral = (
        None if combiner is None else x.zero_point if combiner == "add" else identity_of(combiner, x.dtype)
    )
    return bounded.reduced(
        lambda padded: _on_padded(call, [x, axes], padded), x.whole, axes.integers, keep_dims, neutral
    )


@bounded_rule("SHAPE")
def shape_of(call: Call, x: Tensor) -> Value:
    return bounded.as_vector(bounded.extents_of(x.whole), call.output.dtype)


@bounded_rule("RESHAPE", keeps_scale=True)
def reshape(
    _: Call, x: Tensor, shape: Tensor | None = None, *, new_shape: tuple[int, ...] = ()
) -> bounded.Tensor:
    return bounded.reshape(x.whole, _extents(shape) if shape and shape.rank == 1 else new_shape)


@bounded_rule("SQUEEZE", keeps_scale=True)
def squeeze(_: Call, x: Tensor, *, squeeze_dims: tuple[int, ...] = ()) -> bounded.Tensor:
    return bounded.squeeze(x.whole, squeeze_dims or None)


@bounded_rule("EXPAND_DIMS", keeps_scale=True)
def expand_dims(_: Call, x: Tensor, axis: Tensor) -> bounded.Tensor:
    return bounded.expand_dims(x.whole, [axis.integer])


@bounded_rule("TRANSPOSE", keeps_scale=True)
def transpose(_: Call, x: Tensor, order: Tensor) -> bounded.Tensor:
    return bounded.transpose(x.whole, order.integers)


@bounded_rule("FILL", keeps_scale=True)
def fill(_: Call, shape: Tensor, x: Tensor) -> bounded.Tensor:
    return bounded.full(_extents(shape), ops.reshape(x.value, ()))


@bounded_rule("BROADCAST_TO", keeps_scale=True)
def broadcast_to(_: Call, x: Tensor, shape: Tensor) -> bounded.Tensor:
    return bounded.broadcast_with(x.whole, _extents(shape))


@bounded_rule("RANGE", types=("int32", "int64"))
def arange(_: Call, start: Tensor, limit: Tensor, delta: Tensor) -> bounded.Tensor:
    require(start.value.size == limit.value.size == 1, "it takes three numbers")
    return bounded.arange(_extents(start)[0], _extents(limit)[0], delta.integer, start.dtype)


@bounded_rule("SLICE", keeps_scale=True)
def slice_(_: Call, x: Tensor, begin: Tensor, size: Tensor) -> bounded.Tensor:
    require(begin.shape == size.shape == (x.rank,), f"{x.value.type} needs a start and a size for each axis")
    result = x.whole
    for axis, (start, count) in enumerate(zip(_extents(begin), _extents(size), strict=True)):
        result = bounded.slice_axis(result, axis, start, None if count == -1 else start + count)
    return result


@bounded_rule("STRIDED_SLICE", keeps_scale=True)
def strided_slice(call: Call, x: Tensor, begin: Tensor, end: Tensor, strides: Tensor) -> bounded.Tensor:
    require(begin.shape == end.shape == strides.shape, "its starts, ends and strides differ in number")
    require_supported(not call.options.get("offset"), "its option `offset` needs fixed lengths")
    entries = list(zip(_extents(begin), _extents(end), strides.integers, strict=True))

    def is_set(mask: str, bit: int) -> bool:
        return bool(call.options.get(f"{mask}_mask", 0) >> bit & 1)

    result, axis = x.whole, 0
    for bit, (start, stop, step) in enumerate(entries):
        first, last = None if is_set("begin", bit) else start, None if is_set("end", bit) else stop
        if is_set("ellipsis", bit):
            axis = result.rank - sum(not is_set("new_axis", later) for later in range(bit + 1, len(entries)))
        elif is_set("new_axis", bit):
            result, axis = bounded.expand_dims(result, [axis]), axis + 1
        elif is_set("shrink_axis", bit):
            result = bounded.take(result, bounded.value_of(first or 0), axis, counts_back=True)
        else:
            result, axis = bounded.slice_axis(result, axis, first, last, step), axis + 1
    return result


@bounded_rule("CONCATENATION")
def concatenation(call: Call, *parts: Tensor, axis: int = 0) -> bounded.Tensor:
    require(parts, "there is nothing to concatenate")
    return bounded.concat([_rescaled(call, part) for part in parts], axis)


@bounded_rule("PACK")
def pack(call: Call, *parts: Tensor, axis: int = 0) -> bounded.Tensor:
    return bounded.concat([bounded.expand_dims(_rescaled(call, part), [axis]) for part in parts], axis)


@bounded_rule("UNPACK", keeps_scale=True)
def unpack(call: Call, x: Tensor, *, axis: int = 0) -> list[bounded.Tensor]:
    return [bounded.squeeze(part, [axis]) for part in bounded.split(x.whole, [1] * len(call.outputs), axis)]


@bounded_rule("SPLIT", keeps_scale=True)
def split(call: Call, axis: Tensor, x: Tensor) -> list[bounded.Tensor]:
    extent = bounded.extents_of(x.whole)[ops.axis_of(axis.integer, x.rank)]
    return bounded.split(x.whole, [extent // len(call.outputs) for _ in call.outputs], axis.integer)


@bounded_rule("PAD", "PADV2")
def pad(call: Call, x: Tensor, paddings: Tensor, fill: Tensor | None = None) -> bounded.Tensor:
    amounts, border = _extents(paddings), on_scale_of(call.output, fill) if fill else call.output.zero_point
    return bounded.pad(_rescaled(call, x), amounts[::2], amounts[1::2], border)


@bounded_rule("GATHER", keeps_scale=True)
def gather(_: Call, x: Tensor, indices: Tensor, *, axis: int = 0, batch_dims: int = 0) -> bounded.Tensor:
    require_supported(not batch_dims, PADDING_MATTERS)
    return bounded.take(x.whole, indices.whole, axis)


@bounded_rule("GATHER_ND", keeps_scale=True)
def gather_nd(_: Call, x: Tensor, indices: Tensor) -> bounded.Tensor:
    return bounded.take(*bounded.addressed_rows(x.whole, indices.whole))


@bounded_rule("TOPK_V2")
def top_k(call: Call, x: Tensor, k: Tensor) -> list[bounded.Tensor]:
    require(k.value.size == 1 and len(call.outputs) == 2, "it takes one count, and has two outputs")
    order = bounded.argsort(x.whole, -1, _extents(k)[0], descending=True)
    values = bounded.take(*bounded.addressed_rows(_rescaled(call, x), bounded.element_tuples(order, -1)))
    return [values, bounded.with_lengths_of(order, ops.cast(padded_of(order), call.outputs[1].dtype))]
