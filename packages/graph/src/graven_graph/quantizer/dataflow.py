"""The steps of a float graph, who reads whom, and the numbers that were seen in each tensor."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from graven_graph import ops
from graven_graph.fusion import storage_of
from graven_graph.graph import Graph
from graven_graph.primitives import Concat, Pad, Reshape, View
from graven_graph.quantizer.statistics import Spread
from graven_graph.quantizer.steps import PRODUCTS, Kind, Step, all_steps
from graven_graph.value import Value


class Dataflow:
    """It includes the steps of the graph's loops."""

    def __init__(self, graph: Graph, spreads: Mapping[Value, Spread]) -> None:
        self.graph, self._spreads = graph, spreads
        listed = list(all_steps(graph))
        self.steps = [step for step, _ in listed]
        self.in_loops = {step for step, is_inside in listed if is_inside}
        self.producer = {step.root: step for step in self.steps}
        self.readers: dict[Value, list[Step]] = defaultdict(list)
        for step in self.steps:
            for operand in step.tensors:
                self.readers[operand].append(step)
        self.before_products: set[Value] = set()
        """The tensors that some convolution or matrix product depends on."""
        pending = [each for step in self.steps if step.kind in PRODUCTS for each in step.tensors]
        while pending:
            if (value := pending.pop()) not in self.before_products:
                self.before_products.add(value)
                pending += self.producer[value].tensors

    def spread(self, value: Value) -> Spread:
        if value.is_constant:
            return Spread.of(ops.constant_value(value))
        return self._spreads.get(value, Spread())

    def kind_of(self, value: Value) -> Kind:
        """Of the step that computes it, behind any reshape."""
        return Kind.OTHER if value.is_constant else self.producer[storage_of(value)].kind

    def float_ends(self) -> set[Value]:
        """Float inputs are scaled and arranged before they are rounded, and outputs are joined after."""
        first: set[Value] = set(self.graph.inputs)
        for step in self.steps:
            has_constant = any(each.is_constant for each in step.operands)
            scales = step.kind is Kind.AFFINE or (step.kind is Kind.MULTIPLY and has_constant)
            if (scales or isinstance(step.root, View | Pad)) and first.issuperset(step.tensors):
                first.add(step.root)
        last: set[Value] = set()
        pending = list(self.graph.outputs)
        while pending:
            value = pending.pop()
            is_joined = isinstance(value, Reshape | Concat) and value not in last
            if is_joined and last.issuperset(step.root for step in self.readers[value]):
                last.add(value)
                pending += value.operands
        return first | last

    def steps_without_range(self, unvaried: Value) -> list[Step]:
        """Those that read one number, only because this input had one number in all the samples.

        On a grid for that number, a mask that the samples never used would be ignored.
        """
        fixed, steps = {unvaried}, []
        for step in self.steps:
            spreads = (self.spread(each) for each in step.tensors if each in fixed)
            if any(spread.low == spread.high for spread in spreads):
                steps.append(step)
            if step.reads and fixed.issuperset(step.reads):
                fixed.add(step.root)
        return steps
