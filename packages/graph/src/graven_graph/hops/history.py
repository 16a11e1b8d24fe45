"""The state in which a value keeps its past positions, in whichever of three forms moves the fewest bytes.

With `N` for a run's new positions:

    carry    | c d |   N N N        for a hop that is at least as long as the past that is read
    slide    | b c d N |            moved down in each run, and read where it lies
    ring     | c d N b |            only N is written, and the positions that are read are gathered
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import chain

import numpy as np

from graven_graph import ops
from graven_graph.graph import State
from graven_graph.passes.rings import place_type, turning_places
from graven_graph.positions import Part, clipped, cut
from graven_graph.primitives import Constant, Input, Shift
from graven_graph.value import Array, Value

_PLACE_COST = 16
_RING_COST = 128
"""What it costs to work out one place in a ring, and to have places at all, in bytes moved."""


class Form(Enum):
    CARRY = auto()
    SLIDE = auto()
    RING = auto()


@dataclass(frozen=True)
class History:
    """Holds the positions `held` of a value, of which the last `shift` are new. `reads` lie among them."""

    value: Value
    axis: int
    shift: int
    held: range
    reads: tuple[range, ...]

    @property
    def new(self) -> range:
        return self.held[-self.shift :]

    @cached_property
    def form(self) -> Form:
        if len(self.held) <= 2 * self.shift:
            return Form.CARRY
        return min((Form.SLIDE, Form.RING), key=self._bytes_moved_as)

    @property
    def bytes_moved(self) -> int:
        """In each run."""
        return self._bytes_moved_as(self.form)

    @property
    def state_bytes(self) -> int:
        positions = len(self.held) - (self.shift if self.form is Form.CARRY else 0)
        places = self._read_count + self.shift if self.form is Form.RING else 0
        return positions * self._position_bytes + places * place_type(len(self.held)).bytes

    @cached_property
    def _position_bytes(self) -> int:
        return self.value.type.bytes // self.value.shape[self.axis]

    @cached_property
    def _read_count(self) -> int:
        return sum(map(len, self.reads))

    def _bytes_moved_as(self, form: Form) -> int:
        if form is Form.RING:
            return (self._read_count + self.shift) * (self._position_bytes + _PLACE_COST) + _RING_COST
        if form is Form.CARRY:
            return (len(self.held) - self.shift + self._read_count) * self._position_bytes
        return (
            len(self.held) + (0 if self.reads == (self.held,) else self._read_count)
        ) * self._position_bytes


class Store:
    """Makes the states of histories. Rings that turn alike share their places."""

    def __init__(self) -> None:
        self.states: list[State] = []
        self._places: dict[tuple[int, int, tuple[int, ...]], Value] = {}

    def keep(self, history: History, new: Value, response: Array) -> dict[range, list[Value]]:
        """The pieces of each span that is read. `response` is the whole value before the first run."""
        axis, held, shift = history.axis, history.held, history.shift
        # Where floats are rounded unevenly, copies of the same positions still let `reset` store them once.
        initial = np.take(response, held.stop - shift + np.arange(-len(held), 0) % shift, axis)
        if history.form is Form.RING:
            return self._ring(history, new, initial)
        if history.form is Form.SLIDE:
            past = self._placeholder(history, initial)
            self._add(past, initial, Shift(past, new, axis))
            return {span: [Part(self.states[-1].next, axis, held).read(span)] for span in history.reads}
        old = held[:-shift]
        initial = np.take(initial, range(shift, len(held)), axis)
        past = self._placeholder(history, initial)
        self._add(past, initial, cut(new, axis, range(shift - len(old), shift)))
        parts = Part(past, axis, old), Part(new, axis, history.new)
        return {
            span: [part.read(clipped(span, part.span.start, part.span.stop)) for part in parts]
            for span in history.reads
        }

    def _ring(self, history: History, new: Value, initial: Array) -> dict[range, list[Value]]:
        axis, spans = history.axis, (history.new, *history.reads)
        places = self._places_of(history, spans)
        written, *read = ops.split(places, list(map(len, spans)), 0)
        initial = np.moveaxis(initial, axis, 0)
        past = self._placeholder(history, initial)
        ring = ops.overwrite(past, written, ops.move_axis(new, axis, 0))
        self._add(past, initial, ring)
        return {
            span: [ops.move_axis(ops.take(ring, at, checked=False), 0, axis)]
            for span, at in zip(history.reads, read, strict=True)
        }

    def _places_of(self, history: History, spans: Sequence[range]) -> Value:
        offsets = tuple(position - history.held.start for position in chain(*spans))
        key = len(history.held), history.shift, offsets
        if key not in self._places:
            self.states.append(turning_places(*key))
            self._places[key] = self.states[-1].next
        return self._places[key]

    def _placeholder(self, history: History, initial: Array) -> Input:
        return ops.placeholder(history.value.name, initial.shape, history.value.dtype)

    def _add(self, past: Input, initial: Array, following: Value) -> None:
        self.states.append(State(past, Constant(np.ascontiguousarray(initial), past.dtype), following))
