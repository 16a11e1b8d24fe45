"""The whole way from a float model and its samples to an integer model."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TypeAlias

from graven_graph.errors import require
from graven_graph.frontend.model import Model
from graven_graph.graph import Graph
from graven_graph.passes.datatypes import is_quantized, matching_layers
from graven_graph.quantizer.allocation import large_layers, within_budgets
from graven_graph.quantizer.choices import Choices
from graven_graph.quantizer.conversion import Converted, convert
from graven_graph.quantizer.dataflow import Dataflow
from graven_graph.quantizer.ends import port_on
from graven_graph.quantizer.errors import measure_errors
from graven_graph.quantizer.findings import Findings
from graven_graph.quantizer.plan import Plan
from graven_graph.quantizer.preparation import prepare
from graven_graph.quantizer.samples import Samples
from graven_graph.quantizer.sensitivity import Trials
from graven_graph.quantizer.statistics import observe
from graven_graph.quantizer.steps import PRODUCTS, all_steps
from graven_graph.updatability import is_updatable
from graven_graph.value import Value
from graven_node import post_order


class Scheme(StrEnum):
    W8A8 = "w8a8"
    W4A8 = "w4a8"
    W8A16 = "w8a16"
    AUTO = "auto"


BudgetExcess: TypeAlias = Callable[[Model], float]
"""The bytes by which a model passes the flash budget. Infinite if it does not fit the RAM."""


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
    _require_float_layers(graph)
    kept = matching_layers(values, recipe.keep_float)
    ranges = samples.checked_ranges(graph)
    learnt, aside = samples.split(graph)
    statistics = observe(graph, samples, learnt)
    flow = Dataflow(graph, statistics.spreads)
    asked = Choices(
        activation_bits=16 if recipe.scheme is Scheme.W8A16 else 8,
        integer_ends=recipe.integer_ends,
        float_steps=_float_steps(flow, kept, ranges),
    )
    trials = Trials(flow, samples, statistics, learnt)
    spared = trials.without_ruin(asked)
    plan = Plan(flow, asked if is_updatable() else spared)
    if recipe.scheme is Scheme.W4A8:
        plan = Plan(flow, replace(plan.choices, narrow_weights=large_layers(plan)))
    plans = [plan]
    if recipe.scheme is Scheme.AUTO:
        wider = trials.widened(plan.choices)
        plans = plans if wider == plan.choices else [Plan(flow, wider), plan]
    if recipe.scheme is Scheme.AUTO and (excess := recipe.excess):
        plan, converted = within_budgets(
            plans, trials, statistics, lambda each: excess(_model_of(model, each))
        )
    else:
        plan, converted = plans[0], convert(plans[0], statistics.arguments)
    deviations, layers = measure_errors(plan, converted, samples, aside)
    beyond_bytes = "--quantize w8a16" if is_updatable() else "--quantize auto or w8a16"
    advice = {Scheme.W4A8: "--quantize w8a8", Scheme.W8A8: beyond_bytes}.get(recipe.scheme)
    delicate = _delicate_layers(plan, spared) if is_updatable() else ()
    findings = Findings(
        str(recipe.scheme), samples.count, aside.size, ranges, deviations, layers, advice, delicate
    )
    return findings.attached_to(_model_of(model, converted))


def _delicate_layers(plan: Plan, spared: Choices) -> tuple[str, ...]:
    """The names of those that the trials would give floats or wider inputs, and the plan does not."""
    steps = (
        step
        for step in plan.integer_steps
        if step.root in spared.float_steps or not spared.wide.isdisjoint(step.tensors)
    )
    return tuple(dict.fromkeys(step.name for step in steps))


def _float_steps(
    flow: Dataflow, kept: Collection[str], ranges: Sequence[tuple[float, float] | None]
) -> dict[Value, str]:
    """Those that stay float whatever the trials find, and why."""
    reasons: dict[Value, str] = {}
    for leaf, ends in zip(flow.graph.inputs, ranges, strict=True):
        if ends and ends[0] == ends[1]:
            reason = f"the input {leaf.name!r} is {ends[0]:g} in all the samples; vary it, or --bind it"
            reasons |= {step.root: reason for step in flow.steps_without_range(leaf)}
    named = (step for step in flow.steps if any(part.name in kept for part in step.parts))
    return reasons | {step.root: "--keep-float names it" for step in named}


def _require_float_layers(graph: Graph) -> None:
    require(
        not is_quantized(graph),
        "--quantize turns a float model into an integer one, and this model is quantised already",
    )
    require(
        any(step.kind in PRODUCTS for step, _ in all_steps(graph)),
        "--quantize finds no float32 convolution, dense layer or matrix product outside of branches",
    )


def _model_of(original: Model, converted: Converted) -> Model:
    outline = original.outline
    inputs = tuple(map(port_on, outline.inputs, converted.input_grids))
    outputs = tuple(map(port_on, outline.outputs, converted.output_grids))
    return replace(original, graph=converted.graph, outline=replace(outline, inputs=inputs, outputs=outputs))
