"""Cuts a float graph into steps, each of which has one form in integers."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np

import graven_ir as ir
from graven_graph import ops
from graven_graph.canonical import present_number_of
from graven_graph.compounds import Loop, Result
from graven_graph.fusion import storage_of
from graven_graph.graph import Graph, count_uses
from graven_graph.primitives import (
    ArgReduce,
    Concat,
    Conv,
    Gather,
    Input,
    Map,
    MatMul,
    Pad,
    Reduce,
    Scatter,
    Sort,
    View,
    Window,
)
from graven_graph.updatability import is_updatable
from graven_graph.value import Array, Value
from graven_node import post_order

_LONGEST_FUNCTION = 64
_WIDEST_GAINS = 2**8
"""The ratio between the factors of a tensor's channels, up to which they can join its scale.

In updatable code they always do, since training may spread them as far as it likes.
"""
_WIDEST_OFFSETS = 2**24


class Kind(Enum):
    WEIGHTED = auto()
    """A convolution or a dense layer, with its bias."""
    EMBEDDING = auto()
    MATMUL = auto()
    AFFINE = auto()
    """A constant factor, offset or bound, which only changes what the integers stand for."""
    FUNCTION = auto()
    """Any other arithmetic on the elements of one tensor. It becomes a table."""
    ADD = auto()
    MULTIPLY = auto()
    SUM = auto()
    BELOW_LARGEST = auto()
    """`x - max(x)`, with which a softmax begins."""
    PICK = auto()
    """Each element is one of its operand's, as in a view or a max pool."""
    JOIN = auto()
    """Each element is one of several operands', which must so be on one grid."""
    LINK = auto()
    """An input, a state, or a tensor that passes into or out of a loop."""
    RANK = auto()
    """Positions that follow from the order of the elements."""
    COMPARE = auto()
    WIDEN = auto()
    """Integers that are cast to floats."""
    LOOP = auto()
    OTHER = auto()
    """It stays as it is."""


PRODUCTS = (Kind.WEIGHTED, Kind.EMBEDDING, Kind.MATMUL)
MOVES = (Kind.PICK, Kind.JOIN, Kind.LINK)
"""They only move integers, so their results can share the grid of their operands."""


@dataclass(frozen=True, eq=False)
class Step:
    kind: Kind
    parts: tuple[Value, ...]
    """The values that it computes, in order."""
    operands: tuple[Value, ...]
    """The float32 values that it reads, constants too, but for weights and the constants of a function."""

    @property
    def root(self) -> Value:
        return self.parts[-1]

    @property
    def name(self) -> str:
        return self.parts[0].name

    @cached_property
    def tensors(self) -> list[Value]:
        return [operand for operand in dict.fromkeys(self.operands) if not operand.is_constant]

    @cached_property
    def reads(self) -> list[Value]:
        """The computed values, of any type, that its parts read from the rest of their graph."""
        operands = dict.fromkeys(operand for part in self.parts for operand in part.operands)
        return [operand for operand in operands if operand not in self.parts and not operand.is_constant]

    @property
    def weights(self) -> Value:
        return self.parts[0].operands[1 if self.kind is Kind.WEIGHTED else 0]

    @property
    def bias(self) -> Array:
        """Of a weighted step, for each channel."""
        amounts = [each for each in self.root.operands if each.is_constant] if self.parts[1:] else []
        return np.broadcast_to(ops.constant_value(amounts[0]).ravel() if amounts else 0, self.root.shape[-1:])


def steps_of(graph: Graph) -> list[Step]:
    """In order. The steps of a loop's body are not among them."""
    values = graph.values()
    uses, order = count_uses(values, graph.results), {value: index for index, value in enumerate(values)}
    following: dict[Value, Value] = {state.current: state.next for state in graph.states}
    wanted, steps = set(graph.results), []
    for value in reversed(values):
        if value in wanted and not value.is_constant and not isinstance(value, Input):
            steps.append(_step(value, uses, order))
            wanted.update(steps[-1].reads)
    leaves = [_link(leaf, *([following[leaf]] if leaf in following else [])) for leaf in graph.leaves]
    return [*leaves, *reversed(steps)]


