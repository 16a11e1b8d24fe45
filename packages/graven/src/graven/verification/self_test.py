"""A C function that repeats a verification on the real board."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import graven_ir as ir
from graven.artifact import Artifact
from graven.errors import VerificationError
from graven.running.ports import Array
from graven.verification.differences import Comparison
from graven_codegen import banner, c_comment, c_type, define, header_file, join_sections
from graven_linker import LinkOptions, PortEntry, Storage, embed
from graven_runtime import dtype

_MEANING = "Returns 0, or the number (from 1) of the first step that differs, negated if its run failed."
_FLOATS_AGREE = """found == expected || (found != found && expected != expected) ||
            (found - expected <= {0} && expected - found <= {0})"""
_INTEGERS_AGREE = """(found > expected ? (uint64_t)found - (uint64_t)expected
                              : (uint64_t)expected - (uint64_t)found) <= {0}"""


def with_self_test(
    artifact: Artifact, steps: Sequence[Sequence[Array]], outputs: Sequence[Comparison]
) -> Artifact:
    """Adds `N_self_test.h`, its source, and the data of these steps, which are the outputs' first."""
    name, manifest, count = f"{artifact.name}_self_test", artifact.manifest, len(steps)
    arrays = {f"input{index}": np.stack(column) for index, column in enumerate(zip(*steps, strict=True))}
    for index, (port, output) in enumerate(zip(manifest["outputs"], outputs, strict=True)):
        arrays[f"allowed{index}"] = output.allowed[:count].astype(_error_type(port))
        arrays[f"expected{index}"] = output.expected[:count].astype(port["dtype"])
    data = embed(f"{name}_data", arrays, artifact.target, LinkOptions(storage=Storage.TYPED))
    symbols = {entry["name"]: entry["c_name"] for entry in data.manifest["parameters"]}
    rows = {key: f"{symbols[key]} + step * {array[0].size}" for key, array in arrays.items()}

    extras = {f"{pool['c_name']}_pool": "void" for pool in manifest["pools"]}
    extras |= {"blob": "const void"} if manifest["blob"] else {}
    parameters = ", ".join(f"{kind} *{each}" for each, kind in ({"workspace": "void"} | extras).items())
    signature = f"int32_t {name}({parameters})"
    declarations = [
        f'#include "{artifact.name}.h"',
        define(f"{name.upper()}_STEPS", count),
        f"{c_comment(_MEANING)}\n{signature};",
    ]
    subject, includes = f"The self-test of {artifact.name}", f'#include "{name}.h"\n#include "{data.name}.h"'
    body = "\n".join([f"{signature} {{", *_statements(artifact, rows, list(extras)), "}"])
    files = {
        f"{name}.h": header_file(f"{name}.h", subject, declarations),
        f"{name}.c": join_sections([banner(subject), includes, body]),
    }
    return replace(artifact, library=artifact.library.with_files({**data.files, **files}))


def _error_type(port: PortEntry) -> np.dtype[Any]:
    element = dtype(port["dtype"])
    if element.is_integer or element.is_bool:
        return np.dtype(np.uint64)
    if element not in (ir.FLOAT32, ir.FLOAT64):
        raise VerificationError(f"C99 has no {element}, so a self-test cannot compare {port['name']!r}")
    return element.numpy


def _statements(artifact: Artifact, rows: Mapping[str, str], extras: Sequence[str]) -> list[str]:
    """`rows` has the address of the current step's part of each stored array."""
    name, buffers, checks = artifact.name, [], []
    for index, port in enumerate(artifact.outputs):
        element, size = dtype(port.dtype), int(np.prod(port.shape))
        agree = (_FLOATS_AGREE if element.is_float else _INTEGERS_AGREE).format(
            f"*({rows[f'allowed{index}']})"
        )
        buffers.append(f"  static {c_type(element)} output{index}[{max(size, 1)}];")
        checks += [
            f"    for (index = 0; index < {size}; ++index) {{",
            f"      const {c_type(element)} found = output{index}[index];",
            f"      const {c_type(element)} expected = ({rows[f'expected{index}']})[index];",
            f"      if (!({agree})) return step + 1;",
            "    }",
        ]
    entry = artifact.size["entry"] if artifact.size else f"{name}_run"
    inputs = [rows[f"input{index}"] for index in range(len(artifact.inputs))]
    arguments = ["workspace", *inputs, *(f"output{index}" for index in range(len(buffers))), *extras]
    reset = f"  {name}_reset(workspace{', blob' if artifact.library.is_updatable else ''});"
    return [
        *buffers,
        "  int32_t step, index;",
        reset,
        f"  for (step = 0; step < {name.upper()}_SELF_TEST_STEPS; ++step) {{",
        f"    if ({entry}({', '.join(arguments)}) != 0) return -step - 1;",
        *checks,
        "  }",
        reset,
        "  return 0;",
    ]
