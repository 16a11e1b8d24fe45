import numpy as np

from graven_graph import Sweep, ops
from graven_graph.passes import prune_dead_channels
from testkit.graphs.rewrites import assert_leaves_alone, assert_rewrites, constant

X = ops.placeholder("", (1, 5, 5, 3), "int8")
FIRST, BIAS, DEPTHWISE = (
    constant(8, 1, 1, 3, of="int8"),
    constant(8, of="int32"),
    constant(8, 2, 2, 1, of="int8"),
)
POINT, SQUARE = [Sweep()] * 2, [Sweep(2)] * 2


def network(last, channels=range(8)):
    """A convolution, a bias, a depthwise layer and a pool on these channels, and then `last` of them."""
    channels = np.array(channels)
    y = ops.cast(ops.conv(X, ops.take(FIRST, channels), POINT) + ops.take(BIAS, channels), "int8")
    y = ops.cast(ops.conv(y, ops.take(DEPTHWISE, channels), SQUARE, groups=len(channels)), "int8")
    return ops.conv(ops.window("max", y, SQUARE), ops.take(last, channels, 3), POINT)


def reading(*channels):
    return constant(2, 1, 1, 8, of="int8") * np.isin(range(8), channels)


def test_unread_channels_go_from_every_layer_before():
    last = reading(1, 2, 4, 7)
    assert_rewrites(prune_dead_channels, X, network(last), network(last, [1, 2, 4, 7]))


def test_channels_stay_in_fours():
    last = reading(5, 6)
    assert_rewrites(prune_dead_channels, X, network(last), network(last, [0, 1, 5, 6]))
    assert_leaves_alone(prune_dead_channels, X, network(reading(0, 1, 2, 3, 4)))


def test_channels_that_an_output_shows_stay():
    y = network(reading(1, 2, 4, 7))
    assert_leaves_alone(prune_dead_channels, X, (y, y.source))


def test_zero_weights_of_floats_are_not_trusted():
    hidden = ops.conv(ops.cast(X, "float32"), ops.cast(FIRST, "float32"), POINT)
    assert_leaves_alone(prune_dead_channels, X, ops.conv(hidden, ops.cast(reading(1), "float32"), POINT))


def test_weights_of_four_bits_are_pruned_and_stay_narrow():
    def narrow(numbers):
        return ops.cast(ops.constant(numbers, "int4"), "int8")

    def network(first, last):
        return ops.conv(ops.cast(ops.conv(X, narrow(first), [Sweep(5)] * 2), "int8"), narrow(last), POINT)

    random, used = np.random.default_rng(0), [1, 2, 4, 7]
    first = random.integers(-8, 8, (8, 5, 5, 3))
    last = random.integers(1, 8, (40, 1, 1, 8)) * np.isin(range(8), used)
    assert_rewrites(prune_dead_channels, X, network(first, last), network(first[used], last[..., used]))
