"""A value is a tensor of known shape and type, together with the primitive that computes it."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any, NoReturn, TypeAlias

from numpy.typing import NDArray

from graven_graph.errors import MAX_RANK, MAX_TENSOR_BYTES, GraphError
from graven_graph.sweep import ONE_TO_ONE, Sweep
from graven_graph.traits import Traits
from graven_node import Node, children, field, node, post_order
from graven_runtime import DataType

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]

CALL_WORK = 4096
"""What one turn of a Python loop around NumPy costs, in elements."""
_FREE_ELEMENTS = 1 << 23
_SERIALS = itertools.count()
_LAYER_NAME: ContextVar[str] = ContextVar("layer_name", default="")


@contextmanager
def named(name: str) -> Iterator[None]:
    """Gives the name of one of the model's layers to the values that the block builds."""
    token = _LAYER_NAME.set(name)
    try:
        yield
    finally:
        _LAYER_NAME.reset(token)


def name_in_layer(part: str) -> str:
    """The name of a part of the layer that is being built, such as `conv1/multiplier`."""
    layer = _LAYER_NAME.get()
    return f"{layer}/{part}" if layer else part


@node("graph.TensorType", value=True)
class TensorType(Node):
    """Dense, in row-major order."""

    shape: tuple[int, ...]
    dtype: DataType

    def __post_init__(self) -> None:
        if len(self.shape) > MAX_RANK:
            raise GraphError(f"a tensor has {len(self.shape)} axes; the limit is {MAX_RANK}")
        if any(extent < 0 for extent in self.shape):
            raise GraphError(f"the shape {list(self.shape)} has a negative extent")
        if math.prod(max(extent, 1) for extent in self.shape) * self.dtype.bytes > MAX_TENSOR_BYTES:
            raise GraphError(f"a tensor of {self} is larger than the limit of {MAX_TENSOR_BYTES} bytes")

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    @property
    def bytes(self) -> int:
        return (math.prod(self.shape) * self.dtype.bits + 7) // 8


def _apply(op: str, *args: Operand) -> Value:
    # `ops` builds subclasses of `Value`, so it can be imported only once this module is complete.
    from graven_graph.ops import apply

    return apply(op, *args)


@node("graph.Value")
class Value(Node, Traits):
    """Each primitive gives one shape rule (`infer`), one NumPy meaning (`evaluate`) and its `Traits`.

    Operators broadcast as in NumPy, and a number takes the type of the other operand.
    `==` is identity, so compare elements with `eq`.
    """

    name: str = field(default_factory=_LAYER_NAME.get, compare=False, kw_only=True)

    def __post_init__(self) -> None:
        # Cached now, so that a long chain never recurses to find them.
        _ = self.type, self.constant_bytes, self.pending_steps, self.serial

    def infer(self) -> TensorType:
        raise NotImplementedError

    def evaluate(self, *operands: Any) -> Any:
        raise NotImplementedError

    @cached_property
    def type(self) -> TensorType:
        return self.infer()

    @cached_property
    def serial(self) -> int:
        """Rises as values are built, so a value never depends on one with a higher number."""
        return next(_SERIALS)

    @cached_property
    def operands(self) -> tuple[Value, ...]:
        return tuple(child for child in children(self) if isinstance(child, Value))

    @property
    def work(self) -> int:
        """Roughly how many elements `evaluate` touches."""
        return self.size + sum(operand.size for operand in self.operands)

    @cached_property
    def pending_work(self) -> int:
        """The work of evaluating a constant value from the stored constants."""
        return self.work + sum(operand.pending_work for operand in set(self.operands)) if self.operands else 0

    @cached_property
    def pending_steps(self) -> int:
        """The operations between the stored constants and a constant value, with each use counted apart."""
        steps = 1 + sum(operand.pending_steps for operand in self.operands) if self.operands else 0
        return min(steps, sys.maxsize)

    @cached_property
    def constant_bytes(self) -> int | None:
        """The size of the stored constants that the value is computed from.

        None if it needs an input, or is out of all proportion to those constants and so left to run time.
        """
        sizes = [operand.constant_bytes for operand in set(self.operands)]
        if not sizes or None in sizes:
            return None
        stored = min(sum(size or 0 for size in sizes), MAX_TENSOR_BYTES)
        is_modest = (
            self.size <= _FREE_ELEMENTS + 4 * stored
            and self.pending_work <= 8 * _FREE_ELEMENTS + 128 * stored
        )
        return stored if is_modest else None

    @property
    def is_constant(self) -> bool:
        """Whether it is known at compile time: a `Constant`, or narrow constants not yet widened."""
        return self.constant_bytes is not None

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DataType:
        return self.type.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def one_to_one(self, axis: int, position: int) -> Sweep | None:
        """`sweep_along` for a primitive that moves nothing along the axes whose extents it keeps."""
        operand = self.operands[position]
        is_aligned = operand.shape[: axis + 1] == self.shape[: axis + 1]
        return ONE_TO_ONE if is_aligned else None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r} {self.type}>"

    def __bool__(self) -> NoReturn:
        raise GraphError("a tensor has no truth value until the model runs")

    def __getitem__(self, key: Any) -> Value:
        """Slices as NumPy's basic indexing does."""
        from graven_graph.ops import subscript

        return subscript(self, key)

    def __matmul__(self, other: Value) -> Value:
        from graven_graph.ops import matmul

        return matmul(self, other)

    def eq(self, other: Operand) -> Value:
        return _apply("eq", self, other)

    def ne(self, other: Operand) -> Value:
        return _apply("ne", self, other)

    def __add__(self, other: Operand) -> Value:
        return _apply("add", self, other)

    def __radd__(self, other: float) -> Value:
        return _apply("add", other, self)

    def __sub__(self, other: Operand) -> Value:
        return _apply("sub", self, other)

    def __rsub__(self, other: float) -> Value:
        return _apply("sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return _apply("mul", self, other)

    def __rmul__(self, other: float) -> Value:
        return _apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Value:
        return _apply("div", self, other)

    def __rtruediv__(self, other: float) -> Value:
        return _apply("div", other, self)

    def __floordiv__(self, other: Operand) -> Value:
        return _apply("floordiv", self, other)

    def __mod__(self, other: Operand) -> Value:
        return _apply("floormod", self, other)

    def __and__(self, other: Operand) -> Value:
        return _apply("and", self, other)

    def __or__(self, other: Operand) -> Value:
        return _apply("or", self, other)

    def __xor__(self, other: Operand) -> Value:
        return _apply("xor", self, other)

    def __lshift__(self, other: Operand) -> Value:
        return _apply("shl", self, other)

    def __rlshift__(self, other: float) -> Value:
        return _apply("shl", other, self)

    def __rshift__(self, other: Operand) -> Value:
        return _apply("shr", self, other)

    def __lt__(self, other: Value | float) -> Value:
        return _apply("lt", self, other)

    def __le__(self, other: Value | float) -> Value:
        return _apply("le", self, other)

    def __gt__(self, other: Value | float) -> Value:
        return _apply("gt", self, other)

    def __ge__(self, other: Value | float) -> Value:
        return _apply("ge", self, other)

    def __neg__(self) -> Value:
        return _apply("neg", self)

    def __invert__(self) -> Value:
        return _apply("not", self)

    # Makes `numpy_value * value` use the operators above.
    __array_ufunc__ = None


Operand: TypeAlias = Value | Array | float
"""A tensor, or an array or number that becomes a constant of the other operand's type."""


def topological_order(roots: Iterable[Value]) -> list[Value]:
    """The roots and all that they are computed from, each after its operands."""
    return post_order(roots, lambda value: value.operands)
