"""What an importer takes and gives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from numpy.typing import ArrayLike

from graven_graph.frontend.calibration import Calibration
from graven_graph.graph import Graph
from graven_graph.quantization import Quantization
from graven_graph.value import Value
from graven_runtime import DataType, GravenError


class ModelError(GravenError, ValueError):
    """A file that is not a well-formed model, or options that do not fit it."""


@dataclass(frozen=True)
class ImportOptions:
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """Shapes of inputs, by name."""
    dims: Mapping[str, int] = field(default_factory=dict)
    """Extents of symbolic dimensions, by name."""
    bindings: Mapping[str, ArrayLike] = field(default_factory=dict)
    """Inputs that become constants."""
    rounding: Literal["tflm", "litert"] = "tflm"
    signature: str | None = None
    """Which entry point of a model that has several."""
    outputs: Sequence[str] | None = None
    """Tensors to return, by name, in place of the model's own outputs."""
    inputs: Sequence[str] | None = None
    """Tensors to start at, by name. Of the model's own inputs, only those that are still needed follow."""
    max_rows: int | None = None
    """A tighter bound for lengths that depend on the data."""


@dataclass(frozen=True)
class Port:
    """An input or output as the file names it. An extent is a string where it is still symbolic."""

    name: str
    shape: tuple[int | str, ...]
    dtype: DataType | None
    quantization: Quantization | None = None
    seen_range: tuple[float, float] | None = None
    """Of an input's real values, in the samples that the model was calibrated on."""
    alias: str | None = None
    """Its name in a TFLite signature."""
    class_names: tuple[str, ...] = ()
    """If the file has strings here: the string that each index stands for."""
    counted_axis: int | None = None
    """Of an output: the axis whose length depends on the data. The counts are the last outputs, in order."""


@dataclass(frozen=True)
class Step:
    """One operator of the file, with the names of the tensors that it writes and reads."""

    name: str
    operator: str
    outputs: tuple[str, ...]
    inputs: tuple[str, ...] = ()
    is_blocked: bool = False


@dataclass(frozen=True)
class Outline:
    """What can be said of a model even if it does not compile."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    steps: tuple[Step, ...]
    parameter_bytes: int = 0
    """Of all the constant tensors that the file declares."""
    inner_steps: tuple[Step, ...] = ()
    """Those inside the subgraphs and functions that the steps call."""

    @property
    def operators(self) -> dict[str, str]:
        """By the name of the layer."""
        return {step.name: step.operator for step in (*self.inner_steps, *self.steps)}


@dataclass(frozen=True)
class Model:
    """The outline's ports are the graph's inputs and outputs, in order."""

    outline: Outline
    graph: Graph
    tensors: Mapping[str, Value]
    """The value of each tensor that the file names."""
    data_files: tuple[Path, ...] = ()
    """The other files that hold its weights."""
    calibration: Calibration | None = None
    """If it was quantised after it was read."""
    class_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Of the tensors that are strings in the file, and indices in the graph."""
    counted_axes: Mapping[str, int] = field(default_factory=dict)
    """For each of `tensors` that is padded, the axis whose length depends on the data."""
