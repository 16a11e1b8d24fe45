"""Builds the integer graph that a plan describes.

It goes through the steps in order, and runs both graphs on the samples as far as it has come. So each
layer's weights are fitted to the integers that the layers before it really give.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graven_graph import ops, quantized
from graven_graph.compounds import Loop, Result
from graven_graph.graph import Graph, State
from graven_graph.primitives import Input, Map
from graven_graph.quantized import Quantized
from graven_graph.quantizer import arithmetic, equalization, weights
from graven_graph.quantizer.forms import Forms
from graven_graph.quantizer.grids import ALL_NUMBERS, Grid, choose_grid, grid_of
from graven_graph.quantizer.plan import Plan
from graven_graph.quantizer.stacks import Frontier
from graven_graph.quantizer.statistics import Spread
from graven_graph.quantizer.steps import Kind, Step, behind_views
from graven_graph.updatability import is_updatable
from graven_graph.value import Array, Value, named
from graven_graph.weight_sharing import readers_of_shared_weights


class Converted(NamedTuple):
    graph: Graph
    input_grids: list[Grid | None]
    output_grids: list[Grid | None]
    """None where the type is the float graph's."""
    twins: dict[Value, Quantized]
    """What each quantised tensor of the float graph has become."""
    floats: dict[Value, str]
    """The plan's, and those steps that turned out to have no integer form."""


def convert(plan: Plan, arguments: Mapping[Graph, Sequence[Array]]) -> Converted:
    """Without `arguments` to fit them to, weights are simply rounded: enough to see what a plan costs."""
    graph = plan.flow.graph
    converter = _Converter(
        _Shared(plan, arguments, readers_of_shared_weights(graph), {}, dict(plan.floats)), graph
    )
    ends = [converter.end(output) for output in graph.outputs]
    states = tuple(map(converter.state, graph.states))
    inputs = converter.leaves[: len(graph.inputs)]
    return Converted(
        Graph(tuple(inputs), tuple(value for value, _ in ends), states=states),
        [converter.leaf_grids[each] for each in graph.inputs],
        [grid for _, grid in ends],
        converter.shared.twins,
        converter.shared.floats,
    )


class _Shared(NamedTuple):
    """Between the converters of a graph and of its loops."""

    plan: Plan
    arguments: Mapping[Graph, Sequence[Array]]
    sharers: set[Value]
    twins: dict[Value, Quantized]
    floats: dict[Value, str]


class _Frontiers(NamedTuple):
    floats: Frontier
    integers: Frontier


