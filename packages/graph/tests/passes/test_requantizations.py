import numpy as np
import pytest

import graven_ir as ir
from graven_graph import Graph, Rounding, fixed_point, ops, rescale, rescale_long, saturate
from graven_graph.passes import fuse_requantizations
from testkit.graphs.rewrites import assert_leaves_alone

X = ops.placeholder("", (3001, 2), "int32")
SUMS = np.repeat(np.arange(-1500, 1501), 2).reshape(X.shape)
SCALES = np.array([0.3, 2.5])


def fused(before, x=X):
    """The one operation that is left, after checking it on every sum near zero."""
    graph = Graph((x,), (before,))
    rewritten = fuse_requantizations(graph)
    np.testing.assert_array_equal(rewritten.evaluate([SUMS])[0], graph.evaluate([SUMS])[0], strict=True)
    (result,) = rewritten.outputs
    assert result.args[0] is x
    return result


def numbers_of(requantization):
    return [ops.constant_value(arg).ravel().tolist() for arg in requantization.args[1:]]


def number(value):
    return ops.constant(value, ir.INT32)


@pytest.mark.parametrize(
    "spell",
    [
        lambda r: ops.clip(r + 3, -20, 100),
        lambda r: ops.clip(number(3) + r, -20, 100),
        lambda r: ops.clip(r - -3, -20, 100),
        lambda r: ops.clip(r, -23, 97) + 3,
        lambda r: ops.maximum(ops.minimum(r + 3, 100), -20),
        lambda r: ops.apply("min", number(100), ops.apply("max", number(-20), r + 3)),
        lambda r: ops.clip(ops.clip(r + 1, -22, None) + 2, -128, 100),
    ],
)
def test_every_order_of_the_steps_gives_the_same_operation(spell):
    result = fused(ops.cast(spell(rescale(X, SCALES, Rounding.TWICE)), ir.INT8))
    assert result.op == "requantize_twice"
    assert numbers_of(result) == [[0, 2], fixed_point(SCALES)[0].tolist(), [1, 0], [3], [-20], [100]]


@pytest.mark.parametrize(
    ("rounding", "scale", "low", "op"),
    [
        (Rounding.TWICE, 0.25, 2, "requantize_twice"),
        (Rounding.TWICE, 0.25, 3, "requantize_twice_up"),
        (Rounding.EVEN, 3 / 32, None, "requantize_even"),
        (Rounding.EVEN, 0.0123, None, "requantize_once"),
        (Rounding.ONCE, 0.25, None, "requantize_once"),
    ],
)
def test_ties_that_cannot_show_take_the_cheaper_rounding(rounding, scale, low, op):
    assert fused(saturate(rescale(X, scale, rounding) + 3, ir.INT8, low)).op == op


def test_a_tie_that_only_sixteen_bits_show_keeps_its_rounding():
    scaled = rescale(X, 1001 / 1024, Rounding.EVEN)
    assert [fused(saturate(scaled, of)).op for of in (ir.INT8, ir.INT16)] == [
        "requantize_once",
        "requantize_even",
    ]


def test_sums_of_64_bits():
    x = ops.placeholder("", X.shape, "int64")
    assert fused(saturate(rescale_long(x, SCALES * 20), ir.INT16), x).op == "requantize_once"


def test_a_cast_that_wraps_stays():
    assert_leaves_alone(
        fuse_requantizations, X, ops.cast(ops.clip(rescale(X, 2.5, Rounding.ONCE), -200, 9), ir.INT8)
    )


def test_a_rescaling_that_something_else_reads_stays():
    scaled = rescale(X, 0.3, Rounding.ONCE)
    assert_leaves_alone(fuse_requantizations, X, (saturate(scaled, ir.INT8), scaled))
