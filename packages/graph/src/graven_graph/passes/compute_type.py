"""Moves all float arithmetic into another datatype."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np

import graven_ir as ir
from graven_datatype import Format, find_format
from graven_graph import ops
from graven_graph.canonical import canonical
from graven_graph.emulation import stored_as
from graven_graph.errors import FormatRangeError, require
from graven_graph.graph import Graph, count_uses
from graven_graph.passes.rewriting import Rule, graph_pass
from graven_graph.passes.weight_encoding import require_signed
from graven_graph.primitives import Broadcast, Constant, Conv, Map, as_learned
from graven_graph.value import Array, Value, named
from graven_node import map_children, replace
from graven_runtime import DataType

_BOUNDING = frozenset({"min", "max", "lt", "le", "gt", "ge", "select"})
_SCALING = frozenset({"mul", "div"})
_FINISHING = frozenset({"add", "sub", "mul", "div"})
_INFINITE_IN_EFFECT = 1e30
"""Exporters write the largest float32 where they mean an infinity, as in an attention mask."""


def compute_in(
    graph: Graph, of: DataType, *, accumulator: DataType | None = None, keep: Collection[str] = ()
) -> Graph:
    """Every float operation in the type, rounded each time. Inputs, outputs and states keep their types.

    Sums are kept in `accumulator`, if there is one. The layers named in `keep` stay as they are.
    """
    for each in (of, accumulator or of):
        require(
            each in (ir.FLOAT32, ir.FLOAT64) or (each.lanes == 1 and (each.is_custom or find_format(each))),
            f"cannot compute in {each}: that takes a float type or a registered format",
        )
        require_signed(each)

    @graph_pass
    def retype(graph: Graph) -> Rule:
        return _Retyping(of, accumulator or of, keep, count_uses(graph.values(), graph.results))

    return retype(graph)


class _Retyping:
    """Each float value gets a narrow twin, and is replaced by that twin cast back. Unread casts vanish."""

    def __init__(self, of: DataType, accumulator: DataType, keep: Collection[str], uses: Counter[Value]):
        self.of, self.accumulator, self.keep, self.uses = of, accumulator, keep, uses
        self.replacements: dict[Value, Value] = {}
        self.twins: dict[Value, Value] = {}
        self.entering: dict[Value, Value] = {}
        self.sums: dict[Value, Value] = {}
        self.constants: dict[tuple[Value, DataType, bool, bool], Value] = {}

    def __call__(self, value: Value, old: Value) -> Value:
        if self._is_retyped(old):
            value = self._twin(old)
            if old.dtype.is_float:
                self.twins[old] = value = ops.cast(value, self.of)
                value = ops.cast(value, old.dtype)
        self.replacements[old] = value
        return value

    def _is_retyped(self, value: Value) -> bool:
        if not value.can_retype or not value.operands or value.is_constant:
            return False
        if value.moves_data:
            # Moving data rounds nothing, so it happens in whichever type the data arrives in.
            return any(operand in self.twins for operand in value.operands)
        reads_bits = isinstance(value, Map) and value.op == "bitcast"
        has_floats = any(each.dtype.is_float for each in (value, *value.operands))
        return has_floats and not reads_bits and value.name not in self.keep

    def _twin(self, old: Value) -> Value:
        if (conv := _with_scale_in_weights(old)) is not None and conv.name not in self.keep:
            self.sums[old] = self._rebuilt(conv, self.of, self.accumulator, {})
            return self.sums[old]
        if self._finishes_sum(old):
            return self._rebuilt(old, self.accumulator, self.accumulator, self.sums)
        if old.is_sum:
            operands = self.of if old.declares_result else self.accumulator
            self.sums[old] = self._rebuilt(old, operands, self.accumulator, {})
            return self.sums[old]
        return self._rebuilt(old, self.of, self.of, {})

    def _finishes_sum(self, value: Value) -> bool:
        """Whether it is the bias of a sum, or the divisor of a mean, which belong in the accumulator."""
        if not (isinstance(value, Map) and value.op in _FINISHING):
            return False
        computed = [arg for arg in value.args if not arg.is_constant]
        return len(computed) == 1 and computed[0] in self.sums and self.uses[computed[0]] == 1

    def _rebuilt(self, old: Value, operands: DataType, result: DataType, ready: dict[Value, Value]) -> Value:
        def operand(child: Any) -> Any:
            if not isinstance(child, Value):
                return child
            if not child.dtype.is_float:
                return self.replacements[child]
            if child.is_constant:
                return self._constant(child, old, operands)
            return ready[child] if child in ready else ops.cast(self._narrow(child), operands)

        new = map_children(old, operand)
        if new.declares_result and old.dtype.is_float:
            new = replace(new, result=result)
        return canonical(new)

    def _constant(self, constant: Value, reader: Value, of: DataType) -> Value:
        op = reader.op if isinstance(reader, Map) else None
        key = constant, of, op in _BOUNDING, op in _SCALING
        if key not in self.constants:
            if op not in _BOUNDING:
                _require_range(constant, reader.name, of, is_factor=op in _SCALING)
            self.constants[key] = _converted(constant, of)
        return self.constants[key]

    def _narrow(self, value: Value) -> Value:
        if value in self.twins:
            return self.twins[value]
        if value not in self.entering:
            with named(value.name):
                self.entering[value] = ops.cast(self.replacements[value], self.of)
        return self.entering[value]


def _with_scale_in_weights(value: Value) -> Conv | None:
    """A convolution with narrow weights is scaled afterwards, and its unscaled sums could overflow."""
    if not (isinstance(value, Map) and value.op == "mul" and value.dtype.is_float):
        return None
    conv, scale = value.args
    if not (isinstance(conv, Conv) and isinstance(conv.weights, Map) and conv.weights.is_constant):
        return None
    if not (scale.is_constant and scale.size == scale.shape[3] and conv.shape == value.shape):
        return None
    weights = ops.cast(conv.weights, conv.dtype) * ops.reshape(scale, (-1, 1, 1, 1))
    return replace(conv, weights=weights)


def _require_range(constant: Value, layer: str, of: DataType, *, is_factor: bool) -> None:
    format = find_format(of)
    if format is None:
        return
    numbers, (least, greatest) = ops.constant_value(constant).astype(np.float64), format.finite_range
    beyond = numbers[((numbers < least) | (numbers > greatest)) & (abs(numbers) < _INFINITE_IN_EFFECT)]
    if beyond.size:
        fault = f"the constant {beyond[0]:g}, and {format.name} ends at {least:g} and {greatest:g}"
    elif is_factor and _vanishes(numbers, format):
        fault = f"the factor {numbers.item():g}, which is zero in {format.name}"
    else:
        return
    raise FormatRangeError(
        f"the layer {layer!r} has {fault}; keep that layer in float32 (--keep-float) or choose a wider format"
    )


def _vanishes(numbers: Array, format: Format) -> bool:
    """Whether it is a single number, such as an epsilon, that would become zero."""
    return numbers.size == 1 and numbers.item() != 0 and format.rounded(numbers).item() == 0


def _converted(constant: Value, of: DataType) -> Value:
    """A bound or a stand-in for infinity becomes the end of the range, and an epsilon the least magnitude."""
    if isinstance(constant, Broadcast):
        return Broadcast(_converted(constant.source, of), constant.to)
    format = find_format(of)
    if format is None or not isinstance(constant, Constant):
        return ops.cast(constant, of)
    numbers = constant.data.astype(np.float64)
    kept = np.where(np.isinf(numbers) & format.has_infinity, numbers, np.clip(numbers, *format.finite_range))
    if _vanishes(kept, format):
        powers = format.rounded(2.0 ** np.arange(-1074, 64))
        kept = np.asarray(np.copysign(powers[powers > 0].min(), kept))
    return as_learned(Constant(stored_as(kept, of), of, name=constant.name))
