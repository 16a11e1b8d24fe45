"""The geometry of a sliding window along one axis."""

from __future__ import annotations

import graven_ir as ir
from graven_graph.errors import MAX_TENSOR_BYTES, require
from graven_node import Node, node


@node("graph.Sweep", value=True)
class Sweep(Node):
    """How a window of `taps` elements moves along one axis, which is padded `before` and `after`."""

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    def __post_init__(self) -> None:
        valid = min(self.taps, self.stride, self.dilation) >= 1 and min(self.before, self.after) >= 0
        require(valid, "a window's size, stride and dilation must be positive, and its padding not negative")
        require(
            max(self.stride, self.reach, self.before + self.after) < MAX_TENSOR_BYTES // 4,
            "a window is too large",
        )

    @property
    def reach(self) -> int:
        """The distance from the first tap to the last."""
        return (self.taps - 1) * self.dilation

    def count(self, extent: int) -> int:
        """How many positions the window takes along an axis of this extent."""
        return max((self.before + extent + self.after - self.reach - 1) // self.stride + 1, 0)

    def source(self, position: ir.Expr | int, tap: ir.Expr | int = 0) -> ir.Expr:
        """The coordinate that a tap reads, which lies outside the axis where it reads padding."""
        return ir.as_index(position) * self.stride + ir.as_index(tap) * self.dilation - self.before

    def interior(self, extent: int) -> range:
        """The positions at which no tap reads padding."""
        first = min(-(-self.before // self.stride), self.count(extent))
        return range(first, max(first, (self.before + extent - self.reach - 1) // self.stride + 1))


ONE_TO_ONE = Sweep()
"""Each position reads only the same position of its source."""
