"""What each number format costs a float model, and how far it moves the model's outputs."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Unpack

import numpy as np
from numpy.typing import ArrayLike

from graven.artifact import Artifact
from graven.compilation import compile
from graven.errors import InputError, OptionError
from graven.options import Options
from graven.running.loaded import run_failure
from graven.running.ports import Array, LibraryPort, in_order
from graven_datatype import list_formats
from graven_graph import FormatRangeError
from graven_graph.passes import INTEGER_WEIGHT_TYPES
from graven_target import TargetLike
from graven_toolchain import Measurement, RunError

_TIMING_SECONDS = 0.05


@dataclass(frozen=True, kw_only=True)
class FormatResult:
    """One build beside the float32 build. A figure that the target or the model cannot give is None."""

    dtype: str
    use: Literal["reference", "weights", "compute"]
    refusal: str | None = None
    """Why the model does not fit the format, in which case there are no figures."""
    flash_bytes: int | None = None
    parameter_bytes: int | None = None
    ram_bytes: int | None = None
    workspace_bytes: int | None = None
    seconds: float | None = None
    instructions: int | None = None
    max_error: float | None = None
    """Over every element of every output; infinite if one of them overflowed or became NaN."""
    mean_error: float | None = None
    top1_agreement: float | None = None
    """How often the first output is greatest at the same place of its last axis, from 0 to 1."""
    accuracy: float | None = None
    """How often that place is the label."""


def compare_formats(
    path: str | os.PathLike[str],
    samples: ArrayLike | Mapping[str, ArrayLike],
    target: TargetLike = "native",
    *,
    weight_formats: Iterable[str] | None = None,
    compute_formats: Iterable[str] = (),
    labels: ArrayLike | None = None,
    **options: Unpack[Options],
) -> list[FormatResult]:
    """Builds and runs the model as it is, then with its weights, or its arithmetic, in each format.

    Samples are stacked along a new first axis, or along a batch axis of 1; several inputs go by name.
    With no format named, the weights are tried in all. `options` are those of `graven.compile`.
    """
    if "weights" in options or "compute" in options:
        raise OptionError("name the formats to compare in weight_formats and compute_formats")
    compute = _names(compute_formats)
    weights = _names(weight_formats or ()) if weight_formats is not None or compute else weight_format_names()
    if "accumulate" in options and not compute:
        raise OptionError("--accumulate needs --compute")
    for_weights, for_reference = options.copy(), options.copy()
    for_weights.pop("accumulate", None)
    for_reference.pop("accumulate", None)
    for_reference.pop("keep_float", None)
    variants: list[tuple[Literal["weights", "compute"], str, Options]] = []
    variants += [("weights", name, {**for_weights, "weights": name}) for name in weights]
    variants += [("compute", name, {**options, "compute": name}) for name in compute]

    reference = compile(path, target, **for_reference)
    trial = _Trial(reference, samples, labels)
    # Everything is compiled before anything is run, so that a bad option is refused quickly.
    builds = [(use, name, _compiled(path, target, chosen)) for use, name, chosen in variants]
    results = [trial.result("reference", "float32", reference)]
    for use, name, build in builds:
        results.append(
            FormatResult(dtype=name, use=use, refusal=build)
            if isinstance(build, str)
            else trial.result(use, name, build)
        )
    return results


def weight_format_names() -> list[str]:
    return [*(format.name for format in list_formats()), *map(str, INTEGER_WEIGHT_TYPES)]


def _names(formats: Iterable[str]) -> list[str]:
    return [formats] if isinstance(formats, str) else list(dict.fromkeys(formats))


def _compiled(path: str | os.PathLike[str], target: TargetLike, options: Options) -> Artifact | str:
    try:
        return compile(path, target, **options)
    except FormatRangeError as error:
        return str(error)


class _Trial:
    """Runs builds on the same samples. The first build that it runs is the reference for the rest."""

    def __init__(
        self, reference: Artifact, samples: ArrayLike | Mapping[str, ArrayLike], labels: ArrayLike | None
    ) -> None:
        self._steps = _steps(reference.inputs, samples)
        self._expected: list[Array] = []
        self._labels = None if labels is None else np.ravel(labels)
        shape = reference.manifest["outputs"][0]["shape"]
        self._classifies = bool(shape) and shape[-1] > 1 and math.prod(shape) > 0
        count = len(self._steps) * math.prod(shape[:-1])
        if self._labels is not None and not (
            self._classifies and self._labels.dtype.kind in "iu" and len(self._labels) == count
        ):
            raise InputError(
                f"the labels must be {count} integers, each a place on the last axis of the first output "
                f"{shape}, not {len(self._labels)} of {self._labels.dtype}"
            )

    def result(
        self, use: Literal["reference", "weights", "compute"], name: str, build: Artifact
    ) -> FormatResult:
        outputs, cost = self._run(build)
        self._expected = self._expected or outputs
        errors = np.concatenate(
            [_errors(*pair).ravel() for pair in zip(outputs, self._expected, strict=True)]
        )
        chosen = _top1(outputs[0]) if self._classifies else None
        return FormatResult(
            dtype=name,
            use=use,
            flash_bytes=cost.flash_bytes,
            parameter_bytes=build.manifest["parameter_bytes"],
            ram_bytes=cost.ram_bytes,
            workspace_bytes=build.manifest["workspace_bytes"],
            seconds=cost.seconds,
            instructions=cost.instructions,
            max_error=float(errors.max(initial=0)),
            mean_error=float(errors.sum() / max(errors.size, 1)),
            top1_agreement=None if chosen is None else float(np.mean(chosen == _top1(self._expected[0]))),
            accuracy=None if self._labels is None else float(np.mean(chosen == self._labels)),
        )

    def _run(self, build: Artifact) -> tuple[list[Array], Measurement]:
        harness = build.harness()
        harness.timeout *= len(self._steps)
        steps = harness.run(self._steps)
        for number, step in enumerate(steps):
            if step.status:
                raise RunError(f"the model fails on sample {number}: {run_failure(build.name, step.status)}")
        stacked = [np.array(each, np.float64) for each in zip(*(step.outputs for step in steps), strict=True)]
        return stacked, harness.measure(self._steps[0], seconds=_TIMING_SECONDS)


def _steps(inputs: Sequence[LibraryPort], samples: ArrayLike | Mapping[str, ArrayLike]) -> list[list[Array]]:
    given = (
        in_order(inputs, [], samples.items())
        if isinstance(samples, Mapping)
        else in_order(inputs, [samples], ())
    )
    columns = [_unstacked(each, np.asarray(stack)) for each, stack in zip(inputs, given, strict=True)]
    counts = {each.name: len(column) for each, column in zip(inputs, columns, strict=True)}
    if len(set(counts.values())) != 1 or 0 in counts.values():
        raise InputError(f"every input needs the same number of samples, at least one; they have {counts}")
    return [list(step) for step in zip(*columns, strict=True)]


def _unstacked(input: LibraryPort, stack: Array) -> list[Array]:
    return input.unstack(stack) if input.holds_series(stack) else [input.conform(stack)]


def _errors(actual: Array, expected: Array) -> Array:
    with np.errstate(invalid="ignore"):
        distance = np.nan_to_num(np.abs(actual - expected), nan=np.inf, posinf=np.inf)
    return np.where((actual == expected) | (np.isnan(actual) & np.isnan(expected)), 0, distance)


def _top1(scores: Array) -> Array:
    """Scores with a NaN among them choose nothing."""
    return np.where(np.isnan(scores).any(-1), -1, scores.argmax(-1)).ravel()
