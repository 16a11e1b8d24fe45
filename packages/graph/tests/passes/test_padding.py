import numpy as np
import pytest

from graven_graph import Sweep, ops
from graven_graph.passes import absorb_padding
from testkit.graphs.rewrites import assert_leaves_alone, assert_rewrites, constant

X = ops.placeholder("", (1, 5, 5, 2), "float32")
BARE = [Sweep(3), Sweep(3)]
PADDED = [Sweep(3, before=1, after=2), Sweep(3, after=1)]


def padded(x, fill):
    return ops.pad(x, [0, 1, 0, 0], [0, 2, 1, 0], fill)


def test_a_convolution_takes_zero_padding():
    before = ops.conv(padded(X, 0), constant(4, 3, 3, 2), BARE)
    after = ops.conv(X, constant(4, 3, 3, 2), PADDED)
    assert_rewrites(absorb_padding, X, before, after)


def test_an_integer_convolution_takes_the_zero_point_too():
    x, weights = ops.placeholder("", X.shape, "int8"), constant(4, 3, 3, 2, of="int8")
    before = ops.conv(padded(x, -7), weights, BARE)
    after = ops.conv(x, weights, PADDED, fill=-7)
    assert_rewrites(absorb_padding, x, before, after)


@pytest.mark.parametrize(("op", "fill"), [("add", 0), ("max", -np.inf), ("min", np.inf)])
def test_a_window_takes_padding_that_changes_nothing(op, fill):
    assert_rewrites(absorb_padding, X, ops.window(op, padded(X, fill), BARE), ops.window(op, X, PADDED))


def test_zeros_around_a_maximum_stay():
    assert_leaves_alone(absorb_padding, X, ops.window("max", padded(X, 0), BARE))


def test_two_different_fills_stay():
    x, weights = ops.placeholder("", X.shape, "int8"), constant(4, 3, 3, 2, of="int8")
    assert_leaves_alone(absorb_padding, x, ops.conv(padded(x, -7), weights, PADDED, fill=3))


def test_padded_channels_stay():
    wider = ops.pad(X, [0, 1, 1, 0], [0, 1, 1, 1])
    assert_leaves_alone(absorb_padding, X, ops.conv(wider, constant(4, 3, 3, 3), BARE))


def test_a_sequence_that_is_padded_before_it_becomes_an_image():
    x, weights = ops.placeholder("", (1, 9, 2), "float32"), constant(4, 3, 1, 2)
    before = ops.conv(ops.pad(x, [0, 2, 0], [0, 0, 0])[:, :, None], weights, [Sweep(3), Sweep()])
    after = ops.conv(x[:, :, None], weights, [Sweep(3, before=2), Sweep()])
    assert_rewrites(absorb_padding, x, before, after)


def test_a_channels_first_input_that_is_padded_before_it_is_transposed():
    x, weights = ops.placeholder("", (1, 2, 9), "float32"), constant(4, 3, 1, 2)

    def image(sequence):
        return ops.transpose(sequence[:, None], [0, 3, 1, 2])

    before = ops.conv(image(ops.pad(x, [0, 0, 2], [0, 0, 1])), weights, [Sweep(3), Sweep()])
    after = ops.conv(image(x), weights, [Sweep(3, before=2, after=1), Sweep()])
    assert_rewrites(absorb_padding, x, before, after)


def test_padding_that_a_reshape_spreads_over_rows_stays():
    x = ops.placeholder("", (1, 23, 2), "float32")
    image = ops.reshape(ops.pad(x, [0, 2, 0], [0, 0, 0]), X.shape)
    assert_leaves_alone(absorb_padding, x, ops.conv(image, constant(4, 3, 3, 2), BARE))
