from graven_graph import ops
from graven_graph.passes import share_equal_values
from testkit.graphs.rewrites import assert_leaves_alone, assert_rewrites

X = ops.placeholder("", (2, 3), "float32")


def test_equal_values_are_computed_once():
    before = ops.reduce("max", X * 2, 1) + ops.reduce("max", X * 2, 1)
    largest = ops.reduce("max", X * 2, 1)
    assert_rewrites(share_equal_values, X, before, largest + largest)


def test_values_that_differ_in_a_field_stay_apart():
    assert_leaves_alone(share_equal_values, X, ops.reduce("max", X, 0) + ops.reduce("max", X, 1))


def test_the_two_zeros_stay_apart():
    assert_leaves_alone(share_equal_values, X, (X * 0.0, X * -0.0))


def test_equal_concatenations_are_made_once():
    joined = ops.concat([X, X], 0)
    assert_rewrites(share_equal_values, X, (joined, ops.concat([X, X], 0)), (joined, joined))


def test_a_long_concatenation_extends_an_earlier_one():
    parts = [X + number for number in range(1, 11)]
    first = ops.concat(parts[:8], 1)
    before = first, ops.concat(parts, 1)
    after = first, ops.concat([first, *parts[8:]], 1)
    assert_rewrites(share_equal_values, X, before, after)


def test_a_short_concatenation_or_another_axis_is_not_extended():
    parts = [X + number for number in range(1, 11)]
    joins = ops.concat(parts[:3], 1), ops.concat(parts[:8], 0), ops.concat(parts, 1)
    assert_leaves_alone(share_equal_values, X, joins)
