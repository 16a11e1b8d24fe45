"""Primitives with several results: loops, branches and calls of users' C functions."""

from __future__ import annotations

from functools import cached_property

import numpy as np

import graven_ir as ir
from graven_graph.errors import GraphError, require
from graven_graph.graph import Graph
from graven_graph.primitives.leaves import array_type
from graven_graph.trip_count import count_trips
from graven_graph.value import Array, TensorType, Value
from graven_node import node

FLAG = TensorType((), ir.BOOL)
COUNTER = TensorType((), ir.INT32)
UNBOUNDED = 2**31 - 1


@node("graph.Compound")
class Compound(Value):
    """Not a tensor itself: `Result` picks each of its results. It is never folded."""

    evaluates_words = True
    can_retype = False
    is_pure = False
    can_fail = True

    def infer_results(self) -> tuple[TensorType, ...]:
        raise NotImplementedError

    @cached_property
    def results(self) -> tuple[TensorType, ...]:
        return self.infer_results()

    @cached_property
    def constant_bytes(self) -> None:
        return None

    def infer(self) -> TensorType:
        return TensorType((len(self.results),), ir.HANDLE)


@node("graph.Result")
class Result(Value):
    source: Compound
    position: int

    evaluates_words = True
    can_retype = False

    def infer(self) -> TensorType:
        return self.source.results[self.position]

    def evaluate(self, results: list[Array]) -> Array:
        return results[self.position]


def _require_types(values: tuple[Value, ...], types: list[TensorType], what: str) -> None:
    found = [value.type for value in values]
    require(found == types, f"{what}: ({', '.join(map(str, found))}) against ({', '.join(map(str, types))})")


@node("graph.Loop")
class Loop(Compound):
    """Runs `body(iteration, *carried, *captured) -> (again, *carried, *collected)` at most `trips` times.

    It runs only if `enter` holds, and stops when `again` does not. The results are the last carried
    values, then each collected one stacked over `trips` (with zeros for iterations that did not run).
    """

    enter: Value
    carried: tuple[Value, ...]
    captured: tuple[Value, ...]
    body: Graph
    trips: int

    def infer_results(self) -> tuple[TensorType, ...]:
        carried = [value.type for value in self.carried]
        require(self.enter.type == FLAG and 0 <= self.trips < 2**31, "a loop needs one condition and a count")
        captured = [value.type for value in self.captured]
        _require_types(self.body.inputs, [COUNTER, *carried, *captured], "a loop's body takes other types")
        _require_types(
            self.body.outputs[: 1 + len(carried)], [FLAG, *carried], "a loop changes shapes or types"
        )
        collected = self.body.outputs[1 + len(carried) :]
        return (*carried, *(TensorType((self.trips, *value.shape), value.dtype) for value in collected))

    @cached_property
    def counted_trips(self) -> int:
        """How often the body counts towards a cost: once, if only the data can end the loop."""
        return self.trips if self.trips != UNBOUNDED else count_trips(self.body, self.carried) or 1

    def evaluate(self, again: Array, *operands: Array) -> list[Array]:
        count = len(self.carried)
        carried = list(operands[:count])
        stacks = [np.zeros(result.shape, array_type(result.dtype)) for result in self.results[count:]]
        for iteration in range(self.trips):
            if not again:
                break
            again, *outputs = self.body.evaluate([iteration, *carried, *operands[count:]])
            carried = outputs[:count]
            for stack, item in zip(stacks, outputs[count:], strict=True):
                stack[iteration] = item
        return [*carried, *stacks]


@node("graph.Branch")
class Branch(Compound):
    """Runs one of two graphs on the arguments."""

    condition: Value
    args: tuple[Value, ...]
    then: Graph
    otherwise: Graph

    def infer_results(self) -> tuple[TensorType, ...]:
        require(self.condition.type == FLAG, f"a branch needs one boolean, not {self.condition.type}")
        for body in (self.then, self.otherwise):
            _require_types(body.inputs, [arg.type for arg in self.args], "a branch takes other types")
        results = [value.type for value in self.then.outputs]
        _require_types(self.otherwise.outputs, results, "the branches give different shapes or types")
        return tuple(results)

    def evaluate(self, condition: Array, *args: Array) -> list[Array]:
        return (self.then if condition else self.otherwise).evaluate(args)


@node("graph.External")
class External(Compound):
    """Calls `int32_t function(const T *arg, ..., U *result, ...)`, which returns 0 or an error code.

    `source` is C that defines the function. Without it, the user links a definition.
    """

    function: str
    args: tuple[Value, ...]
    result_types: tuple[TensorType, ...]
    source: str | None = None

    def infer_results(self) -> tuple[TensorType, ...]:
        require(self.function.isascii() and self.function.isidentifier(), f"{self.function!r} is no C name")
        return self.result_types

    def evaluate(self, *_: Array) -> list[Array]:
        raise GraphError(f"{self.function} is a C function, which only compiled code can call")
