"""A model's inputs: their declared types, pinned and bound as the options say."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import onnx

from graven_graph import Blocker, ImportOptions, Input, ModelError, Port, Value, ops
from graven_graph.frontend import ANY_SHAPE, UNNAMED, UnsupportedError, bound_constant, pinned_to, why_open
from graven_onnx.element_types import element_type, why_unsupported
from graven_onnx.narrow_integers import is_narrow, narrowed, port_type
from graven_onnx.parsing import text
from graven_runtime import suggest


@dataclass
class Inputs:
    ports: list[Port] = field(default_factory=list)
    """The arguments of the compiled model."""
    values: dict[str, Value] = field(default_factory=dict)
    """Of the arguments that nothing blocks, and of the bound inputs."""
    arguments: list[Input] = field(default_factory=list)
    """Of the graph: one for each port that nothing blocks."""
    blockers: list[Blocker] = field(default_factory=list)


def declared_port(info: onnx.ValueInfoProto) -> Port:
    """The dtype is None for anything but a tensor of numbers."""
    tensor = info.type.tensor_type
    shape = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else text(dim.dim_param) or UNNAMED
        for dim in tensor.shape.dim
    )
    try:
        of = element_type(tensor.elem_type) if tensor.elem_type else None
    except UnsupportedError:
        of = None
    return Port(text(info.name), shape if tensor.HasField("shape") else ANY_SHAPE, of)


def resolve_inputs(
    infos: Sequence[onnx.ValueInfoProto],
    initialized: Iterable[str],
    options: ImportOptions,
    dropped: Container[str] = (),
) -> Inputs:
    """The options may still name the inputs that are `dropped`, to give the shapes of others."""
    declared = list(map(declared_port, infos))
    ports = {port.name: port for port in declared}
    constant = set(initialized) - set(options.bindings)
    symbols = {extent for port in declared for extent in port.shape if isinstance(extent, str)}
    _require_among("--shape", options.shapes, [name for name in ports if name not in constant], "input")
    _require_among("--bind", options.bindings, list(ports), "input")
    _require_among("--dim", options.dims, sorted(symbols - {UNNAMED, *ANY_SHAPE}), "symbolic dimension")
    dims = _implied_dims(ports, options.shapes) | dict(options.dims)
    result = Inputs()
    for port, info in zip(declared, infos, strict=True):
        if port.name in constant or port.name in dropped:
            continue
        if port.name in options.shapes:
            port = pinned_to(_pinned(port, options.dims), options.shapes[port.name], "--shape")
        port = _pinned(port, dims)
        if port.name in options.bindings and port.dtype:
            result.values[port.name] = bound_constant(port, options.bindings[port.name], name=port.name)
            continue
        result.ports.append(replace(port, dtype=port.dtype and port_type(port.dtype)))
        if reason := _why_blocked(port, info.type.tensor_type.elem_type):
            result.blockers.append(Blocker("input", f'"{port.name}"', reason))
        elif port.dtype:
            argument = ops.placeholder(port.name, list(map(int, port.shape)), port_type(port.dtype))
            result.arguments.append(argument)
            result.values[port.name] = narrowed(argument, port.dtype) if is_narrow(port.dtype) else argument
    return result


def with_rows(infos: Sequence[onnx.ValueInfoProto], options: ImportOptions) -> ImportOptions:
    """For a classical model, whose exporters leave the number of samples open and unnamed.

    Each such input takes as many rows as `--shape` gives another, or else one.
    """
    ports = [port for port in map(declared_port, infos) if port.shape[:1] == (UNNAMED,)]
    given = (options.shapes.get(port.name) for port in ports)
    rows = next((shape[0] for shape in given if shape), 1)
    shapes = {
        port.name: (rows, *map(int, port.shape[1:]))
        for port in ports
        if port.name not in options.bindings and all(isinstance(each, int) for each in port.shape[1:])
    }
    return replace(options, shapes={**shapes, **options.shapes})


def options_for(infos: Sequence[onnx.ValueInfoProto], options: ImportOptions) -> ImportOptions:
    """Only those that concern these inputs."""
    ports = list(map(declared_port, infos))
    names, symbols = {port.name for port in ports}, {extent for port in ports for extent in port.shape}
    return ImportOptions(
        shapes={name: shape for name, shape in options.shapes.items() if name in names},
        dims={name: extent for name, extent in options.dims.items() if name in symbols},
        bindings={name: given for name, given in options.bindings.items() if name in names},
    )


def _require_among(option: str, given: Iterable[str], names: Sequence[str], kind: str) -> None:
    for name in given:
        if name not in names:
            hint = suggest(name, names) or f"; it has {', '.join(map(repr, names)) or 'none'}"
            raise ModelError(f"{option} names {name!r}, which is no {kind} of the model{hint}")


def _implied_dims(ports: Mapping[str, Port], shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
    """A shape pins its symbols in the other inputs too, unless two shapes disagree on one."""
    extents: dict[str, set[int]] = {}
    for name, shape in shapes.items():
        for symbol, extent in zip(ports[name].shape, shape, strict=False):
            if isinstance(symbol, str) and symbol not in (UNNAMED, *ANY_SHAPE):
                extents.setdefault(symbol, set()).add(extent)
    return {symbol: each.pop() for symbol, each in extents.items() if len(each) == 1}


def _pinned(port: Port, dims: Mapping[str, int]) -> Port:
    return replace(port, shape=tuple(dims.get(e, e) if isinstance(e, str) else e for e in port.shape))


def _why_blocked(port: Port, code: int) -> str | None:
    if port.dtype is None:
        return why_unsupported(code) if code else "it is not a tensor"
    return why_open(port)
