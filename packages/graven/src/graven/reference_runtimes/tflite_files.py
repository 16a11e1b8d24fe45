"""TensorFlow Lite Micro, and LiteRT."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator, Sequence

import tflite

from graven.reference_runtimes.query import Form, Query, Results
from graven.reference_runtimes.tflite_entry import entry_point
from graven.reference_runtimes.tflite_signals import without_unwritten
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
        self.inputs = [*(index[tensor] for tensor in entry.graph.inputs), *pinned]
        self.aliases = {index[tensor]: alias for alias, tensor in entry.aliases.items()}
        self.wanted = [index[tensor] for tensor in entry.wanted]
        first_outputs = {each.outputs[0]: each for each in entry.graph.instructions if each.outputs}
        self.writers = [first_outputs.get(tensor) for tensor in entry.wanted]
        bound = [
            query.bound([each.name, self.aliases.get(index[each], "")], each.shape, each.type_name.lower())
            for each in entry.graph.inputs
        ]
        self._feeds = query.feeds([*bound, *(None for _ in pinned)])
        self._scales = {}
        if pinned or query.has_data_files or query.form is not Form.AS_STORED:
            from graven.reference_runtimes.tflite_editor import Editor

            editor = Editor(query.path, self.subgraph)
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

    def result(self, index: int, array: Array) -> Array:
        return self._scales[index].steps(array) if index in self._scales else array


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
        yield [
            program.result(each, interpreter.get_tensor(each, program.subgraph)) for each in program.wanted
        ]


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
        outputs = [interpreter.get_output(positions[index]) for index in program.wanted]
        yield [
            output if writer is None else without_unwritten(writer, output, run)
            for writer, output in zip(program.writers, outputs, strict=True)
        ]
