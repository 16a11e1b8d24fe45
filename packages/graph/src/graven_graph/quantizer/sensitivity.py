"""Measures how far each rounding moves a model's results, by running the float graph with it alone."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

import graven_ir as ir
import graven_node
from graven_graph.compounds import Loop
from graven_graph.graph import Graph
from graven_graph.passes.weight_rounding import rounded_by_channel
from graven_graph.primitives import Concat, Map, View
from graven_graph.quantizer.errors import Deviation
from graven_graph.quantizer.plan import Choices, Dataflow, Plan
from graven_graph.quantizer.samples import Samples
from graven_graph.quantizer.selections import selected_values
from graven_graph.quantizer.stacks import Evaluator, Stack, chunk_length, joined, rows_of
from graven_graph.quantizer.statistics import Statistics
from graven_graph.quantizer.steps import PRODUCTS, Kind, Step
from graven_graph.value import Array, Value
from graven_node import post_order

_WORK = 1 << 27
"""Of one trial, which takes as many samples as this allows."""
_FEWEST_RUNS, _MOST_RUNS = 2, 64
_STEPS_OF_A_RUN = 16
"""For a model with state, so that errors can build up in it."""
_MOST_COMPARED = 4096
MOST_TRIALS = 64
"""A model with more sites is measured in as many groups, so that time stays linear in its size."""
_RUINOUS = 10 ** (-24 / 10)
"""The noise that one rounding alone may cause in a result: 24 dB below it."""
_NOTICEABLE = 10 ** (-36 / 10)
_WORST_TABLE = 10 ** (-40 / 10)
_NEARBY_LAYERS = 4
"""Enough to get from a waveform through its spectrum and its mel bands to beyond their logarithm."""


@dataclass(frozen=True, eq=False)
class Site:
    """A place where numbers are rounded."""

    values: Sequence[Value]
    position: int | None
    """Of the operand that is rounded as those values read it. With None, they are rounded themselves."""
    bits: int
    rounded: Callable[[Array], Array]
    step: Step | None = None
    """If it rounds that step's weights."""

    @property
    def key(self) -> tuple[object, ...]:
        return self.values[0], self.position, self.bits


def weight_site(step: Step, bits: int) -> Site:
    def rounded(stack: Array) -> Array:
        if not cache:
            matrix = rounded_by_channel(stack[0].reshape(len(stack[0]), -1), bits)
            cache.append(matrix.astype(np.float32).reshape(stack.shape))
        return cache[0]

    cache: list[Array] = []
    return Site([step.parts[0]], int(step.kind is Kind.WEIGHTED), bits, rounded, step)


def _sites(plan: Plan) -> Iterator[Site]:
    flow = plan.flow
    for step in flow.steps:
        root, group = step.root, plan.group(step.root)
        is_exact = step.kind is Kind.WIDEN and root.operands[0].dtype.bits <= plan.bits(root)
        if root is group[0] and not is_exact and any(map(plan.is_stored, group)):
            yield Site(group, None, plan.bits(root), plan.grid(root).rounded)
        if root in plan.floats or step.kind not in (Kind.WEIGHTED, Kind.MATMUL, Kind.EMBEDDING):
            continue
        if step.kind is not Kind.MATMUL:
            yield weight_site(step, 8)
        for position, operand in enumerate(step.operands):
            if not operand.is_constant and plan.bits_for_product(operand) < plan.bits(operand):
                yield Site([step.parts[0]], position, 8, plan.grid(operand, 8).rounded)


