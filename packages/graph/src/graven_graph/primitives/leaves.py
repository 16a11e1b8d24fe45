"""Values that no other value computes."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graven_graph.errors import require
from graven_graph.traits import Fusion
from graven_graph.updatability import is_updatable
from graven_graph.value import Array, TensorType, Value
from graven_node import node
from graven_runtime import DataType


@node("graph.Input", variable=True)
class Input(Value):
    """An argument of a graph."""

    declared: TensorType

    fusion = Fusion.LEAF
    is_pure = False

    def infer(self) -> TensorType:
        return self.declared


@node("graph.Constant")
class Constant(Value):
    """Stored data. A type that NumPy lacks is held as its unsigned words, and `int4` as int8."""

    data: NDArray[Any]
    element: DataType

    fusion = Fusion.LEAF
    evaluates_words = True

    def infer(self) -> TensorType:
        require(self.data.dtype == array_type(self.element), f"{self.data.dtype} cannot hold {self.element}")
        return TensorType(self.data.shape, self.element)

    def evaluate(self) -> Array:
        return self.data

    @cached_property
    def constant_bytes(self) -> int:
        return self.type.bytes

    @cached_property
    def uniform(self) -> Array | None:
        """The one value of all the elements, bit for bit, if they are all the same."""
        bits = self.data.view(f"u{self.data.itemsize}")
        if self.size == 0 or bits.flat[0] != bits.flat[-1] or not (bits == bits.flat[0]).all():
            return None
        return np.asarray(self.data.flat[0])


@node("graph.Learned")
class Learned(Constant):
    """Data that an update may replace, so code must read it from memory. What is folded from it is too."""

    limits: tuple[int, ...] = ()
    """If given, the least and the greatest integer that any update can put here."""

    @cached_property
    def uniform(self) -> None:
        return None


def as_learned(constant: Constant, limits: tuple[int, ...] = ()) -> Constant:
    """The same constant, unless the code is to be updatable. Limits that it exceeds are dropped."""
    if not is_updatable():
        return constant
    if limits and not np.all((constant.data >= limits[0]) & (constant.data <= limits[1])):
        limits = ()
    return Learned(constant.data, constant.element, limits, name=constant.name)


def as_fixed(value: Value) -> Value:
    """A learned constant as a part of the architecture, such as an exponent. Other values stay."""
    return Constant(value.data, value.element, name=value.name) if isinstance(value, Learned) else value


def array_type(of: DataType) -> np.dtype[Any]:
    """The NumPy type of the arrays that hold a tensor's elements, one each."""
    return np.dtype(np.int8) if of.is_int and of.bits < 8 else of.numpy
