"""Decodes constants: packed integers, palettes, sparse data, and scales by block."""

from __future__ import annotations

import math

import numpy as np

import graven_ir as ir
from graven_graph import Array, GraphError, Value, ops, require
from graven_graph.folding import counted
from graven_graph.frontend import long_axes
from graven_runtime import DataType
from graven_tflite.sparse_data import densified
from graven_tflite.structure import BlockScales, Declaration, Palette


def stored_constant(tensor: Declaration) -> Value:
    """A constant that shares the file's memory, wherever NumPy has its type."""
    element, count = tensor.element_type(), math.prod(tensor.shape)
    if tensor.why_unreadable:
        raise GraphError(f"tensor {tensor.name!r} is {tensor.why_unreadable}")
    require(
        tensor.data is not None or tensor.sparsity or not count, f"tensor {tensor.name!r} must be a constant"
    )
    data = np.zeros(0, np.uint8) if tensor.data is None else tensor.data
    if tensor.sparsity:
        # A few bytes can stand for a large tensor, so it counts against the limit of computed constants.
        of = counted(ops.placeholder(tensor.name, tensor.shape, element)).type
        values = _elements(data[: data.size - data.size % element.bytes], element)
        elements = densified(values, tensor.sparsity, of, tensor.name)
    elif tensor.palette:
        elements = _looked_up(tensor, data, tensor.palette)
    else:
        elements = _elements(data, element)[:count]
    # Wide integers without a scale are shapes, axes and indices.
    is_structure = element.is_bool or (element.is_integer and element.bits > 16 and not tensor.quantization)
    make = ops.constant if is_structure else ops.learned
    return make(elements.reshape(tensor.shape), element, name=tensor.name_in_file)


def _elements(data: Array, element: DataType) -> Array:
    """Types narrower than a byte fill each byte from its low bits."""
    if element.is_bool:
        return np.asarray(data != 0)
    if element.bits >= 8:
        return data.view(element.numpy.newbyteorder("<"))
    # Each field goes to the top of its byte and back down, which extends a sign.
    words, spare = data.view(np.int8 if element.is_int else np.uint8), 8 - element.bits
    return np.stack([words << shift for shift in range(spare, -1, -element.bits)], -1).ravel() >> spare


def _looked_up(tensor: Declaration, data: Array, palette: Palette) -> Array:
    """The indices are packed with the most significant bit first."""
    count, element, width = math.prod(tensor.shape), tensor.element_type(), palette.index_bits
    bits = np.unpackbits(data, count=count * width).reshape(count, width)
    indices = (np.packbits(bits, axis=1) >> (8 - width)).reshape(tensor.shape)
    channels = tensor.quantization.scales.size if tensor.quantization else 1
    is_whole = channels and element.bits >= 8 and not palette.values.size % (channels * element.bits // 8)
    require(is_whole, f"the compressed tensor {tensor.name!r} has no whole table for each channel")
    tables = _elements(palette.values, element).reshape(channels, -1)
    is_inside = not count or indices.max() < tables.shape[1]
    require(is_inside, f"the compressed tensor {tensor.name!r} has an index past the end of its table")
    if not tensor.quantization or channels == 1:
        return np.asarray(tables[0][indices])
    trailing = len(tensor.shape) - 1 - tensor.quantization.axis
    return np.asarray(tables[np.arange(channels).reshape(-1, *[1] * trailing), indices])


def dequantized_by_block(stored: Value, blocks: BlockScales) -> Value:
    """`(stored - zero_point) * scale` as float32."""
    sizes = [max(min(size, extent), 1) for size, extent in zip(blocks.block_shape, stored.shape, strict=True)]
    counts = [math.ceil(extent / size) for extent, size in zip(stored.shape, sizes, strict=True)]

    def per_block(tensor: Declaration) -> Value:
        fits = long_axes(tensor.shape) in (long_axes(counts), [math.prod(counts)])
        require(fits, f"tensor {tensor.name!r}, {list(tensor.shape)}, does not fit {counts} blocks")
        spread = ops.cast(ops.reshape(stored_constant(tensor), counts), ir.FLOAT32)
        for axis, (size, extent) in enumerate(zip(sizes, stored.shape, strict=True)):
            spread = ops.repeat(spread, axis, size, extent)
        return spread

    steps = ops.cast(stored, ir.FLOAT32)
    if blocks.zero_points:
        steps -= per_block(blocks.zero_points)
    return steps * per_block(blocks.scales)
