"""A stream's figures in words, as both the terminal and the report give them."""

from __future__ import annotations

from graven_linker import StreamingEntry


def summary(streaming: StreamingEntry) -> list[str]:
    """What each streamed input takes and keeps, and any hop that would do better."""
    lines = []
    for each in streaming["inputs"]:
        kept = f", and keeps {each['kept_bytes']:,} bytes of them" if each["kept_bytes"] else ""
        lines.append(
            f"{each['name']} takes {each['hop']:,} of its {each['window']:,} positions in each run{kept}."
        )
        if unit := each["better_hop"]:
            below = each["hop"] // unit * unit
            nearest = " or ".join(f"{hop}" for hop in (below, below + unit) if 0 < hop < each["window"])
            lines.append(f"More layers would be incremental with a multiple of {unit}, such as {nearest}.")
    return lines


def layer_figures(streaming: StreamingEntry) -> list[tuple[str, str, str]]:
    """For each layer: whether it is incremental, the positions that it computes, and the bytes it keeps."""
    return [
        (
            "yes" if layer["incremental"] else "no",
            f"{layer['computed']:,} of {layer['positions']:,}",
            f"{layer['kept_bytes']:,}" if layer["kept_bytes"] else "",
        )
        for layer in streaming["layers"]
    ]
