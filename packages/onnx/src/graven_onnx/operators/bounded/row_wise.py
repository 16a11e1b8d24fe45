"""Operators that compute each row on its own, and so run on the padded tensor as they are."""

from typing import Any

from graven_graph import Value, bounded, identity_of, ops
from graven_graph.bounded import PADDING_MATTERS, Tensor, extents_of, padded_of
from graven_graph.frontend import require_supported
from graven_onnx.items import Ints, Item
from graven_onnx.operators.arithmetic import OPERATIONS
from graven_onnx.registry import OnPadded, bounded_rule

_BROADCASTING = (*OPERATIONS, "BitShift", "Max", "Mean", "Min", "Mod", "Pow", "PRelu", "Sum")
_OF_ONE_TENSOR = (
    *("BitCast", "Cast", "Celu", "Clip", "DequantizeLinear", "Dropout", "Elu", "Erf", "Gelu", "HardSigmoid"),
    *("HardSwish", "IsInf", "LeakyRelu", "QuantizeLinear", "Reciprocal", "Relu", "Selu", "Sign", "Softplus"),
    *("Softsign", "Swish", "ThresholdedRelu"),
)
_OF_A_BATCH = (
    *("AveragePool", "BatchNormalization", "Conv", "ConvTranspose", "GlobalAveragePool", "GlobalMaxPool"),
    *("GroupNormalization", "InstanceNormalization", "MaxPool"),
)
_ALONG_AN_AXIS = ("Hardmax", "LayerNormalization", "LogSoftmax", "LpNormalization", "Softmax")
_COMBINERS = {
    **dict.fromkeys(("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceSum", "ReduceSumSquare"), "add"),
    **dict.fromkeys(("ReduceMax", "ReduceLogSumExp"), "max"),
    "ReduceMin": "min",
    "ReduceProd": "mul",
    "ReduceMean": None,
}
"""For each reduction, the operation whose neutral number it passes over."""


def _each_with_lengths_of(x: Tensor, results: list[Value]) -> tuple[Tensor, ...]:
    return tuple(bounded.with_lengths_of(x, result) for result in results)


@bounded_rule(*_BROADCASTING)
def broadcasting(*operands: Tensor, on_padded: OnPadded, **_: Any) -> Tensor:
    return bounded.elementwise(lambda *values: on_padded(*values)[0], *operands)


@bounded_rule(*_OF_ONE_TENSOR)
def of_one_tensor(x: Tensor, *_others: Item, on_padded: OnPadded, **_: Any) -> tuple[Tensor, ...]:
    return _each_with_lengths_of(x, on_padded(padded_of(x)))


@bounded_rule("CastLike")
def cast_like(x: Tensor, like: Tensor, *, on_padded: OnPadded, **_: Any) -> tuple[Tensor, ...]:
    return _each_with_lengths_of(x, on_padded(padded_of(x), padded_of(like)))


@bounded_rule(*_OF_A_BATCH)
def of_a_batch(x: Tensor, *_others: Item, on_padded: OnPadded, **attributes: Any) -> tuple[Tensor, ...]:
    require_supported(not attributes.get("training_mode"), PADDING_MATTERS)
    bounded.require_fixed(x, range(1, x.rank))
    return _each_with_lengths_of(x, on_padded(padded_of(x))[:1])


@bounded_rule(*_ALONG_AN_AXIS)
def along_an_axis(x: Tensor, *_others: Item, on_padded: OnPadded, **_: Any) -> tuple[Tensor, ...]:
    """LayerNormalization also mixes the axes after its own, as the softmaxes do before opset 13."""
    axis, operator = ops.axis_of(on_padded.attribute("axis"), x.rank), on_padded.operator
    is_flattened = operator.standard_name == "LayerNormalization" or (
        operator.standard_name != "LpNormalization" and operator.since < 13
    )
    bounded.require_fixed(x, range(axis, x.rank) if is_flattened else [axis])
    return _each_with_lengths_of(x, on_padded(padded_of(x)))


@bounded_rule("MatMul")
def matmul(a: Tensor, b: Tensor, *, on_padded: OnPadded) -> Tensor:
    require_supported(b.rank <= 2, PADDING_MATTERS)
    bounded.require_fixed(a, [-1])
    bounded.require_fixed(b, [0])
    (product,) = on_padded(padded_of(a), padded_of(b))
    return bounded.tensor(product, (*extents_of(a)[:-1], *extents_of(b)[1:]))


@bounded_rule("Gemm")
def gemm(a: Tensor, b: Value, c: Value | None = None, *, on_padded: OnPadded, **_: Any) -> tuple[Tensor, ...]:
    has_bias_by_row = c is not None and c.rank == 2 and c.shape[0] != 1
    require_supported(not has_bias_by_row and not on_padded.attribute("trans_a"), PADDING_MATTERS)
    bounded.require_fixed(a, [-1])
    return _each_with_lengths_of(a, on_padded(padded_of(a)))


@bounded_rule("RoiAlign")
def roi_align(x: Value, rois: Tensor, batch: Tensor, *, on_padded: OnPadded, **_: Any) -> Tensor:
    bounded.require_fixed(rois, [1])
    (corners, images), (count, _four) = bounded.broadcast([rois, bounded.expand_dims(batch, [1])])
    (result,) = on_padded(x, corners, bounded.filled(bounded.tensor(images[:, 0], [count]), 0))
    return bounded.tensor(result, (count, *result.shape[1:]))


def _register_reduction(name: str, combiner: str | None) -> None:
    @bounded_rule(name)
    def reduce(x: Tensor, axes: Ints | None = None, *, on_padded: OnPadded, **_: Any) -> Tensor:
        axes = axes or ([] if on_padded.attribute("noop_with_empty_axes") else range(x.rank))
        neutral = None if combiner is None else identity_of(combiner, x.dtype)
        keepdims = on_padded.attribute("keepdims")
        return bounded.reduced(lambda padded: on_padded(padded)[0], x, axes, keepdims, neutral)


def _register_position(name: str, combiner: str) -> None:
    @bounded_rule(name)
    def position(x: Tensor, *, on_padded: OnPadded, **_: Any) -> Tensor:
        """Padding that ties comes after the real elements, so it never is the first."""
        neutral = None if on_padded.attribute("select_last_index") else identity_of(combiner, x.dtype)
        axes, keepdims = [on_padded.attribute("axis")], on_padded.attribute("keepdims")
        return bounded.reduced(lambda padded: on_padded(padded)[0], x, axes, keepdims, neutral)


for _name, _combiner in _COMBINERS.items():
    _register_reduction(_name, _combiner)
_register_position("ArgMax", "max")
_register_position("ArgMin", "min")


@bounded_rule("CumSum")
def cumulative_sum(x: Tensor, axis: Value, *, on_padded: OnPadded, **_: Any) -> Tensor:
    return bounded.tensor(on_padded(bounded.filled(x, 0))[0], extents_of(x))
