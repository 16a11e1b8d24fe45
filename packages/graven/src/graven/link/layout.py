"""Where the server keeps each input and output, which both ends of the link must agree on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graven_linker import LayerEntry, Manifest, PortEntry, align_up

ALIGNMENT = 16
RECORD_BYTES = 160
"""The server's own record, with room for a request."""
LAYER_BYTES = 8


class Entry(NamedTuple):
    """A function that runs the model. A library has one for each of its sizes."""

    function: str
    inputs: Sequence[PortEntry]
    outputs: Sequence[PortEntry]
    layers: Sequence[LayerEntry]
    first_layer: int


class Layout:
    """Of `memory`, in which offsets count from the first input:

    workspace | padding | record | inputs | outputs | each layer's cycles
    """

    def __init__(self, manifest: Manifest) -> None:
        self.entries = [
            Entry(size["entry"], size["inputs"], size["outputs"], size["layers"], size["first_layer"])
            for size in manifest.get("sizes", ())
        ] or [
            Entry(f"{manifest['name']}_run", manifest["inputs"], manifest["outputs"], manifest["layers"], 0)
        ]
        self.inputs, self.inputs_end = _offsets([entry.inputs for entry in self.entries], 0)
        self.outputs, self.outputs_end = _offsets([entry.outputs for entry in self.entries], self.inputs_end)
        layer_count = max(entry.first_layer + len(entry.layers) for entry in self.entries)
        self.layers_end = self.outputs_end + LAYER_BYTES * max(layer_count, 1)
        self.memory_bytes = manifest["workspace_bytes"] + ALIGNMENT - 1 + RECORD_BYTES + self.layers_end


def _offsets(ports_by_size: Sequence[Sequence[PortEntry]], start: int) -> tuple[list[int], int]:
    """Of each port, with room for its largest size, and the end of the last."""
    offsets = []
    for sizes in zip(*ports_by_size, strict=True):
        offsets.append(start)
        start += align_up(max(port["bytes"] for port in sizes), ALIGNMENT)
    return offsets, start
