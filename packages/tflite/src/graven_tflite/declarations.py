"""Reads a file's tensors: their types, their quantisation, and where and how their data is stored."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from flatbuffers.number_types import Uint8Flags, Uint32Flags, Uint64Flags

from graven_graph import MAX_RANK, Array, ModelError, Quantization
from graven_graph.frontend import DataFiles
from graven_tflite import schema
from graven_tflite.flatbuffer import Slots, Source, item, require_sound
from graven_tflite.sparse_data import read_sparsity
from graven_tflite.structure import BlockScales, Declaration, Palette

_COMPRESSION = "COMPRESSION_METADATA"
"""The one entry of metadata that changes what a model means. It is TFLM's, with a schema of its own."""


def _distinct(names: Sequence[str]) -> list[str]:
    """A tensor whose name is empty, or shared with another, gets its index appended."""
    uses, result = Counter(names), []
    for index, name in enumerate(names):
        if not name or uses[name] > 1:
            name = f"{name or 'tensor'}_{index}"
            while name in uses:
                name += "_"
        result.append(name)
    return result


class TensorReader:
    def __init__(self, root: Any, source: Source, files: DataFiles) -> None:
        self._source, self._files = source, files
        self._buffers = [self._buffer(buffer) for buffer in source.tables(root, "Buffers")]
        model = Slots(root, source)
        self._groups = [group.text(schema.GROUP_NAME) for group in model.tables(schema.MODEL_GROUPS)]
        self._external = {
            table.number(schema.ExternalBuffer.ID, Uint32Flags): table
            for table in model.tables(schema.MODEL_EXTERNAL_BUFFERS)
        }
        self._palettes: dict[tuple[int, int], Palette] = {}
        """By the indices of the subgraph and the tensor."""
        for entry in source.tables(root, "Metadata"):
            if source.text(entry.Name()) == _COMPRESSION:
                self._read_palettes(self._content(entry.Buffer()))

    def tensors(self, subgraph: Any, subgraph_index: int) -> tuple[Declaration, ...]:
        tables = self._source.tables(subgraph, "Tensors")
        names = [self._source.text(each.Name()) for each in tables]
        plain = [
            self._tensor(table, name, names[index], self._palettes.get((subgraph_index, index)))
            for index, (table, name) in enumerate(zip(tables, _distinct(names), strict=True))
        ]
        # Details refer to other tensors, so they are read last.
        return tuple(
            self._with_details(tensor, table.Quantization(), plain)
            for tensor, table in zip(plain, tables, strict=True)
        )

    def _buffer(self, buffer: Any) -> Array | None:
        offset, size = buffer.Offset(), buffer.Size()
        if offset > 1:
            return self._source.span(offset, size)
        return buffer.DataAsNumpy() if buffer.DataLength() else None

    def _content(self, index: int) -> Array:
        data = item(self._buffers, index, "buffer")
        if data is None:
            raise ModelError(f"buffer {index}, which its {_COMPRESSION} needs, is empty")
        return data

    def _read_palettes(self, content: Array) -> None:
        self._source.spend(content.size)
        root = Slots.of_root(content, self._source)
        version = root.number(schema.COMPRESSION_VERSION, Uint32Flags, default=1)
        require_sound(version <= 1, f"its {_COMPRESSION} has version {version}; only 1 is supported")
        for index, subgraph in enumerate(root.tables(schema.COMPRESSION_SUBGRAPHS)):
            for table in subgraph.tables(schema.COMPRESSION_TENSORS):
                bits = table.number(schema.LutTensor.INDEX_BITWIDTH, Uint8Flags)
                require_sound(1 <= bits <= 8, f"its {_COMPRESSION} has indices of {bits} bits")
                values = self._content(table.number(schema.LutTensor.VALUE_BUFFER, Uint32Flags))
                self._palettes[index, table.number(schema.LutTensor.TENSOR)] = Palette(values, bits)

    def _tensor(self, table: Any, name: str, name_in_file: str, palette: Palette | None) -> Declaration:
        shape = tuple(self._source.numbers(table.ShapeAsNumpy()).tolist())
        require_sound(
            len(shape) <= MAX_RANK, f"tensor {name!r} has {len(shape)} axes; the limit is {MAX_RANK}"
        )
        require_sound(min(shape, default=0) >= 0, f"tensor {name!r} has the negative shape {list(shape)}")
        type_name = schema.TYPE_NAMES.get(table.Type(), f"type {table.Type()}")
        element = schema.DTYPES.get(type_name)
        data, why_unreadable = self._data(table, name)
        sparsity = table.Sparsity() and read_sparsity(table.Sparsity(), self._source)
        if data is not None and element is not None and not why_unreadable and not sparsity:
            size = (math.prod(shape) * (palette.index_bits if palette else element.bits) + 7) // 8
            require_sound(
                data.size >= size, f"tensor {name!r}, {element}{list(shape)}, has only {data.size} bytes"
            )
            data = data[:size]
        is_quantized = element is not None and element.is_integer
        signature = self._source.numbers(table.ShapeSignatureAsNumpy())
        return Declaration(
            name,
            name_in_file,
            shape,
            element,
            type_name,
            self._quantization(table.Quantization(), name, shape) if is_quantized else None,
            data,
            is_variable=table.IsVariable(),
            open_axes=tuple(np.flatnonzero(signature < 0).tolist()),
            palette=palette,
            sparsity=sparsity,
            why_unreadable=why_unreadable,
        )

    def _data(self, table: Any, name: str) -> tuple[Array | None, str | None]:
        """A tensor's bytes, if it has any, and the reason if they cannot be understood."""
        key = Slots(table, self._source).number(schema.TENSOR_EXTERNAL_BUFFER, Uint32Flags)
        if not key:
            # Buffer 0 stands for no data.
            return item(self._buffers, table.Buffer(), "buffer") if table.Buffer() else None, None
        require_sound(
            key in self._external, f"tensor {name!r} is in external buffer {key}, which is not listed"
        )
        buffer, fields = self._external[key], schema.ExternalBuffer
        location = item(self._groups, buffer.number(fields.GROUP, Uint32Flags), "external buffer group")
        offset, length = (buffer.number(field, Uint64Flags) for field in (fields.OFFSET, fields.LENGTH))
        why_unreadable = None
        if (packing := buffer.text(fields.PACKING)) not in ("", "unpacked"):
            why_unreadable = f"an external buffer with the packing {packing!r}, which is not supported"
        try:
            return self._files.span(location, offset, length), why_unreadable
        except ModelError as error:
            raise ModelError(f"tensor {name!r} is in an external buffer, but {error}") from None

    def _quantization(self, table: Any, name: str, shape: tuple[int, ...]) -> Quantization | None:
        if table is None or not table.ScaleLength():
            return None
        scales = self._source.numbers(table.ScaleAsNumpy()).astype(np.float32)
        zero_points = self._source.numbers(table.ZeroPointAsNumpy()).astype(np.int64)
        # Converters have given a bias the axis of its weights.
        axis = table.QuantizedDimension() if scales.size > 1 and len(shape) > 1 else 0
        require_sound(
            scales.size == 1 or (0 <= axis < len(shape) and shape[axis] == scales.size),
            f"tensor {name!r} has {scales.size} scales for axis {axis} of the shape {list(shape)}",
        )
        require_sound(
            zero_points.size in (0, 1, scales.size),
            f"tensor {name!r} has {scales.size} scales but {zero_points.size} zero points",
        )
        return Quantization(scales, np.resize(zero_points, scales.size), axis)

    def _with_details(self, tensor: Declaration, table: Any, tensors: Sequence[Declaration]) -> Declaration:
        """Where a quantisation has details, the format says to ignore its plain scales."""
        if table is None or not table.DetailsType():
            return tensor
        kind = schema.QUANTIZATION_DETAILS.get(table.DetailsType(), f"kind {table.DetailsType()}")
        details = table.Details()
        if kind != "BlockwiseQuantization" or details is None or not tensor.shape:
            reason = f"a tensor with the quantisation details {kind}, which are not supported"
            return replace(tensor, quantization=None, why_unreadable=reason)
        slots, fields, rank = Slots(details, self._source), schema.Blockwise, len(tensor.shape)
        along_last_axis = [*[1] * (rank - 1), slots.number(fields.BLOCK_SIZE)]
        block = slots.numbers(fields.BLOCK_SHAPE).tolist() or along_last_axis
        require_sound(len(block) == rank and min(block) > 0, f"tensor {tensor.name!r} has blocks of {block}")
        scales, zero_points = (
            item(tensors, slots.number(fields.SCALES), "tensor"),
            slots.number(fields.ZERO_POINTS),
        )
        offsets = None if zero_points == schema.ABSENT else item(tensors, zero_points, "tensor")
        return replace(tensor, quantization=None, blocks=BlockScales(tuple(block), scales, offsets))
