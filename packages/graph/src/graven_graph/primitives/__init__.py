"""The primitives that every operator is decomposed into. Those that hold graphs are in `compounds`."""

from graven_graph.primitives.banded import BandedProduct
from graven_graph.primitives.contractions import Conv, MatMul, Sliding, Window
from graven_graph.primitives.elementwise import Map
from graven_graph.primitives.fixed_point_fourier import FixedPointFourier
from graven_graph.primitives.fourier import FOURIER_PRIMES, Fourier, Spectrum, has_only_factors
from graven_graph.primitives.indexing import (
    Concat,
    Gather,
    Pad,
    Scatter,
    Shift,
    Splice,
    UncheckedScatter,
    with_extent,
)
from graven_graph.primitives.leaves import Constant, Input, Learned, array_type, as_fixed, as_learned
from graven_graph.primitives.reductions import ArgReduce, PartialSort, Reduce, Scan, Sort, identity_of
from graven_graph.primitives.selection import AtMost, PartialGather, Ramp, TruePositions
from graven_graph.primitives.suppression import Suppress, SuppressionRules
from graven_graph.primitives.trees import Forest, Trees
from graven_graph.primitives.views import (
    Broadcast,
    Frames,
    Index,
    Repeat,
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
    "FOURIER_PRIMES",
    "ArgReduce",
    "AtMost",
    "BandedProduct",
    "Broadcast",
    "Concat",
    "Constant",
    "Conv",
    "FixedPointFourier",
    "Forest",
    "Fourier",
    "Frames",
    "Gather",
    "Index",
    "Input",
    "Learned",
    "Map",
    "MatMul",
    "Pad",
    "PartialGather",
    "PartialSort",
    "Ramp",
    "Reduce",
    "Repeat",
    "Reshape",
    "Scan",
    "Scatter",
    "Shift",
    "Slice",
    "Sliding",
    "Sort",
    "Spectrum",
    "Splice",
    "Suppress",
    "SuppressionRules",
    "Sweep",
    "Transpose",
    "Trees",
    "TruePositions",
    "UncheckedScatter",
    "View",
    "Window",
    "array_type",
    "as_fixed",
    "as_learned",
    "broadcast_index",
    "flatten",
    "has_only_factors",
    "identity_of",
    "unflatten",
    "with_extent",
]
