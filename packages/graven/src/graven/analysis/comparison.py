"""What each number format or quantisation costs a model, and how far it moves the model's outputs."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias, Unpack, cast

import numpy as np
from numpy.typing import ArrayLike

from graven.artifact import Artifact
from graven.compilation import Request, compile
from graven.errors import InputError, OptionError
from graven.options import Options
from graven.quantizing.settings import sequence_length
from graven.running.detections import Detections
from graven.running.loaded import run_failure
from graven.running.ports import Array, LibraryPort, in_order
from graven_compiler import CompileError
from graven_datatype import list_formats
from graven_graph import FormatRangeError
from graven_graph.passes import INTEGER_WEIGHT_TYPES, is_quantized
from graven_target import TargetLike
from graven_toolchain import Measurement, RunError

Use: TypeAlias = Literal["reference", "weights", "compute", "quantize", "model"]

_TIMING_SECONDS = 0.05
_ONLY_FOR: dict[str, tuple[Use, ...]] = {
    "accumulate": ("compute",),
    "keep_float": ("weights", "compute", "quantize"),
    "calibrate": ("weights", "quantize"),
    "reset_every": ("weights", "quantize"),
    "io": ("quantize",),
}


@dataclass(frozen=True, kw_only=True)
class FormatResult:
    """One build beside the reference. A figure that the target or the model cannot give is None."""

    dtype: str
    """The format, the scheme of `--quantize`, or the name of another model's file."""
    use: Use
    refusal: str | None = None
    """Why the model does not fit the format or a budget, in which case there are no figures."""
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
    schemes: Iterable[str] = (),
    other_models: Iterable[str | os.PathLike[str]] = (),
    labels: ArrayLike | None = None,
    **options: Unpack[Options],
) -> list[FormatResult]:
    """Builds and runs the model as it is, then in each format or quantised by each scheme, then the others.

    Samples are stacked along a new first axis, or along a batch axis of 1; several inputs go by name. Floats
    are quantised for a model that takes integers. With nothing named, a float model's weights are tried in
    all formats. `options` are those of `graven.compile`.
    """
    if options.keys() & {"weights", "compute", "quantize"}:
        raise OptionError("name what to compare in weight_formats, compute_formats and schemes")
    named: dict[Use, list[str]] = {
        "weights": _names(weight_formats or ()),
        "compute": _names(compute_formats),
        "quantize": _names(schemes),
    }
    others = [other_models] if isinstance(other_models, str | os.PathLike) else list(other_models)
    if "accumulate" in options and not named["compute"]:
        raise OptionError("--accumulate needs --compute")
    # A float model is the reference even where it is too large for the board.
    unbounded = ("ram_budget", "flash_budget") if named["quantize"] or others else ()
    plain = _without(options, *_ONLY_FOR, *unbounded)
    request = Request.parse(path, target, plain)
    model = request.read()
    is_integer = is_quantized(model.graph)
    if weight_formats is None and not (any(named.values()) or others or is_integer):
        named["weights"] = weight_format_names()
    if "calibrate" in options and not (named["quantize"] or named["weights"]):
        raise OptionError("--calibrate needs --quantize or --weights")
    reference = request.compile(model)
    trial = _Trial(
        reference, Detections(model.graph), samples, labels, sequence_length(options.get("reset_every"))
    )
    # Everything is compiled before anything is run, so that a bad option is refused quickly.
    builds = [
        (use, name, _compiled(path, target, _variant(options, use, name)))
        for use, names in named.items()
        for name in names
    ]
    builds += [("model", Path(each).name, _compiled(each, target, plain)) for each in others]
    results = [trial.result("reference", "integer" if is_integer else "float32", reference)]
    for use, name, build in builds:
        results.append(
            FormatResult(dtype=name, use=use, refusal=build)
            if isinstance(build, str)
            else trial.result(use, name, build)
        )
    return results


def _variant(options: Options, use: Use, name: str) -> Options:
    unused = (option for option, uses in _ONLY_FOR.items() if use not in uses)
    return cast(Options, {**_without(options, *unused), use: name})


def _without(options: Options, *names: str) -> Options:
    return cast(Options, {name: value for name, value in options.items() if name not in names})


def weight_format_names() -> list[str]:
    return [*(format.name for format in list_formats() if format.is_signed), *map(str, INTEGER_WEIGHT_TYPES)]


def _names(formats: Iterable[str]) -> list[str]:
    return [formats] if isinstance(formats, str) else list(dict.fromkeys(formats))


def _compiled(path: str | os.PathLike[str], target: TargetLike, options: Options) -> Artifact | str:
    try:
        return compile(path, target, **options)
    except (FormatRangeError, CompileError) as error:
        return str(error)


class _Trial:
    """Runs builds on the same samples. The first build that it runs is the reference for the rest."""

    def __init__(
        self,
        reference: Artifact,
        detections: Detections,
        samples: ArrayLike | Mapping[str, ArrayLike],
        labels: ArrayLike | None,
        reset_every: int | None,
    ) -> None:
        self._steps = _steps(reference.inputs, samples)
        self._reference, self._detections, self._reset_every = reference, detections, reset_every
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

    def result(self, use: Use, name: str, build: Artifact) -> FormatResult:
        outputs, cost = self._run(build)
        self._expected = self._expected or outputs
        paired = self._detections.in_order_of(self._expected, outputs)
        errors = np.concatenate([_errors(*pair).ravel() for pair in zip(paired, self._expected, strict=True)])
        chosen = _top1(paired[0]) if self._classifies else None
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
            accuracy=None if self._labels is None else float(np.mean(_top1(outputs[0]) == self._labels)),
        )

    def _run(self, build: Artifact) -> tuple[list[Array], Measurement]:
        """The outputs as real numbers, each stacked over the samples."""
        reference, harness = self._reference, build.harness()
        for ours, theirs in (build.inputs, reference.inputs), (build.outputs, reference.outputs):
            if [port.shape for port in ours] != [port.shape for port in theirs]:
                ports = (", ".join(map(str, each)) for each in (ours, theirs))
                raise InputError(f"{build.name} has {next(ports)}, where {reference.name} has {next(ports)}")
        inputs = [list(map(_fitted, step, reference.inputs, build.inputs)) for step in self._steps]
        length = self._reset_every if self._reset_every and build.manifest["state_bytes"] else len(inputs)
        harness.timeout *= length
        steps = [
            step
            for start in range(0, len(inputs), length)
            for step in harness.run(inputs[start : start + length])
        ]
        for number, step in enumerate(steps):
            if step.status:
                raise RunError(f"the model fails on sample {number}: {run_failure(build.name, step.status)}")
        columns = zip(build.outputs, zip(*(step.outputs for step in steps), strict=True), strict=True)
        stacked = [port.reals(np.array(column)).astype(np.float64) for port, column in columns]
        return stacked, harness.measure(inputs[0], seconds=_TIMING_SECONDS)


def _fitted(sample: Array, source: LibraryPort, port: LibraryPort) -> Array:
    """A sample for one model's input, as another model takes it."""
    is_alike = (source.dtype, source.quantization) == (port.dtype, port.quantization)
    return sample if is_alike else port.conform(port.nearest(source.reals(sample)))


def _steps(inputs: Sequence[LibraryPort], samples: ArrayLike | Mapping[str, ArrayLike]) -> list[list[Array]]:
    given = (
        in_order(inputs, [], samples.items())
        if isinstance(samples, Mapping)
        else in_order(inputs, [samples], ())
    )
    columns = [
        _unstacked(each, each.nearest(np.asarray(stack))) for each, stack in zip(inputs, given, strict=True)
    ]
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
