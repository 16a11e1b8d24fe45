"""Puts a QUANTIZE where a TFLite runtime would hand stored numbers on to a tensor of another scale.

That is at the ends of a subgraph, at a variable, and between an LSTM's state and its output. Rounding and
saturation inside these feed back, so no run on real numbers can judge them. The runtime itself then can.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from graven.reference_runtimes.tflite_buffers import builtin_code, integers, is_quantized, zero_points

_Code = schema.BuiltinOperator
HIDDEN_STATE = 18
"""Its place among an LSTM's inputs. The cell state is next."""
_CALLEES = {
    _Code.IF: ("thenSubgraphIndex", "elseSubgraphIndex"),
    _Code.WHILE: ("condSubgraphIndex", "bodySubgraphIndex"),
    _Code.STABLEHLO_COMPOSITE: ("decompositionSubgraphIndex",),
}


class Conversions:
    """`model` is as LiteRT's schema unpacks it, and `quantize` is that operator's place among its codes."""

    def __init__(self, model: Any, quantize: int) -> None:
        self._model, self._quantize = model, quantize
        self._first_reads: dict[tuple[bytes, bytes], Any] = {}
        """A variable declares no scale, so it takes that of the first tensor that it is read into."""

    def insert(self) -> None:
        graphs = [each for each in dict.fromkeys(self._model.subgraphs) if each.operators]
        operators = [(graph, each) for graph in graphs for each in graph.operators]
        for graph, operator in operators:
            if builtin_code(self._model, operator) == _Code.READ_VARIABLE:
                self._first_reads.setdefault(_variable(graph, operator), graph.tensors[operator.outputs[0]])
        for graph in graphs:
            graph.operators = [part for each in graph.operators for part in self._surrounded(graph, each)]
        for graph, operator in operators:
            self._adapt_callees(graph, operator)

    def _surrounded(self, graph: Any, operator: Any) -> list[Any]:
        """The operator, with conversions around it. A loop's values stay on the scales of its inputs."""
        code, inputs = builtin_code(self._model, operator), _tensors(graph, operator.inputs)
        if code == _Code.ASSIGN_VARIABLE:
            held = self._first_reads.get(_variable(graph, operator), inputs[1])
            operator.inputs, before = self._after(graph, operator.inputs, [inputs[0], held])
            return [*before, operator]
        if code == _Code.READ_VARIABLE:
            inputs = [self._first_reads[_variable(graph, operator)]]
        elif code == _Code.UNIDIRECTIONAL_SEQUENCE_LSTM:
            inputs = [inputs[HIDDEN_STATE]]
        elif code != _Code.WHILE:
            return [operator]
        operator.outputs, after = self._before(graph, operator.outputs, inputs)
        return [operator, *after]

    def _adapt_callees(self, graph: Any, operator: Any) -> None:
        """Each call gets copies of its subgraphs that take and give the scales of its own tensors."""
        code, options = (
            builtin_code(self._model, operator),
            operator.builtinOptions2 or operator.builtinOptions,
        )
        for field in _CALLEES.get(code, ()):
            original = self._model.subgraphs[getattr(options, field)]
            callee = copy(original)
            callee.tensors, taken = list(original.tensors), integers(original.inputs)
            given = _tensors(graph, operator.inputs)[len(operator.inputs) - len(taken) :]
            callee.inputs, first = self._before(callee, taken, given)
            outputs, last = integers(original.outputs), list[Any]()
            if field == "bodySubgraphIndex":
                # What a loop only passes on is not converted there and back.
                ends = zip(taken, callee.inputs, outputs, strict=True)
                outputs = [new if old == output else output for old, new, output in ends]
            if field != "condSubgraphIndex":
                callee.outputs, last = self._after(callee, outputs, _tensors(graph, operator.outputs))
            callee.operators = [*first, *(original.operators or ()), *last]
            setattr(options, field, len(self._model.subgraphs))
            self._model.subgraphs.append(callee)

    def _before(self, graph: Any, indices: Sequence[int], like: Sequence[Any]) -> tuple[list[int], list[Any]]:
        """Tensors on the scales of `like`, and the operators that convert them into these."""
        twins = _twins(graph, indices, like)
        return twins, self._converting(twins, indices)

    def _after(self, graph: Any, indices: Sequence[int], like: Sequence[Any]) -> tuple[list[int], list[Any]]:
        """Tensors on the scales of `like`, and the operators that convert these into them."""
        twins = _twins(graph, indices, like)
        return twins, self._converting(indices, twins)

    def _converting(self, sources: Sequence[int], targets: Sequence[int]) -> list[Any]:
        pairs = zip(sources, targets, strict=True)
        return [schema.OperatorT(self._quantize, [old], [new]) for old, new in pairs if old != new]


def _twins(graph: Any, indices: Sequence[int], like: Sequence[Any]) -> list[int]:
    """For each tensor, a new one with the other's scale, or itself if it has that scale."""
    twins = integers(indices)
    for position, (own, other) in enumerate(zip(_tensors(graph, indices), like, strict=True)):
        if None not in (scales := (_scale(own), _scale(other))) and scales[0] != scales[1]:
            twins[position] = len(graph.tensors)
            twin = schema.TensorT(own.shape, own.type, quantization=other.quantization)
            twin.shapeSignature = own.shapeSignature
            graph.tensors.append(twin)
    return twins


def _scale(tensor: Any) -> tuple[float, int] | None:
    """With the zero point, if the tensor has one of each."""
    if not is_quantized(tensor) or tensor.quantization.scale is None or len(tensor.quantization.scale) != 1:
        return None
    return float(tensor.quantization.scale[0]), zero_points(tensor.quantization)[0]


def _tensors(graph: Any, indices: Sequence[int]) -> list[Any]:
    return [graph.tensors[index] for index in integers(indices)]


def _variable(graph: Any, operator: Any) -> tuple[bytes, bytes]:
    """The container and the name of the one that the operator reads or assigns."""
    writers = (each for each in graph.operators if operator.inputs[0] in integers(each.outputs))
    options = next((each.builtinOptions for each in writers), None)
    if not isinstance(options, schema.VarHandleOptionsT):
        raise ValueError("a variable's handle comes from another subgraph")
    return options.container or b"", options.sharedName or b""
