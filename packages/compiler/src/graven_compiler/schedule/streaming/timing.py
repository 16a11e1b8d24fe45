"""When each layer of a stream is called, and how many rows each tensor must keep."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from graven_compiler.kernels.loops import ceil_div
from graven_compiler.schedule.streaming.rows import RowNeeds
from graven_graph import Layer, Sweep, Value


class Beat(NamedTuple):
    """Call `n` of `calls` is made at tick `delay + period * n`. Within a tick, layers run in order."""

    period: int
    delay: int
    calls: int


@dataclass(frozen=True)
class Timing:
    rows_per_call: int
    rows: dict[Layer, int]
    """How many each layer works through. Its last call takes what is left of them."""
    beats: dict[Layer, Beat]
    held_rows: dict[Value, int]
    """For each value that is written and read in the stream, the rows that must exist at once."""

    @property
    def ticks(self) -> int:
        return 1 + max(beat.delay + beat.period * (beat.calls - 1) for beat in self.beats.values())

    def rows_of(self, layer: Layer) -> int:
        """The rows of its first call."""
        return min(self.rows_per_call, self.rows[layer])

    def latest_call(self, producer: Layer, reader: Layer) -> tuple[int, int]:
        """At the reader's call `n`, the producer's latest is `stride * n + lead`, or else its last."""
        theirs, ours = self.beats[producer], self.beats[reader]
        return ours.period // theirs.period, (ours.delay - theirs.delay) // theirs.period


class _Edge(NamedTuple):
    producer: Layer
    reader: Layer
    sweep: Sweep


def time_stream(
    layers: Sequence[Layer], needs: Mapping[Layer, RowNeeds], rows_per_call: int
) -> Timing | None:
    """Runs each layer as late as its readers allow. None if the layers cannot keep in step."""
    producers = {layer.root: layer for layer in layers}
    edges = []
    for reader in layers:
        for value, sweeps in needs[reader].sweeps.items():
            if value in producers:
                if None in sweeps or needs[producers[value]].is_sink:
                    return None
                edges += [_Edge(producers[value], reader, sweep) for sweep in sweeps if sweep]
    periods = _periods(layers, edges)
    if periods is None:
        return None
    delays = dict.fromkeys(layers, 0)
    for producer, reader, sweep in reversed(edges):
        # The reader's first call reads up to this row, which a later call of the producer may write.
        last_row = (rows_per_call - 1) * sweep.stride + sweep.reach - sweep.before
        lookahead = max(last_row // rows_per_call, 0)
        delays[producer] = min(delays[producer], delays[reader] - periods[producer] * lookahead)
    held_rows: dict[Value, int] = defaultdict(int)
    for producer, reader, sweep in edges:
        lead = (delays[reader] - delays[producer]) // periods[producer]
        held_rows[producer.root] = max(held_rows[producer.root], (lead + 1) * rows_per_call + sweep.before)
    earliest, rows = min(delays.values()), {layer: needs[layer].rows for layer in layers}
    beats = {
        layer: Beat(periods[layer], delays[layer] - earliest, ceil_div(rows[layer], rows_per_call))
        for layer in layers
    }
    return Timing(rows_per_call, rows, beats, held_rows)


def _periods(layers: Sequence[Layer], edges: Sequence[_Edge]) -> dict[Layer, int] | None:
    """A reader's period is its producer's times its stride. Layers that are not connected gain nothing."""
    ratios: dict[Layer, list[tuple[Layer, Fraction]]] = defaultdict(list)
    for producer, reader, sweep in edges:
        ratios[producer].append((reader, Fraction(sweep.stride)))
        ratios[reader].append((producer, Fraction(1, sweep.stride)))
    periods, pending = {layers[0]: Fraction(1)}, [layers[0]]
    while pending:
        layer = pending.pop()
        for other, ratio in ratios[layer]:
            if other not in periods:
                periods[other] = periods[layer] * ratio
                pending.append(other)
            elif periods[other] != periods[layer] * ratio:
                return None
    if len(periods) < len(layers):
        return None
    scale = math.lcm(*(period.denominator for period in periods.values()))
    return {layer: int(period * scale) for layer, period in periods.items()}
