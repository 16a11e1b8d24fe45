"""Models that were made for windows, and take a hop at a time.

`stream_inputs` gives such a model its plain meaning: a state holds each window. `Windows` finds those states
again, and `plans` and `incremental_graph` replace them with the past results of layers.
"""

from graven_graph.hops.explanation import LayerStatus, better_hop, layer_statuses
from graven_graph.hops.incremental import incremental_graph
from graven_graph.hops.plan import HopPlan
from graven_graph.hops.search import plans
from graven_graph.hops.windows import Stream, Windows, stream_inputs

__all__ = [
    "HopPlan",
    "LayerStatus",
    "Stream",
    "Windows",
    "better_hop",
    "incremental_graph",
    "layer_statuses",
    "plans",
    "stream_inputs",
]
