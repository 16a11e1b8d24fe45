"""Which inputs a layer's output may overwrite."""

from __future__ import annotations

from graven_graph import Layer, Scatter, Shift, Value


def overwritable_reads(layer: Layer) -> list[Value]:
    """The stored values of which the layer reads each element only just before writing its own there."""
    root = layer.root

    def fits(read: Value) -> bool:
        # Layers that take turns must agree on what a row is. An update of some rows never takes turns.
        is_alike = read.size == root.size if isinstance(root, Scatter | Shift) else read.shape == root.shape
        return is_alike and read.dtype == root.dtype

    return [read for read, in_step in layer.reads.items() if in_step and fits(read)]
