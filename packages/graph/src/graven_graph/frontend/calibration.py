"""What quantising a model has cost, measured on the samples that were set aside."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class SeenRange:
    """Of an input, over all the samples."""

    name: str
    low: float
    high: float


@dataclass(frozen=True)
class OutputError:
    """Against the float model."""

    name: str
    snr_db: float | None
    """The output's variance over the mean square of its error. None without an error, and for labels."""
    largest_error: float
    top1_agreement: float | None
    """How often the greatest place of the last axis is the same; for integers, how often they are."""
    before_selection: bool = False
    """Whether its rows are selected by value. The figures are then the worst of what that reads."""


@dataclass(frozen=True)
class LayerPrecision:
    name: str
    weight_bits: int | None
    input_bits: int | None
    """None if it stays float."""
    snr_db: float | None
    """Of its result, and so with the errors of the layers before it."""
    reason: str
    """Why it has more bits than were asked for, or stays float. Empty if it does neither."""


@dataclass(frozen=True)
class Calibration:
    scheme: str
    samples: int
    set_aside: int
    inputs: tuple[SeenRange, ...]
    outputs: tuple[OutputError, ...]
    layers: tuple[LayerPrecision, ...]
    warnings: tuple[str, ...]
