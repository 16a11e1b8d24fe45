"""What options that name an input or an output need to know of it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graven_graph.frontend.model import ModelError, Port
from graven_graph.primitives import Constant, array_type
from graven_graph.value import Value
from graven_runtime import suggest


def position_of(name: str, ports: Sequence[Port], option: str, kind: str) -> int:
    """Of the port that has this name. An output that is returned twice counts at its last place."""
    names = [port.name for port in ports]
    name = next((port.name for port in ports if port.alias == name and name not in names), name)
    if name not in names:
        listed = ", ".join(map(repr, names)) or "none"
        hint = suggest(name, names) or f"; the model has {listed}"
        raise ModelError(f"{option}: there is no {kind} {name!r}{hint}")
    return len(names) - 1 - names[::-1].index(name)


def zero_of(port: Port, value: Value) -> Constant:
    """The tensor that stands for the value 0: the zero point, if the port is quantised."""
    zero = np.zeros((), array_type(value.dtype))
    if (known := port.quantization) is not None and value.dtype.is_integer:
        shape = [-1 if axis == known.axis else 1 for axis in range(value.rank)]
        zero = known.zero_points.astype(zero.dtype).reshape(shape if known.zero_points.size > 1 else ())
    return Constant(np.broadcast_to(zero, value.shape), value.dtype, name=value.name)
