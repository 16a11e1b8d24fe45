"""Operators that look categories up."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

import graven_ir as ir
from graven_graph import Array, GraphError, Value, ops, require
from graven_onnx.items import Floats, Ints, Labels, known
from graven_onnx.registry import ML, operator

Entries: TypeAlias = Array | Sequence[str]

_DENSE_SPAN = 4
"""Integer keys get a table with a place for every number in their range, if it is at most so much longer."""
_UNUSED = "_Unused"


def _looked_up(x: Value | Labels, keys: Entries, values: Array) -> Value:
    """The value of each element's key. `values` ends with one more, for what is no key. The last key wins."""
    require(len(values) == len(keys) + 1 > 1, f"it has {len(keys)} keys and {len(values) - 1} values")
    if isinstance(x, Labels) and not isinstance(keys, np.ndarray):
        positions = {key: at for at, key in enumerate(keys)}
        return _from_table(values[[positions.get(name, -1) for name in x.names]], x.indices)
    if (
        isinstance(x, Value)
        and isinstance(keys, np.ndarray)
        and x.dtype.is_integer == (keys.dtype.kind == "i")
    ):
        return _by_number(ops.cast(x, np.promote_types(x.dtype.numpy, keys.dtype)), keys, values)
    raise GraphError("its keys are not of its input's type")


def _by_number(x: Value, keys: Array, values: Array) -> Value:
    positions = {key: at for at, key in enumerate(keys.tolist()) if not math.isnan(key)}
    ascending = sorted(positions)
    if x.dtype.is_integer and (span := ascending[-1] - ascending[0] + 1) <= _DENSE_SPAN * len(ascending):
        least, greatest = ascending[0], ascending[-1]
        table = values[[*(positions.get(key, -1) for key in range(least, greatest + 1)), -1]]
        return _from_table(
            table, ops.where((x >= least) & (x <= greatest), ops.cast(x - least, ir.INT32), span)
        )
    entries, found = [*(positions[key] for key in ascending), -1], _position_among(x, ascending)
    if (nans := np.flatnonzero(np.isnan(keys))).size:
        found = ops.where(ops.apply("isnan", x), len(entries), found)
        entries.append(nans[-1])
    return _from_table(values[entries], found)


def _position_among(x: Value, ascending: Sequence[float]) -> Value:
    """By binary search. It is the number of keys for an element that is none of them."""
    position, count = ops.full(x.shape, 0, ir.INT32), len(ascending)
    if not count:
        return position
    keys, left = ops.table("keys", ascending, x.dtype), count
    while half := left // 2:
        position = ops.where(ops.take(keys, position + half, checked=False) <= x, position + half, position)
        left -= half
    return ops.where(ops.take(keys, position, checked=False).eq(x), position, count)


def _from_table(table: Array, positions: Value) -> Value:
    return ops.take(ops.table("table", table), positions, checked=False)


def _mapped(x: Value | Labels, keys: Entries, values: Entries, default: float | str) -> Value | Labels:
    if isinstance(values, np.ndarray):
        require(not isinstance(default, str), "its default is a string, and its values are not")
        return _looked_up(x, keys, np.append(values, np.array(default, values.dtype)))
    strings = Labels.of([*values, str(default)])
    return Labels(_looked_up(x, keys, ops.constant_value(strings.indices)), strings.names)


def _entries(
    tensor: Value | Labels | None, strings: Sequence[str], integers: Ints, floats: Floats = ()
) -> Entries:
    """Those of the one attribute that is given."""
    if isinstance(tensor, Labels):
        return [tensor.names[index] for index in ops.constant_value(tensor.indices).ravel()]
    if tensor is not None:
        return known(tensor, "table").ravel()
    return strings or (np.array(integers, np.int64) if integers else np.array(floats, np.float32))


@operator("LabelEncoder", domain=ML, since=2)
def label_encoder(
    x: Value | Labels,
    *,
    keys_tensor: Value | Labels | None = None,
    keys_strings: Sequence[str] = (),
    keys_int64s: Ints = (),
    keys_floats: Floats = (),
    values_tensor: Value | Labels | None = None,
    values_strings: Sequence[str] = (),
    values_int64s: Ints = (),
    values_floats: Floats = (),
    default_tensor: Value | Labels | None = None,
    default_string: str = _UNUSED,
    default_int64: int = -1,
    default_float: float = -0.0,
) -> Value | Labels:
    values = _entries(values_tensor, values_strings, values_int64s, values_floats)
    default: float | str = default_string
    if default_tensor is not None:
        (default,) = _entries(default_tensor, (), ())
    elif isinstance(values, np.ndarray):
        default = default_float if values.dtype.kind == "f" else default_int64
    return _mapped(x, _entries(keys_tensor, keys_strings, keys_int64s, keys_floats), values, default)


@operator("CategoryMapper", domain=ML)
def category_mapper(
    x: Value | Labels,
    *,
    cats_strings: Sequence[str],
    cats_int64s: Ints,
    default_string: str = _UNUSED,
    default_int64: int = -1,
) -> Value | Labels:
    numbers = np.array(cats_int64s, np.int64)
    if isinstance(x, Labels):
        return _mapped(x, cats_strings, numbers, default_int64)
    return _mapped(x, numbers, cats_strings, default_string)


@operator("LabelEncoder", domain=ML)
def class_encoder(
    x: Value | Labels,
    *,
    classes_strings: Sequence[str],
    default_string: str = _UNUSED,
    default_int64: int = -1,
) -> Value | Labels:
    return category_mapper(
        x,
        cats_strings=classes_strings,
        cats_int64s=range(len(classes_strings)),
        default_string=default_string,
        default_int64=default_int64,
    )


@operator("OneHotEncoder", domain=ML)
def one_hot_encoder(
    x: Value | Labels, *, cats_int64s: Ints = (), cats_strings: Sequence[str] = (), zeros: bool = True
) -> Value:
    """Without `zeros`, an unknown category ends the run as an index out of range."""
    categories = _entries(None, cats_strings, cats_int64s)
    count = len(categories)
    keys = x if isinstance(x, Labels) else ops.cast(x, ir.INT64)
    position = _looked_up(keys, categories, np.arange(count + 1, dtype=np.int32))
    if not zeros:
        position = ops.take(ops.arange(count), position)
    return ops.cast(position[..., None].eq(ops.arange(count)), ir.FLOAT32)
