"""What `verify` needs to know of a model that `--inputs` cuts at the front."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from graven.compilation import Request
from graven_graph import TensorType, ops


def with_every_input_named(request: Request) -> tuple[Request, Mapping[str, TensorType]]:
    """The same request, and the type of each input. A build for inner tensors then takes the same ones."""
    importing = request.importing
    if not importing.inputs:
        return request, {}
    model = request.read_file()
    bound = {name: model.tensors[name] for name in importing.inputs if name in importing.bindings}
    types = {each.name: each.type for each in model.graph.inputs} | {
        name: x.type for name, x in bound.items()
    }
    bindings = {**importing.bindings, **{name: ops.constant_value(x) for name, x in bound.items()}}
    return replace(request, importing=replace(importing, inputs=list(types), bindings=bindings)), types
