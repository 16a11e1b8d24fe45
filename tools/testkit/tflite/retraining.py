"""Gives a TFLite file other numbers, as training and calibrating it again would."""

from collections import defaultdict
from enum import Enum

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from testkit.tflite.references import edited

_TYPES = schema.TensorType
_ACTIVATIONS = {_TYPES.INT8: 0, _TYPES.UINT8: 128, _TYPES.INT16: 0}
"""With the stored number in the middle of each."""
_WORDS = {_TYPES.INT8: "i1", _TYPES.UINT8: "u1", _TYPES.INT16: "i2", _TYPES.INT32: "i4", _TYPES.INT64: "i8"}
_WORDS |= {_TYPES.FLOAT32: "f4", _TYPES.FLOAT16: "f2"}
_OPERATORS = {number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()}
_FIXED_OUTPUTS = {"SOFTMAX", "LOG_SOFTMAX", "LOGISTIC", "TANH", "L2_NORMALIZATION"}
_FACTORS_AND_BIAS = dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"), (0, 1, 2))
_FACTORS_AND_BIAS |= {"SVDF": (4, 2, 3), "TRANSPOSE_CONV": (2, 1, 3)}
"""Their positions among the inputs."""
_RESCALING = {
    *(*_FIXED_OUTPUTS, *_FACTORS_AND_BIAS, "BATCH_MATMUL", "UNIDIRECTIONAL_SEQUENCE_LSTM"),
    *("ADD", "SUB", "MUL", "DIV", "SQUARED_DIFFERENCE", "MEAN", "SUM", "CUMSUM", "QUANTIZE"),
    *("RELU", "LEAKY_RELU", "PRELU", "ELU", "GELU", "HARD_SWISH", "EXP", "LOG", "RSQRT"),
}
"""A converter gives any other operator one scale for its inputs and outputs."""
_PASSING_ON = {"WHILE", "IF", "READ_VARIABLE", "ASSIGN_VARIABLE"}


class Numbers(Enum):
    ORDINARY = "scales within a factor of 2, and any zero points"
    DEGENERATE = "one scale, a power of two; zero points and biases of 0; weights of 0, or all alike"
    LOWEST = "the lowest zero points, and scales within a factor of 8"
    HIGHEST = "the highest zero points, and weights at the ends of their range"


def retrained(model: bytes, numbers: Numbers, seed: int = 0) -> bytes:
    """The same architecture, with other weights, scales, zero points and tensor names."""
    return edited(model, _Retraining(numbers, np.random.default_rng(seed)))


