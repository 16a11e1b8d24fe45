"""What a streamed model means: each run shifts a hop into a window, and gives the results on that."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from graven_graph import ops
from graven_graph.canonical import canonical
from graven_graph.frontend.model import Model, ModelError, Port
from graven_graph.frontend.ports import position_of, zero_of
from graven_graph.graph import Graph, State, count_uses
from graven_graph.hops.tracks import Track, follow
from graven_graph.passes.rewriting import Rule, graph_pass, substituted
from graven_graph.primitives import Conv, Input, Reshape, Shift, with_extent
from graven_graph.value import Array, Value, named
from graven_node import replace as with_fields

_IMAGE_AXES = 3
"""Those before the channels."""


class Stream(NamedTuple):
    """Each run takes `hop` more positions of an input's axis. A negative axis counts from the end."""

    input: str
    axis: int
    hop: int


@dataclass(frozen=True)
class Windows:
    """The states of a streamed graph, each of which is an input of the model that takes whole windows."""

    shifts: Mapping[Value, Shift]
    """By the window."""
    states: tuple[State, ...]

    @classmethod
    def of(cls, graph: Graph) -> Windows | None:
        """None unless each state is the window of an input, and neither is read in any other way.

        A window starts with the same numbers at each position, which the first values of histories rest on.
        """
        shifts = {each.current: each.next for each in graph.states if isinstance(each.next, Shift)}
        if not shifts or len(shifts) < len(graph.states):
            return None
        uses = count_uses(graph.values(), graph.results)
        are_windows = all(
            shift.source is window
            and shift.newest in graph.inputs
            and uses[window] == uses[shift.newest] == 1
            for window, shift in shifts.items()
        )
        if are_windows and all(
            _is_level(each.initial.data, shifts[each.current].axis) for each in graph.states
        ):
            return cls(dict(shifts.items()), graph.states)
        return None

    @property
    def initial(self) -> dict[Input, Array]:
        return {state.current: state.initial.data for state in self.states}

    def opened(self, streamed: Graph) -> Graph:
        """The graph that takes the windows as inputs."""
        outputs = substituted(streamed, {shift: window for window, shift in self.shifts.items()}).outputs
        windows = {self.shifts[state.current].newest: state.current for state in self.states}
        return Graph(tuple(windows.get(each, each) for each in streamed.inputs), outputs)

    def closed(self, whole: Graph) -> Graph:
        """The inverse of `opened`."""
        return Graph(self.inputs_for(whole), substituted(whole, self.shifts).outputs, states=self.states)

    def inputs_for(self, whole: Graph) -> tuple[Input, ...]:
        """Those of the graph, with a hop in the place of each window."""
        inputs = [self.shifts[each].newest if each in self.shifts else each for each in whole.inputs]
        return tuple(each for each in inputs if isinstance(each, Input))

    def tracks(self, whole: Graph) -> dict[Value, Track]:
        given = {
            window: Track(shift.axis, Fraction(shift.hop), range(window.shape[shift.axis]), window)
            for window, shift in self.shifts.items()
        }
        return follow(whole, given)


def _is_level(data: Array, axis: int) -> bool:
    return bool(np.all(data == np.take(data, [0], axis)))


def stream_inputs(model: Model, streams: Sequence[Stream]) -> Model:
    """The model that takes hops. An output that has the streamed axis gives only its newest positions."""
    if not streams:
        return model
    windows, whole = _windows(model, streams), _with_leading_axes_apart(model.graph)
    tracks = windows.tracks(whole)
    outputs = tuple(_newest(output, tracks.get(output)) for output in whole.outputs)
    for port, output in zip(model.outline.outputs, outputs, strict=True):
        if (axis := port.counted_axis) is not None and output.shape[axis] != port.shape[axis]:
            raise ModelError(f"--stream: the length of {port.name!r} along the stream depends on the data")
    graph = windows.closed(with_fields(whole, outputs=outputs))
    inputs, outputs_now = _ports(model.outline.inputs, graph.inputs), _ports(model.outline.outputs, outputs)
    return replace(model, graph=graph, outline=replace(model.outline, inputs=inputs, outputs=outputs_now))


def _ports(ports: Sequence[Port], values: Sequence[Value]) -> tuple[Port, ...]:
    return tuple(replace(port, shape=value.shape) for port, value in zip(ports, values, strict=True))


def _newest(output: Value, track: Track | None) -> Value:
    if track is None or track.folds > 1:
        return output
    with named(output.name):
        return ops.slice_axis(output, track.axis, -math.ceil(track.shift), None)


def _windows(model: Model, streams: Sequence[Stream]) -> Windows:
    if model.graph.states:
        raise ModelError(
            "--stream is for models that take a window; this one has state of its own, so it streams already"
        )
    shifts: dict[Value, Shift] = {}
    states = []
    for name, given_axis, hop in streams:
        position = position_of(name, model.outline.inputs, "--stream", "input")
        port, window = model.outline.inputs[position], model.graph.inputs[position]
        option = f"--stream {name}:{given_axis}={hop}"
        if window in shifts:
            raise ModelError(f"--stream is given twice for {port.name!r}")
        if not -window.rank <= given_axis < window.rank:
            raise ModelError(f"{option}: the input is {window.type}, which has no axis {given_axis}")
        axis = given_axis % window.rank
        if not 1 <= hop <= window.shape[axis]:
            raise ModelError(
                f"{option}: the hop must lie between 1 and {window.shape[axis]}, "
                f"the length of axis {axis} of {window.type}"
            )
        zero = zero_of(port, window)
        if _has_scales_along(port, axis):
            raise ModelError(f"{option}: each position of that axis is quantised in its own way")
        newest = ops.placeholder(window.name, with_extent(window.shape, axis, hop), window.dtype)
        shifts[window] = Shift(window, newest, axis, name=window.name)
        states.append(State(window, zero, shifts[window]))
    return Windows(shifts, tuple(states))


def _has_scales_along(port: Port, axis: int) -> bool:
    return (
        port.quantization is not None and port.quantization.scales.size > 1 and port.quantization.axis == axis
    )


@graph_pass
def _with_leading_axes_apart(_: Graph) -> Rule:
    """A matrix product merges the leading axes into rows, among which the streamed one would be lost."""

    def rule(value: Value, _: Value) -> Value | None:
        if not (isinstance(value, Conv) and value.is_pointwise and isinstance(value.source, Reshape)):
            return None
        *leading, depth = value.source.source.shape or (1,)
        leading = [extent for extent in leading if extent != 1]
        if depth != value.source.shape[3] or not 2 <= len(leading) <= _IMAGE_AXES:
            return None
        image = ops.reshape(value.source, (*[1] * (_IMAGE_AXES - len(leading)), *leading, depth))
        return ops.reshape(canonical(with_fields(value, source=image)), value.shape)

    return rule
