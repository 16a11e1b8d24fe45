"""The `wasm` package: the built library, and an ES module with types that loads and calls it."""

from __future__ import annotations

import hashlib
import json
import math
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from graven.errors import OptionError
from graven.running.ports import LibraryPort
from graven_codegen import Status
from graven_linker import Library
from graven_target import Architecture, Target
from graven_toolchain import BuildOptions, Toolchain

_TENSOR_ALIGNMENT = 16


def wasm(library: Library, target: Target) -> dict[str, str | bytes]:
    if not library.is_model:
        raise OptionError("--package wasm is for a model, and parameters alone have nothing to call")
    if target.features.architecture is not Architecture.WASM32:
        raise OptionError(f"--package wasm needs --target wasm32, not {target.name!r}")
    name, manifest = library.name, library.manifest
    if "link" in manifest:
        raise OptionError("--package wasm does not go with --link: its module has no serial port")
    if library.is_updatable:
        raise OptionError("--package wasm does not go with --updatable: its module has the scales written in")
    if "threads" in manifest:
        raise OptionError("--package wasm does not go with --threads: its module runs on one thread")
    inputs, outputs = (
        list(map(LibraryPort.read, each)) for each in (manifest["inputs"], manifest["outputs"])
    )
    note = f"// The model {name}, compiled by Graven: do not edit."
    interface = (
        f"export const inputs = {_ports(inputs)};",
        f"export const outputs = {_ports(outputs)};",
        f"const layout = {json.dumps(_layout(library))};",
    )
    # A cache may serve an older `.wasm` file, which would be called with the wrong addresses or scales.
    mark = f"graven.{hashlib.sha256(''.join(interface).encode()).hexdigest()[:16]}"
    script = (note, *interface, f'const mark = "{mark}";', f"const defaults = {_default_sources(library)};")
    types = (note, _interface("Inputs", inputs, takes_pixels=True), _interface("Outputs", outputs))
    return {
        f"{name}.wasm": _built(library, target) + _custom_section(mark),
        f"{name}.mjs": _followed_by(script, "loader.mjs"),
        f"{name}.d.mts": _followed_by(types, "loader.d.mts"),
    }


def _built(library: Library, target: Target) -> bytes:
    toolchain = Toolchain(target, BuildOptions(optimization=library.build.optimization))
    with tempfile.TemporaryDirectory(prefix="graven-", ignore_cleanup_errors=True) as folder:
        library.save(folder)
        exports = [f"{library.name}_run", f"{library.name}_reset"]
        return toolchain.wasm_module(folder, exports=exports).read_bytes()


def _custom_section(name: str) -> bytes:
    """An empty one: the id 0, its size, and its name after that name's length. Each is below 128."""
    return bytes([0, 1 + len(name), len(name)]) + name.encode()


def _layout(library: Library) -> dict[str, object]:
    """Where each argument of `N_run` lies, from the start of a page."""
    manifest = library.manifest
    blocks = [(manifest["workspace_bytes"], manifest["workspace_alignment"])]
    blocks += [(port["bytes"], _TENSOR_ALIGNMENT) for port in (*manifest["inputs"], *manifest["outputs"])]
    blocks += [(pool["bytes"], pool["alignment"]) for pool in manifest["pools"]]
    if blob := manifest["blob"]:
        blocks.append((blob["bytes"], blob["alignment"]))
    offsets, end = [], 0
    for size, alignment in blocks:
        offsets.append(math.ceil(end / alignment) * alignment)
        end = offsets[-1] + size
    errors = {int(status): status.message for status in Status if status}
    return {"name": library.name, "offsets": offsets, "bytes": end, "errors": errors}


def _default_sources(library: Library) -> str:
    """Bundlers find a file only by this exact form of `new URL`."""
    files = {"wasm": f"{library.name}.wasm"}
    if blob := library.manifest["blob"]:
        files["blob"] = blob["file"]
    return _block(f'{key}: () => new URL("./{file}", import.meta.url),' for key, file in files.items())


def _ports(ports: Sequence[LibraryPort]) -> str:
    return _block(f"{port.c_name}: {{type: {_array_type(port)}, {_fields(port)}}}," for port in ports)


def _fields(port: LibraryPort) -> str:
    fields: dict[str, object] = {
        "name": port.name,
        "dtype": port.words_of or port.dtype.name,
        "shape": port.shape,
        "length": math.prod(port.shape),
        "quantization": None,
    }
    if known := port.quantization:
        zero_points = np.broadcast_to(known["zero_points"] or 0, len(known["scales"])).tolist()
        fields["quantization"] = {"scales": known["scales"], "zeroPoints": zero_points, "axis": known["axis"]}
    if port.class_names:
        fields["classNames"] = port.class_names
    # With `<` escaped, a name cannot end a page's script that this module is inlined into.
    return ", ".join(f"{key}: {json.dumps(value)}" for key, value in fields.items()).replace("<", "\\u003c")


def _array_type(port: LibraryPort) -> str:
    """As in C, a boolean is a byte, and a float of 16 bits or fewer is its bits."""
    bits = 8 * port.dtype.itemsize
    if port.dtype.kind == "f" and bits >= 32:
        return f"Float{bits}Array"
    return f"{'Big' if bits == 64 else ''}{'Int' if port.dtype.kind == 'i' else 'Uint'}{bits}Array"


def _interface(name: str, ports: Sequence[LibraryPort], *, takes_pixels: bool = False) -> str:
    def member(port: LibraryPort) -> str:
        also = " | Uint8ClampedArray" if takes_pixels and _array_type(port) == "Uint8Array" else ""
        described = f"{port.words_of or port.dtype.name}{list(port.shape)}"
        return f"/** {described} */ {port.c_name}: {_array_type(port)}{also};"

    return f"export interface {name} {_block(map(member, ports))}"


def _block(lines: Iterable[str]) -> str:
    return "{\n" + "".join(f"  {line}\n" for line in lines) + "}"


def _followed_by(lines: Sequence[str], shared_file: str) -> str:
    return "\n".join([*lines, "", Path(__file__).with_name(shared_file).read_text()])
