"""Sequences and optionals, which exist only while a model is imported: a list of values, or None."""

from typing import Any

from graven_graph import Value, ops, require
from graven_graph.frontend import require_supported
from graven_onnx.items import Item, Subgraph, known
from graven_onnx.limits import MAX_UNROLLED
from graven_onnx.operators.control import tensors
from graven_onnx.operators.indexing import gather
from graven_onnx.registry import operator
from graven_runtime import DataType


def _position(position: int, count: int, last: int) -> int:
    require(-count <= position <= last, f"a sequence of {count} tensors has no position {position}")
    return position + count if position < 0 else position


@operator("SequenceEmpty")
def sequence_empty(*, dtype: DataType | None = None) -> list[Value]:
    return []


@operator("SequenceConstruct")
def sequence_construct(*items: Value) -> list[Value]:
    return list(items)


@operator("SequenceLength")
def sequence_length(sequence: list[Value]) -> Value:
    return ops.constant(len(sequence), "int64")


@operator("SequenceAt")
def sequence_at(sequence: list[Value], position: Value) -> Value:
    if not position.is_constant and len({item.type for item in sequence}) == 1:
        return gather(ops.stack(sequence), ops.reshape(position, ()))
    return sequence[_position(known(position, "position").item(), len(sequence), len(sequence) - 1)]


@operator("SequenceInsert")
def sequence_insert(sequence: list[Value], item: Value, position: int | None = None) -> list[Value]:
    at = len(sequence) if position is None else _position(position, len(sequence), len(sequence))
    return [*sequence[:at], item, *sequence[at:]]


@operator("SequenceErase")
def sequence_erase(sequence: list[Value], position: int = -1) -> list[Value]:
    at = _position(position, len(sequence), len(sequence) - 1)
    return [*sequence[:at], *sequence[at + 1 :]]


@operator("SplitToSequence")
def split_to_sequence(
    x: Value, split: Value | None = None, *, axis: int = 0, keepdims: bool = True
) -> list[Value]:
    extent = x.shape[ops.axis_of(axis, x.rank)]
    sizes = 1 if split is None else known(split, "input 'split'").tolist()
    if isinstance(sizes, int):
        require(sizes > 0, "the size of a part must be positive")
        require_supported(extent // sizes <= MAX_UNROLLED, f"it makes more than {MAX_UNROLLED} tensors")
        sizes = [min(sizes, extent - start) for start in range(0, extent, sizes)]
    parts = ops.split(x, sizes, axis)
    return parts if keepdims or split is not None else [ops.squeeze(part, axis) for part in parts]


@operator("ConcatFromSequence")
def concat_from_sequence(sequence: list[Value], *, axis: int, new_axis: bool = False) -> Value:
    return ops.stack(sequence, axis) if new_axis else ops.concat(sequence, axis)


@operator("SequenceMap")
def sequence_map(
    sequence: list[Value], *others: Value | list[Value], body: Subgraph
) -> tuple[list[Value], ...]:
    columns = [each if isinstance(each, list) else [each] * len(sequence) for each in (sequence, *others)]
    require(len(set(map(len, columns))) == 1, "its sequences differ in length")
    rows = [tensors(body(*row)) for row in zip(*columns, strict=True)]
    return tuple(map(list, zip(*rows, strict=True)))


@operator("Optional")
def optional(item: Item = None, *, type: Any = None) -> tuple[Item]:
    return (item,)


@operator("OptionalHasElement")
def optional_has_element(item: Item = None) -> Value:
    return ops.constant(item is not None)


@operator("OptionalGetElement")
def optional_get_element(item: Value | list[Value]) -> Item:
    return item
