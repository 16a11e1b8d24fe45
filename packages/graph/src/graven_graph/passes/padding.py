"""Lets convolutions and windows read padding themselves, so that no padded copy exists."""

from __future__ import annotations

from graven_graph.canonical import canonical, number_of
from graven_graph.graph import Graph
from graven_graph.passes.rewriting import Rule, graph_pass
from graven_graph.primitives import Conv, Pad, Reshape, Sliding, Sweep, Window, identity_of
from graven_graph.value import Value
from graven_node import replace


@graph_pass
def absorb_padding(_: Graph) -> Rule:
    return lambda value, _: _absorbed(value) if isinstance(value, Sliding) else None


def _absorbed(value: Sliding) -> Value | None:
    pad = _as_image(value.source)
    if not isinstance(pad, Pad) or any(side[axis] for side in (pad.before, pad.after) for axis in (0, 3)):
        return None
    fill = number_of(pad.fill)
    if isinstance(value, Conv) and fill is not None and fill % 1 == 0:
        is_padded = any(sweep.before or sweep.after for sweep in (value.rows, value.columns))
        if fill != value.fill and (is_padded or not pad.dtype.is_integer):
            return None
        value = replace(value, fill=int(fill))
    elif not (isinstance(value, Window) and fill == identity_of(value.op, value.dtype)):
        return None
    rows, columns = _widened(value.rows, pad, 1), _widened(value.columns, pad, 2)
    return canonical(replace(value, source=pad.source, rows=rows, columns=columns))


def _as_image(value: Value) -> Value:
    """Moves a padding behind the reshape that makes its sequence an image of one column."""
    if not (isinstance(value, Reshape) and isinstance(pad := value.source, Pad) and pad.rank == 3):
        return value
    if value.shape != (*pad.shape[:2], 1, pad.shape[2]):
        return value
    before, after = ((*side[:2], 0, side[2]) for side in (pad.before, pad.after))
    return Pad(pad.source[:, :, None], pad.fill, before, after)


def _widened(sweep: Sweep, pad: Pad, axis: int) -> Sweep:
    return replace(sweep, before=sweep.before + pad.before[axis], after=sweep.after + pad.after[axis])
