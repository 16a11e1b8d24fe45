"""A kernel's constants as one run of records, so that a single pointer reads them all, in order."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.loops import round_up
from graven_datatype import is_emulated
from graven_graph import Array
from graven_runtime import DataType, dtype


class Records:
    """The first axis of every field counts the records.

    `weights` is the type of the field of that name. NumPy holds an emulated one, such as bfloat16, as words.
    """

    def __init__(self, fields: Mapping[str, Array], weights: DataType | None = None) -> None:
        self.types = {name: dtype(field.dtype) for name, field in fields.items()}
        if weights is not None and is_emulated(weights):
            self.types["weights"] = weights
        self.fields = {name: field.reshape(len(field), -1) for name, field in fields.items()}
        self.offsets: dict[str, int] = {}
        size = 0
        for name, field in self.fields.items():
            self.offsets[name] = round_up(size, field.itemsize)
            size = self.offsets[name] + field[0].nbytes
        self.alignment = max(field.itemsize for field in self.fields.values())
        self.size = round_up(size, self.alignment)

    @property
    def bytes(self) -> Array:
        """One row for each record."""
        rows = np.zeros((len(next(iter(self.fields.values()))), self.size), np.uint8)
        for name, field in self.fields.items():
            stored = np.ascontiguousarray(field, field.dtype.newbyteorder("<")).view(np.uint8)
            rows[:, self.offsets[name] :][:, : stored.shape[1]] = stored
        return rows


class Reader:
    """Reads the current record through a pointer, which the kernel may move along it."""

    def __init__(self, builder: ir.Builder, records: Records) -> None:
        self._builder, self._records = builder, records
        self.pointer = builder.buffer("record", ir.UINT8, const=True)
        self._moved = 0

    def read(self, name: str, index: int = 0, bounds: ir.Limits | None = None) -> ir.Var:
        of = self._records.types[name]
        value = self.pointer.load(self._offset(name, index) - self._moved, of, aligned=True)
        if is_emulated(of):
            value = value.cast(ir.FLOAT32)
        elif of.bits < 32:
            value = value.cast(ir.INT32)
        var = ir.Var(value.dtype, name, bounds or (value.limits if value.dtype.is_integer else None))
        self._builder.emit(ir.Let(var, value))
        return var

    def move_to(self, name: str, index: int) -> None:
        self._move(self._offset(name, index))

    def assume_at(self, name: str, index: int) -> None:
        """Where a loop of moves has left the pointer."""
        self._moved = self._offset(name, index)

    def next_record(self) -> None:
        self._move(self._records.size)
        self._moved = 0

    def _move(self, offset: int) -> None:
        if offset != self._moved:
            self._builder.advance(self.pointer, offset - self._moved)
        self._moved = offset

    def _offset(self, name: str, index: int) -> int:
        return self._records.offsets[name] + index * self._records.fields[name].itemsize
