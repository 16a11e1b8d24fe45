"""TensorFlow Lite Micro, and LiteRT."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import tflite

from graven.reference_runtimes.query import Form, Query, Results
from graven.reference_runtimes.tflite_custom import also_read, corrected, undeclared_shapes
from graven.reference_runtimes.tflite_entry import entry_point
from graven_graph import Array

_OUTPUTS_FIELD = 8
"""Where a subgraph's table of fields has the entry for its outputs."""
_SPARE_ARENA_BYTES = 1 << 24


class _Program:
    """The file that answers a query, with the entry point to call. A tensor is its index in that subgraph."""

    def __init__(self, query: Query, *, reads_palettes: bool) -> None:
        entry = entry_point(query.path, query.options)
        if not reads_palettes and any(tensor.palette for tensor in entry.graph.tensors):
            raise ValueError("only TFLM reads its compressed weights")
        index = {tensor: position for position, tensor in enumerate(entry.graph.tensors)}
        pinned = {index[entry.by_name[name]]: values[0].shape for name, values in query.pinned.items()}

        self.subgraph = entry.subgraph
        self.element_count = sum(math.prod(tensor.shape) for tensor in index)
        self.inputs = [*(index[tensor] for tensor in entry.inputs), *pinned]
        self.aliases = {index[tensor]: alias for alias, tensor in entry.aliases.items()}
        self._answered = entry.wanted
        self._writers = {tensor: each for each in entry.graph.instructions for tensor in each.outputs}
        writers = (self._writers[tensor] for tensor in entry.wanted if tensor in self._writers)
        self._read = list(dict.fromkeys([*entry.wanted, *chain(*map(also_read, writers))]))
        self.wanted, undeclared = [index[tensor] for tensor in self._read], undeclared_shapes(entry.graph)
        bound = [
            query.bound([each.name, self.aliases.get(index[each], "")], each.shape, each.type_name.lower())
            for each in entry.inputs
        ]
        self._feeds = query.feeds([*bound, *(None for _ in pinned)])
        self._scales = {}
        if (
            pinned
            or undeclared
            or query.options.inputs
            or query.has_data_files
            or query.form is not Form.AS_STORED
        ):
            from graven.reference_runtimes.tflite_editor import Editor

            editor = Editor(query.path, self.subgraph)
            if query.form is Form.CONVERTED_SCALES:
                editor.convert_between_scales()
            for tensor, shape in undeclared.items():
                editor.declare_shape(index[tensor], shape)
            if query.options.inputs:
                editor.start_at([index[tensor] for tensor in entry.inputs])
            self.wanted = self.outputs = editor.pin(pinned, self.wanted)
            if query.form in (Form.FLOAT_WEIGHTS, Form.STAGED_SUMS):
                editor.dequantize_weights()
            if query.form is Form.STAGED_SUMS:
                editor.stage_long_sums()
            elif query.form is Form.REAL_VALUED:
                self._scales = editor.dequantize_everything()
            self.subgraph, self.content = 0, editor.content()
        else:
            # A runtime overwrites a tensor that is not an output.
            self.outputs = list(dict.fromkeys([*(index[each] for each in entry.graph.outputs), *self.wanted]))
            self.content = _with_outputs(query.path.read_bytes(), self.subgraph, self.outputs)

    def feeds(self) -> Iterator[dict[int, Array]]:
        for feed in self._feeds:
            yield {
                index: self._scales[index].real(array) if index in self._scales else array
                for index, array in zip(self.inputs, feed, strict=True)
            }

    def results(self, read: Callable[[int], Array], run: int) -> list[Array]:
        """The query's tensors, given a way to read those that are `wanted`."""
        arrays = {
            tensor: self._scales[index].steps(read(index)) if index in self._scales else read(index)
            for tensor, index in zip(self._read, self.wanted, strict=True)
        }
        return [
            corrected(self._writers[tensor], tensor, arrays, run)
            if tensor in self._writers
            else arrays[tensor]
            for tensor in self._answered
        ]


def _with_outputs(content: bytes, subgraph: int, outputs: Sequence[int]) -> bytes:
    """A flatbuffer's references point forwards, so the new list can go at the end of the file."""
    table = tflite.Model.GetRootAs(content).Subgraphs(subgraph)._tab
    reference = table.Pos + table.Offset(_OUTPUTS_FIELD)
    edited = bytearray(content + bytes(-len(content) % 4))
    struct.pack_into("<I", edited, reference, len(edited) - reference)
    return bytes(edited + struct.pack(f"<I{len(outputs)}i", len(outputs), *outputs))


def run_litert(query: Query, resolver: str = "BUILTIN_REF") -> Results:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    program = _Program(query, reads_palettes=False)
    kernels = OpResolverType[resolver]
    interpreter = Interpreter(model_content=program.content, experimental_op_resolver_type=kernels)
    for step, arrays in enumerate(program.feeds()):
        if program.subgraph:
            named = {program.aliases[index]: array for index, array in arrays.items()}
            interpreter.get_signature_runner(query.options.signature)(**named)
        else:
            if step == 0:
                for index, array in arrays.items():
                    interpreter.resize_tensor_input(index, array.shape)
                interpreter.allocate_tensors()
            for index, array in arrays.items():
                interpreter.set_tensor(index, array)
            interpreter.invoke()
        yield program.results(partial(_tensor_of, interpreter, program.subgraph), step)


def _tensor_of(interpreter: Any, subgraph: int, index: int) -> Array:
    try:
        return np.asarray(interpreter.get_tensor(index, subgraph))
    except ValueError:
        # LiteRT hands out no tensor without elements.
        details = next(each for each in interpreter.get_tensor_details(subgraph) if each["index"] == index)
        if details["shape"].all():
            raise
        return np.zeros(details["shape"], details["dtype"])


def run_xnnpack(query: Query) -> Results:
    """LiteRT as an application gets it. It sums in another order than the reference kernels."""
    return run_litert(query, "BUILTIN")


def run_tflm(query: Query) -> Results:
    from tflite_micro.python.tflite_micro import runtime

    program = _Program(query, reads_palettes=True)
    if program.subgraph:
        raise ValueError("it runs only a model's first signature")
    arena_bytes = min(_SPARE_ARENA_BYTES + 8 * program.element_count, 2**31 - 1)
    interpreter = runtime.Interpreter.from_bytes(program.content, arena_size=arena_bytes)
    positions = {index: position for position, index in enumerate(program.outputs)}
    for run, arrays in enumerate(program.feeds()):
        for position, array in enumerate(arrays.values()):
            interpreter.set_input(array, position)
        interpreter.invoke()
        yield program.results(lambda index: interpreter.get_output(positions[index]), run)
