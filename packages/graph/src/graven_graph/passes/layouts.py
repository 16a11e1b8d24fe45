"""Moves transposes and reshapes towards the outputs, where they meet their inverses and cancel.

Convolutions are channels-last, so an importer wraps each channels-first one in two transposes. After
this pass a network stays channels-last throughout, and elementwise maps sit directly on their producers.
"""

from __future__ import annotations

import math

import graven_ir as ir
from graven_graph import ops
from graven_graph.canonical import canonical, regrouped
from graven_graph.graph import Graph
from graven_graph.passes.rewriting import Rule, graph_pass
from graven_graph.primitives import Concat, Conv, Gather, Input, Map, Reshape, Slice, Transpose
from graven_graph.value import Value
from graven_node import replace

_LONGEST_REQUANTIZATION = 16
_MOST_VIEWS = 16
"""Views that pile up beyond this do not cancel, and each map would have to move below all of them."""


@graph_pass
def choose_layouts(_: Graph) -> Rule:
    return lambda value, _: _sunk(value)


def _sunk(value: Value) -> Value | None:
    if positions := _mapped_positions(value):
        moved = (_below_map(value, position) for position in positions)
        return next((each for each in moved if each is not None), None)
    if isinstance(value, Conv):
        return _permuted_weights(value)
    transposed = next((operand for operand in value.operands if _is_movable(operand)), None)
    if not isinstance(transposed, Transpose):
        return None
    if isinstance(value, Reshape):
        return _unit_axes_first(value, transposed)
    inner = value.in_layout(transposed.axes, lambda operand: ops.transpose(operand, transposed.inverse))
    return None if inner is None else ops.transpose(canonical(inner), transposed.axes)


def _mapped_positions(value: Value) -> range:
    """The operands that a value maps element by element: all those of a map, or a lookup's indices."""
    if isinstance(value, Map):
        return range(len(value.args))
    return range(1, 2) if isinstance(value, Gather) and value.is_lookup else range(0)


def _is_movable(value: Value) -> bool:
    """Whether it is a transpose or reshape of something computed, whose layout is worth keeping."""
    origin = value
    for _ in range(_MOST_VIEWS):
        if not isinstance(origin, Transpose | Reshape):
            return origin is not value and not origin.is_constant and not isinstance(origin, Input)
        origin = origin.source
    return False


def _below_map(value: Value, position: int) -> Value | None:
    """The map computed in the layout of one operand's origin, with that operand's views after it."""
    view = value.operands[position]
    if isinstance(value, Map) and isinstance(view, Concat | Slice) and _holds_sums(view):
        return _on_each_part(value, position, view)
    if not (isinstance(view, Transpose | Reshape) and view.shape == value.shape and _is_movable(view)):
        return None
    if isinstance(value, Gather):
        inner = canonical(replace(value, indices=view.source))
    else:
        args = [_undone(view, arg) for arg in value.operands]
        if None in args:
            return None
        inner = canonical(replace(value, args=tuple(args)))
    # The map may have cancelled against the one before it, and so be no map any more.
    deeper = _below_map(inner, position) if position in _mapped_positions(inner) else None
    return canonical(replace(view, source=inner if deeper is None else deeper, name=value.name))


def _holds_sums(value: Value) -> bool:
    """Whether it is made of a convolution's wide integers, as the phases of a transposed one are."""
    if value.dtype not in (ir.INT32, ir.INT64):
        return False
    for _ in range(_LONGEST_REQUANTIZATION):
        if not (value.moves_data or isinstance(value, Map)):
            break
        value = next((operand for operand in value.operands if not operand.is_constant), value)
    return isinstance(value, Conv)


def _on_each_part(value: Map, position: int, whole: Concat | Slice) -> Value | None:
    """The map computed before the sums are joined or cropped, so that only its narrow results are moved."""
    others = [arg for index, arg in enumerate(value.args) if index != position]
    if not all(arg.is_constant and arg.size == arg.shape[-1] for arg in others) or whole.shape != value.shape:
        return None
    if any(part.shape[-1] != whole.shape[-1] for part in whole.operands):
        return None
    if isinstance(whole, Slice) and whole.steps[-1] != 1:
        return None

    def mapped(part: Value) -> Value:
        inner = canonical(replace(value, args=(*others[:position], part, *others[position:])))
        deeper = _below_map(inner, position) if position in _mapped_positions(inner) else None
        return inner if deeper is None else deeper

    if isinstance(whole, Slice):
        return canonical(replace(whole, source=mapped(whole.source)))
    parts = {part: mapped(part) for part in dict.fromkeys(whole.parts)}
    return canonical(replace(whole, parts=tuple(parts[part] for part in whole.parts)))


def _undone(view: Transpose | Reshape, operand: Value) -> Value | None:
    if isinstance(view, Transpose):
        return ops.transpose(operand, view.inverse)
    shape = regrouped(operand.shape, view.shape, view.source.shape)
    return None if shape is None else ops.reshape(operand, shape)


def _unit_axes_first(value: Reshape, view: Transpose) -> Value | None:
    """Swaps a transpose with a reshape after it that only adds or removes axes of extent 1."""
    real = [axis for axis, extent in enumerate(value.to) if extent != 1]
    origins = [axis for axis in view.axes if view.source.shape[axis] != 1]
    if [value.to[axis] for axis in real] != [view.source.shape[axis] for axis in origins]:
        return None
    order = [axis for axis in range(value.rank) if axis not in real]
    order += [axis for _, axis in sorted(zip(origins, real, strict=True))]
    inner = ops.reshape(view.source, [value.to[axis] for axis in order])
    return ops.transpose(inner, [order.index(axis) for axis in range(value.rank)])


def _permuted_weights(conv: Conv) -> Value | None:
    """A dense layer on a flattened transpose reads the original, with its weights reordered instead."""
    flat = conv.source
    if not (conv.is_pointwise and conv.weights.is_constant and isinstance(flat, Reshape)):
        return None
    view, depth = flat.source, flat.shape[3]
    if not isinstance(view, Transpose):
        return None
    kept = next((axis for axis in range(view.rank) if math.prod(view.shape[axis:]) == depth), None)
    if kept is None or view.axes[:kept] != tuple(range(kept)):
        return None
    spread = ops.reshape(conv.weights, (conv.shape[3], *view.shape[kept:]))
    reordered = ops.transpose(spread, [0, *(axis - kept + 1 for axis in view.inverse[kept:])])
    weights = ops.reshape(reordered, conv.weights.shape)
    return canonical(replace(conv, source=ops.reshape(view.source, flat.shape), weights=weights))
