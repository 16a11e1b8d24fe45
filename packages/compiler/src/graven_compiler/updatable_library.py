"""What an updatable library has beside its kernels: scales in the blob, and a layout hash without names."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

import graven_ir as ir
from graven_codegen import Argument, EntryPoints, print_c, print_header
from graven_compiler.options import CompileError
from graven_graph import Graph, Trees
from graven_linker import Linked, Parameter, append_to_blob
from graven_node import post_order
from graven_target import Target

_STRING_OR_GAP = re.compile(r'("(?:\\.|[^"\\\n])*")|(?:/\*.*?\*/|\s)+', re.DOTALL)
"""A gap is comments and white space. In a string, such as the name of a class, both are text."""


def require_fixed_architecture(graph: Graph) -> None:
    for part in post_order(graph):
        if isinstance(part, Trees):
            raise CompileError(
                f"--updatable cannot serve the tree ensemble {part.name!r}: training changes the shapes of "
                "its trees, and so its code"
            )


def with_scales_in_blob(entry: EntryPoints, linked: Linked) -> tuple[EntryPoints, Linked]:
    """Stores the scales and zero points of the quantised inputs and outputs, for the header to read."""
    stored = {
        c_name: (
            Parameter(f"{each.name}/scale", np.array(each.scales, np.float32)),
            Parameter(f"{each.name}/zero_point", np.array(each.each_zero_point, each.zero_point_type.numpy)),
        )
        for c_name, each in (entry.named_inputs | entry.named_outputs).items()
        if each.scales
    }
    linked = append_to_blob(linked, [parameter for pair in stored.values() for parameter in pair])

    def located(c_name: str, argument: Argument) -> Argument:
        if c_name not in stored:
            return argument
        scales_at, zero_points_at = (linked.slots[each].array.offset for each in stored[c_name])
        return replace(argument, blob_offsets=(scales_at, zero_points_at))

    inputs = tuple(located(*named) for named in entry.named_inputs.items())
    outputs = tuple(located(*named) for named in entry.named_outputs.items())
    return replace(entry, inputs=inputs, outputs=outputs, is_updatable=True), linked


def nameless_code(
    entry: EntryPoints, functions_of: Callable[[EntryPoints], Sequence[ir.Function]], target: Target
) -> str:
    """The library's C without the names of its file, tensors and layers, which exporters vary."""
    nameless = replace(
        entry,
        name="model",
        inputs=_numbered(entry.inputs, "input"),
        outputs=_numbered(entry.outputs, "output"),
        layers=("",) * len(entry.layers),
    )
    code = print_header(nameless) + print_c(functions_of(nameless), target)
    code = code.replace(f"{entry.name}_param_", "model_param_")
    return _STRING_OR_GAP.sub(lambda found: found[1] or " ", code).strip()


def _numbered(arguments: Sequence[Argument], kind: str) -> tuple[Argument, ...]:
    """Those of one type keep their names, since nothing else would show that two had changed places."""
    alike = Counter((each.dtype, each.shape) for each in arguments)
    return tuple(
        each if alike[each.dtype, each.shape] > 1 else replace(each, name=f"{kind}{index}")
        for index, each in enumerate(arguments)
    )
