"""Reads a TFLite file, trusting none of its offsets, counts and indices."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tflite
from flatbuffers import flexbuffers
from flatbuffers.number_types import Uint8Flags

from graven_graph import Array, ModelError
from graven_graph.frontend import DataFiles
from graven_runtime import FileBytes, map_file
from graven_tflite import schema
from graven_tflite.declarations import TensorReader
from graven_tflite.flatbuffer import Slots, Source, item, require_few, require_sound
from graven_tflite.limits import MAX_OPERATORS, MAX_TENSORS
from graven_tflite.structure import Declaration, Instruction, ModelFile, Signature, Subgraph

_SCHEMA_VERSION = 3
_MOST_CUSTOM_OPTIONS = 256


def read_model(path: Path) -> ModelFile:
    """Raises `ModelError` with the cause alone; the caller adds the file's name."""
    try:
        with path.open("rb") as file:
            head = file.read(8)
            require_sound(head, "the file is empty")
            require_sound(head[4:] == b"TFL3", "it is not a TFLite model: the mark TFL3 is missing")
            content = map_file(file)
    except OSError as error:
        raise ModelError(f"it cannot be read: {error.strerror}") from None
    try:
        return _Reader(content, DataFiles(path)).model()
    except ModelError:
        raise
    except (struct.error, IndexError, TypeError, ValueError, OverflowError):
        # These are how the flatbuffers package meets an offset that leads nowhere.
        raise ModelError("the file is cut off or damaged: it points past its own end") from None


def _named_numbers(content: bytes) -> dict[str, Any]:
    """The numbers and flags among custom options, if those are a FlexBuffer map, as converters write them."""
    try:
        entries = flexbuffers.GetRoot(content).AsMap
        keys = entries.Keys
        named = {keys[at].AsKey: entries[at] for at in range(min(len(keys), _MOST_CUSTOM_OPTIONS))}
        return {name: each.Value for name, each in named.items() if each.IsNumeric or each.IsBool}
    except (struct.error, LookupError, TypeError, ValueError, AssertionError):
        return {}  # An operator may give the bytes any meaning.


class _Reader:
    def __init__(self, content: FileBytes, files: DataFiles) -> None:
        self._root, self._source, self._files = tflite.Model.GetRootAs(content), Source(content), files

    def model(self) -> ModelFile:
        root = self._root
        require_sound(root.Version() == _SCHEMA_VERSION, f"its schema has version {root.Version()}, not 3")
        graphs = self._source.tables(root, "Subgraphs")
        require_sound(graphs, "it holds no graph")
        require_few(sum(graph.OperatorsLength() for graph in graphs), "operators", MAX_OPERATORS)
        require_few(sum(graph.TensorsLength() for graph in graphs), "tensors", MAX_TENSORS)
        self._operators = [self._operator_name(code) for code in self._source.tables(root, "OperatorCodes")]
        declared = TensorReader(root, self._source, self._files)
        subgraphs = tuple(self._subgraph(each, declared.tensors(each, at)) for at, each in enumerate(graphs))
        signatures = {
            self._source.text(table.SignatureKey()): self._signature(table, subgraphs)
            for table in self._source.tables(root, "SignatureDefs")
        }
        return ModelFile(subgraphs, signatures, tuple(self._files.paths))

    def _operator_name(self, code: Any) -> tuple[str, bool]:
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        if number == tflite.BuiltinOperator.CUSTOM:
            return self._source.text(code.CustomCode()), True
        return schema.OPERATOR_NAMES.get(number, f"BUILTIN_{number}"), False

    def _subgraph(self, table: Any, tensors: tuple[Declaration, ...]) -> Subgraph:
        return Subgraph(
            tensors,
            self._listed(table.InputsAsNumpy(), tensors),
            self._listed(table.OutputsAsNumpy(), tensors),
            tuple(self._instruction(each, tensors) for each in self._source.tables(table, "Operators")),
        )

    def _listed(self, indices: Array | int, tensors: Sequence[Declaration]) -> tuple[Declaration, ...]:
        return tuple(item(tensors, index, "tensor") for index in self._source.numbers(indices).tolist())

    def _instruction(self, table: Any, tensors: Sequence[Declaration]) -> Instruction:
        inputs = self._source.numbers(table.InputsAsNumpy()).tolist()
        custom = table.CustomOptionsAsNumpy()
        offset, size = table.LargeCustomOptionsOffset(), table.LargeCustomOptionsSize()
        if offset > 1:
            custom = self._source.span(offset, size)
        custom_options = self._source.numbers(custom).tobytes()
        return Instruction(
            *item(self._operators, table.OpcodeIndex(), "operator code"),
            tuple(None if index == schema.ABSENT else item(tensors, index, "tensor") for index in inputs),
            self._listed(table.OutputsAsNumpy(), tensors),
            self._listed(table.IntermediatesAsNumpy(), tensors),
            self._options(schema.OPTION_TABLES.get(table.BuiltinOptionsType()), table.BuiltinOptions())
            | self._options(
                schema.LATER_OPTION_TABLES.get(table.BuiltinOptions2Type()), table.BuiltinOptions2()
            )
            | _named_numbers(custom_options),
            custom_options,
        )

    def _options(self, kind: str | None, table: Any) -> dict[str, Any]:
        if table is None or kind is None or kind == "NONE":
            return {}
        options = getattr(tflite, kind)()
        options.Init(table.Bytes, table.Pos)
        found = {}
        for name, method in schema.option_fields(kind).items():
            value = getattr(options, method)()
            if method.endswith("AsNumpy"):
                value = tuple(self._source.numbers(value).tolist())
            elif value is None or isinstance(value, bytes):
                value = self._source.text(value)
            elif name in schema.ENUMERATED_OPTIONS:
                require_sound(
                    value in schema.ENUMERATED_OPTIONS[name], f"{kind} has the unknown {name} {value}"
                )
                value = schema.ENUMERATED_OPTIONS[name][value]
            found[name] = value
        for name, slot in schema.NEWER_BYTE_OPTIONS.get(kind, {}).items():
            found[name] = Slots(table, self._source).numbers(slot, Uint8Flags).tobytes()
        return found

    def _signature(self, table: Any, subgraphs: Sequence[Subgraph]) -> Signature:
        subgraph = item(subgraphs, table.SubgraphIndex(), "subgraph")
        aliases = {
            self._source.text(entry.Name()): item(subgraph.tensors, entry.TensorIndex(), "tensor")
            for entry in (*self._source.tables(table, "Outputs"), *self._source.tables(table, "Inputs"))
        }
        return Signature(subgraph, aliases)
