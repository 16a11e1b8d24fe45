"""Writes a library in microTVM's Model Library Format, version 7."""

from __future__ import annotations

import json
import os
import tarfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from graven_linker.drafts import draft_folder
from graven_linker.errors import OutputError
from graven_linker.files import Contents, write_files
from graven_linker.manifest_types import Manifest
from graven_linker.origin import GENERATOR
from graven_linker.parameter import Parameter
from graven_runtime import Tensor, json_text, save_params
from graven_target import Target

_VERSION = 7
_METADATA = "metadata.json"
# The same input gives the same bytes, so no clock is read.
_EXPORT_TIME = "1970-01-01 00:00:00Z"


def save_archive(
    path: Path,
    files: Mapping[str, Contents],
    manifest: Manifest,
    parameters: Sequence[Parameter],
    last_check: Callable[[], None],
) -> None:
    if os.path.lexists(path) and not _is_ours(path):
        raise OutputError(f"{path} is not an archive as Graven wrote it; move it, or choose another path")
    name, final = manifest["name"], path.resolve()
    contents = _arrange(name, files) | {f"{name}.json": json_text(manifest)}
    tensors = f"parameters/{name}.params"
    members = sorted([*contents, _METADATA, tensors])
    contents[_METADATA] = json_text(_metadata(manifest) | {"members": members})
    with draft_folder(final.parent) as draft:
        tree, packed = draft / "new", draft / "new.tar"
        write_files(tree, contents)
        (tree / tensors).parent.mkdir(exist_ok=True)
        save_params(tree / tensors, _Tensors(parameters))
        with tarfile.open(packed, "x") as archive:
            for member in members:
                header = tarfile.TarInfo(f"./{member}")
                header.size = (tree / member).stat().st_size
                with (tree / member).open("rb") as file:
                    archive.addfile(header, file)
        last_check()
        packed.replace(final)


def _is_ours(path: Path) -> bool:
    with (
        suppress(tarfile.TarError, IsADirectoryError, ValueError, LookupError, TypeError),
        tarfile.open(path, "r:") as archive,
    ):
        file = archive.extractfile(f"./{_METADATA}")
        metadata = json.load(file) if file else {}
        members = [f"./{member}" for member in metadata["members"]]
        return metadata["generator"] == GENERATOR and archive.getnames() == members
    return False


def _arrange(name: str, files: Mapping[str, Contents]) -> dict[str, Contents]:
    sources = sorted(file for file in files if file.endswith(".c") and "/" not in file)
    paths = {
        file: f"codegen/host/include/{file}" for file in files if file.endswith(".h") and "/" not in file
    }
    for index, source in enumerate(sources):
        paths[source] = f"codegen/host/src/{name}_lib{index}.c"
        paths[f"{source}.bin"] = f"{paths[source]}.bin"
    # It includes the library's header from the folder above its own.
    paths |= {file: f"codegen/host/include/{file}" for file in files if file.startswith("threads/")}
    # These name the files of the folder layout.
    build_files = (f"{name}.cmake", f"{name}.mk")
    return {paths.get(file, file): contents for file, contents in files.items() if file not in build_files}


def _metadata(manifest: Manifest) -> dict[str, Any]:
    ports = {"inputs": manifest["inputs"], "outputs": manifest["outputs"]}
    tensors = {
        role: {port["name"]: {"dtype": port["dtype"], "size": port["bytes"]} for port in ports[role]}
        for role in ports
    }
    main = {
        "device": 1,
        "workspace_size_bytes": manifest["workspace_bytes"]
        + sum(pool["bytes"] for pool in manifest["pools"]),
        "constants_size_bytes": manifest["parameter_bytes"],
        "io_size_bytes": sum(port["bytes"] for role in ports for port in ports[role]),
        **tensors,
    }
    module = {
        "model_name": manifest["name"],
        "export_datetime": _EXPORT_TIME,
        "target": [str(Target.parse(manifest["target"]))],
        "executors": ["aot"],
        "style": "full-model",
        "memory": {"functions": {"main": [main], "operator_functions": []}},
    }
    return {"version": _VERSION, "generator": GENERATOR, "modules": {manifest["name"]: module}}


class _Tensors(Mapping[str, Tensor]):
    """Loads each parameter only when it is asked for. A name that repeats gets its id added."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self._parameters: dict[str, Parameter] = {}
        for number, parameter in enumerate(parameters):
            name = parameter.name
            while name in self._parameters:
                name = f"{name}#{number}"
            self._parameters[name] = parameter

    def __getitem__(self, name: str) -> Tensor:
        return Tensor(self._parameters[name].array(), self._parameters[name].dtype)

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def __len__(self) -> int:
        return len(self._parameters)