def all_steps(graph: Graph) -> Iterator[tuple[Step, bool]]:
    """Those of nested loops too, linked to what they read. With each, whether it is inside a loop."""
    for step in steps_of(graph):
        if isinstance(loop := step.root, Loop):
            inputs, outputs = loop.body.inputs[1:], loop.body.outputs[1:]
            for position, (inner, outer) in enumerate(zip(inputs, loop.operands[1:], strict=True)):
                yield (
                    _link(inner, outer, *([outputs[position]] if position < len(loop.carried) else [])),
                    True,
                )
            yield from ((inner, True) for inner, _ in all_steps(loop.body) if inner.root not in inputs)
        yield step, False


def _link(value: Value, *sources: Value) -> Step:
    return Step(Kind.LINK, (value,), sources) if value.dtype == ir.FLOAT32 else Step(Kind.OTHER, (value,), ())


def _step(value: Value, uses: Mapping[Value, int], order: Mapping[Value, int]) -> Step:
    floats = tuple(operand for operand in value.operands if operand.dtype == ir.FLOAT32)
    if isinstance(value, Loop):
        return Step(Kind.LOOP, (value,), ())
    if isinstance(value, Result) and isinstance(loop := value.source, Loop):
        is_carried = value.position < len(loop.carried)
        return _link(value, (loop.body.inputs if is_carried else loop.body.outputs)[1 + value.position])
    if value.dtype == ir.FLOAT32 and value.size:
        found = _weighted(value, uses) or _below_largest(value) or _function(value, uses, order)
        if found:
            return found
    kind = _kind(value, floats) if value.size else Kind.OTHER
    return Step(kind, (value,), () if kind is Kind.EMBEDDING else floats)


def _weighted(value: Value, uses: Mapping[Value, int]) -> Step | None:
    conv = value
    if isinstance(value, Map) and value.op == "add":
        conv, bias = sorted(value.args, key=lambda arg: arg.is_constant)
        if not (_is_finite_constant(bias) and bias.size in bias.shape[-1:] and uses[conv] == 1):
            return None
        if _is_mask(bias):
            return None
    if not (isinstance(conv, Conv) and conv.shape == value.shape and conv.source.dtype == ir.FLOAT32):
        return None
    if conv.source.is_constant or not _is_finite_constant(conv.weights):
        return None
    return Step(Kind.WEIGHTED, tuple(dict.fromkeys([conv, value])), (conv.source,))


def _is_finite_constant(value: Value) -> bool:
    return value.is_constant and bool(np.isfinite(ops.constant_value(value)).all())


def _below_largest(value: Value) -> Step | None:
    if not (isinstance(value, Map) and value.op == "sub"):
        return None
    source, largest = map(storage_of, value.args)
    if not (isinstance(largest, Reduce) and largest.op == "max" and storage_of(largest.source) is source):
        return None
    if value.args[0].shape != value.shape or not _is_aligned(value.args[1], largest, value):
        return None
    parts: list[Value] = post_order(
        [value], lambda part: [each for each in part.operands if each is not source]
    )
    return Step(Kind.BELOW_LARGEST, tuple(parts), (source,))


def _is_aligned(repeated: Value, largest: Reduce, whole: Value) -> bool:
    """Whether each element of `whole` meets the maximum that it took part in."""
    numbers = np.arange(largest.size)
    taken = np.broadcast_to(numbers.reshape(largest.shape), largest.source.shape)
    return np.array_equal(
        taken.ravel(), np.broadcast_to(numbers.reshape(repeated.shape), whole.shape).ravel()
    )


