"""What a TFLite file says, checked and in plain Python."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from graven_graph import Array, GraphError, Quantization, Shape
from graven_runtime import DataType

_WITH_OWN_STATE = frozenset(
    {
        "SignalDelay",
        "SignalFilterBankSpectralSubtraction",
        "SignalFramer",
        "SignalOverlapAdd",
        "SignalStacker",
    }
)
"""Operators that keep a state which the file does not declare."""


@dataclass(frozen=True, eq=False)
class Declaration:
    """A tensor as the file declares it."""

    name: str
    """Tells it from the other tensors of its subgraph, which the name in the file may not."""
    name_in_file: str
    shape: Shape
    dtype: DataType | None
    """None for the types that are not numbers, such as strings and resources."""
    type_name: str
    quantization: Quantization | None = None
    data: Array | None = None
    """The bytes of a constant: a view of the file."""
    is_variable: bool = False
    open_axes: tuple[int, ...] = ()
    """Those whose extent the converter did not know."""
    blocks: BlockScales | None = None
    palette: Palette | None = None
    sparsity: Sparsity | None = None
    why_unreadable: str | None = None
    """Set if it is stored or quantised in a way that is not supported."""

    @property
    def is_complex(self) -> bool:
        return self.type_name == "complex64"

    def element_type(self) -> DataType:
        if self.dtype is None:
            raise GraphError(f"tensor {self.name!r} holds {self.type_name}, which is not supported")
        return self.dtype


@dataclass(frozen=True, eq=False)
class BlockScales:
    """Blockwise quantisation: other tensors hold a scale, and perhaps a zero point, for each block."""

    block_shape: Shape
    scales: Declaration
    zero_points: Declaration | None


@dataclass(frozen=True, eq=False)
class Palette:
    """TFLM's compression: the tensor's data are indices into a table, or into one for each channel."""

    values: Array
    """The bytes of the tables."""
    index_bits: int


class Level(NamedTuple):
    """One axis of a sparse tensor: whole or, with `segments` and `indices`, in compressed sparse rows."""

    dense_size: int
    segments: Array | None = None
    indices: Array | None = None


@dataclass(frozen=True, eq=False)
class Sparsity:
    """The axes of blocks are numbered after the tensor's own."""

    traversal_order: tuple[int, ...]
    """The axis of each level."""
    block_map: tuple[int, ...]
    """For each axis of a block, the tensor's axis that it divides."""
    levels: tuple[Level, ...]


@dataclass(frozen=True, eq=False)
class Instruction:
    """One use of an operator. An input that is left out is None."""

    operator: str
    is_custom: bool
    inputs: tuple[Declaration | None, ...]
    outputs: tuple[Declaration, ...]
    intermediates: tuple[Declaration, ...]
    options: Mapping[str, Any]
    custom_options: bytes

    @property
    def name(self) -> str:
        """The format does not name layers, so each goes by the tensor that it writes."""
        return self.outputs[0].name if self.outputs else self.operator.lower()

    @property
    def callees(self) -> dict[str, int]:
        """The subgraphs that it calls, by the option that names each."""
        options = {} if self.is_custom else self.options
        return {name: value for name, value in options.items() if name.endswith("subgraph_index")}

    @property
    def changes_state(self) -> bool:
        has_variable = any(each and each.is_variable for each in self.inputs)
        return not self.outputs or has_variable or self.operator in _WITH_OWN_STATE


@dataclass(frozen=True, eq=False)
class Subgraph:
    tensors: tuple[Declaration, ...]
    inputs: tuple[Declaration, ...]
    outputs: tuple[Declaration, ...]
    instructions: tuple[Instruction, ...]


@dataclass(frozen=True, eq=False)
class Signature:
    """An entry point, with its own names for the inputs and outputs."""

    subgraph: Subgraph
    aliases: Mapping[str, Declaration] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class ModelFile:
    subgraphs: tuple[Subgraph, ...]
    signatures: Mapping[str, Signature]
    data_files: tuple[Path, ...] = ()
    """Those that hold its external buffers."""
