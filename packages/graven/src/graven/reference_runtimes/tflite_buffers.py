"""The constants of a TFLite file, as LiteRT's own schema unpacks it, and the real numbers they stand for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from graven_graph import Array

TYPE_NAMES = {number: name.lower() for name, number in vars(schema.TensorType).items() if name.isupper()}
_PACKED_BITS = {"int4": 4, "uint4": 4, "int2": 2}


class Buffers:
    """Brings all data into the flatbuffer, so that the model can be written again and run from memory."""

    def __init__(self, model: Any, path: Path, content: bytes) -> None:
        self._buffers = model.buffers
        for buffer in self._buffers:
            if buffer.offset > 1:  # The data lies after the flatbuffer.
                buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0
        # An older LiteRT has no such fields.
        external = {each.id: each for each in getattr(model, "externalBuffers", None) or ()}
        for tensor in (tensor for graph in model.subgraphs for tensor in graph.tensors or ()):
            if span := external.get(getattr(tensor, "externalBuffer", 0)):
                file = path.parent / model.externalBufferGroups[span.group].name.decode()
                data = np.fromfile(file, np.uint8, span.length, offset=span.offset)
                tensor.buffer, tensor.externalBuffer = self.add(data), 0
        model.externalBuffers = model.externalBufferGroups = None

    def add(self, data: Array) -> int:
        self._buffers.append(schema.BufferT(data.reshape(-1).view(np.uint8)))
        return len(self._buffers) - 1

    def holds(self, tensor: Any) -> bool:
        data = self._buffers[tensor.buffer].data
        return data is not None and len(data) > 0

    def real_values(self, tensor: Any, tensors: Sequence[Any]) -> Array:
        """Of a quantised constant among these tensors."""
        stored, known = self.stored_values(tensor).astype(np.float64), tensor.quantization
        if not _is_blockwise(known):
            shape = [
                -1 if axis == known.quantizedDimension % stored.ndim else 1 for axis in range(stored.ndim)
            ]
            return np.asarray(
                (stored - np.reshape(zero_points(known), shape)) * np.reshape(known.scale, shape)
            )
        blocks = known.details
        sizes = integers(getattr(blocks, "blockShape", None)) or [*[1] * (stored.ndim - 1), blocks.blockSize]
        places = [np.arange(extent) // size for extent, size in zip(stored.shape, sizes, strict=True)]

        def of_each_element(index: int) -> Array:
            by_block = self.stored_values(tensors[index]).reshape([each[-1] + 1 for each in places])
            return np.asarray(by_block[np.ix_(*places)])

        offsets = 0 if blocks.zeroPoints < 0 else of_each_element(blocks.zeroPoints)
        return np.asarray((stored - offsets) * of_each_element(blocks.scales))

    def stored_values(self, tensor: Any) -> Array:
        data, shape = np.asarray(self._buffers[tensor.buffer].data, np.uint8), integers(tensor.shape)
        element = TYPE_NAMES[tensor.type]
        if bits := _PACKED_BITS.get(element):
            # A byte is filled from its low bits.
            fields = (data[:, np.newaxis] >> np.arange(0, 8, bits)).ravel() % 2**bits
            values = (
                fields
                if element.startswith("u")
                else np.where(fields < 2 ** (bits - 1), fields, fields - 2**bits)
            )
        else:
            values = data.view(element)
        return np.asarray(values[: math.prod(shape)].reshape(shape))


def integers(vector: Array | Sequence[int] | None) -> list[int]:
    return [] if vector is None else [int(each) for each in vector]


def builtin_code(model: Any, operator: Any) -> int:
    entry = model.operatorCodes[operator.opcodeIndex]
    return int(max(entry.builtinCode, entry.deprecatedBuiltinCode))


def is_quantized(tensor: Any) -> bool:
    known = tensor.quantization
    if known is None or "int" not in TYPE_NAMES[tensor.type]:
        return False
    return _is_blockwise(known) or (known.scale is not None and np.any(known.scale).item())


def zero_points(quantization: Any) -> list[int]:
    return integers(quantization.zeroPoint) or [0]


def _is_blockwise(quantization: Any) -> bool:
    return hasattr(quantization.details, "blockSize")
