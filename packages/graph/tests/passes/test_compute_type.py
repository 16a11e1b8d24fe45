from functools import partial

import numpy as np
import pytest

import graven_ir as ir
from graven_datatype import resolve_type
from graven_graph import Conv, Graph, GraphError, Map, Reduce, Sweep, View, named, ops
from graven_graph.passes import Datatypes, compute_in, store_weights_in
from graven_node import post_order
from testkit.graphs.rewrites import assert_rewrites


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def dense(weights):
    """A graph that gives the weights themselves for the identity matrix."""
    x = ops.placeholder("x", (len(weights), len(weights)), "float32")
    with named("dense"):
        return Graph((x,), (x @ ops.constant(weights, name="w"),))


def classifier():
    x = ops.placeholder("x", (1, 6, 6, 4), "float32")
    with named("block/conv"):
        y = ops.conv(x, ops.constant(normal(8, 3, 3, 4) / 6), [Sweep(3, before=1, after=1)] * 2)
    with named("block/norm"):
        y = ops.clip(y * normal(8, seed=1) + normal(8, seed=2) + 0.25, 0, 3.4e38)
    with named("head"):
        return Graph((x,), (ops.softmax(ops.mean(y, (1, 2))),))


def arithmetic(graph):
    parts = [part for part in post_order(graph) if isinstance(part, Map | Conv | Reduce)]
    return [part for part in parts if getattr(part, "op", None) != "cast" and not part.dtype.is_bool]


def test_arithmetic_moves_between_two_casts():
    x = ops.placeholder("", (2, 3), "float32")
    before = -(x + 3)
    after = ops.cast(-(ops.cast(x, ir.FLOAT16) + 3), ir.FLOAT32)
    assert_rewrites(partial(compute_in, of=ir.FLOAT16), x, before, after)


@pytest.mark.parametrize(
    ("name", "tolerance"), [("posit16", 2e-3), ("float16", 4e-3), ("float8_e4m3fn", 0.2)]
)
def test_no_float32_arithmetic_is_left_between_the_casts(name, tolerance):
    original, of = classifier(), resolve_type(name)
    graph = compute_in(original, of)
    assert {part.dtype for part in arithmetic(graph)} == {of}
    floats = [value for value in graph.values() if value.dtype == ir.FLOAT32 and not isinstance(value, View)]
    assert floats == [*graph.inputs, *graph.outputs]
    x = normal(1, 6, 6, 4, seed=3)
    assert 0 < abs(graph.evaluate([x])[0] - original.evaluate([x])[0]).max() < tolerance


def test_each_operation_rounds():
    x = ops.placeholder("x", (3,), "float32")
    values = np.array([0.1, 1000.3, 3e-6], np.float32)
    halves = values.astype(np.float16)
    (result,) = compute_in(Graph((x,), ((x + 0.7) * x - x,)), ir.FLOAT16).evaluate([values])
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(result, (halves + np.float16(0.7)) * halves - halves)


def test_a_mean_is_taken_in_the_accumulator():
    x = ops.placeholder("x", (1000,), "float32")
    graph, of = Graph((x,), (ops.mean(x),)), resolve_type("float8_e4m3fn")
    assert compute_in(graph, of, accumulator=ir.FLOAT32).evaluate([np.full(1000, 3.0)])[0] == 3
    with pytest.raises(GraphError, match="constant 1000, and float8_e4m3fn ends at -448 and 448"):
        compute_in(graph, of)


def test_an_epsilon_does_not_become_zero():
    x = ops.placeholder("x", (2,), "float32")
    (result,) = compute_in(Graph((x,), (x / (x + 1e-12),)), ir.FLOAT16).evaluate([[0, 2]])
    assert result.tolist() == [0, 1]
    with pytest.raises(GraphError, match="factor 1e-12, which is zero in float16"):
        compute_in(Graph((x,), (x * 1e-12,)), ir.FLOAT16)


def test_the_sums_of_integer_weights_do_not_overflow_before_they_are_scaled():
    hybrid = store_weights_in(dense(np.ones((40, 30), np.float32) + normal(40, 30) / 99), ir.INT8)
    (result,) = compute_in(hybrid, resolve_type("float8_e4m3fn")).evaluate([np.ones((40, 40))])
    np.testing.assert_array_equal(result, 40)


def test_kept_layers_stay_in_float32():
    original = classifier()
    graph = Datatypes(compute="posit8", keep_float=["block/*"]).passes(original)["compute_in"](original)
    assert {part.name for part in arithmetic(graph) if part.dtype == ir.FLOAT32} == {
        "block/conv",
        "block/norm",
    }
    assert {part.name for part in arithmetic(graph) if part.dtype != ir.FLOAT32} == {"head"}
    with pytest.raises(GraphError, match=r"'haed'.*'head'"):
        Datatypes(compute="posit8", keep_float=["haed"]).passes(original)


def test_the_body_of_a_loop_is_retyped():
    x = ops.placeholder("x", (2,), "float32")
    (total,) = ops.loop(lambda _, total: [ops.constant(True), total + x], [x], 300)
    (result,) = compute_in(Graph((x,), (total,)), resolve_type("bfloat16")).evaluate([[1, 0.25]])
    assert result.tolist() == [256, 64]


def test_an_unsuitable_type_is_refused():
    with pytest.raises(GraphError, match="int8"):
        compute_in(classifier(), resolve_type("int8"))
