"""Computes an elementwise expression for neighbouring positions at once, in whatever a machine has."""

from graven_compiler.kernels.lanes.base import SCALAR, Lanes, open_lanes, widths_for
from graven_compiler.kernels.lanes.packed import PackedLanes
from graven_compiler.kernels.lanes.runs import Element, widest_within, write_run, write_side_by_side
from graven_compiler.kernels.lanes.vectors import FEWEST_LANES, GatheringLanes, VectorLanes, combine_lanes
from graven_compiler.kernels.lanes.widened import WidenedLanes

__all__ = [
    "FEWEST_LANES",
    "SCALAR",
    "Element",
    "GatheringLanes",
    "Lanes",
    "PackedLanes",
    "VectorLanes",
    "WidenedLanes",
    "combine_lanes",
    "open_lanes",
    "widest_within",
    "widths_for",
    "write_run",
    "write_side_by_side",
]
