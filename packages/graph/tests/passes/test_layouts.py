import pytest

from graven_graph import Sweep, ops
from graven_graph.passes import choose_layouts
from testkit.graphs.rewrites import assert_leaves_alone, assert_rewrites, constant

X = ops.placeholder("", (1, 4, 5, 3), "float32")
IMAGE = -X
"""Computed, since the layout of an input is not worth keeping."""


def channels_first(x):
    return ops.move_axis(x, -1, 1)


def test_transposes_cancel_across_maps():
    bias = constant(3)
    before = ops.move_axis(ops.clip(channels_first(IMAGE) + bias[:, None, None], 0, None), 1, -1)
    after = ops.clip(IMAGE + bias, 0, None)
    assert_rewrites(choose_layouts, X, before, after)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda x: x[:, 1:, ::2], lambda x: x[:, ::2, :, 1:]),
        (lambda x: ops.pad(x, [0, 1, 2, 0], [0, 0, 0, 3]), lambda x: ops.pad(x, [0, 2, 0, 1], [0, 0, 3, 0])),
        (lambda x: ops.concat([x, x], 1), lambda x: ops.concat([x, x], 3)),
        (lambda x: ops.reduce("max", x, 2), lambda x: ops.reduce("max", x, 1)),
        (lambda x: ops.arg_reduce("max", x, 2), lambda x: ops.arg_reduce("max", x, 1)),
        (lambda x: ops.scan("add", x, 1), lambda x: ops.scan("add", x, 3)),
        (lambda x: ops.take(x, [2, 0, 1], 1), lambda x: ops.take(x, [2, 0, 1], 3)),
    ],
    ids=["slice", "pad", "concat", "reduce", "arg_reduce", "scan", "take"],
)
def test_a_transpose_moves_below(before, after):
    assert_rewrites(choose_layouts, X, before(channels_first(IMAGE)), channels_first(after(IMAGE)))


def test_a_reshape_moves_below_a_map():
    before = ops.reshape(IMAGE, (1, 20, 1, 3)) * 2
    after = ops.reshape(IMAGE * 2, (1, 20, 1, 3))
    assert_rewrites(choose_layouts, X, before, after)


def test_a_dense_layer_takes_a_transpose_into_its_weights():
    def dense(x, weights):
        return ops.conv(ops.reshape(x, (1, 1, 1, 60)), ops.reshape(weights, (2, 1, 1, 60)), [Sweep()] * 2)

    weights = constant(2, 3, 4, 5)
    before = dense(channels_first(IMAGE), weights)
    after = dense(IMAGE, ops.move_axis(weights, 1, -1))
    assert_rewrites(choose_layouts, X, before, after)


def test_integer_sums_are_narrowed_before_they_are_joined():
    x = ops.placeholder("", (1, 4, 5, 3), "int8")
    sums = [ops.conv(x, constant(2, 1, 1, 3, of="int8", seed=seed), [Sweep()] * 2) for seed in (0, 1)]
    before = ops.cast(ops.concat(sums, 2), "int8")
    after = ops.concat([ops.cast(each, "int8") for each in sums], 2)
    assert_rewrites(choose_layouts, x, before, after)


def test_the_transpose_of_an_input_stays():
    assert_leaves_alone(choose_layouts, X, -channels_first(X))
