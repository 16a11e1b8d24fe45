"""`N_link.h` and `N_link.c`: the server that a firmware runs to answer `--port`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from string import Template

from graven.errors import OptionError
from graven.link.identity import Identity
from graven.link.layout import ALIGNMENT, RECORD_BYTES, Layout
from graven_codegen import banner, c_comment, c_string, c_type, define, header_file, initialiser, word_type
from graven_linker import Library, Manifest, PortEntry
from graven_runtime import dtype


def with_link(library: Library, identity: Identity) -> Library:
    name, manifest = library.name, library.manifest
    taken = [each["c_name"] for each in (*manifest["inputs"], *manifest["outputs"])]
    if "link" in (*taken, *(pool["c_name"] for pool in manifest["pools"])):
        raise OptionError(
            f"--link defines {name.upper()}_LINK_BYTES, which the tensor or scope called 'link' has taken; "
            "rename that"
        )
    layout = Layout(manifest)
    files = {f"{name}_link.h": _header(manifest, layout), f"{name}_link.c": _source(identity, layout)}
    linked = library.with_files(files).with_manifest(
        link={"bytes": layout.memory_bytes, "identity": identity.digest.hex()}
    )
    return linked.with_build_files()


def without_link(library: Library) -> Library:
    """For builds on this machine, which have no firmware to supply the server's three functions."""
    source = f"{library.name}_link.c"
    return replace(library, files={name: each for name, each in library.files.items() if name != source})


def _extras(manifest: Manifest) -> dict[str, str]:
    """The pointer type of each parameter after `memory`, by name."""
    pools = {f"{pool['c_name']}_pool": "void *" for pool in manifest["pools"]}
    return pools | ({"blob": "const void *"} if manifest["blob"] else {})


def _parameters(manifest: Manifest) -> str:
    return "".join(f", {pointer}{name}" for name, pointer in _extras(manifest).items())


def _header(manifest: Manifest, layout: Layout) -> str:
    name, prefix = manifest["name"], manifest["name"].upper()
    serving = [
        c_comment(
            f"The size of `memory`, which needs {prefix}_WORKSPACE_ALIGN. Leave it alone between calls."
        ),
        define(f"{prefix}_LINK_BYTES", layout.memory_bytes),
        c_comment("Waits for one request and answers it. Call it in a loop."),
        f"void {name}_link_serve(void *memory{_parameters(manifest)});",
    ]
    needed = [
        c_comment("You define these three. This one waits for the next byte from the host."),
        f"uint8_t {name}_link_read(void);",
        c_comment("Sends a byte. It must not stay in a buffer while the firmware waits to read."),
        f"void {name}_link_write(uint8_t byte);",
        c_comment("A count of the core's cycles that wraps at 32 bits, or 0 if there is none."),
        f"uint32_t {name}_link_cycles(void);",
    ]
    sections = [f'#include "{name}.h"', "\n".join(serving), "\n".join(needed)]
    return header_file(f"{name}_link.h", f"The link of {name}", sections)


def _source(identity: Identity, layout: Layout) -> str:
    manifest = identity.library.manifest
    name, prefix, has_blob = manifest["name"], manifest["name"].upper(), bool(manifest["blob"])
    template = Template(Path(__file__).with_name("server.c.in").read_text(encoding="ascii"))
    source = template.substitute(
        name=name,
        NAME=prefix,
        record_bytes=RECORD_BYTES,
        alignment=ALIGNMENT,
        inputs_end=layout.inputs_end,
        outputs_end=layout.outputs_end,
        layers_end=layout.layers_end,
        size_count=len(layout.entries),
        identity=initialiser(identity.digest),
        description="\n    ".join(
            c_string(f"{line}\n").replace(r'\012"', r'\n"') for line in identity.description
        ),
        parameters=_parameters(manifest),
        arguments="".join(f", {each}" for each in _extras(manifest)),
        blob="blob" if has_blob else "NULL",
        blob_status=f"{name}_check_blob(blob, {prefix}_BLOB_BYTES)" if has_blob else f"{prefix}_STATUS_OK",
        reset=f"{name}_reset(memory, blob)" if identity.library.is_updatable else f"{name}_reset(memory)",
        calls="\n".join(_calls(layout, list(_extras(manifest)))),
    )
    return f"{banner(f'The link of {name}')}\n{source}"


def _calls(layout: Layout, extras: Sequence[str]) -> Iterator[str]:
    """A case for each size."""
    for number, entry in enumerate(layout.entries):
        tensors = map(_pointer, [*entry.inputs, *entry.outputs], [*layout.inputs, *layout.outputs])
        yield f"    case {number}:"
        yield f"      status = {entry.function}("
        yield ",\n".join(f"          {each}" for each in ["memory", *tensors, *extras]) + ");"
        yield "      break;"


def _pointer(port: PortEntry, offset: int) -> str:
    return f"({c_type(word_type(dtype(port['dtype'])))} *)(void *)(tensors + {offset})"
