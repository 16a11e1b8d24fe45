"""Chooses the layers whose weights get four bits: the large ones, or those that a budget calls for."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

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
_KNAPSACK_STEPS = 4096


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
        trades: list[Trade] = []
        chosen: list[Trade] = []
        # Plain rounding shows the size quickly. Fitting may then prune other channels, so it is checked too.
        for arguments in {}, statistics.arguments:
            while 0 < (missing := excess(converted := convert(plan, arguments))) < math.inf:
                trades = trades or _measure_trades(plan, trials)
                if len(chosen) == len(trades):
                    break
                chosen = _least_noise(trades, sum(trade.saved_bytes for trade in chosen) + int(missing))
                narrow = frozenset(root for trade in chosen for root in trade.roots)
                plan = Plan(plan.flow, replace(plan.choices, narrow_weights=narrow))
        if not missing:
            break
    return plan, converted


class Trade(NamedTuple):
    """What four bits do to some layers."""

    roots: frozenset[Value]
    saved_bytes: int
    noise: float


def _measure_trades(plan: Plan, trials: Trials) -> list[Trade]:
    """Layers that share their weights are narrowed together."""
    leads: dict[Value, Value] = {
        each.reader: group[0].reader for group in shared_weights(plan.flow.graph) for each in group
    }
    sharing: dict[Value, list[Step]] = {}
    for step in _weighted_steps(plan):
        sharing.setdefault(leads.get(step.parts[0], step.root), []).append(step)
    units, trades = list(sharing.values()), []
    length = max(math.ceil(len(units) / MOST_TRIALS), 1)
    for start in range(0, len(units), length):
        group = units[start : start + length]
        steps = [step for unit in group for step in unit]
        noise = trials.noise([weight_site(step, 4) for step in steps])
        saved = sum(unit[0].weights.size // 2 for unit in group)
        trades.append(Trade(frozenset(step.root for step in steps), saved, noise))
    return trades


def _least_noise(trades: Sequence[Trade], needed_bytes: int) -> list[Trade]:
    """Those that save so many bytes at the least noise, or all if that is not enough: a knapsack problem."""
    unit = math.ceil(needed_bytes / _KNAPSACK_STEPS)
    size = math.ceil(needed_bytes / unit)
    noises, taken = np.full(size + 1, np.inf), []
    noises[0] = 0
    for trade in trades:
        with_it = noises[np.maximum(np.arange(size + 1) - trade.saved_bytes // unit, 0)] + trade.noise
        taken.append(with_it < noises)
        noises = np.minimum(noises, with_it)
    if noises[size] == np.inf:
        return list(trades)
    chosen = []
    for trade, is_taken in zip(reversed(trades), reversed(taken), strict=True):
        if is_taken[size]:
            chosen.append(trade)
            size = max(size - trade.saved_bytes // unit, 0)
    return chosen
