"""The transposed convolution, as ordinary ones: one for each phase of the strides, or run of phases.

An output's phase is its position modulo the stride. All outputs of one phase meet the same taps, so
nothing is multiplied by inserted zeros.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graven_graph.errors import require
from graven_graph.ops.contractions import accumulator_of, conv
from graven_graph.ops.elementwise import cast, learned
from graven_graph.ops.movement import concat, full, move_axis, reshape, take, transpose
from graven_graph.ops.reductions import reduce
from graven_graph.sweep import Sweep
from graven_graph.updatability import is_updatable
from graven_graph.value import Array, Value
from graven_runtime import DataType

MAX_PHASES = 4096
_MOST_SEPARATE_PHASES = 64
"""A phase of its own is requantised before it is interleaved, but each is a layer to compile."""


class _Run(NamedTuple):
    """Phases along one axis that differ only in which taps they meet."""

    phases: list[int]
    taps: Array
    """For each phase, those that reach its outputs, the last first. There may be none."""
    first: int
    """The position of the input that the first output's last tap reads."""

    def sweep(self, whole: Sweep, extent: int, count: int) -> Sweep:
        """That of the convolution whose positions from `max(first, 0)` on are the `count` outputs."""
        taps, dilation = self.taps.shape[1], whole.dilation // math.gcd(whole.stride, whole.dilation)
        after = max(self.first + count + (taps - 1) * dilation - extent, 0)
        return Sweep(taps, 1, dilation, max(-self.first, 0), after)


def conv_transpose(
    x: Value,
    weights: Value,
    sweeps: Sequence[Sweep],
    extents: Sequence[int],
    *,
    groups: int = 1,
    zero_point: int = 0,
    result: DataType | None = None,
) -> Value:
    """Each pixel `i` adds `weights[:, tap]` to the output at `i * stride + tap * dilation - sweep.before`.

    The output's spatial shape is `extents`. `zero_point` is taken off `x`.
    """
    require(x.rank == weights.rank == len(sweeps) + 2, f"the weights {weights.type} do not fit {x.type}")
    accumulator = accumulator_of(x.dtype) if result is None else result
    counts = [-(-extent // sweep.stride) for extent, sweep in zip(extents, sweeps, strict=True)]
    strides, batch, channels = [sweep.stride for sweep in sweeps], x.shape[0], weights.shape[0]
    require(math.prod(strides) <= MAX_PHASES, f"the strides {strides} multiply to more than {MAX_PHASES}")
    require(math.prod(sweep.taps for sweep in sweeps) <= 1 << 24, "the kernel is too large")

    def outputs(runs: Sequence[_Run]) -> Value:
        """As [batch, *counts, phases, channels]."""
        phases = math.prod(len(run.phases) for run in runs)
        if not all(run.taps.size for run in runs):
            return full((batch, *counts, phases, channels), 0, accumulator)
        met = _met_weights(weights, runs)
        own = list(map(_Run.sweep, runs, sweeps, x.shape[1:-1], counts))
        total = conv(x, met, own, groups=groups, fill=zero_point, result=accumulator)
        if zero_point or (is_updatable() and x.dtype.is_integer):
            sums = reduce("add", cast(met, accumulator), range(1, met.rank), keepdims=False)
            total -= sums * learned(zero_point, accumulator)
        starts = [max(run.first, 0) for run in runs]
        total = total[:, *(slice(start, start + count) for start, count in zip(starts, counts, strict=True))]
        return move_axis(reshape(total, (batch, *counts, channels, phases)), -1, -2)

    merges = math.prod(strides) > _MOST_SEPARATE_PHASES
    blocks = list(itertools.product(*(_runs(sweep, merges) for sweep in sweeps)))
    listed = [phase for runs in blocks for phase in itertools.product(*(run.phases for run in runs))]
    in_order = np.array(sorted(range(len(listed)), key=listed.__getitem__))
    grid = take(concat(list(map(outputs, blocks)), -2), in_order, -2)
    return _interleaved(reshape(grid, (batch, *counts, *strides, channels)))[:, *map(slice, extents)]


def _runs(sweep: Sweep, merges: bool) -> list[_Run]:
    """Covers the phases of one axis. Unless it `merges`, each has a run of its own."""
    reaching: dict[int, list[int]] = defaultdict(list)
    for tap in reversed(range(sweep.taps)):
        reaching[(tap * sweep.dilation - sweep.before) % sweep.stride].append(tap)
    alike: dict[tuple[int, int, int], list[int]] = defaultdict(list)
    for phase in range(sweep.stride):
        taps = reaching[phase]
        first = (phase + sweep.before - taps[0] * sweep.dilation) // sweep.stride if taps else 0
        alike[first, len(taps), 0 if merges else phase].append(phase)
    return [
        _Run(phases, np.array([reaching[phase] for phase in phases], np.int64), first)
        for (first, _, _), phases in alike.items()
    ]


def _met_weights(weights: Value, runs: Sequence[_Run]) -> Value:
    """As [outputs times phases, *taps, inputs]: the phases of each output are channels side by side."""
    spatial, met = len(runs), weights
    for axis, run in enumerate(runs, 1):
        met = take(met, run.taps.ravel(), axis)
    phases, taps = zip(*(run.taps.shape for run in runs), strict=True)
    pairs = (extent for run in runs for extent in run.taps.shape)
    split = reshape(met, (weights.shape[0], *pairs, weights.shape[-1]))
    phases_first = transpose(split, [0, *range(1, 2 * spatial, 2), *range(2, 2 * spatial + 1, 2), -1])
    return reshape(phases_first, (weights.shape[0] * math.prod(phases), *taps, weights.shape[-1]))


def _interleaved(grid: Value) -> Value:
    """From [batch, *counts, *strides, channels] to [batch, *(count times stride), channels]."""
    spatial = grid.rank // 2 - 1
    pairs = [(axis, axis + spatial) for axis in range(1, spatial + 1)]
    merged = [grid.shape[count] * grid.shape[stride] for count, stride in pairs]
    paired = transpose(grid, [0, *itertools.chain(*pairs), -1])
    return reshape(paired, (grid.shape[0], *merged, grid.shape[-1]))
