"""Where tensors live: allocations before they have addresses, and the view that a kernel has of one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

import graven_ir as ir
from graven_graph import Constant, Shape, flatten
from graven_runtime import DataType
from graven_target import UNCONSTRAINED, VirtualDevice


class Role(Enum):
    TEMPORARY = auto()
    STATE = auto()
    INPUT = auto()
    OUTPUT = auto()


@dataclass(eq=False)
class Allocation:
    """Writable memory for a tensor, for the last `held_rows` rows of one, or for a kernel's scratch."""

    name: str
    dtype: DataType
    count: int
    role: Role = Role.TEMPORARY
    held_rows: int | None = None
    alignment: int = 1
    """What its kernels need beyond the element's size. Inputs and outputs never have more."""
    device: VirtualDevice = UNCONSTRAINED
    """Given by `assign_devices`. The planner keeps to its memory scope, or chooses one."""

    @property
    def bytes(self) -> int:
        return self.count * self.dtype.bytes


Memory: TypeAlias = Allocation | Constant


@dataclass(frozen=True)
class Tensor:
    """A stored tensor inside a kernel. A row is one index of axis 1, and is always contiguous.

    In a ring buffer, rows are not: find each with `offset`, once.
    """

    buffer: ir.Buffer
    shape: Shape
    ring_rows: int | None = None
    alignment: int = 1
    """Of the buffer's first element, in bytes."""
    first_row: ir.Expr | int = 0
    """The row with which the buffer begins. In a sliding buffer, it moves on from call to call."""

    @property
    def is_dense(self) -> bool:
        return self.ring_rows is None

    @property
    def row_size(self) -> int:
        return math.prod(self.shape[2:])

    def offset(self, index: Sequence[ir.Expr | int]) -> ir.Expr:
        """The position in the buffer of an element that lies inside the tensor."""
        if self.ring_rows is None:
            return flatten(index, self.shape) - self.first_row * self.row_size
        row = ir.as_index(index[1])
        # The row is never negative, even where its bounds cannot show it.
        row = row.cast(ir.UINT32) if row.limits[0] < 0 else row
        return (row % self.ring_rows).cast(ir.INT32) * self.row_size + flatten(index[2:], self.shape[2:])

    def __getitem__(self, index: Sequence[ir.Expr | int]) -> ir.Expr:
        return self.buffer[self.offset(index)]
