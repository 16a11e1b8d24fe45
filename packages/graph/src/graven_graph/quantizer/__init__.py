"""Turns a float model into an integer one, from samples of its inputs alone.

`steps` cuts the graph, and `statistics` runs it. `sensitivity` and `allocation` make the `choices` that need
measuring, from which a `plan` derives each tensor's width and grid. `conversion` builds the integer graph and
fits its weights, and `errors` measures what that cost. `ends` and `feeds` change what a model takes and
gives. `weights_alone` fits narrow weights likewise, for a model that stays float.
"""

from graven_graph.quantizer.driver import BudgetExcess, Recipe, Scheme, quantize
from graven_graph.quantizer.ends import with_integer_inputs, with_integer_outputs
from graven_graph.quantizer.errors import Deviation
from graven_graph.quantizer.feeds import FED_TYPES, Feed, feed_conversion, with_feeds
from graven_graph.quantizer.samples import Samples, initial_states
from graven_graph.quantizer.selections import selected_values
from graven_graph.quantizer.stacks import Evaluator, Stack
from graven_graph.quantizer.weights_alone import calibrate_weights

__all__ = [
    "FED_TYPES",
    "BudgetExcess",
    "Deviation",
    "Evaluator",
    "Feed",
    "Recipe",
    "Samples",
    "Scheme",
    "Stack",
    "calibrate_weights",
    "feed_conversion",
    "initial_states",
    "quantize",
    "selected_values",
    "with_feeds",
    "with_integer_inputs",
    "with_integer_outputs",
]
