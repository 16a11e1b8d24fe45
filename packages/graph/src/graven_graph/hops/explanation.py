"""What a plan means for each of the model's layers, and which hop would serve better."""

from __future__ import annotations

import math
from dataclasses import dataclass

from graven_graph.compounds import Loop
from graven_graph.fusion import Layer
from graven_graph.hops.plan import HopPlan, Keeping
from graven_graph.hops.tracks import RECURRENCE
from graven_graph.positions import clipped
from graven_graph.traits import Fusion
from graven_graph.value import Value


@dataclass(frozen=True)
class LayerStatus:
    name: str
    positions: int
    """Along the streamed axis of the whole layer, or 1 if it has none."""
    computed: int
    """How many of them each run computes."""
    kept_bytes: int
    is_incremental: bool
    reason: str | None
    """Why it computes more than the new positions."""


def layer_statuses(plan: HopPlan) -> list[LayerStatus]:
    """In the model's order. Of the functions that share a name, the one with the most work speaks for all."""
    by_name: dict[str, list[Layer]] = {}
    for layer in plan.network.layers:
        only_moves = all(part.moves_data for part in (layer.root, *layer.inner))
        if layer.root in plan.histories or (layer.root in plan.computed and not only_moves):
            by_name.setdefault(layer.name, []).append(layer)
    statuses = []
    for name, layers in by_name.items():
        root = max(layers, key=_weight).root
        kept = sum(plan.histories[each.root].state_bytes for each in layers if each.root in plan.histories)
        positions = len(plan.network.whole_span(root)) if root in plan.network.tracks else 1
        computed = sum(map(len, plan.computed[root])) or positions
        is_incremental, reason = _verdict(plan, root, name)
        statuses.append(LayerStatus(name, positions, computed, kept, is_incremental, reason))
    return statuses


def _weight(layer: Layer) -> tuple[bool, int, bool, int]:
    return isinstance(layer.root, Loop), layer.macs, layer.anchor.fusion is Fusion.ANCHOR, layer.root.size


def _verdict(plan: HopPlan, root: Value, name: str) -> tuple[bool, str | None]:
    track = plan.network.tracks.get(root)
    if track is None:
        if isinstance(root, Loop):
            return False, f"it {RECURRENCE}"
        return False, "it has no streamed axis"
    if track.obstacle:
        layer, cause = track.obstacle
        return False, f"it {cause}" if layer == name else f"it follows {layer}, which {cause}"
    spans = plan.computed[root]
    computed = sum(map(len, spans))
    steady = sum(len(clipped(span, track.steady.start, track.steady.stop)) for span in spans)
    is_incremental = steady > 0 and computed < len(plan.network.whole_span(root))
    if len(track.steady) <= track.shift and not is_incremental:
        return False, "each of its positions is new or depends on the window's edge"
    if steady > track.shift:
        if any(level < Keeping.ALL for level in plan.keeping.values()):
            return is_incremental and bool(
                plan.histories
            ), "keeping more would be slower, or take too much RAM"
        return is_incremental, "its readers need more than a hop of it"
    return is_incremental, "it recomputes what depends on the window's edge" if computed > steady else None


def better_hop(plan: HopPlan, window: Value) -> int | None:
    """If strides keep layers from being incremental, the hop whose multiples would not."""
    hop, length = plan.network.windows.shifts[window].hop, len(plan.network.whole_span(window))
    tracks = (track for track in plan.network.tracks.values() if track.window is window)
    unit = 1
    for stride in sorted({(track.shift / hop).denominator for track in tracks}):
        if math.lcm(unit, stride) < length:
            unit = math.lcm(unit, stride)
    return unit if hop % unit else None
