"""Holds a streamed library to its meaning: the whole model's results on the latest window."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graven.running.ports import Array
from graven.verification.differences import Comparison
from graven_graph import Model
from graven_graph.hops import Windows


class Hopping:
    """`streamed` is `whole` after `--stream`. Without that option they are the same, and nothing changes."""

    def __init__(self, whole: Model, streamed: Model) -> None:
        windows = None if streamed is whole else Windows.of(streamed.graph)
        self._windows = {
            position: (windows.shifts[each], windows.initial[each])
            for position, each in enumerate(whole.graph.inputs)
            if windows and each in windows.shifts
        }
        self._shapes = [
            (old.shape, new.shape)
            for old, new in zip(whole.graph.outputs, streamed.graph.outputs, strict=True)
        ]

    @property
    def hops_per_window(self) -> int:
        return max(
            (math.ceil(shift.shape[shift.axis] / shift.hop) for shift, _ in self._windows.values()), default=0
        )

    @property
    def cuts_outputs(self) -> bool:
        return any(old != new for old, new in self._shapes)

    def hops(self, samples: Sequence[Sequence[Array]]) -> list[list[Array]]:
        """As many steps as there are samples. A streamed input goes through its first windows hop by hop."""
        steps = [list(each) for each in samples]
        for position, (shift, _) in self._windows.items():
            needed = math.ceil(len(steps) * shift.hop / shift.shape[shift.axis])
            signal = np.concatenate([each[position] for each in samples[:needed]], shift.axis)
            for number, step in enumerate(steps):
                step[position] = np.take(
                    signal, range(number * shift.hop, (number + 1) * shift.hop), shift.axis
                )
        return steps

    def windows(self, steps: Sequence[Sequence[Array]]) -> list[list[Array]]:
        """The inputs of the whole model in each step."""
        found = [list(step) for step in steps]
        for position, (shift, initial) in self._windows.items():
            signal = np.concatenate([initial, *(step[position] for step in steps)], shift.axis)
            for number, step in enumerate(found, 1):
                start = number * shift.hop
                step[position] = signal[
                    (*[slice(None)] * shift.axis, slice(start, start + initial.shape[shift.axis]))
                ]
        return found

    def spliced(self, wholes: Sequence[Array], newest: Sequence[Array]) -> list[Array]:
        """The rows of the whole outputs, with the streamed library's in the place of their last positions."""
        rows = [each.copy() for each in wholes]
        for position, (whole, own) in enumerate(zip(rows, newest, strict=True)):
            whole[:, self._newest(position)] = own
        return rows

    def cut(self, position: int, comparison: Comparison) -> Comparison:
        """The part of an output that the streamed library gives."""
        if not self.cuts_outputs:
            return comparison
        columns = self._newest(position)
        return replace(
            comparison, found=comparison.found[:, columns], expected=comparison.expected[:, columns]
        )

    def _newest(self, position: int) -> Array:
        old, new = self._shapes[position]
        last = tuple(slice(extent - kept, None) for extent, kept in zip(old, new, strict=True))
        return np.asarray(np.arange(math.prod(old)).reshape(old)[last]).ravel()
