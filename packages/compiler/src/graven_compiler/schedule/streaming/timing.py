"""When each layer of a stream computes each row, and how many rows each tensor must keep."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from graven_compiler.schedule.streaming.rows import RowNeeds
from graven_graph import Layer, Sweep, Value


class Beat(NamedTuple):
    """Row `y` of `rows` is computed at tick `delay + period * y`. Within a tick, layers run in order."""

    period: int
    delay: int
    rows: int


@dataclass(frozen=True)
class Timing:
    beats: dict[Layer, Beat]
    ring_rows: dict[Value, int]
    """For each value that is written and read in the stream, the rows that must exist at once."""

    @property
    def ticks(self) -> int:
        return 1 + max(beat.delay + beat.period * (beat.rows - 1) for beat in self.beats.values())


class _Edge(NamedTuple):
    producer: Layer
    reader: Layer
    sweep: Sweep


def time_stream(layers: Sequence[Layer], needs: Mapping[Layer, RowNeeds]) -> Timing | None:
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
        lookahead = max(sweep.reach - sweep.before, 0)
        delays[producer] = min(delays[producer], delays[reader] - periods[producer] * lookahead)
    ring_rows: dict[Value, int] = defaultdict(int)
    for producer, reader, sweep in edges:
        ahead = (delays[reader] - delays[producer]) // periods[producer]
        ring_rows[producer.root] = max(ring_rows[producer.root], ahead + sweep.before + 1)
    earliest = min(delays.values())
    return Timing(
        {layer: Beat(periods[layer], delays[layer] - earliest, needs[layer].rows) for layer in layers},
        ring_rows,
    )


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