class Trials:
    def __init__(
        self, flow: Dataflow, samples: Samples, statistics: Statistics, learnt: Sequence[Array]
    ) -> None:
        self._flow, graph = flow, flow.graph
        selected = selected_values(graph, (step.root for step in flow.steps if step.kind in PRODUCTS))
        self._probes = _probes(flow, selected)
        self._comparable = [step for step in flow.steps if step.root not in selected]
        """The steps whose results have the same rows in every trial."""
        # Each run starts where the float model has been, and goes on for some steps of the same sequence.
        left = np.zeros(samples.count, np.int32)
        for sequences in learnt:
            left[sequences] = np.arange(sequences.shape[1], 0, -1)
        left = left[statistics.numbers]
        length = min(int(left.max()), _STEPS_OF_A_RUN)
        count = int(np.clip(_WORK // (_work(graph) * length + 1), _FEWEST_RUNS, _MOST_RUNS))
        rows = np.flatnonzero(left >= length)[:count]
        self._count = len(rows)
        self._inputs = [samples.read(statistics.numbers[rows] + step) for step in range(length)]
        self._states = [stack[rows] for stack in statistics.arguments[graph][len(graph.inputs) :]]
        self._expected: dict[Value, Array] = {}

    def _run(self, sites: Sequence[Site], probes: Sequence[Value]) -> list[Array]:
        graph = graven_node.replace(self._flow.graph, outputs=tuple(probes))
        evaluator, length, chunks, counts = _Rounding(sites), chunk_length(graph.values()), [], []
        for start in range(0, self._count, length):
            rows = slice(start, start + length)
            states = rows_of(self._states, rows)
            for inputs in self._inputs:
                results = evaluator.run(graph, [*rows_of(inputs, rows), *states])
                states = results[len(probes) :]
                chunks.append(list(map(_thinned, results[: len(probes)])))
                counts.append(min(length, self._count - start))
        stacks: list[Array] = joined(chunks, counts)
        return stacks

    def noise(self, sites: Sequence[Site], probes: Sequence[Value] = ()) -> float:
        """The power of the error that these sites cause, over that of the result which suffers most."""
        probes = probes or self._probes
        if missing := [probe for probe in probes if probe not in self._expected]:
            self._expected |= zip(missing, self._run([], missing), strict=True)
        expected = (self._expected[probe] for probe in probes)
        return max(map(_relative_noise, self._run(sites, probes), expected), default=0)

    def _nearby_noise(self, site: Site) -> float:
        """The same, but only as far as the next few layers with weights."""
        reached = set(site.values)
        probes: list[Value] = []
        for step in self._comparable:
            if not reached.isdisjoint((*step.parts, *step.operands)) and len(probes) < _NEARBY_LAYERS:
                reached.add(step.root)
                if step.root in self._probes or (step.kind in PRODUCTS and step not in self._flow.in_loops):
                    probes.append(step.root)
        return self.noise([site], probes)

    def _culprits(self, sites: Sequence[Site], limit: float, probes: Sequence[Value] = ()) -> list[Site]:
        """By halving. Errors add up, so a group within the limit clears all its members."""
        fewest, culprits, groups = math.ceil(len(sites) / MOST_TRIALS), list[Site](), [sites]
        while groups:
            group = groups.pop()
            if group and self.noise(group, probes) > limit:
                if len(group) <= fewest:
                    culprits += group
                else:
                    groups += group[: len(group) // 2], group[len(group) // 2 :]
        return culprits

    def without_ruin(self, choices: Choices) -> Choices:
        """Gives 16 bits to each tensor that 8 would ruin, and floats to what 16 still would.

        The damage must show nearby too. A model that amplifies every small error has no such tensor.
        """
        outermost = [step for step in self._comparable if step not in self._flow.in_loops]
        # A logarithm shows what is lost even if the samples happen not to move the outputs.
        functions = [step.root for step in outermost if step.kind is Kind.FUNCTION]
        cleared: set[object] = set()
        while True:
            plan = Plan(self._flow, choices)
            sites = [site for site in _sites(plan) if site.key not in cleared]
            cleared.update(site.key for site in sites)
            suspects = self._culprits(sites, _RUINOUS, [*self._probes, *functions])
            culprits = [site for site in suspects if self._nearby_noise(site) > _RUINOUS]
            earlier = choices
            choices = replace(choices, float_steps={**choices.float_steps, **_inexact_functions(plan)})
            if (choices := self._spared(choices, culprits)) == earlier:
                return choices

    def widened(self, choices: Choices) -> Choices:
        """Gives 16 bits to each tensor whose rounding to 8 is noticeable in a result."""
        sites = [site for site in _sites(Plan(self._flow, choices)) if site.bits == 8 and not site.step]
        culprits = self._culprits(sites, _NOTICEABLE)
        return self.without_ruin(self._spared(choices, culprits)) if culprits else choices

    def _spared(self, choices: Choices, sites: Sequence[Site]) -> Choices:
        wide, floats = set(choices.wide), dict(choices.float_steps)
        for site in sites:
            tensors = site.values if site.position is None else [site.values[0].operands[site.position]]
            if site.step:
                floats[site.step.root] = "its weights need more than 8 bits"
            elif site.bits == 8:
                wide.update(tensors)
            else:
                readers = [step for tensor in tensors for step in self._flow.readers[tensor]]
                floats |= {step.root: "its input needs more than 16 bits" for step in readers}
        return replace(choices, wide=frozenset(wide), float_steps=floats)


def _inexact_functions(plan: Plan) -> dict[Value, str]:
    return {
        step.root: "no table follows its function closely"
        for step in plan.integer_steps
        if step.kind is Kind.FUNCTION
        and plan.bits(step.operands[0]) == 16
        and plan.table(step, plan.argument_grid(step)).error > _WORST_TABLE
    }


def _thinned(stack: Array) -> Array:
    """A few thousand of each sample's numbers tell their error well enough."""
    rows = stack.reshape(len(stack), -1)
    if rows.shape[1] <= _MOST_COMPARED:
        return rows
    return rows[:, np.random.default_rng(0).integers(rows.shape[1], size=_MOST_COMPARED)]


def _relative_noise(found: Array, expected: Array) -> float:
    deviation = Deviation()
    deviation.add(found.ravel(), expected.ravel())
    return deviation.noise


class _Rounding(Evaluator):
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


def _work(graph: Graph) -> int:
    return sum(
        value.counted_trips * _work(value.body) if isinstance(value, Loop) else value.work
        for value in graph.values()
        if not value.is_constant
    )


def _probes(flow: Dataflow, selected: set[Value]) -> list[Value]:
    """The tensors whose error counts: the outputs, or what they are decided from.

    A label, a choice of boxes or a confident softmax would hide small errors and then jump. The parts of a
    concatenation count apart, as scores may be joined to boxes that are far larger.
    """
    decided = set(selected)
    for value in flow.graph.values():
        step = flow.producer.get(value)
        is_softmax = step is not None and step.kind is Kind.BELOW_LARGEST
        chooses = not isinstance(value, Map | Loop) and not value.dtype.is_float
        reads_floats = any(each.dtype.is_float and not each.is_constant for each in value.operands)
        is_decision = is_softmax or (chooses and reads_floats)
        if (is_decision and value not in flow.before_products) or not decided.isdisjoint(value.operands):
            decided.add(value)

    def sources(value: Value) -> Sequence[Value]:
        if value in decided and (step := flow.producer.get(value)):
            return step.reads
        is_passed = isinstance(value, Concat | View) and value.size >= sum(
            each.size for each in value.operands
        )
        return value.operands if is_passed or value in decided or (value.dtype != ir.FLOAT32) else ()

    ends = [value for value in post_order(flow.graph.outputs, sources) if not sources(value)]
    return [value for value in ends if value.dtype == ir.FLOAT32 and not value.is_constant]