def _function(result: Value, uses: Mapping[Value, int], order: Mapping[Value, int]) -> Step | None:
    """The maps from the earliest tensor that alone decides the result, if they need a table."""
    found = None
    parts: list[Value] = []
    reads: Counter[Value] = Counter()
    pending = [(-order[result], result)]
    while pending and len(parts) < _LONGEST_FUNCTION:
        _, value = heapq.heappop(pending)
        if parts and not pending and value.dtype == ir.FLOAT32:
            found = Step(Kind.FUNCTION, tuple(reversed(parts)), (value,))
        if not isinstance(value, Map) or (parts and reads[value] < uses[value]):
            break
        if any(arg.size > 1 if arg.is_constant else arg.shape != result.shape for arg in value.args):
            break
        parts.append(value)
        for arg in value.args:
            reads[arg] += 1
            if reads[arg] == 1 and not arg.is_constant:
                heapq.heappush(pending, (-order[arg], arg))
    if found is None or all(_is_affine(part) for part in found.parts):
        return None
    is_square = len(found.parts) == 1 and isinstance(result, Map) and result.op == "mul"
    return None if is_square else found


def _is_affine(value: Value) -> bool:
    if not (isinstance(value, Map) and value.dtype == ir.FLOAT32):
        return False
    if value.op == "neg":
        return True
    if value.op not in ("add", "sub", "mul", "div", "min", "max"):
        return False
    tensor, constant = sorted(value.args, key=lambda arg: arg.is_constant)
    if not _is_finite_constant(constant) or tensor.shape != value.shape:
        return False
    if value.op in ("min", "max"):
        return present_number_of(constant) is not None
    if constant.size > max(value.shape, default=1) or (value.op == "div" and constant is value.args[0]):
        return False
    if value.op in ("add", "sub"):
        return not _is_mask(constant)
    sizes = np.abs(ops.constant_value(constant))
    return bool(sizes.max() > 0 and (is_updatable() or sizes.max() / _WIDEST_GAINS <= sizes.min()))


def _is_mask(offsets: Value) -> bool:
    """Whether some are so large, as -1e9 is, that they cannot share a zero point with the others."""
    sizes = np.abs(ops.constant_value(offsets))
    return bool(sizes.max() / _WIDEST_OFFSETS > max(sizes.min(), 1))


def _kind(value: Value, floats: Sequence[Value]) -> Kind:
    if isinstance(value, Map):
        return _kind_of_map(value, floats)
    if isinstance(value, ArgReduce | Sort) and floats:
        return Kind.RANK
    if value.dtype != ir.FLOAT32 or not floats:
        return Kind.OTHER
    match value:
        case Gather(axis=0) if value.source.rank == 2 and _is_finite_constant(value.source):
            return Kind.EMBEDDING
        case MatMul() if len(floats) == 2:
            return Kind.MATMUL
        case Reduce(op="add") | Window(op="add"):
            return Kind.SUM
        case View() | Gather() | Reduce(op="min" | "max") | Window(op="min" | "max"):
            return Kind.OTHER if floats[0].is_constant else Kind.PICK
        case Concat() | Pad() | Scatter(op=None):
            return Kind.JOIN
    return Kind.OTHER


def _kind_of_map(value: Map, floats: Sequence[Value]) -> Kind:
    first = value.args[0]
    if value.dtype == ir.BOOL and floats:
        number = present_number_of(value.args[-1])
        has_threshold = value.op in ("lt", "le", "gt", "ge") and number is not None and not np.isnan(number)
        # Zero is the one number that every grid holds.
        is_exact = value.op == "isnan" or (value.op in ("eq", "ne") and number == 0)
        return Kind.COMPARE if (has_threshold or is_exact) and first.shape == value.shape else Kind.OTHER
    if value.dtype != ir.FLOAT32:
        return Kind.OTHER
    if _is_affine(value):
        return Kind.AFFINE
    if value.op == "cast" and _stands_for_reals(first):
        return Kind.WIDEN
    if value.op in ("add", "sub"):
        return Kind.ADD
    if value.op == "mul":
        return Kind.MULTIPLY
    return Kind.JOIN if value.op in ("min", "max", "select") else Kind.OTHER


def _stands_for_reals(source: Value) -> bool:
    """Wide integers do if they are given, as a mask is. Computed ones are labels, which must stay exact."""
    if source.dtype in (ir.BOOL, ir.INT8, ir.UINT8, ir.INT16, ir.UINT16):
        return True
    return source.dtype.is_integer and source.dtype.bits >= 32 and isinstance(behind_views(source), Input)


def behind_views(value: Value) -> Value:
    while isinstance(value, View):
        value = value.source
    return value
