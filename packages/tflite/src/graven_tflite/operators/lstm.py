"""The LSTM over a sequence, in float and in each runtime's integer arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

import graven_ir as ir
from graven_graph import GraphError, Value, ops, require
from graven_tflite import fixed_point as fixed
from graven_tflite.registry import operator
from graven_tflite.requantization import activate, float32, requantized, scaled, to_output
from graven_tflite.stacking import stacked_biases, stacked_integers, stacked_reals
from graven_tflite.tables import logistic_16, tanh_16
from graven_tflite.tensors import Tensor
from graven_tflite.translation import Call
from graven_tflite.weighted_sums import Dense, add_bias

_GATE_EXPONENT = -12
"""An integer gate is int16 with the scale `2**-12` before its activation, and `2**-15` after."""
_FINEST_CELL_EXPONENT, _COARSEST_CELL_EXPONENT = -24, -9


@dataclass(frozen=True, eq=False)
class _Gate:
    input_weights: Tensor
    recurrent_weights: Tensor
    bias: Tensor | None
    peephole: Tensor | None
    norm: Tensor | None


@dataclass(frozen=True)
class _Options:
    activation: str
    cell_clip: float
    projection_clip: float


@dataclass(frozen=True)
class _Cell:
    """The weights, and the rule for one step. All the gates together take one product with each source."""

    call: Call
    input: _Gate | None
    """None where the input gate is one minus the forget gate."""
    forget: _Gate
    candidate: _Gate
    output: _Gate
    projection: Tensor | None
    projection_bias: Tensor | None
    options: _Options

    def project(self, x: Tensor) -> Value:
        """What the input adds to the gates, for all the steps at once."""
        raise NotImplementedError

    def step(self, projected: Value, hidden: Tensor, memory: Tensor) -> tuple[Value, Value]:
        """The next `(hidden, memory)`."""
        raise NotImplementedError

    @property
    def gates(self) -> list[_Gate]:
        return [gate for gate in (self.input, self.forget, self.candidate, self.output) if gate]

    def by_gate(self, sums: Value) -> dict[_Gate, Value]:
        cells = [gate.input_weights.shape[0] for gate in self.gates]
        return dict(zip(self.gates, ops.split(sums, cells, -1), strict=True))


class _FloatCell(_Cell):
    def project(self, x: Tensor) -> Value:
        return Dense(x, stacked_reals([gate.input_weights for gate in self.gates])).sums()

    def step(self, projected: Value, hidden: Tensor, memory: Tensor) -> tuple[Value, Value]:
        recurrent = Dense(hidden, stacked_reals([gate.recurrent_weights for gate in self.gates]))
        sums = self.by_gate(projected + recurrent.sums())

        def total(gate: _Gate, seen: Value) -> Value:
            result = sums[gate]
            if gate.peephole:
                result += gate.peephole.real_weights * seen
            if gate.norm:
                deviation = result - ops.mean(result, -1)
                result = (
                    deviation / ops.apply("sqrt", ops.mean(deviation * deviation, -1) + 1e-8) * gate.norm.real
                )
            return add_bias(result, gate.bias)

        activation = self.options.activation
        forget = ops.apply("sigmoid", total(self.forget, memory.value))
        admit = ops.apply("sigmoid", total(self.input, memory.value)) if self.input else 1 - forget
        kept = forget * memory.value + admit * activate(total(self.candidate, memory.value), activation)
        kept = _clipped(kept, self.options.cell_clip)
        result = ops.apply("sigmoid", total(self.output, kept)) * activate(kept, activation)
        if self.projection:
            projected = Dense(replace(hidden, value=result), self.projection, self.projection_bias).sums()
            result = _clipped(projected, self.options.projection_clip)
        return result, kept


class _IntegerCell(_Cell):
    """The runtimes agree on the structure, and differ in the curves and in where they saturate."""

    def project(self, x: Tensor) -> Value:
        weights = [gate.input_weights for gate in self.gates]
        bias = stacked_biases([gate.bias for gate in self.gates], weights)
        return fixed.to_int16(self._term(x, weights, bias))

    def step(self, projected: Value, hidden: Tensor, memory: Tensor) -> tuple[Value, Value]:
        is_plain = not self.projection and not any(gate.peephole or gate.norm for gate in self.gates)
        require(is_plain, "an integer LSTM cannot have peepholes, a projection or layer normalisation")
        activation = self.options.activation
        require(activation == "TANH", f"the activation of an integer LSTM must be TANH, not {activation}")
        exponent = fixed.power_of_two(memory.scale)
        least = -15 if self._is_litert else _FINEST_CELL_EXPONENT
        if memory.dtype != ir.INT16 or exponent is None or not least <= exponent <= _COARSEST_CELL_EXPONENT:
            raise GraphError(
                f"its cell state must be int16, with a power of two from {least} to "
                f"{_COARSEST_CELL_EXPONENT} as its scale"
            )
        recurrent = self._term(hidden, [gate.recurrent_weights for gate in self.gates])
        recurrent = recurrent if self._is_litert else fixed.widen(fixed.to_int16(recurrent))
        sums = self.by_gate(fixed.to_int16(fixed.widen(projected) + recurrent))
        forget = self._logistic(sums[self.forget])
        admit = self._logistic(sums[self.input]) if self.input else 32767 - forget
        candidate = self._tanh(sums[self.candidate], _GATE_EXPONENT)
        old = self._product(forget, fixed.widen(memory.value), 2**-15)
        new = self._product(admit, candidate, 2**-30 / (2.0**exponent if self._is_litert else memory.scale))
        limit = min(max(self.options.cell_clip / memory.scale, 0), 32767)
        kept = fixed.to_int16(old + new)
        if limit >= 1:
            kept = ops.clip(kept, *(ops.learned(sign * int(limit), ir.INT16) for sign in (-1, 1)))
        shown = self._logistic(sums[self.output]) * self._tanh(kept, exponent, is_calibrated=True)
        ratio = 2**-30 / hidden.scale
        return to_output(scaled(shown, float32(ratio) if self._is_litert else ratio), hidden), kept

    @property
    def _is_litert(self) -> bool:
        return self.call.follows_litert and self.call.output.dtype == ir.INT8

    def _term(self, source: Tensor, weights: Sequence[Tensor], bias: Tensor | None = None) -> Value:
        products = [source.scale * each.scale for each in weights]
        ratios = [(float32(each) if self._is_litert else each) * 2**-_GATE_EXPONENT for each in products]
        layer = Dense(source, stacked_integers(weights), bias)
        return layer.scaled(np.repeat(ratios, [each.shape[0] for each in weights]))

    def _logistic(self, x: Value) -> Value:
        return fixed.widen(fixed.logistic(x, 3) if self._is_litert else logistic_16(fixed.widen(x) * 3))

    def _tanh(self, x: Value, exponent: int, *, is_calibrated: bool = False) -> Value:
        if self._is_litert:
            return fixed.widen(fixed.tanh(x, 15 + exponent))
        left, right = max(exponent - _GATE_EXPONENT, 0), max(_GATE_EXPONENT - exponent, 0)
        make = ops.learned if is_calibrated else ops.constant
        factor, half, shift = (make(each, ir.INT32) for each in (3 << left, 1 << right >> 1, right))
        return fixed.widen(tanh_16((fixed.widen(x) * factor + half) >> shift))

    def _product(self, a: Value, b: Value, ratio: float) -> Value:
        if self._is_litert:
            return fixed.shift_right(a * b, -(fixed.power_of_two(ratio) or 0))
        return fixed.widen(fixed.to_int16(scaled(a * b, ratio)))


def _clipped(x: Value, limit: float) -> Value:
    return ops.clip(x, -limit, limit) if limit > 0 else x


def _cell(call: Call, x: Tensor, tensors: Sequence[Tensor | None], options: _Options) -> _Cell:
    """Sorts the operator's inputs, which are listed by role and within that by gate."""
    peepholes = [*tensors[8:10], None, tensors[10]]
    columns = zip(tensors[:4], tensors[4:8], tensors[11:15], peepholes, tensors[19:23], strict=True)
    admit, forget, candidate, output = (
        _Gate(direct, recurrent, *rest) if direct and recurrent else None
        for direct, recurrent, *rest in columns
    )
    if not (forget and candidate and output):
        raise GraphError("the weights of a gate are left out")
    return (_FloatCell if x.is_float else _IntegerCell)(
        call, admit, forget, candidate, output, tensors[15], tensors[16], options
    )


