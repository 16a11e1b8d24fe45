"""Follows the streamed axis through a graph, and finds the positions that one run can leave to the next.

From run to run, the positions of a value move `shift` towards its start. Those are *steady* that hold the
same numbers after they have moved. Padding makes the ones at the edges of the window differ:

    earlier run    e e a b c d e e
    this run       e e b c d N e e       steady 2 to 5, of which N is new
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from graven_graph import ops
from graven_graph.compounds import Branch, Loop, Result
from graven_graph.graph import Graph
from graven_graph.positions import Dependence, clipped, dependence_of
from graven_graph.positions.dependence import longest_run
from graven_graph.primitives import Concat, Reshape, Scan, Scatter
from graven_graph.value import Value

RECURRENCE = "is a recurrence, which starts at the window's edge"
_SEQUENCE_RANK = 3
"""Of a tensor that a loop fills step by step: steps, batch and features."""


class Obstacle(NamedTuple):
    """The layer from which no position is steady, and what completes the sentence "It ..."."""

    layer: str
    cause: str


@dataclass(frozen=True)
class Track:
    axis: int
    shift: Fraction
    steady: range
    window: Value
    """The input whose axis this is."""
    obstacle: Obstacle | None = None
    folds: int = 1
    """How many whole sequences follow each other along the axis, as after a batch was merged with it."""

    def blocked(self, value: Value, cause: str) -> Track:
        return replace(self, steady=range(0), obstacle=self.obstacle or Obstacle(value.name, cause))


def follow(graph: Graph, given: Mapping[Value, Track]) -> dict[Value, Track]:
    """The track of each value that has a streamed axis, from those of the inputs."""
    tracks, ends = dict(given), dict[Value, Track]()
    unrolled: dict[Value, tuple[Track, int]] = {}
    """The values that come from single positions, with the track and the length of their sequence."""
    for value in graph.values():
        if not value.operands or value.is_constant:
            continue
        track = (
            _by_dependence(value, tracks) or _by_shape(value, tracks) or _of_stacked_steps(value, unrolled)
        )
        if track and value.shape[track.axis] > 1:
            tracks[value] = track
        elif track:
            # One position is read from the axis, but is no sequence to its own readers.
            ends[value] = track
            source = next(each for each in value.operands if each in tracks)
            unrolled[value] = tracks[source], source.shape[tracks[source].axis]
        elif steps := [unrolled[each] for each in value.operands if each in unrolled]:
            unrolled[value] = steps[0]
    return tracks | ends


def _by_dependence(value: Value, tracks: Mapping[Value, Track]) -> Track | None:
    if not any(operand in tracks for operand in value.operands):
        return None
    for axis in sorted(range(value.rank), key=lambda axis: value.shape[axis] == 1):
        dependence = dependence_of(value, axis)
        if dependence and (moved := _moved_tracks(dependence, tracks)):
            if dependence.are_side_by_side:
                return max(moved.values(), key=lambda track: len(track.steady))
            return _in_common(dependence, moved)
    return None


def _moved_tracks(dependence: Dependence[Value], tracks: Mapping[Value, Track]) -> dict[int, Track]:
    """By an operand's position, the track that the value would have if it read that operand alone."""
    value, axis, moved = dependence.value, dependence.axis, {}
    for position, operand_axis in dependence.axes.items():
        operand = value.operands[position]
        track = tracks.get(operand)
        if track is None or track.axis != operand_axis or (rate := dependence.rate()) is None:
            continue
        if track.folds > 1 and operand.shape[operand_axis] != value.shape[axis]:
            continue
        own = replace(track, axis=axis, shift=track.shift * rate)
        if own.shift.denominator > 1:
            own = own.blocked(value, f"advances by {own.shift} positions in a hop")
        elif track.steady:
            steady = dependence.within(track.steady, position, int(track.shift))
            own = replace(own, steady=clipped(steady, 0, value.shape[axis]))
        moved[position] = own
    return moved


def _in_common(dependence: Dependence[Value], moved: Mapping[int, Track]) -> Track:
    """A position is steady if all that it reads is."""
    value, track = (
        dependence.value,
        max(moved.values(), key=lambda track: (bool(track.obstacle), track.shift)),
    )
    if not track.steady:
        return track
    steady = track.steady
    for position, operand in enumerate(value.operands):
        if position in moved:
            if moved[position].shift != track.shift:
                return track.blocked(value, "combines tensors that advance at different rates")
            own = moved[position].steady
        elif not operand.is_constant:
            return track.blocked(value, "reads all of the window, or an input that is not streamed")
        elif position in dependence.axes:
            own = _repeating(operand, dependence.axes[position], int(track.shift))
            if not own:
                return track.blocked(value, "has constants that differ from position to position")
        else:
            continue
        steady = clipped(steady, own.start, own.stop)
    return replace(track, steady=steady)


def _repeating(constant: Value, axis: int, shift: int) -> range:
    """The steady positions of a constant, such as the divisors of an average pool away from the edges."""
    data = np.moveaxis(ops.constant_value(constant), axis, 0)
    if shift >= len(data):
        return range(len(data))
    bits = data.view(f"u{data.itemsize}")
    run = longest_run(bits[shift:] == bits[:-shift], 0)
    return range(run.start, run.stop + shift) if run else run


def _by_shape(value: Value, tracks: Mapping[Value, Track]) -> Track | None:
    """For a value that has the axis although none of its positions is steady."""
    match value:
        case Reshape(source=source) if source in tracks:
            return _folded(value, tracks[source])
        case Scan(source=source) if source in tracks:
            return tracks[source].blocked(value, RECURRENCE)
        case Scatter(source=source) if source in tracks:
            return tracks[source].blocked(value, "writes to places in the window")
        case Result(source=Loop() as loop):
            is_stacked = value.position >= len(loop.carried) or value.rank >= _SEQUENCE_RANK
            if is_stacked and value.shape[0] == loop.counted_trips:
                for each in loop.operands:
                    if each in tracks and each.shape[tracks[each].axis] == loop.counted_trips:
                        return replace(tracks[each], axis=0).blocked(value, RECURRENCE)
        case Result(source=Branch() as branch):
            pairs = zip(branch.then.inputs, branch.args, strict=True)
            inside = follow(branch.then, {own: tracks[arg] for own, arg in pairs if arg in tracks})
            if track := inside.get(branch.then.outputs[value.position]):
                return track.blocked(value, "is computed in a branch")
    return None


def _folded(value: Reshape, track: Track) -> Track | None:
    """Where a reshape merges the axis with those before it, or parts them again."""
    source = value.source
    sequences = math.prod(source.shape[: track.axis]) * track.folds
    axis = next((each for each in range(value.rank) if math.prod(value.shape[: each + 1]) > sequences), None)
    if axis is None:
        return None
    folds, rest = divmod(sequences, math.prod(value.shape[:axis]))
    if rest or value.shape[axis] % folds:
        return None
    rate = Fraction(value.shape[axis] // folds, source.shape[track.axis] // track.folds)
    folded = replace(track, axis=axis, shift=track.shift * rate, folds=folds)
    return folded.blocked(value, "merges the streamed axis with one before it")


def _of_stacked_steps(value: Value, unrolled: Mapping[Value, tuple[Track, int]]) -> Track | None:
    """The results of an unrolled recurrence, with one for each position, have the axis again."""
    if not (isinstance(value, Concat) and all(part in unrolled for part in value.parts)):
        return None
    track, length = unrolled[value.parts[0]]
    if len(value.parts) == value.shape[value.axis] == length:
        return replace(track, axis=value.axis).blocked(value, RECURRENCE)
    return None
