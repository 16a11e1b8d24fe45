"""Writes small TFLite files for tests and benchmarks.

    builder = Builder(seed=1)
    image = builder.input((1, 8, 8, 3), "int8")
    content = builder.finish(builder.dense(builder.conv(image, 16, 3, activation="RELU"), 10))

Whatever is left unsaid (weights, scales, zero points) is drawn from the seed, such that real values stay
near [-3, 3] from layer to layer.
"""

import math
import re
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

_OPTION_TABLES = {
    name.removesuffix("Options").lower(): name
    for name in (*vars(schema.BuiltinOptions), *vars(schema.BuiltinOptions2))
    if "Options" in name
} | {
    **dict.fromkeys(("averagepool2d", "maxpool2d", "l2pool2d"), "Pool2DOptions"),
    **dict.fromkeys(("mean", "sum", "reducemax", "reducemin", "reduceprod"), "ReducerOptions"),
    **dict.fromkeys(("reduceall", "reduceany"), "ReducerOptions"),
    "l2normalization": "L2NormOptions",
    "randomuniform": "RandomOptions",
    "unidirectionalsequencernn": "SequenceRNNOptions",
}
_ENUMERATIONS = {
    "padding": schema.Padding,
    "fused_activation_function": schema.ActivationFunctionType,
    "mode": schema.MirrorPadMode,
}
_NARROW = {"int2": 2, "int4": 4, "uint4": 4}
_LEVELS = {"int8": 2**8, "uint8": 2**8, "int16": 2**16}


@dataclass(frozen=True)
class Tensor:
    index: int
    name: str
    shape: tuple[int, ...]
    dtype: str
    scale: Any
    zero_point: Any


def serialize(model: schema.ModelT) -> bytes:
    writer = flatbuffers.Builder()
    writer.Finish(model.Pack(writer), b"TFL3")
    return bytes(writer.Output())


def options_table_of(operator: str) -> str | None:
    return _OPTION_TABLES.get(operator.replace("_", "").lower())


def _compression_metadata(tensor: int, value_buffer: int, index_bits: int) -> bytes:
    """`Metadata { subgraphs: [{ lut_tensors: [{ tensor, value_buffer, index_bitwidth }] }] }`."""
    writer = flatbuffers.Builder()
    writer.StartObject(3)
    writer.PrependInt32Slot(0, tensor, 0)
    writer.PrependUint32Slot(1, value_buffer, 0)
    writer.PrependUint8Slot(2, index_bits, 0)
    inner = writer.EndObject()
    for slot in (0, 1):
        writer.StartVector(4, 1, 4)
        writer.PrependUOffsetTRelative(inner)
        vector = writer.EndVector()
        writer.StartObject(slot + 1)
        writer.PrependUOffsetTRelativeSlot(slot, vector, 0)
        inner = writer.EndObject()
    writer.Finish(inner)
    return bytes(writer.Output())


def _pair(size):
    return (size, size) if np.isscalar(size) else tuple(size)


