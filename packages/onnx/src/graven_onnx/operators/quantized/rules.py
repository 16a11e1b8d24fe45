"""Binds the operators between quantised layers to the algebra of `graven_graph.quantized`."""

from dataclasses import replace
from typing import Any

import numpy as np

from graven_graph import Value, ops, present_number_of, quantized
from graven_graph.quantized import Quantized
from graven_onnx.items import Ints, Item
from graven_onnx.operators import movement
from graven_onnx.operators.pooling import Pool
from graven_onnx.operators.quantized.products import with_channels_first, with_channels_last
from graven_onnx.operators.windows import Kernel
from graven_onnx.registry import built_in, integer_rule

_SELECTING = (
    *("DepthToSpace", "Expand", "Flatten", "Reshape", "SpaceToDepth", "Squeeze", "Tile", "Unsqueeze"),
    *("Gather", "GatherElements", "GatherND", "Resize", "Slice", "Split", "Upsample"),
    *("GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMin"),
)


def _register_selecting(name: str) -> None:
    """Each element of the result is one of the first input's, so the operator can work on the integers."""

    @integer_rule(name)
    def select(x: Quantized, *others: Item, **attributes: Any) -> tuple[Item, ...] | None:
        if not x.is_uniform or not x.stored.size or _interpolates(attributes):
            return None
        result = built_in(name)([x.stored, *others], attributes)
        results = result if isinstance(result, tuple) else (result,)
        return tuple(replace(x, stored=each) if each.dtype == x.stored.dtype else each for each in results)


def _interpolates(attributes: dict[str, Any]) -> bool:
    crops = attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    return crops or attributes.get("mode") in ("linear", "cubic")


for _name in _SELECTING:
    _register_selecting(_name)


@integer_rule("Transpose")
def transpose(x: Quantized, *, perm: Ints | None = None) -> Quantized:
    return quantized.transpose(x, perm or None)


@integer_rule("Pad")
def pad(
    x: Quantized, pads: Ints, value: Value | float = 0, axes: Ints | None = None, **attributes: Any
) -> Quantized | None:
    if not x.is_activation or (present_number_of(value) if isinstance(value, Value) else value) != 0:
        return None
    zero = ops.learned(int(x.zero_point), x.stored.dtype)
    return replace(x, stored=movement.pad(x.stored, pads, zero, axes, **attributes))


@integer_rule("Concat")
def concat(*parts: Quantized, axis: int) -> Quantized | None:
    return quantized.concat(parts, axis)


@integer_rule("Clip")
def clip(x: Quantized, min: Value | float = -np.inf, max: Value | float = np.inf) -> Quantized | None:
    low, high = (present_number_of(bound) if isinstance(bound, Value) else bound for bound in (min, max))
    return None if low is None or high is None else quantized.clip(x, low, high)


@integer_rule("Relu")
def relu(x: Quantized) -> Quantized | None:
    return quantized.relu(x)


@integer_rule("Softmax")
def softmax(x: Quantized, *, axis: int = -1) -> Value | None:
    return quantized.softmax(x, axis)


@integer_rule("Add")
def add(a: Quantized | Value, b: Quantized | Value) -> Quantized | None:
    return quantized.add(a, b)


@integer_rule("Sub")
def subtract(a: Quantized | Value, b: Quantized | Value) -> Quantized | None:
    return quantized.subtract(a, b)


@integer_rule("Mul")
def multiply(a: Quantized, b: Quantized) -> Quantized | None:
    return quantized.multiply(a, b)


@integer_rule("AveragePool")
def average_pool(
    x: Quantized, *, ceil_mode: bool = False, count_include_pad: bool = False, kernel: Kernel
) -> Quantized | None:
    pool = Pool(x.stored.shape[2:], kernel, ceil_mode)
    divisors = np.moveaxis(np.maximum(pool.sizes(count_include_pad), 1), 1, -1)
    y = quantized.average_pool(with_channels_last(x), pool.sweeps, divisors)
    return y and with_channels_first(y)


@integer_rule("ReduceMean")
def reduce_mean(
    x: Quantized, axes: Ints | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
) -> Quantized | None:
    return quantized.mean(x, axes or ([] if noop_with_empty_axes else None), keepdims=keepdims)


@integer_rule("GlobalAveragePool")
def global_average_pool(x: Quantized) -> Quantized | None:
    return quantized.mean(x, range(2, x.stored.rank))
