"""Finds the first layer at which the C goes wrong."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from graven.verification.differences import Comparison, Difference, ShapeMismatch
from graven.verification.judging import judge
from graven.verification.trial import Trial


@dataclass(frozen=True)
class DifferingLayer:
    name: str
    operator: str
    difference: Difference
    only_when_fused: bool


def first_among_all_layers(trial: Trial) -> DifferingLayer | None:
    """From one build that returns every tensor."""
    wrong = _first_wrong(trial, list(trial.roles.writers))
    return layer_of(trial, wrong) if wrong else None


def first_fused_layer(trial: Trial) -> DifferingLayer | None:
    """Returning every tensor prevents fusion and hides its faults. This bisects, with one at a time."""
    found: dict[str, Comparison | None] = {}

    def differs(tensor: str) -> bool:
        found[tensor] = _first_wrong(trial, [tensor])
        return found[tensor] is not None

    tensors = list(trial.roles.writers)
    position = bisect_left(tensors, True, key=differs)
    wrong = found[tensors[position]] if position < len(tensors) else None
    return layer_of(trial, wrong, only_when_fused=True) if wrong else None


def layer_of(trial: Trial, comparison: Comparison, *, only_when_fused: bool = False) -> DifferingLayer:
    writer = next(step for step in trial.model.outline.steps if comparison.name in step.outputs)
    return DifferingLayer(writer.name, writer.operator, comparison.difference(), only_when_fused)


def _first_wrong(trial: Trial, tensors: Sequence[str]) -> Comparison | None:
    if not tensors:
        return None
    found = trial.run_c(tensors)
    try:
        expected = trial.ask(trial.reference, tensors, {})
    except ShapeMismatch:
        # TFLM follows the shapes that a file declares, even stale ones. A pinned tensor has its true shape.
        pinned = {name: found[name] for name in trial.roles.pinnable if name in found}
        expected = trial.ask(trial.reference, tensors, pinned)
    wrong = judge(trial, found, expected).wrong
    return next((wrong[name] for name in trial.roles.writers if name in wrong), None)
