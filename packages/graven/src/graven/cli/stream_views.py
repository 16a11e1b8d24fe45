"""What `inspect` and `bench` say of a streamed model, and of one that could keep state."""

from __future__ import annotations

import shlex
from collections.abc import Mapping

from graven.cli.display import table
from graven_linker import StreamingEntry


def streaming_view(streaming: StreamingEntry | None) -> list[object]:
    if streaming is None:
        return []
    view: list[object] = [""]
    for each in streaming["inputs"]:
        kept = f", and keeps {each['kept_bytes']:,} bytes of them" if each["kept_bytes"] else ""
        view.append(
            f"{each['name']} takes {each['hop']:,} of its {each['window']:,} positions in each run{kept}."
        )
        if unit := each["better_hop"]:
            below = each["hop"] // unit * unit
            nearest = " or ".join(f"{hop}" for hop in (below, below + unit) if 0 < hop < each["window"])
            view.append(f"More layers would be incremental with a multiple of {unit}, such as {nearest}.")
    rows = [
        (
            "yes" if layer["incremental"] else "no",
            f"{layer['computed']:,} of {layer['positions']:,}",
            layer["kept_bytes"] or None,
            layer["name"],
        )
        for layer in streaming["layers"]
    ]
    view += ["", table(["incremental", ">positions", ">bytes kept", "layer"], rows, shorten_last=True)]
    return view + _reasons(streaming)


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
    options = (f"  --state {shlex.quote(f'{output}={name}')}" for output, name in pairs.items())
    return (
        ["\nThese outputs have the type of an input. If one is its next value, add:", *options]
        if pairs
        else []
    )
