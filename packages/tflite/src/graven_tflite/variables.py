"""Tensors that keep their value between runs."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager

from graven_graph import Broadcast, Constant, Input, State, Value, ops, require
from graven_tflite.structure import Declaration, Subgraph


class Resources:
    """Numbers the resource variables. They declare no scale, so each takes that of its first read."""

    def __init__(self, subgraphs: Iterable[Subgraph]) -> None:
        self._numbers: dict[tuple[str, str], int] = {}
        self.first_reads: dict[int, Declaration] = {}
        handles: dict[Declaration | None, int] = {}
        for each in (each for subgraph in subgraphs for each in subgraph.instructions if each.outputs):
            if each.operator == "VAR_HANDLE":
                names = (each.options.get(option, "") for option in ("container", "shared_name"))
                handles[each.outputs[0]] = self.number_of(*names)
            elif each.operator == "READ_VARIABLE" and each.inputs and each.inputs[0] in handles:
                self.first_reads.setdefault(handles[each.inputs[0]], each.outputs[0])

    def number_of(self, container: str, name: str) -> int:
        return self._numbers.setdefault((container, name), len(self._numbers))


class Variables:
    """The value that each variable has at the point that translation has reached."""

    def __init__(self) -> None:
        self.assigned: dict[Hashable, Value] = {}
        self._initial: dict[Hashable, Constant] = {}
        self._at_start: dict[Hashable, Input] = {}
        self._is_initializing = False

    def __contains__(self, key: Hashable) -> bool:
        return key in self._initial

    def declare(self, key: Hashable, name: str, initial: Value) -> None:
        source = initial.source if isinstance(initial, Broadcast) else initial
        require(source.is_constant, f"the first value of the variable {name!r} is not constant")
        self._initial[key] = ops.constant(ops.constant_value(initial), initial.dtype, name=name)
        self._at_start[key] = ops.placeholder(name, initial.shape, initial.dtype)

    def read(self, key: Hashable) -> Value:
        if key in self.assigned:
            return self.assigned[key]
        return self._initial[key] if self._is_initializing else self._at_start[key]

    def write(self, key: Hashable, value: Value) -> None:
        held = self._initial[key]
        require(
            (value.size, value.dtype) == (held.size, held.dtype),
            f"the variable {held.name!r} changes from {held.type} to {value.type}",
        )
        self.assigned[key] = ops.reshape(value, held.shape)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Forgets, afterwards, what the block assigns."""
        before = dict(self.assigned)
        try:
            yield
        finally:
            self.assigned = before

    @contextmanager
    def initializing(self) -> Iterator[None]:
        """What the block assigns becomes the state that `reset` sets."""
        with self.aside():
            self.assigned, self._is_initializing = {}, True
            try:
                yield
            finally:
                self._is_initializing = False
            for key, value in self.assigned.items():
                self.declare(key, self._initial[key].name, value)

    def states(self) -> tuple[State, ...]:
        return tuple(
            State(self._at_start[key], first, self.read(key)) for key, first in self._initial.items()
        )
