"""`graven.inspect`: what a model holds, and everything that would stop its compilation."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Unpack

from graven.artifact import Artifact
from graven.compilation import Request
from graven.costs.benchmark import Costs, planned_costs
from graven.files.models import model_format
from graven.options import Options
from graven_graph import (
    BlockedModelError,
    Blocker,
    Branch,
    Conv,
    Loop,
    MatMul,
    Model,
    ModelError,
    Outline,
    Port,
    Value,
    likely_states,
    topological_order,
)
from graven_runtime import GravenError
from graven_target import TargetLike


@dataclass(frozen=True)
class OperatorUse:
    operator: str
    count: int
    macs: int


@dataclass(frozen=True)
class InspectedSize:
    dims: dict[str, int]
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]
    macs: int


@dataclass(frozen=True, kw_only=True)
class Inspection:
    """For a blocked model, MACs cover the layers that could be imported, with an open batch at 1."""

    format: str
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]
    state_bytes: int
    likely_states: dict[str, str]
    """By an output's name, an input of the same type that `--state` could pair it with."""
    operators: list[OperatorUse]
    macs: int
    parameter_bytes: int
    """As the file declares them, before any is pruned or packed for a kernel."""
    blockers: list[Blocker]
    advice: str | None = None
    """The `--inputs` and `--outputs` with which a part of a blocked model compiles."""
    compiled: Costs | None
    """None if anything blocks the model."""
    sizes: list[InspectedSize] = field(default_factory=list)
    """If `--dim` has lists and nothing blocks the model. The other shapes and MACs are the last one's."""


def inspect(
    path: str | os.PathLike[str], target: TargetLike = "portable", **options: Unpack[Options]
) -> Inspection:
    """Describes a model whether or not it compiles. A file that is no well-formed model is refused."""
    return examine(Request.parse(path, target, options))[0]


def examine(request: Request) -> tuple[Inspection, Artifact | None]:
    artifact, costs, advice, state_bytes = None, None, None, 0
    sizes: list[InspectedSize] = []
    try:
        model = request.read()
    except BlockedModelError as blocked:
        outline, advice = blocked.outline, blocked.advice
        results, blockers = _beyond_an_open_batch(request, blocked)
    else:
        outline, results, blockers = model.outline, model.graph.results, []
        state_bytes = sum(state.current.type.bytes for state in model.graph.states)
        try:
            artifact = request.compile(model)
            costs = planned_costs(model, artifact)
            sizes = list(map(_inspected_size, request.sizes, request.read_sizes(model)))
            if costs.streaming:
                state_bytes = artifact.manifest["state_bytes"]
        except GravenError as error:
            blockers = [Blocker("compilation", f"for {request.target.name}", str(error))]
    macs = _macs_by_layer(results)
    inspection = Inspection(
        format=str(model_format(request.path)),
        inputs=list(map(_describe, outline.inputs)),
        outputs=list(map(_describe, outline.outputs)),
        state_bytes=state_bytes,
        likely_states={} if request.streams else likely_states(outline),
        operators=_operator_uses(outline, macs),
        macs=macs.total(),
        parameter_bytes=outline.parameter_bytes,
        blockers=blockers,
        advice=advice,
        compiled=costs,
        sizes=sizes,
    )
    return inspection, artifact


def _inspected_size(dims: Mapping[str, int], model: Model) -> InspectedSize:
    inputs, outputs = (list(map(_describe, ports)) for ports in (model.outline.inputs, model.outline.outputs))
    return InspectedSize(dict(dims), inputs, outputs, _macs_by_layer(model.graph.results).total())


def _beyond_an_open_batch(
    request: Request, blocked: BlockedModelError
) -> tuple[Sequence[Value], list[Blocker]]:
    """An open batch size hides every layer, and most exported models have one. Look again at a batch of 1."""
    shapes = {}
    for port in blocked.outline.inputs:
        fixed = [extent for extent in port.shape if isinstance(extent, int)]
        if len(fixed) < len(port.shape) and tuple(fixed) == port.shape[1:]:
            shapes[port.name] = [1, *fixed]
    results, blockers = blocked.imported, blocked.blockers
    if shapes:
        importing = replace(request.importing, shapes={**request.importing.shapes, **shapes})
        try:
            results = replace(request, importing=importing).read_file().graph.results
        except BlockedModelError as still:
            # The same thing can be blocked in other words at that batch size.
            listed = {(each.subject, each.place) for each in blockers}
            further = (each for each in still.blockers if (each.subject, each.place) not in listed)
            results, blockers = still.imported, (*blockers, *further)
        except ModelError:
            pass  # The open axis was no batch.
    return results, list(blockers)


def _macs_by_layer(results: Iterable[Value], trips: int = 1) -> Counter[str]:
    """A branch counts its costlier side."""
    macs = Counter[str]()
    for value in topological_order(results):
        if isinstance(value, Conv | MatMul):
            macs[value.name] += trips * value.macs
        elif isinstance(value, Loop):
            macs.update(_macs_by_layer(value.body.results, trips * value.counted_trips))
        elif isinstance(value, Branch):
            sides = (_macs_by_layer(side.results, trips) for side in (value.then, value.otherwise))
            macs.update(max(sides, key=lambda side: side.total()))
    return macs


def _operator_uses(outline: Outline, macs: Mapping[str, int]) -> list[OperatorUse]:
    counts = Counter(step.operator for step in (*outline.steps, *outline.inner_steps))
    totals = Counter[str]()
    for layer, operator in outline.operators.items():
        totals[operator] += macs.get(layer, 0)
    uses = [OperatorUse(operator, count, totals[operator]) for operator, count in counts.items()]
    return sorted(uses, key=lambda use: (-use.macs, -use.count, use.operator))


def _describe(port: Port) -> dict[str, Any]:
    """As in the manifest, but an extent may still be a name."""
    known = port.quantization
    quantization = known and {
        "scales": known.scales.ravel().tolist(),
        "zero_points": known.zero_points.ravel().tolist(),
        "axis": known.axis if known.scales.size > 1 else None,
    }
    element = port.dtype and str(port.dtype)
    return {"name": port.name, "shape": list(port.shape), "dtype": element, "quantization": quantization}