def _swept(shape, kernel, stride, padding, dilation=1):
    axes = zip(shape[1:3], _pair(kernel), _pair(stride), _pair(dilation), strict=True)
    return [-(-(n - (padding == "VALID") * (k - 1) * d) // s) for n, k, s, d in axes]


def _window_options(stride, padding, activation):
    stride_h, stride_w = _pair(stride)
    return {
        "stride_h": stride_h,
        "stride_w": stride_w,
        "padding": padding,
        "fused_activation_function": activation,
    }


class Builder:
    """One subgraph. `model` and `graph` are the schema's own objects, for edits that no method makes."""

    def __init__(self, seed=0, model=None):
        self.random = np.random.default_rng(seed)
        self.model = model or schema.ModelT(
            version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()], signatureDefs=[]
        )
        self.index = len(self.model.subgraphs)
        self.graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        self.model.subgraphs.append(self.graph)

    def subgraph(self) -> "Builder":
        return Builder(self.random, self.model)

    def finish(self, *outputs: Tensor) -> bytes:
        """Sets this subgraph's outputs, and gives the whole file as it now is."""
        self.graph.outputs = [output.index for output in outputs]
        return serialize(self.model)

    def tensor(self, shape, dtype, scale=None, zero_point=None, *, axis=0, name=None, variable=False):
        """Declares a tensor. An 8-bit or 16-bit one is quantised at random unless `scale` says (0: not)."""
        if scale is None and dtype in _LEVELS:
            scale = self.random.uniform(5, 8) / _LEVELS[dtype]
            if zero_point is None and dtype != "int16":
                zero_point = int(self.random.integers(-30, 30)) + 128 * (dtype == "uint8")
        index, shape = len(self.graph.tensors), tuple(map(int, shape))
        name = f"t{self.index}_{index}" if name is None else name
        table = schema.TensorT(list(shape), getattr(schema.TensorType, dtype.upper()), 0, name)
        table.isVariable = variable
        if np.any(scale):
            scales = np.atleast_1d(scale).astype(np.float32)
            zero_points = np.resize(0 if zero_point is None else zero_point, scales.size).astype(np.int64)
            table.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=zero_points, quantizedDimension=axis
            )
        self.graph.tensors.append(table)
        return Tensor(index, name, shape, dtype, scale, zero_point or 0)

    def like(self, other: Tensor, shape=None, **details) -> Tensor:
        """A tensor with the type and quantisation of another."""
        shape = other.shape if shape is None else shape
        return self.tensor(shape, other.dtype, other.scale, other.zero_point, **details)

    def as_input(self, tensor: Tensor) -> Tensor:
        self.graph.inputs.append(tensor.index)
        return tensor

    def input(self, shape, dtype="int8", *quantization, within=None, **details) -> Tensor:
        """`within` is the least and the greatest real value, for `varied_steps` to keep to."""
        tensor = self.as_input(self.tensor(shape, dtype, *quantization, **details))
        if within:
            table = self.graph.tensors[tensor.index]
            table.quantization = table.quantization or schema.QuantizationParametersT()
            table.quantization.min, table.quantization.max = [within[0]], [within[1]]
        return tensor

    def constant(self, data, dtype="int32", *quantization, **details) -> Tensor:
        bits = _NARROW.get(dtype)
        array = np.asarray(data, "int8" if bits else dtype)
        tensor = self.tensor(array.shape, dtype, *quantization, **details)
        if bits:
            fields = np.unpackbits(array.view(np.uint8).reshape(-1, 1), 1, bits, "little")
            array = np.packbits(fields, bitorder="little")
        self.graph.tensors[tensor.index].buffer = self._buffer(array.tobytes())
        return tensor

    def _buffer(self, content: bytes) -> int:
        self.model.buffers.append(schema.BufferT(np.frombuffer(content, np.uint8)))
        return len(self.model.buffers) - 1

    def blockwise(self, weights, scales, zero_points=None, block_size=0, block_shape=None):
        """Gives a constant a scale for each block."""
        table = self.graph.tensors[weights.index]
        table.quantization = table.quantization or schema.QuantizationParametersT()
        table.quantization.detailsType = schema.QuantizationDetails.BlockwiseQuantization
        offsets = zero_points.index if zero_points else -1
        table.quantization.details = schema.BlockwiseQuantizationT(
            scales.index, offsets, block_size, block_shape
        )

    def external(self, constant, path, packing=None):
        """Moves the model's one external buffer into a file, behind three other bytes."""
        table = self.graph.tensors[constant.index]
        content = self.model.buffers[table.buffer].data.tobytes()
        path.write_bytes(b"..." + content)
        table.buffer, table.externalBuffer = 0, 2**31 + 1
        self.model.externalBufferGroups = [schema.ExternalBufferGroupT(path.name)]
        self.model.externalBuffers = [
            schema.ExternalBufferT(table.externalBuffer, 0, 3, len(content), packing)
        ]

    def compress(self, constant, index_bits):
        """Makes a constant the model's one tensor with TFLM's lookup tables, which it has for each scale."""
        table = self.graph.tensors[constant.index]
        stored = self.model.buffers[table.buffer]
        axis, count = (
            table.quantization.quantizedDimension if table.quantization else 0,
            np.size(constant.scale),
        )
        moved = np.moveaxis(stored.data.view(constant.dtype).reshape(constant.shape), axis, 0)
        values, indices = zip(
            *(np.unique(row, return_inverse=True) for row in moved.reshape(count, -1)), strict=True
        )
        indices = np.moveaxis(np.uint8(indices).reshape(moved.shape), 0, axis)
        stored.data = np.packbits(np.unpackbits(indices.reshape(-1, 1), 1)[:, -index_bits:])
        tables = np.stack([np.pad(each, (0, 2**index_bits - each.size)) for each in values])
        content = _compression_metadata(constant.index, self._buffer(tables.tobytes()), index_bits)
        self.model.metadata = [schema.MetadataT("COMPRESSION_METADATA", self._buffer(content))]

    def op(self, name, /, *inputs, out=None, intermediates=(), **options):
        """Adds an operator, and gives `out`: a tensor, a list of them, or a shape for one like input 0.

        Plain numbers and lists among the inputs become int32 constants. Options go by the schema's names.
        A name that is not a builtin's is a custom operator's, whose one option is `custom_options`.
        """
        inputs = [
            each if each is None or isinstance(each, Tensor) else self.constant(each) for each in inputs
        ]
        out = out if isinstance(out, Tensor | list) else self.like(inputs[0], out)
        number = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        custom = name if number == schema.BuiltinOperator.CUSTOM else None
        version = 2 if name == "BROADCAST_TO" else 1  # LiteRT has withdrawn its first.
        self.model.operatorCodes.append(schema.OperatorCodeT(min(number, 127), custom, version, number))
        operator = schema.OperatorT(
            len(self.model.operatorCodes) - 1,
            [-1 if each is None else each.index for each in inputs],
            [each.index for each in (out if isinstance(out, list) else [out])],
            intermediates=[each.index for each in intermediates],
        )
        if custom:
            operator.customOptions = list(options.get("custom_options", b""))
        elif table := options_table_of(name):
            fields = {
                re.sub("_(.)", lambda match: match[1].upper(), key): (
                    getattr(_ENUMERATIONS[key], value) if key in _ENUMERATIONS else value
                )
                for key, value in options.items()
            }
            union = "BuiltinOptions" if hasattr(schema.BuiltinOptions, table) else "BuiltinOptions2"
            field = union.replace("B", "b")
            setattr(operator, f"{field}Type", getattr(getattr(schema, union), table))
            setattr(operator, field, getattr(schema, table + "T")(**fields))
        self.graph.operators.append(operator)
        return out

    def weights(self, shape, dtype, fan_in, *, axis=None) -> Tensor:
        """Random weights that keep the variance, with a scale for each index of `axis` if one is given."""
        bound = math.sqrt(3 / fan_in)
        if dtype.startswith("float"):
            return self.constant(self.random.uniform(-bound, bound, shape), dtype)
        most = {"int2": 1, "int4": 7, "int16": 32767}.get(dtype, 127)
        scale = bound / most * self.random.uniform(0.7, 1.3, () if axis is None else shape[axis])
        data = self.random.integers(-most, most + 1, shape)
        if dtype == "uint8":
            return self.constant(data + 128, dtype, scale, int(self.random.integers(110, 146)))
        return self.constant(data, dtype, scale, axis=axis or 0)

    def bias(self, x: Tensor, weights: Tensor, channels: int, dtype=True) -> Tensor:
        """`dtype` may be True for the usual type."""
        real = self.random.uniform(-0.5, 0.5, channels)
        if x.dtype == "float32":
            return self.constant(real, "float32")
        scale = np.float32(x.scale) * np.float32(weights.scale)
        usual = "int64" if x.dtype == "int16" else "int32"
        return self.constant(np.round(real / scale), usual if dtype is True else dtype, scale)

    def parameters(self, x, shape, axis=0, *, weights=None, per_channel=True, bias=True):
        """The weights, of the type `weights` or the usual one, and the bias of a layer on `x`."""
        dtype = weights or ("int8" if x.dtype == "int16" else x.dtype)
        per_axis = axis if per_channel and dtype != "uint8" else None
        made = self.weights(shape, dtype, math.prod(shape) / shape[axis], axis=per_axis)
        return [made, self.bias(x, made, shape[axis], bias)] if bias else [made]

    def conv(
        self,
        x,
        channels,
        kernel=1,
        stride=1,
        padding="SAME",
        dilation=1,
        activation="NONE",
        *,
        groups=1,
        **parameters,
    ):
        shape = (channels, *_pair(kernel), x.shape[3] // groups)
        return self._convolution("CONV_2D", x, shape, 0, stride, padding, dilation, activation, parameters)

    def depthwise(
        self,
        x,
        kernel=3,
        stride=1,
        padding="SAME",
        dilation=1,
        activation="NONE",
        *,
        multiplier=1,
        **parameters,
    ):
        shape = (1, *_pair(kernel), x.shape[3] * multiplier)
        return self._convolution(
            "DEPTHWISE_CONV_2D", x, shape, 3, stride, padding, dilation, activation, parameters
        )

    def _convolution(self, name, x, shape, axis, stride, padding, dilation, activation, parameters):
        options = _window_options(stride, padding, activation)
        options["dilation_h_factor"], options["dilation_w_factor"] = _pair(dilation)
        if axis:
            options["depth_multiplier"] = shape[3] // x.shape[3]
        space = _swept(x.shape, shape[1:3], stride, padding, dilation)
        out = self.tensor((x.shape[0], *space, shape[axis]), x.dtype)
        return self.op(name, x, *self.parameters(x, shape, axis, **parameters), out=out, **options)

    def dense(self, x, units, activation="NONE", *, per_channel=False, **parameters):
        """A fully connected layer on the last axis."""
        made = [*self.parameters(x, (units, x.shape[-1]), per_channel=per_channel, **parameters), None][:2]
        out = self.tensor((*x.shape[:-1], units), x.dtype)
        return self.op(
            "FULLY_CONNECTED", x, *made, out=out, fused_activation_function=activation, keep_num_dims=True
        )

    def pool(self, name, x, kernel=2, stride=2, padding="VALID", activation="NONE"):
        options = _window_options(stride, padding, activation)
        options["filter_height"], options["filter_width"] = _pair(kernel)
        return self.op(
            name, x, out=(x.shape[0], *_swept(x.shape, kernel, stride, padding), x.shape[3]), **options
        )

    def binary(self, name, a, b, activation=None, **options):
        """ADD, MUL or another operator whose output has a scale of its own."""
        if activation:
            options["fused_activation_function"] = activation
        return self.op(name, a, b, out=self.tensor(np.broadcast_shapes(a.shape, b.shape), a.dtype), **options)

    def reshape(self, x, shape):
        return self.op("RESHAPE", x, list(shape), out=tuple(shape))

    def softmax(self, x, beta=1.0):
        fixed = {"int8": (2**-8, -128), "uint8": (2**-8, 0), "int16": (2**-15, 0)}.get(x.dtype, ())
        return self.op("SOFTMAX", x, out=self.tensor(x.shape, x.dtype, *fixed), beta=beta)
