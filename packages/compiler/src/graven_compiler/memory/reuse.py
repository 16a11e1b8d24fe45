"""Which inputs a layer's output may overwrite."""

from __future__ import annotations

from graven_graph import Layer, Value


def overwritable_reads(layer: Layer) -> list[Value]:
    """The stored values of which the layer reads each element only just before writing its own there."""
    root = layer.root
    return [read for read, in_step in layer.reads.items() if in_step and read.type == root.type]
