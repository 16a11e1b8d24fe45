"""The whole way from a float model and its samples to an integer model."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TypeAlias

import numpy as np

import graven_ir as ir
from graven_graph.errors import require
from graven_graph.frontend.calibration import Calibration, OutputError, SeenRange
from graven_graph.frontend.model import Model, Port
from graven_graph.graph import Graph
from graven_graph.passes.datatypes import matching_layers
from graven_graph.quantization import Quantization
from graven_graph.quantizer.allocation import large_layers, least_noise, measure_trades
from graven_graph.quantizer.conversion import Converted, convert
from graven_graph.quantizer.errors import measure_errors
from graven_graph.quantizer.grids import Grid
from graven_graph.quantizer.plan import Choices, Dataflow, Plan
from graven_graph.quantizer.preparation import prepare
from graven_graph.quantizer.samples import ENOUGH_SAMPLES, Samples
from graven_graph.quantizer.sensitivity import Trials
from graven_graph.quantizer.statistics import Statistics, observe
from graven_graph.quantizer.steps import PRODUCTS, all_steps
from graven_graph.value import Value
from graven_node import post_order

_TOO_MUCH = 10 ** (-24 / 10)
"""The noise that one rounding alone may cause in a result, in any scheme: 24 dB below it."""
_MUCH = 10 ** (-36 / 10)
"""And with `auto`, before 8 bits become 16."""
_LARGE_ERROR_DB = 12


class Scheme(StrEnum):
    W8A8 = "w8a8"
    W4A8 = "w4a8"
    W8A16 = "w8a16"
    AUTO = "auto"


BudgetExcess: TypeAlias = Callable[[Graph], float]
"""The bytes by which a graph passes the flash budget. Infinite if it does not fit the RAM."""


@dataclass(frozen=True)
class Recipe:
    scheme: Scheme
    integer_ends: bool = False
    """Whether inputs and outputs lose their conversions from and to floats."""
    keep_float: Sequence[str] = ()
    """Layers that stay as they are, by name or by shell wildcard."""
    excess: BudgetExcess | None = None
    """Only `auto` asks."""


def quantize(model: Model, samples: Samples, recipe: Recipe) -> Model:
    """The same model and samples give the same result."""
    graph = prepare(model.graph)
    values = [part for part in post_order(model.graph) if isinstance(part, Value)]
    _require_float_layers(graph, values)
    kept = matching_layers(values, recipe.keep_float)
    ranges = samples.checked_ranges(graph)
    learnt, aside = samples.split(graph)
    statistics = observe(graph, samples, learnt)
    flow = Dataflow(graph, statistics.spreads)
    asked = Choices(
        activation_bits=16 if recipe.scheme is Scheme.W8A16 else 8,
        integer_ends=recipe.integer_ends,
        float_steps={
            step.root: "--keep-float names it"
            for step in flow.steps
            if any(part.name in kept for part in step.parts)
        },
    )
    trials = Trials(flow, samples, statistics, learnt)
    plan = Plan(flow, trials.refined(asked, _TOO_MUCH))
    if recipe.scheme is Scheme.AUTO:
        plan, converted = _automatic(plan, trials, statistics, recipe.excess)
    else:
        if recipe.scheme is Scheme.W4A8:
            plan = Plan(flow, replace(plan.choices, narrow_weights=large_layers(plan)))
        converted = convert(plan, statistics.arguments)
    deviations, layers = measure_errors(plan, converted, samples, aside)
    outline = model.outline
    seen = tuple(
        SeenRange(port.name, *ends)
        for port, ends in zip(outline.inputs, ranges, strict=True)
        if ends[0] <= ends[1]
    )
    errors = tuple(each.of_output(port.name) for each, port in zip(deviations, outline.outputs, strict=True))
    warnings = _warnings(samples, errors, recipe.scheme)
    inputs = map(_port, outline.inputs, converted.input_grids)
    return replace(
        model,
        graph=converted.graph,
        outline=replace(
            outline,
            inputs=tuple(replace(port, seen_range=ends) for port, ends in zip(inputs, ranges, strict=True)),
            outputs=tuple(map(_port, outline.outputs, converted.output_grids)),
        ),
        calibration=Calibration(
            recipe.scheme, samples.count, aside.size, seen, errors, tuple(layers), warnings
        ),
    )


def _require_float_layers(graph: Graph, values: Sequence[Value]) -> None:
    if any(step.kind in PRODUCTS for step, _ in all_steps(graph)):
        return
    types = {value.operands[0].dtype for value in values if value.macs}
    require(types, "--quantize finds no convolution, dense layer or matrix product in this model")
    require(
        any(not ir.is_integral(each) for each in types),
        "--quantize turns a float model into an integer one, and this model is quantised already",
    )
    require(False, "--quantize takes float32 layers outside of branches, and this model has none")


def _automatic(
    plain: Plan, trials: Trials, statistics: Statistics, excess: BudgetExcess | None
) -> tuple[Plan, Converted]:
    """The least error within the budgets. If nothing fits, the smallest, which the compiler then names."""
    plan = Plan(plain.flow, trials.refined(plain.choices, _MUCH, may_float=False))
    if excess is None:
        return plan, convert(plan, statistics.arguments)
    needed = excess(convert(plan, {}).graph)
    if needed == math.inf:
        plan = plain
        needed = excess(convert(plan, {}).graph)
    trades = measure_trades(plan, trials) if 0 < needed < math.inf else []
    fitted: dict[Graph, Sequence[np.ndarray]] = {}
    while True:
        chosen = least_noise(trades, int(needed)) if trades and needed > 0 else []
        narrow = frozenset(root for trade in chosen for root in trade.roots)
        plan = Plan(plan.flow, replace(plan.choices, narrow_weights=narrow))
        converted = convert(plan, fitted)
        missing = excess(converted.graph)
        if 0 < missing < math.inf and (not trades or len(chosen) < len(trades)):
            trades = trades or measure_trades(plan, trials)
            needed = sum(trade.saved_bytes for trade in chosen) + missing
            if trades:
                continue
        if missing > 0 and plan.choices.wide != plain.choices.wide:
            plan, needed = plain, 0
        elif fitted:
            return plan, converted
        else:
            fitted = dict(statistics.arguments)


def _port(port: Port, grid: Grid | None) -> Port:
    if grid is None:
        return port
    known = Quantization(np.array([grid.scale], np.float32), np.array([grid.zero_point]))
    return replace(port, dtype=grid.dtype, quantization=known)


def _warnings(samples: Samples, errors: Sequence[OutputError], scheme: Scheme) -> tuple[str, ...]:
    warnings = []
    if samples.count < ENOUGH_SAMPLES:
        warnings.append(f"{samples.count} calibration samples are few; give {ENOUGH_SAMPLES} or more")
    wider = {Scheme.W4A8: "--quantize w8a8", Scheme.W8A8: "--quantize auto or w8a16"}.get(scheme)
    advice = f"try {wider}, or" if wider else "try"
    warnings += [
        f"the output {each.name!r} is far from the float model's, at a signal-to-noise ratio of "
        f"{each.snr_db:.0f} dB; {advice} --keep-float on the layers where that ratio drops"
        for each in errors
        if each.snr_db is not None and each.snr_db < _LARGE_ERROR_DB
    ]
    return tuple(warnings)
