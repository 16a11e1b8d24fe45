"""Turns a float model into an integer one, from samples of its inputs alone.

`steps` cuts the graph, `statistics` runs it, `plan` and `sensitivity` choose the bits, `conversion` builds
the integer graph and fits its weights, and `errors` measures what that cost.
"""

from graven_graph.quantizer.driver import BudgetExcess, Recipe, Scheme, quantize
from graven_graph.quantizer.samples import Samples

__all__ = ["BudgetExcess", "Recipe", "Samples", "Scheme", "quantize"]
