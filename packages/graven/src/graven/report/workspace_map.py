"""Draws which bytes of a workspace or pool are in use while each layer runs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from xml.etree.ElementTree import Element

from graven.report.markup import layer_colour, tag
from graven_linker import BufferEntry

_WIDTH, _HEIGHT = 1120, 250
_LEFT, _TOP, _BOTTOM = 64, 8, 22
_LEAST_TICK_SPACING = 24
_KINDS = {"tensor": "", "ring": "a ring of rows, ", "state": "state, "}


def workspace_map(
    buffers: Sequence[BufferEntry], functions: Sequence[str], numbers: Mapping[str, int]
) -> Element:
    """Time runs to the right through `functions`, each named after its layer. Addresses rise upwards."""
    size = max(1, *(each["offset"] + each["bytes"] for each in buffers))
    edges, floor = _column_edges(functions), _HEIGHT - _BOTTOM
    per_byte = (floor - _TOP) / size

    def block(buffer: BufferEntry) -> Iterator[Element]:
        x = edges[buffer["first_layer"]]
        width = edges[buffer["last_layer"] + 1] - x
        height = max(buffer["bytes"] * per_byte, 1.5)
        y = floor - buffer["offset"] * per_byte - height
        number = numbers.get(buffer["name"])
        kind = _KINDS.get(buffer["kind"], "")
        yield tag(
            "rect",
            tag("title", f"{buffer['name']}\n{kind}{buffer['bytes']:,} bytes at {buffer['offset']:,}"),
            x=f"{x:.1f}",
            y=f"{y:.1f}",
            width=f"{width:.1f}",
            height=f"{height:.1f}",
            fill="#aab2bd" if number is None else layer_colour(number),
        )
        label = (
            f"{buffer['bytes']:,}" if buffer["kind"] == "tensor" else f"{buffer['kind']} {buffer['bytes']:,}"
        )
        if height > 14 and width > 7 * len(label):
            yield tag("text", label, x=f"{x + width / 2:.1f}", y=f"{y + height / 2 + 4:.1f}", class_="size")

    parts = []
    for offset in range(0, size + 1, 2 ** max(math.ceil(math.log2(size / 6)), 0)):
        y = floor - offset * per_byte
        parts.append(tag("line", x1=_LEFT, x2=_WIDTH, y1=f"{y:.1f}", y2=f"{y:.1f}"))
        parts.append(tag("text", f"{offset:,}", x=_LEFT - 8, y=f"{y + 4:.1f}", class_="address"))
    names = [name for name, _ in groupby(functions)]
    last_x = -math.inf
    for position, name in enumerate(names):
        x = _LEFT + (position + 0.5) * (_WIDTH - _LEFT) / len(names)
        if x - last_x >= _LEAST_TICK_SPACING:
            parts.append(tag("text", str(numbers[name]), x=f"{x:.1f}", y=_HEIGHT - 5, class_="time"))
            last_x = x
    parts += [part for buffer in buffers if buffer["bytes"] for part in block(buffer)]
    return tag(
        "svg", *parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label="memory in use over time"
    )


def _column_edges(functions: Sequence[str]) -> list[float]:
    """Layers are equally wide, however many functions each has."""
    counts = [len(list(run)) for _, run in groupby(functions)] or [1]
    starts = [layer + part / count for layer, count in enumerate(counts) for part in range(count)]
    return [_LEFT + (_WIDTH - _LEFT) * start / len(counts) for start in (*starts, len(counts))]
