"""The primitives that every operator is decomposed into. Those that hold graphs are in `compounds`."""

from graven_graph.primitives.contractions import Conv, MatMul, Sliding, Window
from graven_graph.primitives.elementwise import Map
from graven_graph.primitives.indexing import Concat, Gather, Pad, Scatter, UncheckedScatter, with_extent
from graven_graph.primitives.leaves import Constant, Input, array_type
from graven_graph.primitives.reductions import ArgReduce, PartialSort, Reduce, Scan, Sort, identity_of
from graven_graph.primitives.views import (
    Broadcast,
    Index,
    Reshape,
    Slice,
    Transpose,
    View,
    broadcast_index,
    flatten,
    unflatten,
)
from graven_graph.sweep import Sweep

__all__ = [
    "ArgReduce",
    "Broadcast",
    "Concat",
    "Constant",
    "Conv",
    "Gather",
    "Index",
    "Input",
    "Map",
    "MatMul",
    "Pad",
    "PartialSort",
    "Reduce",
    "Reshape",
    "Scan",
    "Scatter",
    "Slice",
    "Sliding",
    "Sort",
    "Sweep",
    "Transpose",
    "UncheckedScatter",
    "View",
    "Window",
    "array_type",
    "broadcast_index",
    "flatten",
    "identity_of",
    "unflatten",
    "with_extent",
]
