"""RNN, GRU and LSTM: each is a cell, run over time in one or both directions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

from graven_graph import Shape, Value, number_of, ops, require
from graven_graph.frontend import require_supported
from graven_onnx.items import Floats
from graven_onnx.operators import activations as act
from graven_onnx.operators.indexing import reverse_sequence
from graven_onnx.operators.precision import in_float32
from graven_onnx.registry import operator

Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]
Activation: TypeAlias = Callable[[Value], Value]

_ALL = slice(None)
# Each activation, and the defaults of the `alpha` and `beta` that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "relu": (act.relu, ()),
    "tanh": (partial(ops.apply, "tanh"), ()),
    "sigmoid": (partial(ops.apply, "sigmoid"), ()),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "leakyrelu": (act.leaky_relu, (0.01,)),
    "thresholdedrelu": (act.thresholded_relu, (1.0,)),
    "scaledtanh": (lambda x, alpha, beta: alpha * ops.apply("tanh", beta * x), (1.0, 1.0)),
    "hardsigmoid": (act.hard_sigmoid, (0.2, 0.5)),
    "elu": (act.elu, (1.0,)),
    "softsign": (act.softsign, ()),
    "softplus": (act.softplus, ()),
}


@dataclass(frozen=True)
class Weights:
    """Of shape [directions, gates * size, inputs]. `product` takes an input, a direction and some gates."""

    shape: Shape
    product: Callable[[Value, int, slice], Value]


def _weights(w: Value) -> Weights:
    return Weights(w.shape, lambda x, direction, gates: x @ ops.transpose(w[direction, gates]))


@dataclass(frozen=True)
class _Pass:
    """What a cell needs for one direction. The input's projection, with its bias, is made for all steps."""

    index: int
    recurrence: Weights
    recurrence_bias: Value
    activations: Sequence[Activation]
    clip: float | None

    def recur(self, h: Value, gates: slice = _ALL) -> Value:
        return self.recurrence.product(h, self.index, gates) + self.recurrence_bias[gates]

    def gate(self, which: int, x: Value) -> Value:
        return self.activations[which](x if self.clip is None else ops.clip(x, -self.clip, self.clip))


Cell: TypeAlias = Callable[..., Sequence[Value]]
"""Takes a `_Pass`, one step of the projected input, and the states. Gives the new states, `h` first."""


def _activations(names: Sequence[str], alphas: Floats, betas: Floats) -> list[Activation]:
    given, functions = {"alpha": iter(alphas), "beta": iter(betas)}, []
    for name in names:
        require_supported(name.lower() in _ACTIVATIONS, f"its activation {name!r} is not supported")
        function, defaults = _ACTIVATIONS[name.lower()]
        amounts = {key: next(given[key], default) for key, default in zip(given, defaults, strict=False)}
        functions.append(partial(function, **amounts))
    return list(functions)


@dataclass(frozen=True)
class Recurrence:
    """The attributes that the three operators share."""

    activation_alpha: Floats = ()
    activation_beta: Floats = ()
    activations: Sequence[str] = ()
    clip: float | None = None
    direction: Direction = "forward"
    hidden_size: int | None = None
    layout: bool = False


def _run(
    cell: Cell,
    gates: int,
    default_activations: list[str],
    x: Value,
    w: Weights,
    r: Weights,
    b: Value | None,
    lengths: Value | None,
    initial: Sequence[Value | None],
    options: Recurrence,
) -> tuple[Value, ...]:
    direction, layout = options.direction, options.layout
    require(x.rank == len(r.shape) == 3, "its input and its weights need three axes")
    x = ops.move_axis(x, 0, 1) if layout else x
    count = 2 if direction == "bidirectional" else 1
    size, per_direction = options.hidden_size or r.shape[2], len(default_activations)
    b = ops.full((count, 2 * gates * size), 0, x.dtype) if b is None else b
    shape = (count, x.shape[1], size)
    states = [
        ops.full(shape, 0, x.dtype) if state is None else ops.move_axis(state, 0, int(layout))
        for state in initial
    ]
    expected = [(count, gates * size, x.shape[2]), (count, gates * size, size), (count, 2 * gates * size)]
    shapes = [w.shape, r.shape, b.shape, *(state.shape for state in states)]
    for given, wanted in zip(shapes, expected + [shape] * len(states), strict=True):
        require(given == wanted, f"an input has the shape {list(given)}, not {list(wanted)}")
    functions = _activations(
        options.activations or default_activations * count, options.activation_alpha, options.activation_beta
    )
    require(len(functions) >= count * per_direction, f"it needs {count * per_direction} activations")
    if lengths is not None and number_of(lengths) == x.shape[0]:
        lengths = None
    results = []
    for index in range(count):
        input_bias, recurrence_bias = ops.split(b[index], [gates * size] * 2, 0)
        own = _Pass(index, r, recurrence_bias, functions[index * per_direction :], options.clip)
        order = partial(_reversed, lengths=lengths) if index or direction == "reverse" else lambda each: each
        projected = w.product(order(x), index, _ALL) + input_bias
        *last, y = _over_time(partial(cell, own), projected, [state[index] for state in states], lengths)
        results.append([order(y), *last])
    y, *last = (ops.stack(parts, -3) for parts in zip(*results, strict=True))
    return (ops.move_axis(y, 2, 0), *(ops.move_axis(s, 1, 0) for s in last)) if layout else (y, *last)


