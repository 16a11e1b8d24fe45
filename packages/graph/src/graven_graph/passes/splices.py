"""Lets the frames of a spectrogram read a padded signal in place, so that no padded copy of it exists."""

from __future__ import annotations

from collections.abc import Mapping

from graven_graph import ops
from graven_graph.graph import Graph, count_uses
from graven_graph.passes.rewriting import Rule, graph_pass
from graven_graph.primitives import Concat, Fourier, Frames, Pad, Splice, View, with_extent
from graven_graph.value import Value

_FEWEST_FRAMES = 8
"""A frame that crosses a seam is slow to read, so most of them must not."""


@graph_pass
def splice_padded_signals(graph: Graph) -> Rule:
    values = graph.values()
    uses = count_uses(values, graph.results)
    joins = {_padded_signal(value, uses) for value in values if isinstance(value, Fourier)}

    def rule(value: Value, old: Value) -> Value | None:
        if old in joins and isinstance(value, Concat):
            return Splice(value.parts, value.axis)
        return _spliced_padding(value) if old in joins and isinstance(value, Pad) else None

    return rule


def _padded_signal(transform: Fourier, uses: Mapping[Value, int]) -> Value | None:
    """The concatenation or padding that only the frames of a transform read, through views and maps."""
    value, is_framed = transform.source, False
    while uses[value] == 1:
        if isinstance(value, Concat | Pad):
            return value if is_framed else None
        computed = [operand for operand in value.operands if not operand.is_constant]
        if len(computed) != 1 or not (isinstance(value, View) or value.is_elementwise):
            return None
        is_framed |= isinstance(value, Frames) and value.shape[value.axis] >= _FEWEST_FRAMES
        (value,) = computed
    return None


def _spliced_padding(pad: Pad) -> Value | None:
    axes = [axis for axis in range(pad.rank) if pad.before[axis] or pad.after[axis]]
    if len(axes) != 1:
        return None
    (axis,) = axes
    before, after = (
        [ops.broadcast_to(pad.fill, with_extent(pad.shape, axis, side[axis]))] if side[axis] else []
        for side in (pad.before, pad.after)
    )
    return Splice((*before, pad.source, *after), axis)
