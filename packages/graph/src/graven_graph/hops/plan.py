"""Works out, backwards from the outputs, which positions of each value a run computes and which it keeps."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from graven_graph.fusion import fuse
from graven_graph.graph import Graph
from graven_graph.hops.history import History
from graven_graph.hops.tracks import Track
from graven_graph.hops.windows import Windows
from graven_graph.positions import Dependence, clipped, dependence_of, merged
from graven_graph.primitives import Reduce, Sliding, View
from graven_graph.traits import Fusion
from graven_graph.value import Value

_MOST_SPANS = 3
"""In which a layer is computed: the two edges and the new positions. Each span is a function of its own."""
_CALL_COST = 100
_BYTES_PER_STEP = 4


class Keeping(IntEnum):
    """How much of its past a layer may keep. What it does not keep is computed again."""

    NOTHING = 0
    RECENT = 1
    """Not the positions that only the window's first edge reads, which must be kept the longest."""
    ALL = 2


class Network:
    """What all the plans for one graph share. `whole` takes the windows as its inputs."""

    def __init__(self, whole: Graph, windows: Windows) -> None:
        self.whole, self.windows, self.tracks = whole, windows, windows.tracks(whole)
        self.values = [value for value in whole.values() if not value.is_constant]
        self.layers = fuse(whole.results)
        self.roots = {layer.root for layer in self.layers}
        self.dependences: dict[Value, Dependence[Value]] = {
            value: dependence
            for value, track in self.tracks.items()
            if (dependence := dependence_of(value, track.axis))
        }
        summed = {value for layer in self.layers if isinstance(layer.anchor, Reduce) for value in layer.inner}
        self.passing = {
            value
            for value in self.dependences
            if value not in self.roots
            and (isinstance(value, View) or (value in summed and value.fusion is Fusion.INLINE))
        }
        """The values that cost nothing to store, and so are made anew for each span that is read."""

    @cached_property
    def keepers(self) -> list[Value]:
        """The results of layers that have positions to leave to the next run, in the model's order."""
        tracked = ((value, self.tracks[value]) for value in self.values if value in self.tracks)
        return [value for value, track in tracked if value in self.roots and len(track.steady) > track.shift]

    def whole_span(self, value: Value) -> range:
        return range(value.shape[self.tracks[value].axis])

    def is_followed(self, value: Value, position: int) -> bool:
        """Whether the value reads an operand span by span, along that operand's streamed axis."""
        dependence, track = self.dependences.get(value), self.tracks.get(value.operands[position])
        return bool(dependence and track and dependence.axes.get(position) == track.axis)


@dataclass(frozen=True, eq=False)
class HopPlan:
    network: Network
    keeping: Mapping[Value, Keeping]
    """Where it is less than all."""
    computed: Mapping[Value, list[range]]
    """The spans of each value that is needed. One without a dependence is computed whole, and has none."""
    histories: Mapping[Value, History]
    summed_apart: Mapping[Value, list[range]]
    """For a reduction over the streamed axis, the spans of its source that it combines one by one."""

    @cached_property
    def state_bytes(self) -> int:
        return sum(history.state_bytes for history in self.histories.values())

    @cached_property
    def cost(self) -> float:
        """Of one run, in multiply-accumulates and the like."""
        network = self.network
        total = sum(each.bytes_moved / _BYTES_PER_STEP + _CALL_COST for each in self.histories.values())
        for value, spans in self.computed.items():
            share = sum(map(len, spans)) / len(network.whole_span(value)) if spans else 1
            total += _cost(value) * share + (_CALL_COST * max(len(spans), 1) if value in network.roots else 0)
        return total


def _cost(value: Value) -> int:
    if isinstance(value, View) or not value.operands:
        return 0
    if isinstance(value, Sliding):
        return value.macs or value.size * value.rows.taps * value.columns.taps
    return value.macs or max(value.size, 0 if value.fusion is Fusion.INLINE else value.operands[0].size)


def plan_hops(network: Network, keeping: Mapping[Value, Keeping]) -> HopPlan:
    wanted: dict[Value, dict[range, None]] = defaultdict(dict)
    computed: dict[Value, list[range]] = {}
    histories: dict[Value, History] = {}
    summed_apart: dict[Value, list[range]] = {}
    keepers = set(network.keepers)

    def want(value: Value, spans: Iterable[range] | None = None) -> None:
        if spans is None:
            spans = [network.whole_span(value) if value in network.tracks else range(1)]
        for span in filter(None, spans):
            wanted[value][span] = None

    for result in network.whole.results:
        want(result)
    for value in reversed(network.values):
        if value not in wanted:
            continue
        spans, level = list(wanted[value]), keeping.get(value, Keeping.ALL)
        is_window = value in network.windows.shifts
        if is_window or (value in keepers and level > Keeping.NOTHING):
            held = _held(network.tracks[value], spans, level, is_window=is_window)
            if len(held) > network.tracks[value].shift:
                histories[value] = _history(value, network.tracks[value], held, spans)
                spans = [histories[value].new, *_outside(held, spans)]
        if is_window:
            continue
        if value not in network.dependences:
            computed[value] = []
        else:
            computed[value] = spans if value in network.passing else merged(spans, _MOST_SPANS)
        if apart := _spans_to_sum(network, value, keeping):
            summed_apart[value] = apart
            want(value.operands[0], apart)
            continue
        for position, operand in enumerate(value.operands):
            if network.is_followed(value, position):
                needs = network.dependences[value].needs
                want(operand, (each for span in computed[value] for each in needs(span, position)))
            elif not operand.is_constant:
                want(operand)
    return HopPlan(network, keeping, computed, histories, summed_apart)


def _held(track: Track, spans: list[range], level: Keeping, *, is_window: bool) -> range:
    """The steady positions from the first that is read to the last. A window's new positions are its last."""
    steady = merged((clipped(span, track.steady.start, track.steady.stop) for span in spans), len(spans))
    if not steady:
        return range(0)
    first = steady[1] if level is Keeping.RECENT and len(steady) > 1 else steady[0]
    return range(first[0], track.steady.stop if is_window else steady[-1][-1] + 1)


def _history(value: Value, track: Track, held: range, spans: list[range]) -> History:
    reads = dict.fromkeys(filter(None, (clipped(span, held.start, held.stop) for span in spans)))
    return History(value, track.axis, int(track.shift), held, tuple(reads))


def _outside(held: range, spans: list[range]) -> Iterator[range]:
    for span in spans:
        yield clipped(span, span.start, held.start)
        yield clipped(span, held.stop, span.stop)


def _spans_to_sum(network: Network, value: Value, keeping: Mapping[Value, Keeping]) -> list[range]:
    """The edges and the steady positions of a pool over the window, so that they need not be joined first."""
    if not isinstance(value, Reduce) or value in network.tracks:
        return []
    track, kept = network.tracks.get(value.source), value.source
    if track is None or track.axis not in value.axes or len(track.steady) <= track.shift:
        return []
    while kept in network.passing:
        kept = next(operand for operand in kept.operands if operand in network.tracks)
    if keeping.get(kept, Keeping.ALL) is not Keeping.ALL:
        return []
    ends = 0, track.steady.start, track.steady.stop, value.source.shape[track.axis]
    spans = list(filter(None, map(range, ends, ends[1:])))
    return spans if len(spans) > 1 else []
