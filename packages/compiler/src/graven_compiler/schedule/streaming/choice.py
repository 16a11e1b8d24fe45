"""Chooses which runs of layers to stream, trading a little time for a lower peak of memory."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from graven_compiler.memory.reuse import overwritable_reads
from graven_compiler.schedule.streaming.rows import row_needs
from graven_compiler.schedule.streaming.timing import Timing, time_stream
from graven_graph import Conv, Layer, Value

_LONGEST_STREAM = 24
# Costs are in multiply-accumulates.
_COST_PER_ELEMENT = 10
_COST_PER_ROW = 80
_TILE_PIXELS = 4
_COST_PER_IDLE_PIXEL = 0.25
"""A narrower tile skips the products of the pixels that it lacks, but loads the same weights."""


@dataclass(frozen=True)
class Stage:
    """One layer, or several that run as a stream. `peak` estimates the bytes that are live during it."""

    layers: tuple[Layer, ...]
    timing: Timing | None
    peak: int
    overhead: float = 0


class StreamChooser:
    """Splits ordered layers into stages. `external` values are not in the workspace."""

    def __init__(self, layers: Sequence[Layer], external: Collection[Value]) -> None:
        self._layers = layers
        self._bytes = {layer.root: 0 if layer.root in external else layer.root.type.bytes for layer in layers}
        self.last_reader = {read: index for index, layer in enumerate(layers) for read in layer.reads}
        changes = [0] * (len(layers) + 1)
        for index, layer in enumerate(layers):
            changes[index + 1] += self._bytes[layer.root]
            changes[self.last_reader.get(layer.root, index) + 1] -= self._bytes[layer.root]
        self._live_before = list(accumulate(changes))

    def unstreamed(self) -> list[Stage]:
        stages = []
        for index, layer in enumerate(self._layers):
            dying = (read for read in overwritable_reads(layer) if self.last_reader[read] == index)
            written = 0 if any(self._bytes.get(read) for read in dying) else self._bytes[layer.root]
            stages.append(Stage((layer,), None, self._live_before[index] + written))
        return stages

    def cheapest_within(self, peak: int) -> list[Stage]:
        """The stages of least overhead that stay within the peak or, if none do, within the least peak."""
        reachable = self._peaks[bisect_left(self._peaks, True, key=lambda each: self._plan(each) is not None)]
        return self._plan(max(peak, reachable)) or []

    def smallest_within(self, slowdown: float) -> list[Stage]:
        """The stages of least peak whose overhead is at most this share of the work."""
        allowed = slowdown * sum(layer.macs + _COST_PER_ELEMENT * layer.root.size for layer in self._layers)

        def is_affordable(peak: int) -> bool:
            plan = self._plan(peak)
            return plan is not None and sum(stage.overhead for stage in plan) <= allowed

        return self._plan(self._peaks[bisect_left(self._peaks, True, key=is_affordable)]) or []

    @cached_property
    def _peaks(self) -> list[int]:
        return sorted({0, *(stage.peak for stages in self._stages_from for stage in stages)})

    def _plan(self, peak: int) -> list[Stage] | None:
        costs = [*[math.inf] * len(self._layers), 0.0]
        firsts: dict[int, Stage] = {}
        for start in reversed(range(len(self._layers))):
            for stage in self._stages_from[start]:
                cost = stage.overhead + costs[start + len(stage.layers)]
                if stage.peak <= peak and cost < costs[start]:
                    costs[start], firsts[start] = cost, stage
        plan, start = [], 0
        while start in firsts:
            plan.append(firsts[start])
            start += len(plan[-1].layers)
        return plan if start == len(self._layers) else None

    @cached_property
    def _stages_from(self) -> list[list[Stage]]:
        needs = {layer: need for layer in self._layers if (need := row_needs(layer))}
        stages = [[stage] for stage in self.unstreamed()]
        for start, options in enumerate(stages):
            overhead = 0.0
            for stop in range(start + 1, min(start + _LONGEST_STREAM, len(stages)) + 1):
                layers = tuple(self._layers[start:stop])
                if layers[-1] not in needs:
                    break
                overhead += _row_overhead(layers[-1], needs[layers[-1]].rows)
                if len(layers) > 1 and (timing := time_stream(layers, needs)):
                    written = sum(self._bytes_in_stream(layer.root, timing, stop) for layer in layers)
                    options.append(Stage(layers, timing, self._live_before[start] + written, overhead))
        return stages

    def _bytes_in_stream(self, value: Value, timing: Timing, stop: int) -> int:
        if self.last_reader.get(value, stop) >= stop:
            return self._bytes[value]
        return self._bytes[value] // value.shape[1] * min(timing.ring_rows[value], value.shape[1])


def _row_overhead(layer: Layer, rows: int) -> float:
    """Calls cost a little, and a short row leaves a convolution's last tile of pixels partly idle."""
    idle = 0.0
    if isinstance(layer.anchor, Conv) and not layer.anchor.is_depthwise:
        idle = -layer.root.shape[2] % _TILE_PIXELS / layer.root.shape[2] * _COST_PER_IDLE_PIXEL
    return rows * _COST_PER_ROW + layer.macs * idle
