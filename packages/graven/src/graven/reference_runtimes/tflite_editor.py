"""Rewrites a TFLite file through LiteRT's own schema, so no mistake of Graven's importer carries over."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from graven.reference_runtimes.query import LONGEST_SUM
from graven.reference_runtimes.tflite_buffers import (
    TYPE_NAMES,
    Buffers,
    builtin_code,
    integers,
    is_quantized,
    zero_points,
)
from graven.reference_runtimes.tflite_conversions import HIDDEN_STATE, Conversions
from graven_graph import Array

_Code, _Type = schema.BuiltinOperator, schema.TensorType
_ABSENT = -1
_BIASED = {_Code.CONV_2D: (0, 1, 2), _Code.DEPTHWISE_CONV_2D: (0, 1, 2), _Code.FULLY_CONNECTED: (0, 1, 2)}
_BIASED |= {_Code.TRANSPOSE_CONV: (2, 1, 3)}
"""Where the inputs hold the data, the weights and the bias, whose scale is the product of the other two."""
_MAY_READ_VARIABLES = (_Code.READ_VARIABLE, _Code.WHILE, _Code.IF, _Code.STABLEHLO_COMPOSITE)


@dataclass(frozen=True)
class Scale:
    """Between the stored integers of a tensor and the real numbers that they stand for."""

    step: float
    zero_point: int
    element: str

    def real(self, stored: Array) -> Array:
        return np.asarray((stored.astype(np.float64) - self.zero_point) * self.step, np.float32)

    def steps(self, real: Array) -> Array:
        limits = np.iinfo(self.element)
        return np.asarray(
            np.clip(real.astype(np.float64) / self.step + self.zero_point, limits.min, limits.max)
        )


class Editor:
    """Edits one subgraph, which becomes the first. A tensor is its index."""

    def __init__(self, path: Path, subgraph: int) -> None:
        content = path.read_bytes()
        self._model = model = schema.ModelT.InitFromPackedBuf(content)
        self._buffers = Buffers(model, path, content)
        self._graph = model.subgraphs[0] = model.subgraphs[subgraph]
        # Signatures and an offline memory plan describe the file as it was.
        model.signatureDefs = None
        model.metadata = [each for each in model.metadata or () if each.name != b"OfflineMemoryAllocation"]
        for operator in self._graph.operators:
            operator.inputs, operator.outputs = integers(operator.inputs), integers(operator.outputs)

    def content(self) -> bytes:
        builder = flatbuffers.Builder()
        builder.Finish(self._model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def start_at(self, inputs: Sequence[int]) -> None:
        """Makes these tensors the only inputs. Their operators write to new ones, which nothing reads."""
        graph = self._graph
        unused = {index: self._add_tensor(copy(graph.tensors[index])) for index in inputs}
        for operator in graph.operators:
            operator.outputs = [unused.get(index, index) for index in operator.outputs]
        graph.inputs = list(inputs)

    def declare_shape(self, tensor: int, shape: Sequence[int]) -> None:
        self._graph.tensors[tensor].shape = list(shape)

    def pin(self, pinned: Mapping[int, Sequence[int]], wanted: Sequence[int]) -> list[int]:
        """Makes tensors inputs of these shapes, and gives the new outputs. Unneeded operators go."""
        graph = self._graph
        for index, shape in pinned.items():
            self.declare_shape(index, shape)
        computed = {index: self._add_tensor(copy(graph.tensors[index])) for index in pinned}
        for operator in graph.operators:
            operator.outputs = [computed.get(index, index) for index in operator.outputs]
        graph.inputs = [*integers(graph.inputs), *pinned]
        graph.outputs = [computed.get(index, index) for index in wanted]
        graph.operators = self._needed_operators(with_assignments=False)
        return list(graph.outputs)

    def convert_between_scales(self) -> None:
        Conversions(self._model, self._add_code(_Code.QUANTIZE)).insert()

    def dequantize_weights(self) -> None:
        """Of the layers that compute in floats, in every subgraph."""
        for graph in self._model.subgraphs:
            tensors = graph.tensors
            for operator in graph.operators or ():
                is_float = any(tensors[index].type == _Type.FLOAT32 for index in integers(operator.outputs))
                if not is_float or self._code(operator) in (_Code.DEQUANTIZE, _Code.CAST):
                    continue
                operator.inputs = integers(operator.inputs)
                for position, index in enumerate(operator.inputs):
                    if (
                        index != _ABSENT
                        and self._buffers.holds(tensors[index])
                        and is_quantized(tensors[index])
                    ):
                        operator.inputs[position] = len(tensors)
                        tensors.append(self._as_floats(tensors[index], tensors))

    def stage_long_sums(self) -> None:
        self._graph.operators = [part for each in self._graph.operators for part in self._in_stages(each)]

    def _in_stages(self, operator: Any) -> list[Any]:
        """A float SUM or MEAN as one for each axis. A long axis is first split in two, if it can be."""
        tensors = self._graph.tensors
        if self._code(operator) not in (_Code.SUM, _Code.MEAN):
            return [operator]
        (source, listed), (output,) = operator.inputs, operator.outputs
        if tensors[source].type != _Type.FLOAT32 or not self._buffers.holds(tensors[listed]):
            return [operator]
        shape = integers(tensors[source].shape)
        summed = {int(axis) % len(shape) for axis in self._buffers.stored_values(tensors[listed]).flat}
        split: list[int] = []
        stages: list[int] = []
        for axis, extent in enumerate(shape):
            factors = _two_factors(extent) if axis in summed and extent > LONGEST_SUM else [extent]
            if axis in summed:
                stages += range(len(split), len(split) + len(factors))
            split += factors

        def reshape(source: int, shape: Sequence[int], target: int) -> Any:
            return schema.OperatorT(self._add_code(_Code.RESHAPE), [source, self._add_list(shape)], [target])

        partial = self._add_tensor(schema.TensorT(list(split)))
        parts = [reshape(source, split, partial)]
        for axis in reversed(stages):
            split[axis], stage = 1, copy(operator)
            stage.builtinOptions = schema.ReducerOptionsT(keepDims=True)
            stage.builtinOptionsType = schema.BuiltinOptions.ReducerOptions
            stage.inputs = [partial, self._add_list([axis])]
            partial = self._add_tensor(schema.TensorT(list(split)))
            stage.outputs = [partial]
            parts.append(stage)
        return [*parts, reshape(partial, integers(tensors[output].shape), output)]

    def dequantize_everything(self) -> dict[int, Scale]:
        """Gives the scales that the inputs and outputs had."""
        graph, tensors = self._graph, self._graph.tensors
        scales = {
            index: Scale(float(known.scale[0]), int(zero_points(known)[0]), TYPE_NAMES[tensors[index].type])
            for index in (*graph.inputs, *graph.outputs)
            if is_quantized(tensors[index]) and (known := tensors[index].quantization)
        }
        for operator in graph.operators:
            self._make_float(operator)
        used = {
            *graph.inputs,
            *(index for each in graph.operators for index in (*each.inputs, *each.outputs)),
        }
        # LiteRT checks even unused tensors, and refuses the quantisation of some converters' biases.
        graph.tensors = [schema.TensorT([]) for _ in tensors]
        for index in used - {_ABSENT}:
            tensor = tensors[index]
            graph.tensors[index] = self._as_floats(tensor, tensors) if is_quantized(tensor) else tensor
        graph.operators = [part for each in graph.operators for part in self._with_real_state(each, tensors)]
        return scales

    def _make_float(self, operator: Any) -> None:
        code, tensors = self._code(operator), self._graph.tensors
        operator.intermediates = None
        if code in (_Code.QUANTIZE, _Code.DEQUANTIZE):
            operator.opcodeIndex = self._add_code(_Code.CAST)
            operator.builtinOptionsType, operator.builtinOptions = schema.BuiltinOptions.NONE, None
        elif code in _BIASED and is_quantized(tensors[operator.inputs[_BIASED[code][0]]]):
            x, weights, position = _BIASED[code]
            inputs = [*operator.inputs, _ABSENT][: position + 1]
            operands = [None if index == _ABSENT else tensors[index] for index in inputs]
            bias = self._scaled_bias(operands[x], operands[weights], operands[position], code)
            operator.inputs = [*inputs[:position], self._add_tensor(bias)]
        elif code == _Code.UNIDIRECTIONAL_SEQUENCE_LSTM:
            cell, options = tensors[operator.inputs[HIDDEN_STATE + 1]], operator.builtinOptions
            if is_quantized(cell):
                # An integer cell saturates, as a float one does at its clip.
                largest = float(cell.quantization.scale[0]) * np.iinfo(TYPE_NAMES[cell.type]).max
                options.cellClip = min(options.cellClip, largest) if options.cellClip > 0 else largest
        if hasattr(operator.builtinOptions, "quantizedBiasType"):
            operator.builtinOptions.quantizedBiasType = _Type.FLOAT32

    def _scaled_bias(self, x: Any, weights: Any, bias: Any, code: int) -> Any:
        """Runtimes ignore the scale that a bias declares. LiteRT's convolutions refuse to do without one."""
        if bias is None:
            zeros = np.zeros(weights.shape[-1 if code == _Code.DEPTHWISE_CONV_2D else 0], np.float32)
            return schema.TensorT([zeros.size], _Type.FLOAT32, self._buffers.add(zeros))
        scaled, scales = copy(bias), x.quantization.scale[0] * np.asarray(weights.quantization.scale, float)
        scaled.quantization = schema.QuantizationParametersT(scale=scales)
        return scaled

    def _with_real_state(self, operator: Any, declared: Sequence[Any]) -> list[Any]:
        """An SVDF's features are rounded and clipped as they enter its state, which a float SVDF does not do.

        So they are computed apart, and the SVDF takes them through an identity matrix.
        """
        if self._code(operator) != _Code.SVDF or not is_quantized(state := declared[operator.inputs[4]]):
            return [operator]
        x, weights, *others = operator.inputs
        batch, filters = int(declared[x].shape[0]), int(declared[weights].shape[0])
        features, rounded = (self._add_tensor(schema.TensorT([batch, filters])) for _ in range(2))
        stored = self._add_tensor(
            schema.TensorT([batch, filters], state.type, quantization=state.quantization)
        )
        identity = self._buffers.add(np.eye(filters, dtype=np.float32))
        operator.inputs = [rounded, self._add_tensor(schema.TensorT([filters] * 2, buffer=identity)), *others]
        return [
            schema.OperatorT(self._add_code(_Code.FULLY_CONNECTED), [x, weights, _ABSENT], [features]),
            schema.OperatorT(self._add_code(_Code.QUANTIZE), [features], [stored]),
            schema.OperatorT(self._add_code(_Code.DEQUANTIZE), [stored], [rounded]),
            operator,
        ]

    def _needed_operators(self, *, with_assignments: bool) -> list[Any]:
        needed, kept = set(self._graph.outputs), []
        for operator in reversed(self._graph.operators):
            if not needed.isdisjoint(operator.outputs) or (with_assignments and not operator.outputs):
                needed.update(operator.inputs)
                kept.append(operator)
        if not with_assignments and any(self._code(each) in _MAY_READ_VARIABLES for each in kept):
            return self._needed_operators(with_assignments=True)
        return kept[::-1]

    def _code(self, operator: Any) -> int:
        return builtin_code(self._model, operator)

    def _add_code(self, code: int) -> int:
        self._model.operatorCodes.append(schema.OperatorCodeT(code, None, 1, code))
        return len(self._model.operatorCodes) - 1

    def _add_tensor(self, tensor: Any) -> int:
        self._graph.tensors.append(tensor)
        return len(self._graph.tensors) - 1

    def _add_list(self, numbers: Sequence[int]) -> int:
        buffer = self._buffers.add(np.array(numbers, np.int32))
        return self._add_tensor(schema.TensorT([len(numbers)], _Type.INT32, buffer))

    def _as_floats(self, tensor: Any, tensors: Sequence[Any]) -> Any:
        floats = copy(tensor)
        floats.type, floats.quantization = _Type.FLOAT32, None
        if self._buffers.holds(tensor):
            floats.buffer = self._buffers.add(self._buffers.real_values(tensor, tensors).astype(np.float32))
        return floats


def _two_factors(number: int) -> list[int]:
    """As nearly equal as can be."""
    first = next(each for each in range(math.isqrt(number), 0, -1) if number % each == 0)
    return [first, number // first]