class _Retraining:
    def __init__(self, numbers, random):
        self._numbers, self._random = numbers, random

    def __call__(self, tables):
        self._buffers, self._codes = tables.buffers, tables.operatorCodes
        for group in self._groups(tables.subgraphs):
            self._recalibrate(group)
        for graph in tables.subgraphs:
            ports = {*graph.inputs, *graph.outputs}
            for index, tensor in enumerate(graph.tensors):
                if self._is_constant(tensor) and tensor.type in _WORDS and not tensor.sparsity:
                    self._retrain(tensor)
                if index not in ports:
                    tensor.name = f"again/{self._random.integers(1 << 30)}"
            for operator in graph.operators:
                self._rescale_bias(graph, operator)

    def _rescale_bias(self, graph, operator):
        """Runtimes check that its scale is the product of those of the two factors."""
        positions = _FACTORS_AND_BIAS.get(self._name(operator), ())
        indices = [operator.inputs[at] for at in positions if at < len(operator.inputs)]
        tensors = [graph.tensors[index] for index in indices if index >= 0]
        if len(tensors) == 3 and all(map(_is_quantized, tensors)):
            x, weights, bias = (each.quantization for each in tensors)
            bias.scale = x.scale * weights.scale

    def _name(self, operator):
        code = self._codes[operator.opcodeIndex]
        return _OPERATORS[max(code.builtinCode, code.deprecatedBuiltinCode)]

    def _is_constant(self, tensor):
        data = self._buffers[tensor.buffer].data
        return data is not None and len(data) > 0

    def _groups(self, graphs):
        """The tensors that calibration may change, in lists that must keep one scale."""
        groups = {each: [each] for graph in graphs for each in graph.tensors if _is_activation(each)}
        fixed, ties = set(), defaultdict(list)
        for graph in graphs:
            for operator in graph.operators:
                name, indices = self._name(operator), [*operator.inputs, *operator.outputs]
                tensors = [graph.tensors[index] for index in indices if index >= 0]
                if name in _FIXED_OUTPUTS:
                    fixed.add(tensors[-1])
                if name == "UNIDIRECTIONAL_SEQUENCE_LSTM" and _is_quantized(tensors[-1]):
                    hidden, cell = (graph.tensors[index] for index in operator.inputs[18:20])
                    ties[operator] = [hidden, tensors[-1], graph.tensors[operator.intermediates[-1]]]
                    cell.quantization.scale = np.float32([2.0 ** self._random.integers(-15, -9)])
                    fixed.add(cell)
                # Whatever passes through a subgraph or a variable is known by its numbers alone.
                passes_on = name in _PASSING_ON or graph is not graphs[0]
                for tensor in filter(_is_activation, tensors if passes_on or name not in _RESCALING else ()):
                    own = tensor.quantization
                    ties[passes_on or operator, own.scale[0], own.zeroPoint[0]].append(tensor)
        for tied in ties.values():
            joined = list(dict.fromkeys(member for tensor in tied for member in groups.get(tensor, ())))
            groups |= dict.fromkeys(joined, joined)
        distinct = {id(group): group for group in groups.values()}.values()
        return [each for each in distinct if fixed.isdisjoint(each) and not all(map(self._is_constant, each))]

    def _recalibrate(self, group):
        first, random = group[0], self._random
        scale, zero_point = first.quantization.scale, _ACTIVATIONS[first.type]
        if self._numbers is Numbers.DEGENERATE:
            scale = np.float32([2.0**-12 if first.type == _TYPES.INT16 else 2.0**-5])
        else:
            scale = scale * self._factors(1)
            offsets = {Numbers.LOWEST: -128, Numbers.HIGHEST: 127}
            if first.type != _TYPES.INT16:
                zero_point += offsets.get(self._numbers, random.integers(-128, 128))
        for tensor in group:
            tensor.quantization.scale, tensor.quantization.zeroPoint = scale, np.int64([zero_point])

    def _factors(self, count):
        most = 3 if self._numbers is Numbers.LOWEST else 1
        return np.float32(2 ** self._random.uniform(-most, most, count))

    def _retrain(self, tensor):
        buffer, random = self._buffers[tensor.buffer], self._random
        data = np.frombuffer(bytes(buffer.data), _WORDS[tensor.type])
        is_float = data.dtype.kind == "f"
        if data.size == 1 or data.size != np.prod(tensor.shape) or not (is_float or _is_quantized(tensor)):
            return
        if self._numbers is Numbers.DEGENERATE:
            data = np.full_like(data, len(tensor.shape) > 1 and random.integers(2))
        elif self._numbers is Numbers.HIGHEST and data.itemsize == 1:
            data = random.choice([data.min(), data.max()], data.size)
        else:
            data = random.permutation(data)
        buffer.data = data.view(np.uint8)
        if tensor.type == _TYPES.UINT8 and self._numbers is Numbers.DEGENERATE:
            tensor.quantization.zeroPoint = np.full_like(tensor.quantization.zeroPoint, 128)
        if not is_float and tensor.quantization.scale.size > 1:
            scales = tensor.quantization.scale
            is_flat = self._numbers is Numbers.DEGENERATE
            tensor.quantization.scale = (
                np.full_like(scales, 2.0**-7) if is_flat else scales * self._factors(scales.size)
            )


def _is_quantized(tensor):
    return tensor.quantization is not None and tensor.quantization.scale is not None


def _is_activation(tensor):
    return tensor.type in _ACTIVATIONS and _is_quantized(tensor) and len(tensor.quantization.scale) == 1
