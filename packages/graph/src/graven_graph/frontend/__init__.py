"""What importers share: finding and calling operators, binding inputs, and saying what blocks a model."""

from graven_graph.errors import UnsupportedError
from graven_graph.frontend.blockers import (
    NotKnownError,
    Remedies,
    blocker_lines,
    require_supported,
)
from graven_graph.frontend.data_files import DataFiles
from graven_graph.frontend.decompositions import (
    addressed_rows,
    depth_to_space,
    gelu,
    space_to_depth,
)
from graven_graph.frontend.inputs import ANY_SHAPE, UNNAMED, bound_constant, long_axes, pinned_to, why_open
from graven_graph.frontend.outputs import count_blockers, returnable, with_counts
from graven_graph.frontend.parameters import Parameter, Parameters
from graven_graph.frontend.registry import Definition, Registry

__all__ = [
    "ANY_SHAPE",
    "UNNAMED",
    "DataFiles",
    "Definition",
    "NotKnownError",
    "Parameter",
    "Parameters",
    "Registry",
    "Remedies",
    "UnsupportedError",
    "addressed_rows",
    "blocker_lines",
    "bound_constant",
    "count_blockers",
    "depth_to_space",
    "gelu",
    "long_axes",
    "pinned_to",
    "require_supported",
    "returnable",
    "space_to_depth",
    "why_open",
    "with_counts",
]
