"""Makes a state of an output and the input that it is meant for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import SequenceMatcher

import numpy as np

from graven_graph import ops
from graven_graph.frontend.model import Model, ModelError, Outline, Port
from graven_graph.frontend.ports import position_of, zero_of
from graven_graph.graph import Graph, State
from graven_graph.quantization import Rounding, centered, rescale, saturate, zero_point_of
from graven_graph.updatability import is_updatable
from graven_graph.value import Value, named
from graven_node import structural_equal

_ALIKE = 0.6
"""From this likeness on, two names count for more than the order of their tensors."""
_WIDEST_REQUANTIZED = 16


def pair_states(model: Model, pairs: Mapping[str, str]) -> Model:
    """`pairs` has the name of an input by that of an output. Both leave the model's signature."""
    if not pairs:
        return model
    outline, graph = model.outline, model.graph
    fed: dict[int, int] = {}
    states = []
    for output_name, input_name in pairs.items():
        option = f"--state {output_name}={input_name}"
        if output_name in _names(outline.inputs) - _names(outline.outputs) and input_name in _names(
            outline.outputs
        ):
            raise ModelError(f"{option}: the output comes first; use --state {input_name}={output_name}")
        source = position_of(output_name, outline.outputs, option, "output")
        target = position_of(input_name, outline.inputs, option, "input")
        if outline.outputs[source].counted_axis is not None or source >= _own_outputs(outline.outputs):
            raise ModelError(f"{option}: the output's length depends on the data, and a state's cannot")
        if target in fed:
            raise ModelError(f"--state gives the input {input_name!r} two outputs")
        fed[target], current = source, graph.inputs[target]
        with named(graph.outputs[source].name):
            following = _fed_back(
                graph.outputs[source], outline.outputs[source], current, outline.inputs[target], option
            )
        states.append(State(current, zero_of(outline.inputs[target], current), following))
    inputs = [at for at in range(len(graph.inputs)) if at not in fed]
    outputs = [at for at in range(len(graph.outputs)) if at not in fed.values()]
    if not outputs:
        raise ModelError("--state takes every output, so the model would give nothing")
    return replace(
        model,
        graph=Graph(
            tuple(graph.inputs[at] for at in inputs),
            tuple(graph.outputs[at] for at in outputs),
            states=(*graph.states, *states),
        ),
        outline=replace(
            outline,
            inputs=tuple(outline.inputs[at] for at in inputs),
            outputs=tuple(outline.outputs[at] for at in outputs),
        ),
    )


def _names(ports: tuple[Port, ...]) -> set[str]:
    return {port.name for port in ports}


def _fed_back(output: Value, source: Port, current: Value, target: Port, option: str) -> Value:
    """The output in the input's shape and on its scale."""
    mismatch = f"{option}: the output is {output.type} and the input {current.type}"
    if ops.squeeze(output).shape != ops.squeeze(current).shape:
        raise ModelError(f"{mismatch}; a state must keep its shape")
    output, ours, theirs = ops.reshape(output, current.shape), source.quantization, target.quantization
    are_narrow = all(
        each.dtype.is_integer and each.dtype.bits <= _WIDEST_REQUANTIZED for each in (output, current)
    )
    may_come_to_differ = is_updatable() and are_narrow and ours is not None and ours.scales.size == 1
    if ours is None or theirs is None or (structural_equal(ours, theirs) and not may_come_to_differ):
        if output.dtype != current.dtype:
            raise ModelError(f"{mismatch}; a state must keep its type, unless both are quantised")
        return output
    if not are_narrow or ours.scales.size > 1 or theirs.scales.size > 1:
        raise ModelError(f"{mismatch}; only integers of up to 16 bits, with one scale each, are requantised")
    # The bound keeps the shifted steps inside int32.
    ratio = min(np.float64(ours.scales.item()) / theirs.scales.item(), 2.0 ** (30 - output.dtype.bits) - 1)
    steps = rescale(centered(output, ours.zero_points.item()), ratio, Rounding.EVEN)
    return saturate(steps + zero_point_of(current.dtype, theirs.zero_points.item()), current.dtype)


def likely_states(outline: Outline) -> dict[str, str]:
    """Pairs of an output and an input of one type and shape: by like names first, and then in order."""
    candidates = []
    for output in outline.outputs:
        for each in outline.inputs:
            if _have_one_type(output, each):
                likeness = SequenceMatcher(None, output.alias or output.name, each.alias or each.name).ratio()
                candidates.append((likeness if likeness >= _ALIKE else 0, output.name, each.name))
    pairs: dict[str, str] = {}
    for _, output_name, input_name in sorted(candidates, key=lambda candidate: -candidate[0]):
        if output_name not in pairs and input_name not in pairs.values():
            pairs[output_name] = input_name
    if pairs and len(pairs) == len(outline.outputs):
        # One output is the model's result, and most likely the one that looks like its first input.
        first = next(port.name for port in outline.inputs if port.name in pairs.values())
        pairs = {output_name: name for output_name, name in pairs.items() if name != first}
    return {port.name: pairs[port.name] for port in outline.outputs if port.name in pairs}


def _have_one_type(output: Port, other: Port) -> bool:
    """An extent that is still a name may be anything."""
    if output.dtype != other.dtype or len(output.shape) != len(other.shape):
        return False
    pairs = zip(output.shape, other.shape, strict=True)
    return all(a == b or isinstance(a, str) or isinstance(b, str) for a, b in pairs)


def _own_outputs(ports: Sequence[Port]) -> int:
    """How many there are without the counts."""
    return len(ports) - sum(port.counted_axis is not None for port in ports)