class _Converter:
    """Of one graph or loop body. Making it converts all the steps."""

    def __init__(self, shared: _Shared, graph: Graph) -> None:
        self.shared, self._plan = shared, shared.plan
        self.forms = Forms(shared.plan, shared.floats)
        self._held = self.forms.held
        self._result_grids: dict[Value, list[Grid | None]] = {}
        self.leaf_grids = {leaf: self._leaf_grid(leaf) for leaf in graph.leaves}
        self.leaves = [self._leaf(leaf, grid) for leaf, grid in self.leaf_grids.items()]
        self._frontiers = self._start(graph)
        producer = self._plan.flow.producer
        steps = [producer[value] for value in graph.values() if value in producer and value not in self._held]
        self._readers = Counter([*graph.results, *(value for step in steps for value in step.reads)])
        self._live: dict[Value, None] = {}
        for step in steps:
            with named(step.name):
                self._convert(step)
            self._readers.subtract(step.reads)
            self._live = dict.fromkeys(value for value in (*self._live, step.root) if self._readers[value])

    def _leaf_grid(self, leaf: Input) -> Grid | None:
        plan = self._plan
        if leaf in plan.floats:
            return None
        return plan.grid(
            leaf, plan.choices.bits_for_product(leaf) if leaf in plan.flow.graph.inputs else None
        )

    def _leaf(self, leaf: Input, grid: Grid | None) -> Input:
        new = leaf if grid is None else ops.placeholder(leaf.name, leaf.shape, grid.dtype)
        self._held[leaf] = new if grid is None else grid.holding(new)
        return new

    def _start(self, graph: Graph) -> _Frontiers | None:
        if graph not in self.shared.arguments:
            return None
        stacks = dict[Value, Array](zip(graph.leaves, self.shared.arguments[graph], strict=True))
        rounded = [
            stacks[leaf] if grid is None else grid.nearest(stacks[leaf])
            for leaf, grid in self.leaf_grids.items()
        ]
        return _Frontiers(Frontier(stacks), Frontier(dict(zip(self.leaves, rounded, strict=True))))

    def end(self, output: Value) -> tuple[Value, Grid | None]:
        if not (self._plan.choices.integer_ends and self.forms.integers(output)):
            return self.forms.real(output), None
        x = self.forms.stored(output, self._plan.choices.bits_for_product(output))
        return x.stored, grid_of(x)

    def state(self, state: State) -> State:
        grid, held = self.leaf_grids[state.current], self._held[state.current]
        current = held.stored if isinstance(held, Quantized) else held
        assert isinstance(current, Input)
        initial = (
            state.initial
            if grid is None
            else ops.constant(grid.nearest(state.initial.data), name=state.initial.name)
        )
        return State(current, initial, self.forms.on_grid(state.next, grid))

    def _convert(self, step: Step) -> None:
        root = step.root
        result: Quantized | Value | None = None
        if step.kind is Kind.LOOP:
            result = self._loop(root)
        elif isinstance(root, Result) and root.source in self._result_grids:
            loop, grid = self._held[root.source], self._result_grids[root.source][root.position]
            assert isinstance(loop, Loop)
            result = (
                Result(loop, root.position) if grid is None else grid.holding(Result(loop, root.position))
            )
        elif root not in self._plan.floats and (result := self._in_integers(step)) is None:
            self.shared.floats[root] = "its sums or scales would overflow"
        self._held[root] = (
            arithmetic.rebuilt(step, {each: self.forms.real(each) for each in step.reads})
            if result is None
            else result
        )
        if isinstance(result, Quantized):
            if self._plan.is_stored(root) and not self._awaits_equalization(root):
                result = self._held[root] = self.forms.stored(root)
            self.shared.twins[root] = result

    def _in_integers(self, step: Step) -> Quantized | Value | None:
        plan, root, operands = self._plan, step.root, step.operands
        others = {each: self.forms.real(each) for each in step.reads if each not in operands}
        match step.kind:
            case Kind.WEIGHTED:
                return self._weighted(step)
            case Kind.EMBEDDING:
                return weights.embedding(step, self.forms.real(root.operands[1]))
            case Kind.MATMUL:
                return arithmetic.matmul(
                    *(self.forms.stored(each, plan.choices.bits_for_product(each)) for each in operands)
                )
            case Kind.AFFINE:
                return self._affine(step)
            case Kind.FUNCTION:
                return self._function(step)
            case Kind.ADD:
                return self._sum(step)
            case Kind.MULTIPLY:
                return quantized.multiply(*map(self.forms.stored, operands))
            case Kind.SUM:
                return arithmetic.total(self.forms.stored(operands[0]), root)
            case Kind.BELOW_LARGEST:
                return arithmetic.below_largest(self.forms.stored(operands[0]), step)
            case Kind.PICK | Kind.RANK:
                x = self.forms.stored(operands[0])
                picked = arithmetic.rebuilt(step, others | {operands[0]: x.stored})
                return replace(x, stored=picked) if step.kind is Kind.PICK else picked
            case Kind.JOIN:
                grid = plan.grid(root)
                return grid.holding(
                    arithmetic.rebuilt(
                        step, others | {each: self.forms.on_grid(each, grid) for each in operands}
                    )
                )
            case Kind.COMPARE:
                assert isinstance(root, Map)
                return arithmetic.compared(self.forms.stored(operands[0]), root)
            case Kind.WIDEN:
                return arithmetic.widened(self.forms.real(root.operands[0]), plan.flow.spread(root).peak)
        return None

    def _affine(self, step: Step) -> Quantized | None:
        (source,) = step.tensors
        before, after = (self._plan.flow.spread(each).peak for each in (source, step.root))
        gain = after / before if before > 0 and after > 0 else np.inf
        held, bits = self.forms.integers(source), None
        if held and is_updatable() and arithmetic.offsets_may_overflow(held, step):
            bits = 16
        elif held and (result := arithmetic.affine(held, step, gain)):
            return result
        return arithmetic.affine(self.forms.stored(source, bits, arithmetic.least_scale(step)), step, gain)

    def _function(self, step: Step) -> Quantized:
        plan, (source,) = self._plan, step.operands
        if plan.bits(source) == 16:
            grid = plan.argument_grid(step)
            argument = self.forms.on_grid(source, grid)
        else:
            x = self.forms.stored(source)
            grid, argument = grid_of(x), x.stored
        return plan.grid(step.root).holding(plan.table(step, grid).look_up(argument))

    def _sum(self, step: Step) -> Quantized | None:
        first, second = map(self.forms.integers, step.operands)
        if (
            first
            and second
            and self._plan.adds_products(step)
            and (total := arithmetic.sum_of_products(first, second))
        ):
            return total
        terms = [(each, self._plan.bits_for_term(step, each)) for each in step.operands]
        # A far finer term, such as a dead branch, is rounded first. Trials have shown that it can be.
        least = max(float(self.forms.stored(*term).scale) for term in terms) / arithmetic.WIDEST_TERMS
        if is_updatable() and any(bits > 8 for _, bits in terms):
            least = 0  # Sums of halfwords take any ratio.
        a, b = (self.forms.stored(*term, least_scale=least) for term in terms)
        is_addition = isinstance(step.root, Map) and step.root.op == "add"
        return quantized.add(a, b) if is_addition else quantized.subtract(a, b)

    def _weighted(self, step: Step) -> Quantized | None:
        plan, root, source = self._plan, step.root, step.operands[0]
        is_shared = step.parts[0] in self.shared.sharers
        reals = self._frontiers and self._frontiers.floats.advance([*self._live, root])
        if reals and self._awaits_equalization(source) and not is_shared:
            step = self._equalize(step, reals[source])
        x = self.forms.stored(source, plan.choices.bits_for_product(source))
        seen = (self._stack_of(x.stored, source), reals[root]) if reals else None
        bits = 4 if root in plan.choices.narrow_weights else 8
        # The last layer's channels may be outputs of unlike units, of which none is negligible.
        peak = plan.flow.spread(root).peak if root in plan.flow.before_products else 0
        return weights.weighted_sum(step, x, bits, peak, seen, is_shared=is_shared)

    def _stack_of(self, stored: Value, source: Value) -> Array:
        """Runs the integer graph up to this form of the source, and keeps what later steps may read."""
        assert self._frontiers
        held = [self._held[value] for value in self._live if value is not source or self._readers[value] > 1]
        kept = [stored, *(each.stored if isinstance(each, Quantized) else each for each in held)]
        kept += [copy for value in self._live for copy in self.forms.copies(value)]
        # A later view may merge with one of these, and then read its source.
        stack: Array = self._frontiers.integers.advance([stored, *map(behind_views, kept)])[stored]
        return stack

    def _awaits_equalization(self, value: Value) -> bool:
        held = self.forms.integers(value)
        return held is not None and equalization.may_equalize(self._plan, value, held)

    def _equalize(self, step: Step, reals: Array) -> Step:
        """Stores the step's input with its channels stretched. Gives the step that reads it so."""
        source, held = step.operands[0], self._held[step.operands[0]]
        assert isinstance(held, Quantized)
        gains = equalization.channel_gains(step, reals)
        if np.all(gains == 1):
            return step
        grid = choose_grid(Spread.of(reals * gains.astype(np.float32)), ALL_NUMBERS, 8)
        self._held[source] = equalization.stretched(held, gains)
        self._held[source] = grid.holding(self.forms.on_grid(source, grid))
        return equalization.making_up_for(step, gains)

    def _loop(self, loop: Value) -> Value:
        assert isinstance(loop, Loop)
        body, count = _Converter(self.shared, loop.body), len(loop.carried)
        _, *input_grids = body.leaf_grids.values()
        passed = [self.forms.on_grid(*pair) for pair in zip(loop.operands[1:], input_grids, strict=True)]
        again, *results = loop.body.outputs
        grids = [*input_grids[:count], *map(body.collected_grid, results[count:])]
        outputs = [body.forms.on_grid(*pair) for pair in zip(results, grids, strict=True)]
        self._result_grids[loop] = grids
        graph = Graph(tuple(body.leaves), (body.forms.real(again), *outputs))
        return Loop(
            self.forms.real(loop.enter), tuple(passed[:count]), tuple(passed[count:]), graph, loop.trips
        )

    def collected_grid(self, value: Value) -> Grid | None:
        """That of a result of this loop body which is stacked over the iterations."""
        links = [step.root for step in self._plan.flow.readers[value] if isinstance(step.root, Result)]
        if not self.forms.integers(value) or any(link in self._plan.floats for link in links):
            return None
        return grid_of(self.forms.stored(value))
