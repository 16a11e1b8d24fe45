"""Chooses the layers whose weights get four bits: the large ones, or those that a budget calls for."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from graven_graph.knapsack import Trade, best_within
from graven_graph.primitives import Conv
from graven_graph.quantizer.conversion import Converted, convert
from graven_graph.quantizer.plan import Plan
from graven_graph.quantizer.sensitivity import MOST_TRIALS, Trials
from graven_graph.quantizer.sites import weight_site
from graven_graph.quantizer.statistics import Statistics
from graven_graph.quantizer.steps import Kind, Step
from graven_graph.value import Value
from graven_graph.weight_sharing import shared_weights

_FEWEST_WEIGHTS = 1024
"""A smaller layer saves little, and has few weights to make up for each other's errors."""
_MOST_NOISE = 1e6
"""Added to more, the noise of the other layers would be rounded away."""


def _weighted_steps(plan: Plan) -> list[Step]:
    return [step for step in plan.integer_steps if step.kind is Kind.WEIGHTED]


def large_layers(plan: Plan) -> frozenset[Value]:
    """Their roots. Depthwise layers are left out, as each of their filters is tiny."""
    return frozenset(
        step.root
        for step in _weighted_steps(plan)
        if isinstance(conv := step.parts[0], Conv)
        and conv.weights.size >= _FEWEST_WEIGHTS
        and not (conv.groups > 1 and conv.weights.shape[3] == 1)
    )


def within_budgets(
    plans: Sequence[Plan], trials: Trials, statistics: Statistics, excess: Callable[[Converted], float]
) -> tuple[Plan, Converted]:
    """The first plan that can be made to fit, with four bits where they add the least noise.

    If none can, the smallest, so that the compiler's refusal names the least that is possible.
    """
    for plan in plans:
        trades: dict[frozenset[Value], Trade] = {}
        kept: Collection[frozenset[Value]] | None = None
        # Plain rounding shows the size quickly. Fitting may then prune other channels, so it is checked too.
        for arguments in {}, statistics.arguments:
            while 0 < (missing := excess(converted := convert(plan, arguments))) < math.inf:
                if kept is None:
                    kept = trades = _measure_trades(plan, trials)
                if not kept:
                    break
                kept = best_within(trades, sum(trades[roots].bytes for roots in kept) - int(missing))
                narrow = frozenset(root for roots in trades if roots not in kept for root in roots)
                plan = Plan(plan.flow, replace(plan.choices, narrow_weights=narrow))
        if not missing:
            break
    return plan, converted


def _measure_trades(plan: Plan, trials: Trials) -> dict[frozenset[Value], Trade]:
    """By the roots of some layers, the bytes that eight bits take beyond four, and the noise that they avoid.

    Layers that share their weights are narrowed together.
    """
    leads: dict[Value, Value] = {
        each.reader: group[0].reader for group in shared_weights(plan.flow.graph) for each in group
    }
    sharing: dict[Value, list[Step]] = {}
    for step in _weighted_steps(plan):
        sharing.setdefault(leads.get(step.parts[0], step.root), []).append(step)
    units, trades = list(sharing.values()), {}
    length = max(math.ceil(len(units) / MOST_TRIALS), 1)
    for start in range(0, len(units), length):
        group = units[start : start + length]
        steps = [step for unit in group for step in unit]
        noise = trials.noise([weight_site(step, 4) for step in steps])
        saved = sum(unit[0].weights.size // 2 for unit in group)
        trades[frozenset(step.root for step in steps)] = Trade(saved, min(noise, _MOST_NOISE))
    return trades
