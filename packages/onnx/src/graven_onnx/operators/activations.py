"""Activation functions."""

import math
from collections.abc import Callable
from typing import Literal

from graven_graph import Value, as_fixed, frontend, number_of, ops
from graven_graph.frontend import require_supported
from graven_onnx.operators.positions import positions
from graven_onnx.operators.precision import in_float32
from graven_onnx.registry import MICROSOFT, operator


@operator("Relu")
def relu(x: Value) -> Value:
    return ops.clip(x, 0, None)


@operator("Clip")
def clip(x: Value, min: Value | float | None = None, max: Value | float | None = None) -> Value:
    return ops.clip(
        x, *(ops.reshape(bound, ()) if isinstance(bound, Value) else bound for bound in (min, max))
    )


@operator("LeakyRelu")
@in_float32
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return ops.where(x < 0, alpha * x, x)


@operator("PRelu", since=7)
def prelu(x: Value, slope: Value) -> Value:
    return ops.where(x < 0, slope * x, x)


@operator("ThresholdedRelu")
def thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return ops.where(x > alpha, x, 0)


@operator("Elu")
@in_float32
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return ops.where(x < 0, alpha * ops.apply("expm1", x), x)


@operator("Selu", since=6)
@in_float32
def selu(x: Value, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Value:
    return gamma * elu(x, alpha=alpha)


@operator("Celu")
@in_float32
def celu(x: Value, *, alpha: float = 1.0) -> Value:
    return ops.where(x < 0, alpha * ops.apply("expm1", x / alpha), x)


@operator("HardSigmoid")
@in_float32
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return ops.clip(alpha * x + beta, 0, 1)


@operator("HardSwish")
@in_float32
def hard_swish(x: Value) -> Value:
    return x * hard_sigmoid(x, alpha=1 / 6)


@operator("Swish")
@in_float32
def swish(x: Value, *, alpha: float = 1.0) -> Value:
    return x * ops.apply("sigmoid", x * alpha)


@operator("Softplus")
@in_float32
def softplus(x: Value) -> Value:
    # `log(exp(x) + 1)`, in a form that does not overflow.
    return relu(x) + ops.apply("log1p", ops.apply("exp", -ops.apply("abs", x)))


@operator("Softsign")
@in_float32
def softsign(x: Value) -> Value:
    return x / (1 + ops.apply("abs", x))


@operator("Gelu")
@operator("Gelu", domain=MICROSOFT)
@in_float32
def gelu(x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return frontend.gelu(x, by_tanh=approximate == "tanh")


def hardmax(x: Value, axis: int) -> Value:
    return ops.cast(positions(x.shape, axis).eq(ops.arg_reduce("max", x, axis)), x.dtype)


def as_rows(x: Value, axis: int) -> Value:
    """Before opset 13, Softmax and its relatives ran over all axes from `axis` on."""
    leading = x.shape[: ops.axis_of(axis, x.rank)]
    return ops.reshape(x, (*leading, math.prod(x.shape[len(leading) :])))


def _register_along_axis(name: str, function: Callable[[Value, int], Value]) -> None:
    @operator(name, since=13)
    @in_float32
    def along_axis(x: Value, *, axis: int = -1) -> Value:
        return function(x, axis)

    @operator(name)
    @in_float32
    def along_last_axes(x: Value, *, axis: int = 1) -> Value:
        return ops.reshape(function(as_rows(x, axis), -1), x.shape)


_register_along_axis("Softmax", ops.softmax)
_register_along_axis("LogSoftmax", ops.log_softmax)
_register_along_axis("Hardmax", hardmax)


@operator("Dropout", since=7)
def dropout(
    x: Value, ratio: Value | float = 0.5, training_mode: bool = False, *, seed: int = 0
) -> tuple[Value, Value]:
    drops = training_mode and (number_of(as_fixed(ratio)) if isinstance(ratio, Value) else ratio) != 0
    require_supported(not drops, "in training mode it is random; export the model for inference")
    return x, ops.full(x.shape, True, bool)
