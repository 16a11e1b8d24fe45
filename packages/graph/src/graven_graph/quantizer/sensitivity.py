"""Measures how far each rounding moves a model's results, by running the float graph with it alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

import graven_node
from graven_graph.compounds import Loop
from graven_graph.graph import Graph
from graven_graph.quantizer.choices import Choices
from graven_graph.quantizer.dataflow import Dataflow
from graven_graph.quantizer.errors import Deviation
from graven_graph.quantizer.plan import Plan
from graven_graph.quantizer.probes import probes_of
from graven_graph.quantizer.samples import Samples
from graven_graph.quantizer.selections import selected_values
from graven_graph.quantizer.sites import RoundingEvaluator, Site, sites_of
from graven_graph.quantizer.stacks import chunk_length, joined, rows_of
from graven_graph.quantizer.statistics import Statistics
from graven_graph.quantizer.steps import PRODUCTS, Kind
from graven_graph.value import Array, Value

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
_OUTLIER = 8
"""Times the peak that nine samples in ten stay within."""
_NEARBY_LAYERS = 4
"""Enough to get from a waveform through its spectrum and its mel bands to beyond their logarithm."""


class Trials:
    def __init__(
        self, flow: Dataflow, samples: Samples, statistics: Statistics, learnt: Sequence[Array]
    ) -> None:
        self._flow, graph = flow, flow.graph
        selected = selected_values(graph, (step.root for step in flow.steps if step.kind in PRODUCTS))
        self._probes = probes_of(flow, selected)
        self._comparable = [step for step in flow.steps if step.root not in selected]
        """The steps whose results have the same rows in every trial."""
        # Each run starts where the float model has been, and goes on for some steps of the same sequence.
        left = np.zeros(samples.count, np.int32)
        for sequences in learnt:
            left[sequences] = np.arange(sequences.shape[1], 0, -1)
        left = left[statistics.numbers]
        length = min(int(left.max()), _STEPS_OF_A_RUN)
        count = int(np.clip(_WORK // (_work(graph) * length + 1), _FEWEST_RUNS, _MOST_RUNS))
        inputs = statistics.arguments[graph][: len(graph.inputs)]
        rows = _without_outliers(np.flatnonzero(left >= length), inputs)[:count]
        self._count = len(rows)
        self._inputs = [samples.read(statistics.numbers[rows] + step) for step in range(length)]
        self._states = [stack[rows] for stack in statistics.arguments[graph][len(graph.inputs) :]]
        self._expected: dict[Value, Array] = {}

    def _run(self, sites: Sequence[Site], probes: Sequence[Value]) -> list[Array]:
        graph = graven_node.replace(self._flow.graph, outputs=tuple(probes))
        evaluator, length, chunks, counts = RoundingEvaluator(sites), chunk_length(graph.values()), [], []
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
            sites = [site for site in sites_of(plan) if site.key not in cleared]
            cleared.update(site.key for site in sites)
            suspects = self._culprits(sites, _RUINOUS, [*self._probes, *functions])
            culprits = [site for site in suspects if self._nearby_noise(site) > _RUINOUS]
            earlier = choices
            choices = replace(choices, float_steps={**choices.float_steps, **_inexact_functions(plan)})
            if (choices := self._spared(choices, culprits)) == earlier:
                return choices

    def widened(self, choices: Choices) -> Choices:
        """Gives 16 bits to each tensor whose rounding to 8 is noticeable in a result."""
        sites = [site for site in sites_of(Plan(self._flow, choices)) if site.bits == 8 and not site.step]
        culprits = self._culprits(sites, _NOTICEABLE)
        return self.without_ruin(self._spared(choices, culprits)) if culprits else choices

    def _spared(self, choices: Choices, sites: Sequence[Site]) -> Choices:
        wide, floats = set(choices.wide), dict(choices.float_steps)
        for site in sites:
            tensors = site.values if site.position is None else [site.values[0].operands[site.position]]
            if site.step:
                floats[site.step.root] = site.reason
            elif site.bits == 8:
                wide.update(tensors)
            else:
                readers = [step for tensor in tensors for step in self._flow.readers[tensor]]
                floats |= {step.root: "its input needs more than 16 bits" for step in readers}
        return replace(choices, wide=frozenset(wide), float_steps=floats)


def _without_outliers(rows: Array, inputs: Sequence[Array]) -> Array:
    """The power of one sample with a glitch would hide how little of the others a grid leaves."""
    for stack in inputs:
        if stack.dtype.kind == "f":
            peaks = np.abs(stack).reshape(len(stack), -1).max(1, initial=0)[rows]
            usual = np.quantile(peaks, 0.9, method="lower")
            rows = rows[peaks <= _OUTLIER * usual] if usual else rows
    return rows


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


def _work(graph: Graph) -> int:
    return sum(
        value.counted_trips * _work(value.body) if isinstance(value, Loop) else value.work
        for value in graph.values()
        if not value.is_constant
    )
