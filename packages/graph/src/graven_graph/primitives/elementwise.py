"""The elementwise map."""

from __future__ import annotations

from collections.abc import Mapping

from graven_datatype import evaluate_operation
from graven_graph.errors import GraphError, require
from graven_graph.sweep import Sweep
from graven_graph.traits import Access, Fusion
from graven_graph.value import Array, TensorType, Value
from graven_ir import IRError, get_operation
from graven_node import node
from graven_runtime import DataType


@node("graph.Map")
class Map(Value):
    """An operation of the loop IR on each element. The arguments have one rank; extents of 1 broadcast."""

    op: str
    args: tuple[Value, ...]
    result: DataType

    fusion = Fusion.INLINE
    is_elementwise = True
    evaluates_words = True
    declares_result = True

    def access(self, position: int) -> Access:
        return Access.REPEATED if self.args[position].size < self.size else Access.IN_STEP

    def sweep_along(self, axis: int, position: int) -> Sweep | None:
        return self.one_to_one(axis, position)

    def axes_in_step(self, axis: int) -> Mapping[int, int]:
        return {position: axis for position, arg in enumerate(self.args) if arg.shape[axis] != 1}

    def keeps_channels(self, position: int) -> bool:
        return self.rank > 0 and self.args[position].shape[-1] == self.shape[-1]

    def infer(self) -> TensorType:
        self._check_operation()
        shapes = [arg.shape for arg in self.args]
        extents = [set(axis) - {1} for axis in zip(*shapes, strict=False)]
        if len(set(map(len, shapes))) != 1 or any(len(axis) > 1 for axis in extents):
            listed = " and ".join(str(list(shape)) for shape in shapes)
            raise GraphError(f"the shapes {listed} do not broadcast")
        return TensorType(tuple(axis.pop() if axis else 1 for axis in extents), self.result)

    def _check_operation(self) -> None:
        try:
            operation = get_operation(self.op)
            operation.check_arity(len(self.args))
            if self.op not in ("cast", "bitcast"):
                operation.result(*(arg.dtype for arg in self.args))
        except IRError as error:
            raise GraphError(f"cannot map {self.op}: {error}") from None
        require(operation.lanewise, f"cannot map {self.op}: it works on whole vectors")

    def evaluate(self, *args: Array) -> Array:
        return evaluate_operation(self.op, args, [arg.dtype for arg in self.args], self.result)
