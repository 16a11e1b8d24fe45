from graven_graph import Sweep, ops
from graven_graph.passes import turn_sequences
from testkit.graphs.rewrites import assert_leaves_alone, assert_rewrites, constant

X = ops.placeholder("", (1, 1, 9, 2), "float32")
TURNED = ops.reshape(X, (1, 9, 1, 2))
ALONG, STILL = Sweep(3, 2, 1, 1, 1), Sweep()


def test_a_chain_is_turned_once_at_each_end():
    weights, bias = constant(4, 1, 3, 2), constant(4)
    before = ops.window("max", ops.conv(X, weights, [STILL, ALONG]) + bias, [STILL, Sweep(2)])
    upright = ops.conv(TURNED, ops.reshape(weights, (4, 3, 1, 2)), [ALONG, STILL]) + bias
    after = ops.reshape(ops.window("max", upright, [Sweep(2), STILL]), before.shape)
    assert_rewrites(turn_sequences, X, before, after)


def test_a_reduction_and_a_padding_follow_their_axis():
    before = ops.reduce("add", ops.pad(X, [0, 0, 1, 0], [0, 0, 2, 0], 5), 2)
    assert_rewrites(
        turn_sequences, X, before, ops.reduce("add", ops.pad(TURNED, [0, 1, 0, 0], [0, 2, 0, 0], 5), 1)
    )


def test_a_row_that_becomes_several_stays():
    assert_leaves_alone(turn_sequences, X, ops.concat([X, X], 1))


def test_an_image_stays():
    x = ops.placeholder("", (1, 2, 9, 2), "float32")
    assert_leaves_alone(turn_sequences, x, ops.conv(x, constant(4, 2, 3, 2), [Sweep(2), ALONG]))