@operator("UNIDIRECTIONAL_SEQUENCE_LSTM", types=("float32", "int8", "int16"))
def sequence_lstm(
    call: Call,
    x: Tensor,
    *inputs: Tensor | None,
    fused_activation_function: str = "NONE",
    cell_clip: float = 0.0,
    proj_clip: float = 0.0,
    time_major: bool = False,
    diagonal_recurrent_tensors: bool = False,
) -> Value:
    require(x.rank == 3 and len(inputs) in (19, 23), "it takes a sequence of 3 axes and 19 or 23 more inputs")
    require(not diagonal_recurrent_tensors, "diagonal recurrent weights are not supported")
    options = _Options(fused_activation_function, cell_clip, proj_clip)
    cell, (hidden, memory) = _cell(call, x, [*inputs, *[None] * 4], options), inputs[17:19]
    if hidden is None or memory is None:
        raise GraphError("its states are left out")
    sequence = x.value if time_major else ops.move_axis(x.value, 1, 0)
    steps, batch = sequence.shape[:2]

    projected = ops.reshape(cell.project(replace(x, value=sequence)), (steps, 1, 1, batch, -1))

    def advance(time: Value, last_hidden: Value, last_memory: Value) -> list[Value]:
        now = ops.take(projected, time, checked=False)
        result, kept = cell.step(now, replace(hidden, value=last_hidden), replace(memory, value=last_memory))
        return [ops.constant(True), result, kept, result]

    first = [ops.reshape(state.value, (1, 1, batch, -1)) for state in (hidden, memory)]
    last_hidden, last_memory, results = ops.loop(advance, first, steps)
    call.assign(hidden, last_hidden)
    call.assign(memory, last_memory)
    outputs = requantized(call.output, replace(hidden, value=ops.squeeze(results, (1, 2))))
    return outputs if time_major else ops.move_axis(outputs, 0, 1)
