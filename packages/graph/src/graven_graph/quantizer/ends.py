"""Drops the conversions from and to floats at the ends of a model that is quantised already."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

import graven_ir as ir
import graven_node
from graven_graph import ops
from graven_graph.canonical import canonical, present_number_of
from graven_graph.frontend.model import Model, Port
from graven_graph.graph import Graph, evaluate
from graven_graph.passes import share_equal_values
from graven_graph.passes.rewriting import substituted
from graven_graph.primitives import Input, Map, Reshape, Transpose
from graven_graph.quantization import Quantization
from graven_graph.quantizer.grids import Grid
from graven_graph.value import Array, Value

_STORED_TYPES = (ir.INT8, ir.UINT8, ir.INT16)
_QUANTIZING = ("div", "rint", "round", "cast", "add", "min", "max")
_DEQUANTIZING = ("mul", "sub", "cast")


def port_on(port: Port, grid: Grid | None) -> Port:
    if grid is None:
        return port
    known = Quantization(np.array([grid.scale], np.float32), np.array([grid.zero_point]))
    return replace(port, dtype=grid.dtype, quantization=known)


def with_inputs(graph: Graph, inputs: Sequence[Input], replacements: Mapping[Value, Value]) -> Graph:
    """The graph with other inputs, from which the replacements are computed."""
    return graven_node.replace(substituted(graph, replacements), inputs=tuple(inputs))


def with_integer_inputs(model: Model, names: Collection[str] | None = None) -> Model:
    """Each float input (of those named) that the model does nothing with but quantise."""
    graph = share_equal_values(model.graph)
    readers: dict[Value, list[Value | None]] = defaultdict(list)
    for value in graph.values():
        for operand in value.operands:
            readers[operand].append(value)
    for result in graph.results:
        readers[result].append(None)
    inputs, ports, replacements = [], [], {}
    for old, port in zip(graph.inputs, model.outline.inputs, strict=True):
        found = _quantization_of(old, readers) if names is None or port.name in names else None
        new, grid = old, None
        if found:
            views, stored, grid = found
            new = ops.placeholder(old.name, old.shape, grid.dtype)
            replacements[stored] = _through(views, new)
        inputs.append(new)
        ports.append(port_on(port, grid))
    outline = replace(model.outline, inputs=tuple(ports))
    return replace(model, graph=with_inputs(graph, inputs, replacements), outline=outline)


def _quantization_of(
    source: Input, readers: Mapping[Value, list[Value | None]]
) -> tuple[list[Value], Value, Grid] | None:
    """The views before it, its result, and that one's grid."""
    views: list[Value] = []
    maps: list[Value] = []
    last: Value = source
    while source.dtype == ir.FLOAT32 and len(readers[last]) == 1 and (reader := readers[last][0]) is not None:
        if isinstance(reader, Reshape | Transpose) and not maps:
            views.append(reader)
        elif _maps_alone(reader, _QUANTIZING):
            maps.append(reader)
        else:
            break
        last = reader
    scale = present_number_of(maps[0].operands[1]) if maps and _maps_alone(maps[0], ("div",)) else None
    # On the way to 8 bits there may be 16.
    ends = sorted((each for each in maps if each.dtype in _STORED_TYPES), key=lambda each: each.dtype.bits)
    for end in ends if scale and scale > 0 else ():
        steps = maps[: maps.index(end) + 1]
        grid = Grid(float(scale or 1), int(_mapped(steps, np.zeros(1, np.float32))[0]), end.dtype)
        if np.array_equal(_mapped(steps, grid.reals(_every_number(grid))), _every_number(grid)):
            return views, end, grid
    return None


def with_integer_outputs(model: Model) -> Model:
    """Each float output that is only a dequantised tensor."""
    ends = list(map(_before_dequantization, model.graph.outputs))
    ports = (port_on(port, grid) for port, (_, grid) in zip(model.outline.outputs, ends, strict=True))
    graph = graven_node.replace(model.graph, outputs=tuple(value for value, _ in ends))
    return replace(model, graph=graph, outline=replace(model.outline, outputs=tuple(ports)))


def _before_dequantization(output: Value) -> tuple[Value, Grid | None]:
    views: list[Value] = []
    maps: list[Value] = []
    stored = output
    while isinstance(stored, Reshape | Transpose):
        views.insert(0, stored)
        stored = stored.source
    while stored.dtype not in _STORED_TYPES and _maps_alone(stored, _DEQUANTIZING):
        maps.insert(0, stored)
        stored = stored.operands[0]
    if output.dtype != ir.FLOAT32 or stored.dtype not in _STORED_TYPES or stored.is_constant:
        return output, None
    every = _every_number(Grid(1, 0, stored.dtype))
    reals = _mapped(maps, every)
    zero = int(np.argmin(np.abs(reals)))
    scale = abs(float(reals[zero + 1 if zero == 0 else zero - 1]))
    grid = Grid(scale, int(every[zero]), stored.dtype)
    is_quantized = scale > 0 and np.array_equal(reals, grid.reals(every))
    return (_through(views, stored), grid) if is_quantized else (output, None)


def _maps_alone(value: Value, operations: Collection[str]) -> bool:
    """Whether it is one of these operations on a tensor and single numbers."""
    if not (isinstance(value, Map) and value.op in operations):
        return False
    return all(present_number_of(arg) is not None and arg.size == 1 for arg in value.args[1:])


def _every_number(grid: Grid) -> Array:
    low, high = ir.type_limits(grid.dtype)
    return np.arange(low, high + 1).astype(grid.dtype.numpy)


def _mapped(maps: Sequence[Value], numbers: Array) -> Array:
    for each in maps:
        numbers = each.evaluate(numbers, *(array.ravel() for array in evaluate(each.operands[1:])))
    return numbers


def _through(views: Sequence[Value], value: Value) -> Value:
    for view in views:
        value = canonical(graven_node.replace(view, source=value))
    return value
