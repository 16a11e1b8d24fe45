import numpy as np

from graven_graph import Sweep, ops
from graven_graph.passes import fold_constant_channels
from testkit.graphs.rewrites import assert_leaves_alone, assert_rewrites

X = ops.placeholder("", (1, 4, 4, 1), "int8")
FIRST = ops.constant(np.reshape([2, 0], (2, 1, 1, 1)), "int8")
HIDDEN = ops.cast(ops.conv(X, FIRST, [Sweep()] * 2) + np.array([1, 5]), "int8")
"""Its second filter is zero, so that channel is always 5."""


def second_layer(weights, sweep):
    return ops.conv(HIDDEN, ops.constant(np.reshape(weights, (1, 1, 2, 2)), "int8"), [Sweep(), sweep])


def test_a_constant_channel_becomes_a_bias():
    before = second_layer([[1, 3], [2, 4]], Sweep(2))
    after = second_layer([[1, 0], [2, 0]], Sweep(2)) + 5 * (3 + 4)
    assert_rewrites(fold_constant_channels, X, before, after)


def test_it_stays_where_padding_makes_the_border_differ():
    assert_leaves_alone(fold_constant_channels, X, second_layer([[1, 3], [2, 4]], Sweep(2, before=1)))


def test_a_zero_filter_of_floats_is_not_trusted():
    x = ops.placeholder("", X.shape, "float32")
    hidden = ops.conv(x, ops.cast(FIRST, "float32"), [Sweep()] * 2) + 5
    ones = ops.constant(np.ones((1, 1, 1, 2), np.float32))
    assert_leaves_alone(fold_constant_channels, x, ops.conv(hidden, ones, [Sweep()] * 2))
