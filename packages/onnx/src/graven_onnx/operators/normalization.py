"""Normalisation."""

from collections.abc import Iterable
from typing import Literal

import graven_ir as ir
from graven_graph import Sweep, Value, ops, require
from graven_graph.frontend import require_supported
from graven_onnx.items import Ints
from graven_onnx.operators.precision import in_float32, widen
from graven_onnx.operators.windows import per_channel
from graven_onnx.registry import operator
from graven_runtime import DataType


def _standardized(x: Value, axes: Iterable[int], epsilon: float) -> tuple[Value, Value, Value]:
    """With its mean and inverse standard deviation."""
    mean = ops.mean(x, axes)
    deviation = x - mean
    inverse = ops.inverse_rms(deviation, axes, epsilon)
    return deviation * inverse, mean, inverse


def _per_channel(x: Value, *vectors: Value) -> list[Value]:
    channels = x.shape[1:2] or (1,)
    require(
        all(each.shape == channels for each in vectors), f"its parameters do not fit the channels of {x.type}"
    )
    return [per_channel(ops.cast(each, x.dtype), x.rank) for each in vectors]


@operator("BatchNormalization", since=7)
def batch_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    var: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: bool = True,
    training_mode: bool = False,
) -> tuple[Value, ...]:
    wide = widen(x)
    parameters = [ops.cast(each, wide.dtype) for each in (scale, bias, mean, var)]
    gain, offset, center, spread = _per_channel(wide, *parameters) if spatial else parameters
    if not training_mode:
        y = _scaled(wide - center, gain, ops.apply("sqrt", spread + epsilon))
        return (ops.cast(y + offset, x.dtype),)
    axes = [axis for axis in range(x.rank) if axis != 1]
    y, center, _ = _standardized(wide, axes, epsilon)
    spread = ops.mean((wide - center) * (wide - center), axes)
    running = (
        ops.cast(old * momentum + ops.reshape(new, old.shape) * (1 - momentum), mean.dtype)
        for old, new in zip(parameters[2:], (center, spread), strict=True)
    )
    return ops.cast(y * gain + offset, x.dtype), *running


def _scaled(x: Value, gain: Value, divisor: Value) -> Value:
    """`x / divisor * gain`, as one product if the type can hold that factor."""
    factor = gain / divisor
    return x / divisor * gain if factor.is_constant and ops.leaves_range(factor, gain) else x * factor


@operator("MeanVarianceNormalization", since=9)
@in_float32
def mean_variance_normalization(x: Value, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9) -> Value:
    listed = ops.axes_of(axes or None, x.rank)
    deviation = x - ops.mean(x, listed)
    return deviation / (1 / ops.inverse_rms(deviation, listed, 0) + epsilon)


@operator("InstanceNormalization")
@in_float32
def instance_normalization(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    scale, bias = _per_channel(x, scale, bias)
    return _standardized(x, range(2, x.rank), epsilon)[0] * scale + bias


@operator("GroupNormalization")
@in_float32
def group_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    *,
    epsilon: float = 1e-5,
    num_groups: int,
    stash_type: DataType = ir.FLOAT32,
) -> Value:
    require(
        x.rank >= 2 and num_groups > 0 and x.shape[1] % num_groups == 0,
        f"{x.type} has no {num_groups} groups",
    )
    groups = _stashed(ops.reshape(x, (x.shape[0], num_groups, -1)), stash_type)
    y = ops.reshape(ops.cast(_standardized(groups, [2], epsilon)[0], x.dtype), x.shape)
    # Before opset 21 the parameters were given per group.
    repeats = x.shape[1] // max(scale.size, 1)
    scale, bias = _per_channel(
        x, *(ops.reshape(ops.tile(v[:, None], [1, repeats]), [-1]) for v in (scale, bias))
    )
    return y * scale + bias


def _stashed(x: Value, stash_type: DataType) -> Value:
    """In at least the precision that the node asks for."""
    require_supported(not ir.is_integral(stash_type), f"its stash_type cannot be {stash_type}")
    return ops.cast(x, stash_type) if stash_type.bits > widen(x).dtype.bits else widen(x)


@operator("LayerNormalization")
def layer_normalization(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: DataType = ir.FLOAT32,
) -> tuple[Value, ...]:
    y, *statistics = _standardized(_stashed(x, stash_type), range(ops.axis_of(axis, x.rank), x.rank), epsilon)
    y = y * ops.cast(scale, y.dtype)
    y = y if bias is None else y + ops.cast(bias, y.dtype)
    return ops.cast(y, x.dtype), *(ops.cast(each, stash_type) for each in statistics)


@operator("RMSNormalization")
def rms_normalization(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: DataType = ir.FLOAT32
) -> Value:
    wide = _stashed(x, stash_type)
    inverse = ops.inverse_rms(wide, range(ops.axis_of(axis, x.rank), x.rank), epsilon)
    return ops.cast(wide * inverse * ops.cast(scale, wide.dtype), scale.dtype)


@operator("LpNormalization")
@in_float32
def lp_normalization(x: Value, *, axis: int = -1, p: Literal[1, 2] = 2) -> Value:
    return ops.normalized(x, axis, p)


@operator("LRN")
@in_float32
def local_response_normalization(
    x: Value, *, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0, size: int
) -> Value:
    squares = ops.move_axis(x * x, 1, -1)
    neighbours = Sweep(size, before=(size - 1) // 2, after=size // 2)
    sums = ops.window("add", ops.reshape(squares, (-1, x.shape[1], 1)), [neighbours])
    return x * ops.apply(
        "pow", bias + alpha / size * ops.move_axis(ops.reshape(sums, squares.shape), -1, 1), -beta
    )
