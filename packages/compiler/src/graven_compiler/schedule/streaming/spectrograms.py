"""Finds the layers of a spectrogram, which run frame by frame whatever the goal.

A frame is much work, so a call for each costs nothing, and all the spectra together would be large.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graven_compiler.schedule.streaming.rows import RowNeeds, row_needs
from graven_compiler.schedule.streaming.timing import Timing, time_stream
from graven_graph import ONE_TO_ONE, Fourier, Layer

_MOST_WORK = 8
"""Times that of the transform. A heavier layer is faster if it takes several frames together."""


class FrameRun(NamedTuple):
    start: int
    needs: dict[Layer, RowNeeds]
    timing: Timing


def frame_runs(layers: Sequence[Layer], longest: int) -> Iterator[FrameRun]:
    """Each transform of several frames, with the layers after it that read one frame at a time."""
    covered = 0
    for start, layer in enumerate(layers):
        if start >= covered and isinstance(layer.anchor, Fourier):
            runs = list(_runs_from(start, layers[start : start + longest]))
            if runs:
                covered = start + len(runs[-1].timing.beats)
                yield runs[-1]


def _runs_from(start: int, layers: Sequence[Layer]) -> Iterator[FrameRun]:
    """The shortest first."""
    needs: dict[Layer, RowNeeds] = {}
    for layer in layers:
        need = row_needs(layer)
        if need is None or layer.macs > _MOST_WORK * layers[0].macs:
            return
        if any(need.sweeps.get(earlier.root, {ONE_TO_ONE}) != {ONE_TO_ONE} for earlier in needs):
            return
        needs[layer] = need
        if len(needs) > 1 and (timing := time_stream(list(needs), needs, 1)):
            yield FrameRun(start, needs, timing)
