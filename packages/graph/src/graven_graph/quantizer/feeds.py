"""Lets a model take what its caller really has, such as a camera's bytes, by converting that in the graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

import graven_ir as ir
from graven_graph import ops, quantized
from graven_graph.errors import require
from graven_graph.frontend.model import Model, Port
from graven_graph.graph import Graph
from graven_graph.primitives import Input, Sliding, Transpose, with_extent
from graven_graph.quantization import Rounding, as_unsigned, signed_form
from graven_graph.quantizer.ends import with_inputs, with_integer_inputs
from graven_graph.value import Array, Value, named, topological_order
from graven_runtime import DataType, suggest

FED_TYPES = (ir.UINT8, ir.INT8, ir.UINT16, ir.INT16, ir.FLOAT32)
_MOST_COLOURS = 4


@dataclass(frozen=True, kw_only=True)
class Feed:
    """The model gets `(fed / divide - mean) / std`. Each has one number, or one for each of its channels."""

    dtype: DataType = ir.FLOAT32
    channels: Literal["first", "last"] | None = None
    """Where the caller has them: after the batch, or last. By default, where the model has."""
    divide: tuple[float, ...] = (1,)
    mean: tuple[float, ...] = (0,)
    std: tuple[float, ...] = (1,)

    @property
    def by_channel(self) -> int:
        """How many channels its numbers are for; 1 if they are the same for all."""
        return max(map(len, (self.divide, self.mean, self.std)))


def with_feeds(model: Model, feeds: Mapping[str, Feed]) -> Model:
    """`feeds` go by the names of inputs. A quantised input is converted without floats."""
    names = [port.name for port in model.outline.inputs]
    for name in feeds:
        require(name in names, f"--feed: the model has no input {name!r}{suggest(name, names)}")
    model = with_integer_inputs(model, feeds.keys())
    inputs, ports = list(model.graph.inputs), list(model.outline.inputs)
    replacements: dict[Value, Value] = {}
    for position, (old, port) in enumerate(zip(model.graph.inputs, model.outline.inputs, strict=True)):
        if feed := feeds.get(port.name):
            inputs[position], replacements[old] = feed_conversion(model.graph, old, port, feed)
            ports[position] = Port(port.name, inputs[position].shape, feed.dtype)
    outline = replace(model.outline, inputs=tuple(ports))
    return replace(model, graph=with_inputs(model.graph, inputs, replacements), outline=outline)


def feed_conversion(graph: Graph, taken: Input, port: Port, feed: Feed) -> tuple[Input, Value]:
    """What the caller gives for one of the graph's inputs, and that input as computed from it."""
    known = port.quantization
    require(
        taken.dtype == ir.FLOAT32
        or (known is not None and known.scales.size == 1 and taken.dtype.bits <= 16),
        f"--feed gives real numbers, and the input {port.name!r} is {taken.dtype} without one scale",
    )
    axis = _channel_axis(graph, taken, port.name) if feed.channels or feed.by_channel > 1 else None
    fed_axis = {"first": 1, "last": taken.rank - 1, None: axis}[feed.channels]
    shape, by_channel = taken.shape, (1,) * taken.rank
    if axis is not None and fed_axis is not None:
        shape, count = ops.move_axis(taken, axis, fed_axis).shape, taken.shape[axis]
        lengths = {len(each) for each in (feed.divide, feed.mean, feed.std)} - {1, count}
        require(
            not lengths, f"--feed has {max(lengths, default=0)} numbers for {count} channels of {port.name!r}"
        )
        by_channel = with_extent((1,) * taken.rank, fed_axis, -1)
    divide, mean, std = (np.reshape(each, by_channel) for each in (feed.divide, feed.mean, feed.std))
    fed = ops.placeholder(taken.name, shape, feed.dtype)
    with named(port.name):
        converted = _converted(fed, 1 / (divide * std), mean * divide, port)
    return fed, converted if axis is None or fed_axis is None else ops.move_axis(converted, fed_axis, axis)


def _converted(fed: Value, scale: Array, zero_point: Array, port: Port) -> Value:
    x = quantized.dequantize(fed, scale, zero_point) if fed.dtype.is_integer else None
    real = (fed - zero_point) * scale if x is None else x.real
    if port.quantization is None or port.dtype is None or port.dtype == ir.FLOAT32:
        return real
    signed, offset = signed_form(ops.constant(0, port.dtype), int(port.quantization.zero_points[0]))
    step = port.quantization.scales.reshape(())
    stored = x.requantized(step, np.asarray(offset), signed.dtype, Rounding.ONCE) if x else None
    if stored is None:
        stored = quantized.nearest_integers(real / step, ops.constant(offset, signed.dtype))
    return stored if signed.dtype == port.dtype else as_unsigned(stored)


def _channel_axis(graph: Graph, taken: Input, name: str) -> int:
    """The one after the batch, or the last. The first window that slides over the input has them last."""
    ends = sorted(axis for axis in {1, taken.rank - 1} if 0 < axis < taken.rank)
    first = next((each for each in graph.values() if isinstance(each, Sliding) and _reads(each, taken)), None)
    axes = [axis for axis in ends if first is not None and taken.shape[axis] == first.source.shape[3]]
    if first is not None and len(axes) > 1:
        path = topological_order([first.source])
        is_turned = any(isinstance(each, Transpose) and _reads(each, taken) for each in path)
        return ends[0] if is_turned else ends[-1]
    # A model may cut an image into patches first, or flatten it.
    axes = axes or [axis for axis in ends if len(ends) == 1 or taken.shape[axis] <= _MOST_COLOURS]
    require(
        len(axes) == 1,
        f"--feed cannot tell which axis of {name!r} holds the channels; "
        "leave out the layout, and give one number for all of them",
    )
    return axes[0]


def _reads(value: Value, taken: Input) -> bool:
    return taken in topological_order([value])
