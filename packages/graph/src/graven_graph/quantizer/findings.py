"""Puts what a calibration has seen and measured into the model, and warns of what looks bad."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from graven_graph.frontend.calibration import Calibration, LayerPrecision, OutputError, SeenRange
from graven_graph.frontend.model import Model
from graven_graph.quantizer.errors import Deviation
from graven_graph.quantizer.samples import ENOUGH_SAMPLES
from graven_runtime import shell_word

_LARGE_ERROR_DB = 12
_LOW_AGREEMENT = 0.75

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Findings:
    scheme: str
    samples: int
    set_aside: int
    input_ranges: Sequence[tuple[float, float] | None]
    outputs: Sequence[Deviation]
    layers: Sequence[LayerPrecision]
    wider: str | None
    """The option that would lose less."""
    delicate: Sequence[str] = ()
    """Layers that lose much, and that updatable code may not treat apart on its own."""

    def attached_to(self, model: Model) -> Model:
        outline = model.outline
        errors = tuple(
            each.of_output(port.name) for each, port in zip(self.outputs, outline.outputs, strict=True)
        )
        inputs = tuple(
            replace(port, seen_range=ends)
            for port, ends in zip(outline.inputs, self.input_ranges, strict=True)
        )
        seen = tuple(SeenRange(port.name, *port.seen_range) for port in inputs if port.seen_range)
        warnings = self._warnings(errors)
        for warning in warnings:
            _log.warning("warning: %s", warning)
        calibration = Calibration(
            self.scheme, self.samples, self.set_aside, seen, errors, tuple(self.layers), warnings
        )
        return replace(model, outline=replace(outline, inputs=inputs), calibration=calibration)

    def _warnings(self, errors: Sequence[OutputError]) -> tuple[str, ...]:
        warnings = []
        if self.samples < ENOUGH_SAMPLES:
            warnings.append(f"{self.samples} calibration samples are few; give {ENOUGH_SAMPLES} or more")
        if self.delicate:
            warnings.append(
                "integers lose much in some layers, and --updatable makes no choice by their numbers; add "
                + " ".join(f"--keep-float {shell_word(name)}" for name in self.delicate)
            )
        advice = f"try {self.wider}, or" if self.wider else "try"
        warnings += [
            f"the output {each.name!r} is far from the float model's, {distance}; "
            f"{advice} --keep-float on the layers where the signal-to-noise ratio drops"
            for each in errors
            if (distance := _large_distance(each))
        ]
        return tuple(warnings)


def _large_distance(error: OutputError) -> str | None:
    """In words. None if it is small."""
    if error.snr_db is not None:
        return f"at {error.snr_db:.0f} dB" if error.snr_db < _LARGE_ERROR_DB else None
    agreement = error.top1_agreement
    return f"with {agreement:.0%} the same" if agreement is not None and agreement < _LOW_AGREEMENT else None
