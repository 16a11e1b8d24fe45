"""The tensors that a file holds: initializers and attributes, dense or sparse, inline or external."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx
from onnx import SparseTensorProto, TensorProto

from graven_graph import Array, Constant, ModelError, TensorType, array_type, as_learned, ops, require
from graven_onnx.element_types import element_type
from graven_onnx.external_data import ExternalData
from graven_onnx.items import Labels
from graven_onnx.limits import require_small
from graven_runtime import GravenError


@dataclass(eq=False)
class StoredTensor:
    """Decoded on first use, so that what no output needs can neither cost memory nor block the model."""

    name: str
    proto: TensorProto | SparseTensorProto
    external: ExternalData

    @cached_property
    def value(self) -> Constant | Labels:
        try:
            if isinstance(self.proto, TensorProto) and self.proto.data_type == TensorProto.STRING:
                strings = Labels.of([each.decode(errors="replace") for each in self.proto.string_data])
                return Labels(ops.reshape(strings.indices, self.proto.dims), strings.names)
            if isinstance(self.proto, SparseTensorProto):
                data, code = self._scattered(self.proto), self.proto.values.data_type
            else:
                data, code = self._dense(self.proto), self.proto.data_type
        except ValueError as error:
            raise ModelError(f"the tensor {self.name!r} is damaged: {error}") from None
        stored = Constant(data, element_type(code), name=self.name)
        # Wide integers are shapes and indices. A bias among them only ever joins something learned.
        is_structure = stored.dtype.is_bool or (stored.dtype.is_integer and stored.dtype.bits > 16)
        return stored if is_structure else as_learned(stored)

    @property
    def declared_bytes(self) -> int:
        """Without decoding it. Whatever is no well-formed tensor of numbers counts as nothing."""
        proto = self.proto.values if isinstance(self.proto, SparseTensorProto) else self.proto
        try:
            return TensorType(tuple(proto.dims), element_type(proto.data_type)).bytes
        except GravenError:
            return 0

    def _dense(self, proto: TensorProto) -> Array:
        declared = TensorType(tuple(proto.dims), element_type(proto.data_type))
        raw: Array | bytes | None = proto.raw_data if proto.HasField("raw_data") else None
        if proto.data_location == TensorProto.EXTERNAL:
            entries = {str(entry.key): str(entry.value) for entry in proto.external_data}
            raw = self.external.read(entries, declared.bytes)
        if raw is not None:
            require(len(raw) == declared.bytes, f"{declared} takes {declared.bytes} bytes, not {len(raw)}")
        words = array_type(declared.dtype)
        if raw is not None and declared.dtype.bits >= 8:
            data = np.frombuffer(raw, words.newbyteorder("<")).astype(words, copy=False)
        else:
            if raw is not None:
                proto = TensorProto(dims=proto.dims, data_type=proto.data_type, raw_data=bytes(raw))
            decoded = onnx.numpy_helper.to_array(proto)
            data = decoded.astype(words) if declared.dtype.is_integer else decoded.view(words)
        # Any byte but zero means true, whereas C's `bool` must hold 0 or 1.
        return (data.view(np.uint8) != 0 if declared.dtype.is_bool else data).reshape(declared.shape)

    def _scattered(self, proto: SparseTensorProto) -> Array:
        values, indices, shape = self._dense(proto.values), self._dense(proto.indices), tuple(proto.dims)
        require_small(math.prod(shape), f"the sparse tensor {self.name!r}")
        require(indices.dtype == np.int64, "its indices are not int64")
        data = np.zeros(shape, values.dtype)
        flat = np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices
        require(flat.shape == values.shape and np.all((flat >= 0) & (flat < data.size)), "an index is wrong")
        data.flat[flat] = values
        return data
