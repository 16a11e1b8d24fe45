import numpy as np

from graven_graph import ops
from graven_graph.passes import tabulate_functions
from testkit.graphs.rewrites import assert_leaves_alone, assert_rewrites

X = ops.placeholder("", (40, 40), "int8")
EVERY = np.arange(-128, 128)


def table(entries):
    return ops.constant(entries, "int8", name="table")


def test_float_arithmetic_on_one_byte_becomes_a_table():
    real = ops.cast(X, "float32")
    before = ops.cast(real * real / 256, "int8")
    after = ops.lookup(table(EVERY**2 // 256), X)
    assert_rewrites(tabulate_functions, X, before, after)


def test_two_tables_become_one():
    before = ops.lookup(table(EVERY[::-1]), ops.lookup(table(EVERY // 2), X))
    after = ops.lookup(table(-1 - EVERY // 2), X)
    assert_rewrites(tabulate_functions, X, before, after)


def test_cheap_integer_arithmetic_stays():
    assert_leaves_alone(tabulate_functions, X, ops.clip(X + 1, 0, None))


def test_a_function_of_two_tensors_stays():
    real = ops.cast(X, "float32") * ops.cast(ops.transpose(X), "float32")
    assert_leaves_alone(tabulate_functions, X, ops.cast(real / 256, "int8"))


def test_a_constant_for_each_channel_stays():
    real = ops.cast(X, "float32") / np.arange(1, 41)
    assert_leaves_alone(tabulate_functions, X, ops.cast(real, "int8"))
