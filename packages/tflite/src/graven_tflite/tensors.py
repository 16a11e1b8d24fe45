"""Tensors as operators see them: a type and a quantisation, and for an input also its value."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

import graven_ir as ir
from graven_graph import (
    Array,
    GraphError,
    Quantization,
    Shape,
    TensorType,
    Value,
    centered,
    is_updatable,
    ops,
    require,
)
from graven_graph.bounded import Bounded, Extent
from graven_graph.frontend import NotKnownError, require_supported
from graven_runtime import DataType
from graven_tflite.stored_data import dequantized_by_block
from graven_tflite.structure import Declaration


@dataclass(frozen=True)
class Declared:
    """What the file says of a tensor. A property refuses the model if the file does not give it."""

    declaration: Declaration

    @property
    def name(self) -> str:
        return self.declaration.name

    @property
    def shape(self) -> Shape:
        return self.declaration.shape

    @property
    def dtype(self) -> DataType:
        return self.declaration.element_type()

    @property
    def type(self) -> TensorType:
        return TensorType(self.shape, self.dtype)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.is_float

    @property
    def is_quantized(self) -> bool:
        """Whether narrow integers stand for real numbers here."""
        has_scales = self.declaration.quantization is not None or self.declaration.blocks is not None
        return has_scales and self.dtype.bits <= 16

    @property
    def quantization(self) -> Quantization:
        require_supported(not self.declaration.blocks, "only the weights of float layers can be blockwise")
        found = self.declaration.quantization
        if found is None:
            raise GraphError(
                f"tensor {self.name!r} is {self.dtype}, but has no scale for itself or its channels"
            )
        require(
            np.all(np.isfinite(found.scales) & (found.scales >= 0)),
            f"a scale of tensor {self.name!r} is negative or not finite",
        )
        low, high = ir.type_limits(self.dtype)
        require(
            low <= int(found.zero_points.min()) and int(found.zero_points.max()) <= high,
            f"a zero point of tensor {self.name!r} does not fit {self.dtype}",
        )
        return found

    @property
    def scale(self) -> float:
        """The one scale of the whole tensor."""
        scales = self.quantization.scales
        require(scales.size == 1, f"tensor {self.name!r} has a scale per channel, where one is needed")
        require(scales[0] > 0, f"the scale of tensor {self.name!r} is zero")
        return float(scales[0])

    @property
    def zero_point(self) -> int:
        """The stored number that means zero."""
        return int(self.quantization.zero_points[0]) if self.declaration.quantization else 0

    @property
    def zero(self) -> Value:
        """The same as a constant of the tensor's type."""
        return (ops.learned if self.is_quantized else ops.constant)(self.zero_point, self.dtype)

    @property
    def reach(self) -> int:
        """The largest distance of a stored number from its zero point."""
        zero_points = self.quantization.zero_points if self.declaration.quantization else np.zeros(1, int)
        least, most = ir.type_limits(self.dtype)
        return max(most - int(zero_points.min()), int(zero_points.max()) - least)

    def has_quantization(self, scale: float, zero_point: int) -> bool:
        """For kernels that take their output's quantisation for granted. Converters round the scale."""
        tolerance = 1e-3 if self.dtype.bits == 8 else 1e-4
        return self.zero_point == zero_point and math.isclose(self.scale, scale, rel_tol=tolerance)

    def needs_rescaling_for(self, output: Declared) -> bool:
        """Whether the same stored numbers would mean other real ones in `output`.

        Scales for each channel of an output are taken to have moved with their channels.
        """
        if not (self.is_quantized and output.is_quantized) or output.quantization.scales.size > 1:
            return False
        own, other = self.quantization, output.quantization
        return bool((own.scales != other.scales).any() or (own.zero_points != other.zero_points).any())

    def along_axis(self, numbers: Array) -> Array:
        """Scales or zero points, shaped to broadcast against the tensor."""
        trailing = self.rank - 1 - self.quantization.axis
        return numbers.reshape(-1, *[1] * trailing) if numbers.size > 1 else numbers.reshape(())


@dataclass(frozen=True)
class Tensor(Declared):
    """An input of an operator."""

    value: Value
    extents: tuple[Extent, ...] | None = None
    """Set if a length depends on the data, so that `value` is padded. Only bounded rules are given such."""

    @property
    def whole(self) -> Value | Bounded:
        return Bounded(self.value, self.extents) if self.extents else self.value

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def dtype(self) -> DataType:
        return self.value.dtype

    @property
    def centered(self) -> Value:
        """The stored integers as int32, minus the zero point."""
        return centered(self.value, self.zero_point)

    @property
    def real(self) -> Value:
        """The numbers that the tensor stands for, as float32. Constants stay narrow in flash."""
        if self.is_float:
            return ops.cast(self.value, ir.FLOAT32)
        if self.declaration.blocks:
            return dequantized_by_block(self.value, self.declaration.blocks)
        stored, zero_points = self.value, self.quantization.zero_points
        if zero_points.any() or (is_updatable() and not stored.is_constant):
            stored = centered(stored, self.along_axis(zero_points))
        scales = ops.constant(self.along_axis(self.quantization.scales), name=f"{self.name}_scale")
        return ops.cast(stored, ir.FLOAT32) * scales

    @property
    def real_weights(self) -> Value:
        """`real`, for the weights of a float layer. Old converters marked its signed weights as uint8."""
        if self.dtype == ir.UINT8 and not self.declaration.blocks and not self.quantization.zero_points.any():
            return replace(self, value=ops.bitcast(self.value, ir.INT8)).real
        return self.real

    @property
    def array(self) -> Array:
        """The elements, which must be known at compile time."""
        if self.extents or not self.value.is_constant:
            raise NotKnownError(f"tensor {self.name!r}", self.value)
        return ops.constant_value(self.value)

    @property
    def integers(self) -> list[int]:
        require(self.dtype.is_integer, f"tensor {self.name!r} must hold integers, not {self.dtype}")
        require(self.value.size <= 1 << 16, f"tensor {self.name!r} is too long for a list of axes or sizes")
        return list(self.array.ravel().tolist())

    @property
    def integer(self) -> int:
        require(self.value.size == 1, f"tensor {self.name!r} must hold one number")
        return self.integers[0]


def require_symmetric(*factors: Tensor) -> None:
    """Products of 16-bit numbers fit int32 only without a zero point, which the format rules out."""
    for x in factors:
        is_symmetric = x.dtype != ir.INT16 or not x.zero_point
        require(is_symmetric, f"tensor {x.name!r} is int16, so its zero point must be 0")
