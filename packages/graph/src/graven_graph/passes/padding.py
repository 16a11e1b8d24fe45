"""Lets convolutions and windows read padding themselves, so that no padded copy exists."""

from __future__ import annotations

from graven_graph import ops
from graven_graph.canonical import canonical, number_of, present_number_of
from graven_graph.graph import Graph
from graven_graph.passes.rewriting import Rule, graph_pass
from graven_graph.primitives import Conv, Pad, Reshape, Sliding, Sweep, Transpose, Window, identity_of
from graven_graph.value import Shape, Value
from graven_node import replace

_MOST_VIEWS = 4


@graph_pass
def absorb_padding(_: Graph) -> Rule:
    return lambda value, _: _absorbed(value) if isinstance(value, Sliding) else None


def _absorbed(value: Sliding) -> Value | None:
    pad = _padding_last(value.source)
    if not isinstance(pad, Pad) or any(side[axis] for side in (pad.before, pad.after) for axis in (0, 3)):
        return None
    # A convolution's own padding can be learned, and a window's cannot.
    fill = (present_number_of if isinstance(value, Conv) else number_of)(pad.fill)
    if isinstance(value, Conv) and fill is not None and fill % 1 == 0:
        is_padded = any(sweep.before or sweep.after for sweep in (value.rows, value.columns))
        if fill != value.fill and (is_padded or not pad.dtype.is_integer):
            return None
        value = replace(value, fill=int(fill))
    elif not (isinstance(value, Window) and fill == identity_of(value.op, value.dtype)):
        return None
    rows, columns = _widened(value.rows, pad, 1), _widened(value.columns, pad, 2)
    return canonical(replace(value, source=pad.source, rows=rows, columns=columns))


def _padding_last(value: Value) -> Value:
    """Moves a padding behind the views that make its tensor a channels-last image."""
    views: list[Reshape | Transpose] = []
    pad = value
    while isinstance(pad, Reshape | Transpose) and len(views) < _MOST_VIEWS:
        views.append(pad)
        pad = pad.source
    for view in reversed(views):
        pad = _behind(view, pad) if isinstance(pad, Pad) else value
    return pad


def _behind(view: Reshape | Transpose, pad: Pad) -> Value:
    """The view of the padding's source, padded. A reshape may only add or remove axes of extent 1."""
    if isinstance(view, Transpose):
        return pad.in_layout(view.inverse, lambda source: ops.transpose(source, view.axes))
    old, new = ([axis for axis, extent in enumerate(each.shape) if extent != 1] for each in (pad, view))
    if [pad.shape[axis] for axis in old] != [view.shape[axis] for axis in new]:
        return view
    origins = dict(zip(new, old, strict=True))

    def moved(numbers: Shape, default: int) -> Shape:
        return tuple(numbers[origins[axis]] if axis in origins else default for axis in range(view.rank))

    source = ops.reshape(pad.source, moved(pad.source.shape, 1))
    return Pad(source, pad.fill, moved(pad.before, 0), moved(pad.after, 0))


def _widened(sweep: Sweep, pad: Pad, axis: int) -> Sweep:
    return replace(sweep, before=sweep.before + pad.before[axis], after=sweep.after + pad.after[axis])
