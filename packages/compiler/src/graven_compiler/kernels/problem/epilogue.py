"""A layer's epilogue, the maps after its anchor, and the steps with which it begins.

A kernel may compute those steps its own way. The rest is `job.element(root, index, {step.value: element})`.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

import graven_ir as ir
from graven_graph import (
    REQUANTIZATIONS,
    Array,
    Constant,
    Gather,
    Layer,
    Map,
    Rounding,
    Value,
    number_of,
    present_number_of,
)
from graven_node import post_order

_STEPS_OF_REQUANTIZATION = 5
_TABLE_ENTRIES = 256


@dataclass(frozen=True)
class Bias:
    """`value = anchor + amounts`, with an amount for each channel. Without a bias, `value` is the anchor."""

    value: Value
    amounts: Array
    name: str = ""
    """That of the constant which the model adds."""


@dataclass(frozen=True)
class Clip:
    """`value = min(max(biased, low), high)`. Either bound may be missing."""

    value: Value
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Requantization:
    """`value = clip(rescale(biased << left_shift, multiplier, shift) + zero_point, low, high)`.

    Each array has an element for each channel.
    """

    value: Value
    rounding: Rounding
    left_shift: Array
    multiplier: Array
    shift: Array
    zero_point: int
    low: int
    high: int

    @property
    def is_per_tensor(self) -> bool:
        return all(np.all(each == each[0]) for each in (self.left_shift, self.multiplier, self.shift))


@dataclass(frozen=True)
class Table:
    """`value` is the entry for a requantised 8-bit number. The entries start with that of the least."""

    value: Value
    entries: Array


class Epilogue:
    """A step is found only if nothing else in the layer reads the value before it."""

    def __init__(self, layer: Layer) -> None:
        self._layer = layer

    @cached_property
    def parts(self) -> list[Value]:
        """The root and all that it is computed from, back to memory and to the anchor."""
        return parts_of(self._layer, self._layer.root, self._layer.anchor)

    @cached_property
    def bias(self) -> Bias:
        anchor = self._layer.anchor
        if (step := self._step_after(anchor, "add", "sub")) is not None:
            first, second = step.args
            operand = first if step.op == "add" and second is anchor else second
            if (amounts := _by_channel(operand, step)) is not None:
                return Bias(step, amounts, operand.name) if step.op == "add" else Bias(step, -amounts)
        return Bias(anchor, np.zeros(anchor.shape[-1], anchor.dtype.numpy))

    @cached_property
    def clip(self) -> Clip:
        value, bounds = self.bias.value, dict[str, float]()
        for op in "max", "min":
            step = self._step_after(value, op)
            if step is not None and (number := number_of(step.args[1])) is not None:
                value, bounds[op] = step, number
        return Clip(value, bounds.get("max"), bounds.get("min"))

    @cached_property
    def requantization(self) -> Requantization | None:
        step = self._step_after(self.bias.value, *REQUANTIZATIONS)
        if step is None:
            return None
        factors = [found for arg in step.args[1:4] if (found := _by_channel(arg, step)) is not None]
        numbers = [int(number) for number in map(present_number_of, step.args[4:]) if number is not None]
        if len(factors) + len(numbers) < len(step.args[1:]):
            return None
        (left_shift, multiplier, shift), (zero_point, low, high) = factors, numbers
        rounding = REQUANTIZATIONS[step.op]
        return Requantization(step, rounding, left_shift, multiplier, shift, zero_point, low, high)

    @cached_property
    def table(self) -> Table | None:
        """The lookup that follows the requantisation, such as a tabulated activation."""
        if self.requantization is None or self.requantization.value.dtype.bits != 8:
            return None
        narrow = self.requantization.value
        index = self._step_after(narrow, "cast")
        if index is None or index.dtype != ir.INT32:
            return None
        if least := ir.type_limits(narrow.dtype)[0]:
            index = self._step_after(index, "sub")
            if index is None or number_of(index.args[1]) != least:
                return None
        match self._readers[index]:
            case [Gather(source=Constant(size=size) as table, is_lookup=True) as lookup]:
                return Table(lookup, table.data) if size == _TABLE_ENTRIES else None
        return None

    @cached_property
    def _readers(self) -> dict[Value, list[Value]]:
        readers = defaultdict(list)
        for reader in (*self._layer.inner, self._layer.root):
            for operand in reader.operands:
                readers[operand].append(reader)
        return readers

    def _step_after(self, value: Value, *ops: str) -> Map | None:
        match self._readers[value]:
            case [Map() as step] if step.op in ops and step.shape == value.shape and step.rank:
                return step
        return None


def _by_channel(operand: Value, step: Map) -> Array | None:
    if not (isinstance(operand, Constant) and operand.size == operand.shape[-1]):
        return None
    return np.broadcast_to(operand.data.ravel(), step.shape[-1:])


def parts_of(layer: Layer, value: Value, given: Value | None = None) -> list[Value]:
    """The value and all that it is computed from, back to memory and to the value that is given."""

    def operands(part: Value) -> tuple[Value, ...]:
        return () if part is given or part in layer.reads else part.operands

    return list(post_order([value], operands))


def operation_count(parts: list[Value]) -> int:
    """Roughly how many arithmetic steps they take."""
    maps = (part for part in parts if isinstance(part, Map))
    return sum(_STEPS_OF_REQUANTIZATION if part.op in REQUANTIZATIONS else 1 for part in maps)
