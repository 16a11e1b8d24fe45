"""What `inspect` and `bench` say of a streamed model, and of one that could keep state."""

from __future__ import annotations

from collections.abc import Mapping

from graven.cli.display import table
from graven.costs.streaming import layer_figures, summary
from graven_linker import StreamingEntry
from graven_runtime import shell_word


def streaming_view(streaming: StreamingEntry | None) -> list[object]:
    if streaming is None:
        return []
    layers = zip(layer_figures(streaming), streaming["layers"], strict=True)
    rows = [(*figures, layer["name"]) for figures, layer in layers]
    listed = table(["incremental", ">positions", ">bytes kept", "layer"], rows, shorten_last=True)
    return ["", *summary(streaming), "", listed, *_reasons(streaming)]


def _reasons(streaming: StreamingEntry) -> list[str]:
    """Each is given once, with the layers that it holds for."""
    layers: dict[tuple[bool, str], list[str]] = {}
    for layer in streaming["layers"]:
        if layer["reason"]:
            layers.setdefault((layer["incremental"], layer["reason"]), []).append(layer["name"])
    lines = []
    for (is_incremental, reason), names in layers.items():
        verdict = "More than the new positions" if is_incremental else "Not incremental"
        lines += [f"\n{verdict}, because {reason}:", *(f"  {name}" for name in names)]
    return lines


def likely_states_view(pairs: Mapping[str, str]) -> list[str]:
    options = (f"  --state {shell_word(f'{output}={name}')}" for output, name in pairs.items())
    return (
        ["\nThese outputs have the type of an input. If one is its next value, add:", *options]
        if pairs
        else []
    )
