"""Measures how far float32's rounding alone moves a model's results.

Where terms cancel, or a logarithm meets a value near zero, that is more than the usual tolerance. No right
implementation can then be held to that tolerance.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from graven.running.ports import Array
from graven.verification.differences import largest_errors, largest_magnitudes
from graven.verification.references import FLOAT64, FLOAT_WEIGHTS, ONNX, Reference
from graven.verification.trial import Trial, Values

NOISE_MARGIN = 10
"""How many times the references' own rounding error the C may have."""
MOST_ACCURATE = (FLOAT64, FLOAT_WEIGHTS)
"""The second opinions that measure an error better than the reference does, the best first."""

_NUMPY_LEAD = 10
"""How much more accurate than plain float32 the evaluator may be, since NumPy sums in pairs."""
_MOST_NOISE = 0.01
"""The share of the largest value past which no error is put down to rounding."""
_JITTER = 2.0**-21


def rounding_allowances(
    trial: Trial, answers: Mapping[Reference, Values], names: Sequence[str], pinned: Values
) -> tuple[Reference, Values]:
    """The most accurate of the answers, and how far from it each tensor may lie in each step."""
    best = next((each for each in MOST_ACCURATE if each in answers), trial.reference)
    samples = _rounded_differently(trial, answers, best, names, pinned)
    allowances = {}
    for name in names:
        truth = answers[best][name]
        noises = [
            largest_errors(sample[name], truth) * (_NUMPY_LEAD if source is ONNX else 1)
            for source, sample in samples.items()
        ]
        # An error that only one runtime has is a flaw of that runtime, not of the model.
        noise = np.min(noises, axis=0)
        allowance = NOISE_MARGIN * np.maximum(noise, np.median(noise))
        allowances[name] = np.minimum(allowance, _MOST_NOISE * largest_magnitudes(truth))
    return best, allowances


def _rounded_differently(
    trial: Trial, answers: Mapping[Reference, Values], best: Reference, names: Sequence[str], pinned: Values
) -> dict[Reference, Values]:
    """Results that differ from those of `best` by float32's rounding."""
    if best is not FLOAT64:
        random = np.random.default_rng(0)
        steps = [[_jittered(array, random) for array in step] for step in trial.steps]
        return {best: replace(trial, steps=steps).ask(best, names, pinned)}
    if not {"DFT", "STFT"}.isdisjoint(trial.model.outline.operators.values()):
        return {trial.reference: answers[trial.reference]}  # NumPy's transforms always work in float64.
    return {source: answer for source, answer in answers.items() if source is not best}


def _jittered(array: Array, random: np.random.Generator) -> Array:
    """Moved in its last few bits."""
    if array.dtype.kind != "f":
        return array
    return np.asarray(array * (1 + random.uniform(-_JITTER, _JITTER, array.shape)), array.dtype)
