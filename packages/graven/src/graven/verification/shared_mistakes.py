"""Finds quantised TFLite layers in which the C agrees with its reference, and both are wrong."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from graven.errors import VerificationError
from graven.verification.differences import Comparison, ShapeMismatch, Tolerance, largest_errors
from graven.verification.references import REAL_VALUED, REFERENCES
from graven.verification.trial import Trial, Values

_STEPS = 7
_FAR = 0.01
"""The share of a type's range that neither rounding nor a fixed-point approximation explains."""


@dataclass(frozen=True)
class SharedMistake:
    comparison: Comparison
    """Of the C with the operator on real numbers."""
    right_runtime: str | None
    """The title of the other runtime, if that has the real result. If not, the format may mean it so."""


def shared_mistakes(trial: Trial) -> list[SharedMistake]:
    """Compares each layer with the same operator on real numbers, given the same inputs."""
    roles = trial.roles
    layers = [
        name
        for name in roles.pinnable_before(roles.outputs)
        if roles.is_quantized(name) and roles.writers[name].is_plain and roles.writers[name].kind != "CAST"
    ]
    if REAL_VALUED not in trial.second_opinions or not layers:
        return []
    trial, _ = trial.narrowed(range(min(len(trial.steps), _STEPS)))
    tensors = roles.pinnable_before(layers)
    # The reference's own tensors cost no second build, and mostly show that none is needed.
    with suppress(ShapeMismatch):
        layers = list(_far_from_real(trial, layers, trial.ask(trial.reference, tensors, {})))
    if not layers:
        return []
    found = trial.run_c(roles.pinnable_before(layers))
    mistakes = _far_from_real(trial, layers, found)
    return [SharedMistake(each, _right_runtime(trial, each, found)) for each in mistakes.values()]


def _far_from_real(trial: Trial, layers: Sequence[str], values: Values) -> dict[str, Comparison]:
    real, far = trial.ask(REAL_VALUED, layers, values), {}
    for name in layers:
        rows = values[name]
        steps = int(max(_FAR * 2 ** (8 * rows.itemsize), trial.roles.steps_from_real(name)))
        tolerance = Tolerance(rows.dtype.name, quantization_step=1, allowed_steps=steps)
        # Outside an operator's domain, as for the logarithm of a negative number, no integer is right.
        expected = np.where(np.isnan(real[name]), rows, np.rint(real[name]))
        if not (comparison := Comparison.of(name, tolerance, rows, expected)).agrees:
            far[name] = comparison
    return far


def _right_runtime(trial: Trial, mistake: Comparison, found: Values) -> str | None:
    for other in trial.second_opinions:
        if other in REFERENCES.values():
            try:
                (theirs,) = trial.ask(other, [mistake.name], found).values()
            except VerificationError:
                continue
            if np.all(largest_errors(theirs, mistake.expected) <= mistake.allowed):
                return other.title
    return None
