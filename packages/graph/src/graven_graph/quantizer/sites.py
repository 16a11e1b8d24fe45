"""The places where a plan rounds numbers, and a run of the float graph that rounds at some of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from graven_graph.graph import Graph
from graven_graph.passes.weight_rounding import rounded_by_channel
from graven_graph.primitives import View
from graven_graph.quantizer.arithmetic import WIDEST_TERMS
from graven_graph.quantizer.plan import Plan
from graven_graph.quantizer.stacks import Evaluator, Stack
from graven_graph.quantizer.steps import PRODUCTS, Kind, Step
from graven_graph.value import Array, Value


@dataclass(frozen=True, eq=False)
class Site:
    values: Sequence[Value]
    position: int | None
    """Of the operand that is rounded as those values read it. With None, they are rounded themselves."""
    bits: int
    rounded: Callable[[Array], Array]
    step: Step | None = None
    """If no wider tensor would help: the step that must stay float instead."""
    reason: str = ""
    """Why it would."""

    @property
    def key(self) -> tuple[object, ...]:
        return self.values[0], self.position, self.bits, self.reason


def sites_of(plan: Plan) -> Iterator[Site]:
    for step in plan.flow.steps:
        root, group = step.root, plan.group(step.root)
        is_exact = step.kind is Kind.WIDEN and root.operands[0].dtype.bits <= plan.bits(root)
        if root is group[0] and not is_exact and any(map(plan.is_stored, group)):
            yield Site(group, None, plan.bits(root), plan.grid(root).rounded)
        if root in plan.floats:
            continue
        if root in plan.flow.graph.inputs and _is_read_narrower(plan, root):
            yield Site([root], None, 8, plan.grid(root, 8).rounded)
        elif step.kind in PRODUCTS:
            yield from _sites_in_product(plan, step)
        elif step.kind in (Kind.ADD, Kind.MULTIPLY):
            yield from _sites_in_arithmetic(plan, step)


def _is_read_narrower(plan: Plan, value: Value) -> bool:
    return not value.is_constant and plan.choices.bits_for_product(value) < plan.bits(value)


def _sites_in_product(plan: Plan, step: Step) -> Iterator[Site]:
    if step.kind is not Kind.MATMUL:
        yield weight_site(step, 8)
    for position, operand in enumerate(step.operands):
        if _is_read_narrower(plan, operand):
            yield Site([step.parts[0]], position, 8, plan.grid(operand, 8).rounded)


def _sites_in_arithmetic(plan: Plan, step: Step) -> Iterator[Site]:
    """Its constants, and a term that is added to a far larger one."""
    grids = [plan.grid(each, plan.bits_for_term(step, each)) for each in step.operands]
    least = max(grid.scale for grid in grids) / WIDEST_TERMS if step.kind is Kind.ADD else 0
    for position, (operand, grid) in enumerate(zip(step.operands, grids, strict=True)):
        bits = grid.dtype.bits
        if grid.scale < least:
            rounded = grid._replace(scale=least).rounded
            yield Site([step.root], position, bits, rounded, step, "its terms lie too far apart")
        elif operand.is_constant:
            yield Site([step.root], position, bits, grid.rounded, step, "its constant needs more bits")


def weight_site(step: Step, bits: int) -> Site:
    def rounded(stack: Array) -> Array:
        if not cache:
            matrix = rounded_by_channel(stack[0].reshape(len(stack[0]), -1), bits)
            cache.append(matrix.astype(np.float32).reshape(stack.shape))
        return cache[0]

    cache: list[Array] = []
    position = 1 if step.kind is Kind.WEIGHTED else 0
    return Site([step.parts[0]], position, bits, rounded, step, f"its weights need more than {bits} bits")


class RoundingEvaluator(Evaluator):
    def __init__(self, sites: Sequence[Site]) -> None:
        self._sites: dict[Value, list[Site]] = defaultdict(list)
        for site in sites:
            members = set(site.values)
            for value in site.values:
                if not (isinstance(value, View) and value.source in members):
                    self._sites[value].append(site)

    def run(self, graph: Graph, leaves: Sequence[Array]) -> list[Array]:
        return super().run(graph, list(map(self._result, graph.leaves, leaves)))

    def compute(self, value: Value, operands: list[Stack]) -> Stack:
        for site in self._sites.get(value, ()):
            if site.position is not None:
                operands[site.position] = site.rounded(operands[site.position])
        return self._result(value, super().compute(value, operands))

    def _result(self, value: Value, stack: Stack) -> Stack:
        for site in self._sites.get(value, ()):
            if site.position is None:
                stack = site.rounded(stack)
        return stack
