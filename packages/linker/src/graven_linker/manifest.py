"""`N.json`: what a tool needs to build and call a library. docs/generated-library.md lists the keys."""

from __future__ import annotations

from collections.abc import Mapping

from graven_codegen import Argument, EntryPoints
from graven_linker.blob import Blob
from graven_linker.layout import Linked, Slot
from graven_linker.manifest_types import (
    Manifest,
    ParameterEntry,
    ParameterPlace,
    PortDetails,
    PortEntry,
    QuantizationEntry,
    TensorEntry,
)
from graven_linker.origin import GENERATOR, VERSION
from graven_linker.parameter import Parameter

MANIFEST_FORMAT = 1


def manifest_of(linked: Linked, entry: EntryPoints | None, blob: Blob | None) -> Manifest:
    calls = entry or EntryPoints(name=linked.name, inputs=(), outputs=())
    return {
        "format": MANIFEST_FORMAT,
        "generator": GENERATOR,
        "graven_version": VERSION,
        "model_sha256": linked.options.model_sha256,
        "name": linked.name,
        "target": linked.target.name,
        "optimization": linked.options.optimization,
        "cflags": list(linked.target.features.cflags),
        "interface": str(linked.options.interface),
        "storage": str(linked.storage),
        "workspace_bytes": entry.workspace_bytes if entry else 0,
        "workspace_alignment": calls.workspace_alignment,
        "state_bytes": calls.state_bytes,
        "parameter_bytes": linked.parameter_bytes,
        "inputs": port_entries(calls.named_inputs),
        "outputs": port_entries(calls.named_outputs),
        "pools": [
            {"name": pool.name, "c_name": c_name, "bytes": max(pool.bytes, 1), "alignment": pool.alignment}
            for c_name, pool in calls.named_pools.items()
        ],
        "blob": blob.manifest_entry() if blob else None,
        "parameters": [_parameter(parameter, slot) for parameter, slot in linked.slots.items()],
    }


def port_entries(by_c_name: Mapping[str, Argument]) -> list[PortEntry]:
    return [_argument(*named) for named in by_c_name.items()]


def _tensor(tensor: Argument | Parameter, c_name: str) -> TensorEntry:
    return {
        "name": tensor.name,
        "c_name": c_name,
        "shape": list(map(int, tensor.shape)),
        "dtype": str(tensor.dtype),
        "bytes": int(tensor.bytes),
    }


def _argument(c_name: str, argument: Argument) -> PortEntry:
    quantization: QuantizationEntry = {
        "scales": list(map(float, argument.scales)),
        "zero_points": list(map(int, argument.zero_points)),
        "axis": argument.axis,
    }
    details: PortDetails = {}
    if argument.class_names:
        details["class_names"] = list(argument.class_names)
    if argument.counted_axis is not None:
        details["counted_axis"] = argument.counted_axis
    return {**_tensor(argument, c_name), "quantization": quantization if argument.scales else None, **details}


def _parameter(parameter: Parameter, slot: Slot) -> ParameterEntry:
    array = slot.array
    place: ParameterPlace = {"offset": array.offset} if array.in_blob else {"symbol": array.symbol}
    return {
        **_tensor(parameter, slot.c_name),
        "id": slot.id,
        "alignment": array.alignment,
        "scope": slot.device.memory_scope,
        **place,
    }
