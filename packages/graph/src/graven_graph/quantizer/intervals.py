"""Finds the numbers that each tensor's readers tell apart. Before a ReLU, those are the positive ones.

A grid need cover no others, since a number beyond such an interval does as well at its end.
"""

from __future__ import annotations

from collections.abc import Callable, Collection

import numpy as np

from graven_graph.canonical import present_number_of
from graven_graph.primitives import Map, Reduce
from graven_graph.quantizer.dataflow import Dataflow
from graven_graph.quantizer.functions import changing_interval
from graven_graph.quantizer.grids import ALL_NUMBERS, Interval
from graven_graph.quantizer.steps import Kind, Step
from graven_graph.value import Value


class NeededIntervals:
    """They are found backwards from the outputs, which need all their numbers, as float steps do."""

    def __init__(self, flow: Dataflow, floats: Collection[Value], bits: Callable[[Value], int]) -> None:
        self._spread, self._bits = flow.spread, bits
        self._needed = dict.fromkeys(flow.graph.outputs, ALL_NUMBERS)
        for step in flow.steps:
            if step.kind is Kind.LINK or step.root in floats:
                self._needed |= dict.fromkeys(step.operands, ALL_NUMBERS)
        for step in reversed(flow.steps):
            for operand in step.operands if step.root not in floats else ():
                needs = self.by_step(step, operand)
                self._needed[operand] = needs.hull(self._needed.get(operand, needs))

    def of(self, value: Value) -> Interval:
        """For all its readers together."""
        return self._needed.get(value, ALL_NUMBERS)

    def by_step(self, step: Step, operand: Value) -> Interval:
        """The interval to which the operand may be clipped without a change to what is needed of the step."""
        root, needed, spread = step.root, self.of(step.root), self._spread
        op = root.op if isinstance(root, Map) else None
        other = next((each for each in step.operands if each is not operand), operand)
        match step.kind:
            case Kind.AFFINE if op in ("min", "max") and (bound := present_number_of(other)) is not None:
                return needed.clipped(*((bound, np.inf) if op == "max" else (-np.inf, bound)))
            case Kind.AFFINE | Kind.ADD if op == "add":
                # So a mask need only be as low as it takes to silence the largest score.
                return Interval(
                    needed.low - spread(other).high if needed.low > -np.inf else -np.inf,
                    needed.high - spread(other).low if needed.high < np.inf else np.inf,
                )
            case Kind.PICK | Kind.JOIN:
                return needed
            case Kind.FUNCTION if spread(operand).low <= spread(operand).high:
                return changing_interval(step, spread(operand), needed, self._bits(root))
            case Kind.BELOW_LARGEST:
                largest = next(part for part in step.parts if isinstance(part, Reduce))
                return Interval(spread(largest).low + needed.low)
        return ALL_NUMBERS
