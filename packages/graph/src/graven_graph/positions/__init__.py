"""Computes some positions of a value along one axis, from those of its operands that they read."""

from graven_graph.positions.dependence import Dependence, dependence_of
from graven_graph.positions.spans import Part, clipped, covering, cut, merged

__all__ = ["Dependence", "Part", "clipped", "covering", "cut", "dependence_of", "merged"]
