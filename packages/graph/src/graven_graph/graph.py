"""A graph: outputs as functions of inputs and of state, and its NumPy evaluation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from graven_graph.emulation import evaluate_value
from graven_graph.errors import require
from graven_graph.primitives.leaves import Constant, Input, array_type
from graven_graph.value import Array, Value, topological_order
from graven_node import Node, field, node


@node("graph.State")
class State(Node):
    """A tensor that survives between runs. A run reads it as `current`, and leaves `next` in it."""

    current: Input = field(binds=True)
    initial: Constant
    next: Value

    def __post_init__(self) -> None:
        types = self.current.type, self.initial.type, self.next.type
        require(
            len(set(types)) == 1,
            f"the state {self.current.name!r} changes type: {', '.join(map(str, types))}",
        )


@node("graph.Graph")
class Graph(Node):
    inputs: tuple[Input, ...] = field(binds=True)
    states: tuple[State, ...] = field(default=(), kw_only=True)
    outputs: tuple[Value, ...]

    @property
    def leaves(self) -> tuple[Input, ...]:
        """Everything that a run is given: the inputs, then the current states."""
        return (*self.inputs, *(state.current for state in self.states))

    @property
    def results(self) -> tuple[Value, ...]:
        """Everything that a run must compute: the outputs, then the next states."""
        return (*self.outputs, *(state.next for state in self.states))

    def values(self) -> list[Value]:
        """Each value after its operands. The bodies of loops and branches are graphs of their own."""
        return topological_order(self.results)

    def evaluate(self, inputs: Sequence[ArrayLike], memory: dict[Input, Array] | None = None) -> list[Array]:
        """The outputs of one run. Pass the same, at first empty, `memory` to carry state across runs."""
        memory = {} if memory is None else memory
        known = {state.current: memory.get(state.current, state.initial.data) for state in self.states}
        for declared, given in zip(self.inputs, inputs, strict=True):
            known[declared] = np.asarray(given, array_type(declared.dtype)).reshape(declared.shape)
        results = evaluate(self.results, known)
        memory.update(
            zip((state.current for state in self.states), results[len(self.outputs) :], strict=True)
        )
        return results[: len(self.outputs)]


def evaluate(roots: Sequence[Value], inputs: Mapping[Input, Array] | None = None) -> list[Array]:
    """Computes values with NumPy, holding each intermediate array only while it is needed."""
    order = topological_order(roots)
    readers = count_uses(order, roots)
    arrays: dict[Value, Any] = dict((inputs or {}).items())
    for value in order:
        if isinstance(value, Input):
            require(value in arrays, f"the value of {value.name!r} is not known until the model runs")
            continue
        with np.errstate(all="ignore"):
            arrays[value] = evaluate_value(value, [arrays[operand] for operand in value.operands])
        for operand in value.operands:
            readers[operand] -= 1
            if not readers[operand]:
                del arrays[operand]
    return [arrays[root] for root in roots]


def count_uses(values: Iterable[Value], roots: Iterable[Value]) -> Counter[Value]:
    """How often each value is an operand or a root."""
    return Counter([*roots, *(operand for value in values for operand in value.operands)])
