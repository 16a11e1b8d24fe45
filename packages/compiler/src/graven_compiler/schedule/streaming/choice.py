"""Chooses which runs of layers to stream, trading a little time for a lower peak of memory."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

from graven_compiler.kernels.loops import ceil_div, round_up
from graven_compiler.kernels.machine import Machine
from graven_compiler.kernels.selection import Choice
from graven_compiler.memory.reuse import overwritable_reads
from graven_compiler.schedule.streaming.rows import RowNeeds, row_needs
from graven_compiler.schedule.streaming.spectrograms import frame_runs
from graven_compiler.schedule.streaming.timing import Timing, time_stream
from graven_graph import Compound, Conv, Layer, Result, Value

_LONGEST_STREAM = 24
_NARROW_ROW_PIXELS = 4
"""If all the rows of a stream are narrower than this, each call takes several."""
_MOST_SLID_PER_ROW = 4
"""A call takes enough rows that it slides at most this many old ones for each."""
_CALL_LENGTHS = (1 / 4, 1 / 2, 1, 4)
"""Times the rows that a call should take: fewer for a tight budget, and more where memory allows."""
# Costs are in multiply-accumulates.
_COST_PER_ELEMENT = 10
_COST_PER_SLID_BYTE = 0.5
_COST_PER_IDLE_PIXEL = 0.25
"""A narrower tile skips the products of the pixels that it lacks, but loads the same weights."""


@dataclass(frozen=True)
class Stage:
    """One layer, or several that run as a stream. `peak` estimates the bytes that are live during it."""

    layers: tuple[Layer, ...]
    timing: Timing | None
    peak: int
    overhead: float = 0
    has_short_calls: bool = False
    """Whether its calls do too little for their overhead. Only a budget that allows no other takes it."""


class StreamChooser:
    """Splits ordered layers into stages. `external` values are not in the workspace.

    `choose` gives a layer's kernel and plan for some rows in each call, or for None if it is not streamed.
    """

    def __init__(
        self,
        layers: Sequence[Layer],
        external: Collection[Value],
        machine: Machine,
        choose: Callable[[Layer, int | None], Choice],
    ) -> None:
        self._layers, self._machine, self._choose = layers, machine, choose
        self._bytes = {layer.root: 0 if layer.root in external else layer.root.type.bytes for layer in layers}
        self.last_reader = {read: index for index, layer in enumerate(layers) for read in layer.reads}
        changes = [0] * (len(layers) + 1)
        for index, layer in enumerate(layers):
            changes[index + 1] += self._bytes[layer.root]
            changes[self.last_reader.get(layer.root, index) + 1] -= self._bytes[layer.root]
        self._live_before = list(accumulate(changes))

    def unstreamed(self) -> list[Stage]:
        """Each layer on its own, but for those of a spectrogram."""
        single = self._single_layers()
        stages, start = [], 0
        while start < len(single):
            stages.append(self._spectrograms.get(start, single[start]))
            start += len(stages[-1].layers)
        return stages

    def _single_layers(self) -> list[Stage]:
        stages = []
        for index, layer in enumerate(self._layers):
            dying = (read for read in overwritable_reads(layer) if self.last_reader[read] == index)
            written = 0 if any(self._bytes.get(read) for read in dying) else self._bytes[layer.root]
            scratch = 0 if isinstance(layer.root, Compound | Result) else self._scratch_bytes([layer], None)
            stages.append(Stage((layer,), None, self._live_before[index] + written + scratch))
        return stages

    def cheapest_within(self, peak: int, *, short_calls: bool = False) -> list[Stage]:
        """The stages of least overhead that stay within the peak or, if none do, within the least peak."""
        least = self._least_peak(lambda each: self._plan(each, short_calls) is not None)
        return self._plan(max(peak, least), short_calls) or []

    def smallest_within(self, slowdown: float) -> list[Stage]:
        """The stages of least peak whose overhead is at most this share of the work."""
        allowed = slowdown * sum(layer.macs + _COST_PER_ELEMENT * layer.root.size for layer in self._layers)

        def is_affordable(peak: int) -> bool:
            plan = self._plan(peak, short_calls=False)
            return plan is not None and sum(stage.overhead for stage in plan) <= allowed

        return self._plan(self._least_peak(is_affordable), short_calls=False) or []

    def _least_peak(self, is_enough: Callable[[int], bool]) -> int:
        return self._peaks[bisect_left(self._peaks, True, key=is_enough)]

    @cached_property
    def _peaks(self) -> list[int]:
        return sorted({0, *(stage.peak for stages in self._stages_from for stage in stages)})

    def _plan(self, peak: int, short_calls: bool) -> list[Stage] | None:
        """Dynamic programming, from the last layer back."""
        costs = [*[math.inf] * len(self._layers), 0.0]
        firsts: dict[int, Stage] = {}
        for start in reversed(range(len(self._layers))):
            for stage in self._stages_from[start]:
                cost = stage.overhead + costs[start + len(stage.layers)]
                if stage.peak <= peak and cost < costs[start] and (short_calls or not stage.has_short_calls):
                    costs[start], firsts[start] = cost, stage
        plan, start = [], 0
        while start in firsts:
            plan.append(firsts[start])
            start += len(plan[-1].layers)
        return plan if start == len(self._layers) else None

    @cached_property
    def _stages_from(self) -> list[list[Stage]]:
        needs = {layer: need for layer in self._layers if (need := row_needs(layer))}
        stages = [[stage] for stage in self._single_layers()]
        for start, options in enumerate(stages):
            for stop in range(start + 1, min(start + _LONGEST_STREAM, len(stages)) + 1):
                if self._layers[stop - 1] not in needs:
                    break
                if stop - start > 1:
                    options += self._streams(start, stop, needs)
        inside = {
            start + at for start, each in self._spectrograms.items() for at in range(1, len(each.layers))
        }
        for start, spectrogram in self._spectrograms.items():
            stages[start].append(spectrogram)
        return [
            [stage for stage in options if start + len(stage.layers) not in inside]
            for start, options in enumerate(stages)
        ]

    @cached_property
    def _spectrograms(self) -> dict[int, Stage]:
        """By their first layer, the streams that every goal takes, and so need not pay for."""
        found = {}
        for start, needs, timing in frame_runs(self._layers, _LONGEST_STREAM):
            stream = self._stream(start, start + len(timing.beats), timing, needs, has_short_calls=False)
            found[start] = replace(stream, overhead=0)
        return found

    def _streams(self, start: int, stop: int, needs: Mapping[Layer, RowNeeds]) -> Iterator[Stage]:
        """The ways to stream some layers: a row in each call and, if their kernels want them, several."""
        layers = tuple(self._layers[start:stop])
        single = time_stream(layers, needs, 1)
        if single is None:
            return
        choices = [self._choose(layer, None) for layer in layers]
        wanted = multiple = 1
        if all(choice.kernel.takes_several_rows for choice in choices):
            wanted = self._rows_worth_a_call(layers, needs)
            multiple = math.lcm(*(choice.plan.row_multiple for choice in choices))
        yield self._stream(start, stop, single, needs, has_short_calls=wanted > 1)
        lengths = [math.ceil(wanted * share) for share in _CALL_LENGTHS] if wanted > 1 else [1]
        for rows in sorted({round_up(length, multiple) for length in lengths} - {1}):
            if timing := time_stream(layers, needs, rows):
                yield self._stream(start, stop, timing, needs, has_short_calls=rows < wanted)

    def _rows_worth_a_call(self, layers: Sequence[Layer], needs: Mapping[Layer, RowNeeds]) -> int:
        widest = max(needs[layer].row_pixels for layer in layers)
        if widest >= _NARROW_ROW_PIXELS:
            return 1
        rows = ceil_div(max(self._choose(layer, None).plan.pixels_per_call for layer in layers), widest)
        sweeps = (
            sweep for layer in layers for each in needs[layer].sweeps.values() for sweep in each if sweep
        )
        return round_up(
            max(ceil_div(max((sweep.reach for sweep in sweeps), default=0), _MOST_SLID_PER_ROW), 1), rows
        )

    def _stream(
        self, start: int, stop: int, timing: Timing, needs: Mapping[Layer, RowNeeds], *, has_short_calls: bool
    ) -> Stage:
        layers, rows = tuple(self._layers[start:stop]), timing.rows_per_call
        peak, overhead = self._live_before[start] + self._scratch_bytes(layers, timing), 0.0
        for layer in layers:
            root, calls = layer.root, timing.beats[layer].calls
            overhead += calls * self._machine.call_cost + self._idle_cost(
                layer, rows * needs[layer].row_pixels
            )
            overhead += self._cost_of_smaller_kernel(layer, timing)
            if self.last_reader.get(root, stop) >= stop or timing.held_rows[root] >= root.shape[1]:
                peak += self._bytes[root]
                continue
            row_bytes = self._bytes[root] // root.shape[1]
            peak += row_bytes * timing.held_rows[root]
            if rows > 1:
                overhead += calls * (timing.held_rows[root] - rows) * row_bytes * _COST_PER_SLID_BYTE
        return Stage(layers, timing, peak, overhead, has_short_calls)

    def _scratch_bytes(self, layers: Sequence[Layer], timing: Timing | None) -> int:
        """What is kept from call to call adds up. Of the rest, only one layer's exists at a time."""
        plans = [self._choose(layer, timing.rows_of(layer) if timing else None).plan for layer in layers]
        kept = sum(each.bytes for plan in plans for each in plan.scratch if each.kept)
        return kept + max(sum(each.bytes for each in plan.scratch if not each.kept) for plan in plans)

    def _cost_of_smaller_kernel(self, layer: Layer, timing: Timing) -> float:
        """A kernel that computes rows together leaves calls of fewer to a slower one."""
        whole, streamed = self._choose(layer, None), self._choose(layer, timing.rows_of(layer))
        return 0 if streamed.kernel is whole.kernel else max(streamed.plan.cost - whole.plan.cost, 0)

    def _idle_cost(self, layer: Layer, pixels: int) -> float:
        """A call of few pixels leaves a convolution's last tile partly idle."""
        if not isinstance(layer.anchor, Conv) or layer.anchor.is_depthwise:
            return 0
        idle = round_up(pixels, self._machine.tile_pixels) - pixels
        return layer.macs * idle / pixels * _COST_PER_IDLE_PIXEL
