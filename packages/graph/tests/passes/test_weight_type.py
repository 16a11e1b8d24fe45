from functools import partial

import numpy as np
import pytest

import graven_ir as ir
from graven_datatype import resolve_type
from graven_graph import Constant, Graph, GraphError, Sweep, named, ops
from graven_graph.passes import store_weights_in
from testkit.graphs.rewrites import assert_rewrites, constant

# The largest error of a weight, as a share of the largest weight of its channel.
WEIGHT_ERRORS = {
    "float16": 2**-11,
    "bfloat16": 2**-8,
    "float8_e4m3fn": 2**-4,
    "float8_e5m2": 2**-3,
    "posit8": 2**-4,
    "posit16": 2**-12,
    "posit32": 2**-24,
    "int8": 1 / 127,
    "int4": 1 / 7,
}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def dense(weights):
    """A graph that gives the weights themselves for the identity matrix."""
    x = ops.placeholder("x", (len(weights), len(weights)), "float32")
    with named("dense"):
        return Graph((x,), (x @ ops.constant(weights, name="w"),))


def stored_bytes(graph):
    return sum(value.type.bytes for value in graph.values() if isinstance(value, Constant))


def test_weights_become_a_cast_of_narrow_ones_and_the_bias_stays():
    x, weights = ops.placeholder("", (1, 2, 2, 8), "float32"), constant(6, 1, 1, 8)
    before = ops.conv(x, weights, [Sweep()] * 2) + constant(6)
    after = ops.conv(x, ops.cast(ops.cast(weights, ir.FLOAT16), ir.FLOAT32), [Sweep()] * 2) + constant(6)
    assert_rewrites(partial(store_weights_in, of=ir.FLOAT16), x, before, after)


@pytest.mark.parametrize("name", WEIGHT_ERRORS)
def test_no_weight_overflows_or_vanishes_whatever_its_channel_s_size(name):
    sizes = np.concatenate([[0], 10.0 ** np.linspace(-20, 20, 299)]).astype(np.float32)
    weights = normal(40, 300) * sizes
    graph = store_weights_in(dense(weights), resolve_type(name))
    (decoded,) = graph.evaluate([np.eye(40)])
    assert (abs(decoded - weights).max(0) <= WEIGHT_ERRORS[name] * abs(weights).max(0)).all()
    assert stored_bytes(graph) <= weights.size * resolve_type(name).bits // 8 + 2 * 300


@pytest.mark.parametrize("name", ["int8", "int4"])
def test_integer_weights_keep_each_channel_s_sum_and_its_zeros(name):
    weights = normal(400, 30) * (normal(400, 30, seed=1) > -1)
    (decoded,) = store_weights_in(dense(weights), resolve_type(name)).evaluate([np.eye(400)])
    half_step = 0.505 * WEIGHT_ERRORS[name] * abs(weights).max(0)
    assert (abs(decoded.sum(0) - weights.sum(0)) <= half_step).all()
    assert np.mean(abs(decoded - weights) <= half_step) > 0.97
    assert not decoded[weights == 0].any()


def test_weights_that_fit_are_plainly_rounded():
    weights = normal(40, 30) / 10
    graph = store_weights_in(dense(weights), ir.FLOAT16)
    np.testing.assert_array_equal(graph.evaluate([np.eye(40)])[0], weights.astype(np.float16))
    assert stored_bytes(graph) == weights.nbytes // 2


def test_weights_are_never_widened_but_may_be_narrowed_again():
    halves = store_weights_in(dense(normal(400, 30)), ir.FLOAT16)
    assert stored_bytes(store_weights_in(halves, resolve_type("posit32"))) == stored_bytes(halves)
    assert stored_bytes(store_weights_in(halves, ir.INT8)) < 0.52 * stored_bytes(halves)


def test_an_embedding_table_gets_a_scale_for_each_row():
    table = normal(50, 64) * np.float32(2) ** np.arange(50, dtype=np.float32)[:, None]
    rows = ops.placeholder("rows", (50,), "int32")
    graph = store_weights_in(Graph((rows,), (ops.take(ops.constant(table), rows, 0),)), ir.INT8)
    assert (
        abs(graph.evaluate([np.arange(50)])[0] - table).max(1) < abs(table).max(1) * WEIGHT_ERRORS["int8"]
    ).all()
    assert stored_bytes(graph) < 0.27 * table.nbytes


@pytest.mark.parametrize("name", ["int8", "posit8", "float8_e4m3fn"])
def test_an_infinite_weight_is_refused_where_the_format_has_none(name):
    weights = normal(40, 30)
    weights[3, 4] = -np.inf
    with pytest.raises(GraphError, match=f"'dense'.*{name} cannot hold -inf"):
        store_weights_in(dense(weights), resolve_type(name))
    assert (
        stored_bytes(store_weights_in(dense(weights), resolve_type(name), keep={"dense"})) == weights.nbytes
    )


def test_an_unsuitable_type_is_refused():
    with pytest.raises(GraphError, match="uint16"):
        store_weights_in(dense(normal(4, 4)), resolve_type("uint16"))


def relative_errors(weights, name):
    (decoded,) = store_weights_in(dense(weights), resolve_type(name)).evaluate([np.eye(len(weights))])
    return np.sqrt(np.square(decoded - weights).sum(1) / np.square(weights).sum(1))


@pytest.mark.parametrize("name", ["int4", "float4_e2m1fn"])
@pytest.mark.parametrize("inputs", [256, 299])
def test_with_four_bits_a_large_weight_coarsens_only_its_own_group(name, inputs):
    weights = normal(inputs, 40)
    weights[70] *= 1000
    errors = relative_errors(weights, name)
    assert errors[:64].mean() < 0.15
    assert errors[128:].mean() < 0.15
    assert stored_bytes(store_weights_in(dense(weights), resolve_type(name))) <= weights.size * 4.3 / 8


@pytest.mark.parametrize("inputs", [5, 16, 64, 100])
def test_the_taps_on_one_input_keep_their_sum(inputs):
    """So a flat image, which is what a filter mostly sees, gives nearly the same result."""
    x, filters = ops.placeholder("x", (inputs, 3, 3, inputs), "float32"), normal(24, 3, 3, inputs)
    graph = Graph((x,), (ops.conv(x, ops.constant(filters), [Sweep(3)] * 2),))
    flat = np.broadcast_to(np.eye(inputs)[:, None, None], x.shape)
    (sums,) = store_weights_in(graph, resolve_type("int4")).evaluate([flat])
    step = abs(filters).max((1, 2, 3)).mean() / 8
    # Nine independent roundings would give the root of 9/12 of a step.
    assert (sums[:, 0, 0].T - filters.sum((1, 2))).std() < 0.5 * step


def test_a_table_that_is_also_the_output_layer_keeps_eight_bits():
    table, other = ops.constant(normal(50, 128)), ops.constant(normal(50, 128, seed=1))
    rows = ops.placeholder("rows", (3,), "int32")
    hidden = ops.take(table, rows, 0) + ops.take(other, rows, 0)
    graph = store_weights_in(Graph((rows,), (hidden @ ops.transpose(table),)), resolve_type("int4"))
    stored = [value for value in graph.values() if isinstance(value, Constant) and value.size == table.size]
    assert sorted(str(value.dtype) for value in stored) == ["int4", "int8", "int8"]
