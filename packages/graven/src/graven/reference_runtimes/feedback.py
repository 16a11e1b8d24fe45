"""Gives a reference's output back to it as an input of the next step, as `--state` has the C do."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graven_graph import Array, Quantization


@dataclass(frozen=True)
class Feedback:
    output: str
    position: int
    """Of the input, among those that are not bound."""
    initial: Array
    scales: tuple[Quantization, Quantization] | None
    """Of the output and of the input, if both are quantised."""

    def next_input(self, result: Array) -> Array:
        """A rewritten model may give floats that are wider than the file's, or steps that are not rounded."""
        element = self.initial.dtype
        if self.scales and self.scales[0].scales.size == 1:
            ours, theirs = self.scales
            ratio = np.float64(ours.scales.item()) / theirs.scales.item()
            result = np.rint((np.rint(result.astype(np.float64)) - ours.zero_points.item()) * ratio)
            result = np.clip(result + theirs.zero_points.item(), np.iinfo(element).min, np.iinfo(element).max)
        return result.astype(element).reshape(self.initial.shape)
