import numpy as np
import pytest

from graven_graph import Sweep, ops
from graven_graph.passes import fold_channel_scales
from testkit.graphs.rewrites import assert_leaves_alone, assert_rewrites, constant

X = ops.placeholder("", (1, 4, 4, 3), "float32")
WEIGHTS = constant(2, 1, 1, 3)


def conv(weights=WEIGHTS, x=X):
    return ops.conv(x, weights, [Sweep()] * 2)


def test_batch_normalisation_becomes_weights_and_one_bias():
    mean, gain, offset = np.array([1, 2]), np.array([4, -0.5]), np.array([3, 7])
    before = (conv() - mean) * gain / 2 + offset
    after = conv(WEIGHTS * (gain / 2).reshape(2, 1, 1, 1)) + (offset - mean * gain / 2)
    assert_rewrites(fold_channel_scales, X, before, after)


def test_the_offsets_of_integer_sums_merge_but_their_factor_stays():
    x = ops.placeholder("", X.shape, "int8")
    sums = conv(constant(2, 1, 1, 3, of="int8"), x)
    assert_rewrites(fold_channel_scales, x, (sums + 5 - np.array([1, 2])) * 3, (sums + np.array([4, 3])) * 3)


def test_a_convolution_with_two_readers_stays():
    sums = conv()
    assert_leaves_alone(fold_channel_scales, X, (sums * 2, sums))


def test_a_scale_for_each_pixel_stays():
    assert_leaves_alone(fold_channel_scales, X, conv() * constant(4, 1))


@pytest.mark.parametrize(
    "outputs",
    [
        conv(WEIGHTS * 1e30) * 1e30,
        conv(WEIGHTS * 1e-30) * 1e-30,
        conv(WEIGHTS * 1e-30) / 1e30,
        (conv() + 1e30) * 1e30,
        (conv() + 1e-30) * 1e-30,
        conv() + 3e38 + 3e38,
    ],
    ids=["huge weights", "tiny weights", "huge divisor", "huge bias", "tiny bias", "two biases"],
)
def test_no_constant_becomes_infinite_or_zero(outputs):
    assert_leaves_alone(fold_channel_scales, X, outputs)
