"""What a generated library offers its caller: the arguments of `run`, its memory and its error codes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import graven_ir as ir
from graven_codegen.identifiers import Namespace
from graven_codegen.library_names import check_library_name
from graven_runtime import DataType, dtype

# Words of `run`'s own parameters and of the header's own macros, such as N_STATE_BYTES.
_OWN_WORDS = ("workspace", "state", "blob", "layer")


class Status(IntEnum):
    """What `run` and the blob's check return. The values are part of the contract."""

    OK = 0
    MISALIGNED_WORKSPACE = 1
    INDEX_OUT_OF_RANGE = 2
    MISALIGNED_BLOB = 3
    DAMAGED_BLOB = 4
    WRONG_BLOB_FORMAT = 5
    WRONG_BLOB_BYTE_ORDER = 6
    WRONG_BLOB_LAYOUT = 7
    TOO_MANY_ROWS = 8

    @property
    def expr(self) -> ir.Expr:
        return ir.const(int(self), ir.INT32)

    @property
    def message(self) -> str:
        return self.name.lower().replace("_", " ")


BLOB_ERRORS = tuple(status for status in Status if "BLOB" in status.name)


def word_type(of: DataType) -> DataType:
    """The type that holds an element in C: the type itself, or an unsigned word where C has none."""
    return ir.UINT16 if of.scalar == ir.FLOAT16 else dtype(of.numpy)


@dataclass(frozen=True)
class Argument:
    """An input or output under the user's name. Its real value is `scale * (stored - zero_point)`."""

    name: str
    shape: tuple[int, ...]
    dtype: DataType
    scales: tuple[float, ...] = ()
    zero_points: tuple[int, ...] = ()
    axis: int | None = None
    """The axis along which there are several scales."""
    seen_range: tuple[float, float] | None = None
    """Of an input's real values, in the samples that the model was calibrated on."""
    class_names: tuple[str, ...] = ()
    """If its elements are indices of labels, the text of each."""
    counted_axis: int | None = None
    """Of an output: the axis whose length depends on the data. The counts are the last outputs, in order."""
    blob_offsets: tuple[int, int] | None = None
    """Where its scales and its zero points lie, if the code reads them from the blob."""

    @property
    def zero_point_type(self) -> DataType:
        return ir.INT32 if self.dtype.bits <= 16 else ir.INT64

    @property
    def each_zero_point(self) -> tuple[int, ...]:
        """One for each scale."""
        given = self.zero_points or (0,)
        return given * len(self.scales) if len(given) == 1 else given

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.count * self.dtype.bytes


@dataclass(frozen=True)
class Pool:
    """Writable memory beside the workspace, named after its memory scope."""

    name: str
    bytes: int
    alignment: int


@dataclass(frozen=True)
class Size:
    """One of several shapes for which a library has entry points of its own, such as `N_run_16`."""

    name: str
    dims: Mapping[str, int]
    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]
    first_layer: int
    """The number that the hooks get for its first layer."""


@dataclass(frozen=True, kw_only=True)
class EntryPoints:
    """Describes `N_run` and `N_reset`."""

    name: str
    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]
    workspace_bytes: int = 1
    workspace_alignment: int = 1
    state_bytes: int = 0
    pools: tuple[Pool, ...] = ()
    takes_blob: bool = False
    is_updatable: bool = False
    """Whether the initial state and the arguments' scales are in the blob too."""
    limits_rows: bool = False
    layers: tuple[str, ...] = ()
    threads: int | None = None
    """If there is an `N_run_parallel`, the most tasks into which it splits a layer."""
    sizes: tuple[Size, ...] = ()
    """None, or several. `inputs` and `outputs` are then the last one's."""

    def __post_init__(self) -> None:
        check_library_name(self.name)
        # The caller declares an array of this size, and C has no empty ones.
        object.__setattr__(self, "workspace_bytes", max(self.workspace_bytes, 1))

    @cached_property
    def _c_names(self) -> tuple[list[str], list[str], list[str]]:
        names = Namespace(_OWN_WORDS)
        pools = [names.claim(pool.name) for pool in self.pools]
        inputs = [names.claim(argument.name, "input") for argument in self.inputs]
        return inputs, [names.claim(argument.name, "output") for argument in self.outputs], pools

    @property
    def named_inputs(self) -> dict[str, Argument]:
        """The inputs by their C names, which differ from each other and from those of outputs and pools."""
        return dict(zip(self._c_names[0], self.inputs, strict=True))

    @property
    def named_outputs(self) -> dict[str, Argument]:
        return dict(zip(self._c_names[1], self.outputs, strict=True))

    @property
    def named_pools(self) -> dict[str, Pool]:
        return dict(zip(self._c_names[2], self.pools, strict=True))

    @property
    def threads_parameter(self) -> str:
        """The name of the first parameter of `N_run_parallel`, which gives way to those of the tensors."""
        return Namespace(name for names in self._c_names for name in names).claim("threads")

    @property
    def errors(self) -> tuple[Status, ...]:
        errors = [Status.MISALIGNED_WORKSPACE, Status.INDEX_OUT_OF_RANGE]
        if self.takes_blob:
            errors += BLOB_ERRORS
        if self.limits_rows:
            errors.append(Status.TOO_MANY_ROWS)
        return tuple(errors)

    def at(self, size: Size) -> EntryPoints:
        """With the inputs and outputs of one size."""
        return replace(self, inputs=size.inputs, outputs=size.outputs)

    def run_name(self, size: Size | None = None, *, parallel: bool = False) -> str:
        return f"{self.name}_run{'_parallel' if parallel else ''}{f'_{size.name}' if size else ''}"

    def macro(self, *words: str) -> str:
        return "_".join((self.name, *words)).upper()

    def status_macro(self, status: Status) -> str:
        return self.macro("error", status.name) if status else self.macro("status_ok")
