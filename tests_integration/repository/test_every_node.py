"""No field of any node class of any layer can be saved yet lost on load.

Samples come from the declared field types, so a new class is covered without a change here.
"""

import contextlib
import importlib
import pickle
import pkgutil
import struct
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytest

from graven_node import (
    Node,
    assert_structural_equal,
    fields,
    from_json,
    node_classes,
    structural_hash,
    to_json,
)
from graven_runtime import DataType, Map, Tensor, dtype

LEAVES = {
    type(None): [None],
    bool: [True, False],
    int: [3, -(2**70)],
    float: [0.1, -0.0, float("nan"), float("-inf")],
    str: ["name", "", "é\x01"],
    bytes: [b"\xff\0", b""],
    DataType: [dtype("int32"), dtype("float16x4")],
    np.ndarray: [np.array([[1.5, -0.0]], np.float32), np.array(True)],
    Tensor: [Tensor(np.array([0x3F80], np.uint16), "bfloat16")],
}


def classes_of_every_layer():
    for marker in sorted(Path(__file__).parents[2].glob("packages/*/src/*/py.typed")):
        package = importlib.import_module(marker.parent.name)
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.endswith("__main__"):
                importlib.import_module(module.name)
    return {key: cls for key, cls in node_classes().items() if cls.__module__.startswith("graven")}


CLASSES = classes_of_every_layer()


def samples(kind, instances, depth=2):
    """Values for every alternative of a field's type, using the nodes in `instances`."""
    found = [value for leaf in kind.leaves for value in LEAVES[leaf]]
    found += [*kind.literals, *(member for enum in kind.enums for member in enum)]
    for base in kind.nodes:
        found += [instance for instance in instances if isinstance(instance, base)][:1]
    if depth == 0:
        return found
    for length, item_kinds in kind.tuples.items():
        columns = [samples(item, instances, depth - 1) for item in item_kinds]
        found += [(), tuple(columns[0])] if length is None else rows(columns)
    if kind.mapping:
        pairs = rows([samples(part, instances, depth - 1) for part in kind.mapping])
        found += [Map(), *(Map([pair]) for pair in pairs)]
    return found


def rows(columns):
    """Enough rows for each value of each column to appear once; none if a column is empty."""
    count = max(map(len, columns), default=1) if all(columns) else 0
    return [tuple(column[row % len(column)] for column in columns) for row in range(count)]


def field_values(cls, instances):
    names = [field.name for field in fields(cls)]
    columns = [samples(field.kind, instances) for field in fields(cls)]
    return [dict(zip(names, row, strict=True)) for row in rows(columns)]


@pytest.fixture
def validation_off(monkeypatch):
    """Samples fit the types but rarely the meaning, so `__post_init__` is set aside. Gives the originals."""
    originals = {cls: cls.__post_init__ for cls in CLASSES.values() if hasattr(cls, "__post_init__")}
    for cls in originals:
        monkeypatch.setattr(cls, "__post_init__", lambda self: None)
    return originals


@pytest.fixture
def instances(validation_off):
    """One node of each class, the simplest first."""
    built = {}
    while ready := {
        cls: cls(**values[0])
        for cls in CLASSES.values()
        if cls not in built and (values := field_values(cls, built.values()))
    }:
        built |= ready
    return list(built.values())


def spelt_out(value):
    """Everything in a value, including the fields that structural equality ignores."""
    if isinstance(value, Node):
        return type(value), [spelt_out(getattr(value, field.name)) for field in fields(value)]
    if isinstance(value, Mapping):
        return Mapping, spelt_out(tuple(value.items()))
    if isinstance(value, tuple):
        return [spelt_out(item) for item in value]
    if isinstance(value, np.ndarray | Tensor):
        return type(value), str(value.dtype), value.shape, np.asarray(value).tobytes()
    return type(value), struct.pack("d", value) if isinstance(value, float) else value


@pytest.mark.parametrize("key", CLASSES)
def test_every_field_survives_saving(key, instances, validation_off):
    cls = CLASSES[key]
    cases = field_values(cls, instances)
    assert cases, f"no {key} can be built from its declared types"
    for values in cases:
        original = cls(**values)
        for loaded in (from_json(to_json(original)), pickle.loads(pickle.dumps(original))):
            assert spelt_out(loaded) == spelt_out(original)
            assert_structural_equal(loaded, original, map_free_vars=True)
            assert structural_hash(loaded) == structural_hash(original)
        if cls in validation_off:
            # Loading validates again, so a field that validation rewrites must then stay as it is.
            assert len({repr(state) for state in states_after(validation_off[cls], cls(**values))}) <= 1


def states_after(post_init, instance):
    """The node's contents after one run of `post_init` and after two; none if it refuses the node."""
    with contextlib.suppress(Exception):
        for _ in range(2):
            post_init(instance)
            yield spelt_out(instance)