def _reversed(x: Value, lengths: Value | None) -> Value:
    return ops.flip(x, 0) if lengths is None else reverse_sequence(x, lengths)


def _over_time(cell: Cell, projected: Value, states: list[Value], lengths: Value | None) -> list[Value]:
    """The last states, then every step's output. Past a sequence's length the output is zero."""

    def step(time: Value, *old: Value) -> list[Value]:
        new = list(cell(ops.take(projected, time, checked=False), *old))
        if lengths is None:
            return [*new, new[0]]
        running = time < lengths[:, None]
        kept = [ops.where(running, *pair) for pair in zip(new, old, strict=True)]
        return [*kept, ops.where(running, new[0], 0)]

    if projected.shape[0] == 1:
        *last, y = step(ops.constant(0, "int32"), *states)
        y = y[None]
    else:
        *last, y = ops.loop(lambda *args: [ops.constant(True), *step(*args)], states, projected.shape[0])
    return [*(last if lengths is None else (ops.where(lengths[:, None] > 0, s, 0) for s in last)), y]


@operator("RNN", since=7)
@in_float32
def rnn(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None,
    lengths: Value | None,
    h: Value | None,
    *,
    options: Recurrence,
) -> tuple[Value, ...]:
    def cell(own: _Pass, projected: Value, h: Value) -> list[Value]:
        return [own.gate(0, projected + own.recur(h))]

    return _run(cell, 1, ["tanh"], x, _weights(w), _weights(r), b, lengths, [h], options)


@operator("GRU", since=7)
@in_float32
def gru(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None,
    lengths: Value | None,
    h: Value | None,
    *,
    linear_before_reset: bool = False,
    options: Recurrence,
) -> tuple[Value, ...]:
    def cell(own: _Pass, projected: Value, h: Value) -> list[Value]:
        size = h.shape[1]
        gates, last = slice(2 * size), slice(2 * size, None)
        recurred = own.recur(h) if linear_before_reset else own.recur(h, gates)
        update, reset = ops.split(own.gate(0, projected[:, gates] + recurred[:, gates]), [size] * 2, 1)
        history = reset * recurred[:, last] if linear_before_reset else own.recur(reset * h, last)
        return [(1 - update) * own.gate(1, projected[:, last] + history) + update * h]

    return _run(cell, 3, ["sigmoid", "tanh"], x, _weights(w), _weights(r), b, lengths, [h], options)


@operator("LSTM", since=7)
@in_float32
def lstm(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None,
    lengths: Value | None,
    h: Value | None,
    c: Value | None,
    peepholes: Value | None,
    *,
    input_forget: bool = False,
    options: Recurrence,
) -> tuple[Value, ...]:
    return run_lstm(x, _weights(w), _weights(r), b, lengths, h, c, peepholes, input_forget, options)


def run_lstm(
    x: Value,
    w: Weights,
    r: Weights,
    b: Value | None,
    lengths: Value | None,
    h: Value | None,
    c: Value | None,
    peepholes: Value | None,
    input_forget: bool,
    options: Recurrence,
) -> tuple[Value, ...]:
    def cell(own: _Pass, projected: Value, h: Value, c: Value) -> list[Value]:
        sizes = [h.shape[1]] * 4
        sums = ops.split(projected + own.recur(h), sizes, 1)

        def gate(which: int, c: Value) -> Value:
            if peepholes is None:
                return own.gate(0, sums[which])
            return own.gate(0, sums[which] + ops.split(peepholes[own.index], sizes[:3], 0)[which] * c)

        enter = gate(0, c)
        c = (1 - enter if input_forget else gate(2, c)) * c + enter * own.gate(1, sums[3])
        return [gate(1, c) * own.activations[2](c), c]

    return _run(cell, 4, ["sigmoid", "tanh", "tanh"], x, w, r, b, lengths, [h, c], options)
