import itertools

import numpy as np
import pytest

from graven_graph import (
    Constant,
    Graph,
    GraphError,
    IndexOutOfRangeError,
    Map,
    State,
    Sweep,
    as_signed,
    as_unsigned,
    can_bind,
    ops,
)
from graven_runtime import dtype

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def computed(function, *arrays):
    inputs = tuple(ops.placeholder("x", array.shape, array.dtype) for array in arrays)
    return Graph(inputs, (function(*inputs),)).evaluate(arrays)[0]


@pytest.mark.parametrize(
    "key",
    [1, -1, np.s_[:, ::-2], np.s_[..., None, 1:3], np.s_[1:1], np.s_[-9:9, 2, ::3], np.s_[::-1, -1:0:-1]],
)
def test_subscripts_follow_numpy(key):
    data = normal(3, 4, 5)
    np.testing.assert_array_equal(computed(lambda x: x[key][...], data), data[key], strict=True)


@pytest.mark.parametrize(
    ("left", "right"),
    [((3,), (3,)), ((2, 3), (3,)), ((3,), (2, 3, 4)), ((2, 1, 4, 3), (5, 3, 2)), ((2, 0), (0, 3))],
)
def test_matmul_follows_numpy_whichever_side_is_constant(left, right):
    a, b = normal(*left), normal(*right)
    for result in (
        computed(ops.matmul, a, b),
        computed(lambda x: x @ ops.constant(b), a),
        computed(lambda x: ops.constant(a) @ x, b),
    ):
        np.testing.assert_allclose(result, a @ b, atol=1e-5, strict=True)


SWEEPS = [Sweep(3, 2, 1, 1, 0), Sweep(2, 3, 2, 0, 3), Sweep(2, 1, 1, 2, 2)]


def pairs(sweeps, positions):
    """Every window position and tap, with the coordinate that the tap reads."""
    taps = [sweep.taps for sweep in sweeps]
    for position, tap in itertools.product(np.ndindex(*positions), np.ndindex(*taps)):
        at = [p * s.stride + t * s.dilation - s.before for p, t, s in zip(position, tap, sweeps, strict=True)]
        yield position, tap, tuple(at)


def is_inside(at, extents):
    return all(0 <= coordinate < extent for coordinate, extent in zip(at, extents, strict=True))


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_grouped_convolution_and_pooling_follow_their_definitions(rank):
    sweeps, extents = SWEEPS[:rank], (5, 4, 3)[:rank]
    data = RANDOM.integers(-128, 128, (2, *extents, 4), np.int8)
    weights = RANDOM.integers(-128, 128, (6, *(sweep.taps for sweep in sweeps), 2), np.int8)
    convolved = computed(lambda x: ops.conv(x, ops.constant(weights), sweeps, groups=2, fill=7), data)
    summed = computed(lambda x: ops.window("add", x, sweeps), data)
    products, sums = np.zeros_like(convolved), np.zeros_like(summed)
    for position, tap, at in pairs(sweeps, convolved.shape[1:-1]):
        pixel = data[:, *at].astype(np.int32) if is_inside(at, extents) else np.full((2, 4), 7, np.int32)
        sums[:, *position] += pixel * is_inside(at, extents)
        for output in range(6):
            products[:, *position, output] += pixel[:, output // 3 * 2 :][:, :2] @ weights[output, *tap]
    np.testing.assert_array_equal(convolved, products)
    np.testing.assert_array_equal(summed, sums)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_transposed_convolution_follows_its_definition(rank):
    sweeps, extents = SWEEPS[:rank], (9, 13, 2)[:rank]
    data, weights = normal(1, *(4, 4, 3)[:rank], 2), normal(3, *(sweep.taps for sweep in sweeps), 2)
    expected = np.zeros((1, *extents, 3), np.float32)
    for position, tap, at in pairs(sweeps, data.shape[1:-1]):
        if is_inside(at, extents):
            expected[0, *at] += weights[:, *tap] @ data[0, *position]
    result = computed(lambda x: ops.conv_transpose(x, ops.constant(weights), sweeps, extents), data)
    np.testing.assert_allclose(result, expected, atol=1e-5, strict=True)


@pytest.mark.parametrize("seed", range(12))
def test_a_transposed_convolution_of_wide_strides_has_few_convolutions(seed):
    random = np.random.default_rng(seed)
    sweeps = [Sweep(*map(int, random.integers([1, 9, 1, 0], [30, 14, 4, 12]))) for _ in range(2)]
    extents = random.integers(1, 50, 2).tolist()
    data = random.integers(-128, 128, (2, 3, 2, 4), np.int8)
    weights = random.integers(-128, 128, (6, sweeps[0].taps, sweeps[1].taps, 2), np.int8)
    expected = np.zeros((2, *extents, 6), np.int32)
    for position, tap, at in pairs(sweeps, data.shape[1:-1]):
        if is_inside(at, extents):
            pixels = data[:, *position].reshape(2, 2, 2).astype(np.int32) + 5
            products = np.einsum("goi,bgi->bgo", weights[:, *tap].reshape(2, 3, 2), pixels)
            expected[:, *at] += products.reshape(2, 6)
    x = ops.placeholder("x", data.shape, "int8")
    y = ops.conv_transpose(x, ops.constant(weights), sweeps, extents, groups=2, zero_point=-5)
    graph = Graph((x,), (y,))
    np.testing.assert_array_equal(graph.evaluate([data])[0], expected, strict=True)
    assert sum(value.macs > 0 for value in graph.values()) <= 25


def test_shape_arithmetic_folds():
    shape = ops.concat([ops.constant([2, 3, 4])[:1] * 3, ops.constant([-1])], 0)
    assert isinstance(shape, Constant)
    assert shape.data.tolist() == [6, -1]


def test_narrow_weights_stay_narrow_when_rearranged():
    stored, scales = RANDOM.integers(-128, 128, (64, 48), np.int8), normal(64, 1)
    weights = ops.transpose(ops.reshape(ops.cast(ops.constant(stored), "float32") * scales, (4, 16, 48)))
    assert isinstance(weights, Map)
    assert weights.constant_bytes == stored.nbytes + scales.nbytes
    np.testing.assert_array_equal(ops.constant_value(weights), (stored * scales).reshape(4, 16, 48).T)


def test_a_loop_carries_collects_and_stops():
    def doubling(limit):
        return ops.loop(lambda _, total: [total * 2 < limit, total * 2, total], [ops.constant(1.0)], 5)[1]

    assert computed(doubling, np.array(7.0)).tolist() == [1, 2, 4, 0, 0]


def test_state_survives_between_runs():
    x, total = ops.placeholder("x", (), "int32"), ops.placeholder("total", (), "int32")
    graph = Graph((x,), (total + x,), states=(State(total, ops.constant(10, "int32"), total + x),))
    memory = {}
    assert [graph.evaluate([step], memory)[0] for step in (1, 2, 3)] == [11, 13, 16]


@pytest.mark.parametrize(
    ("given", "of", "fits"),
    [
        (0.1, "float16", True),
        (3.0, "int8", True),
        (0.5, "int8", False),
        (128, "int8", False),
        (2, "bool", False),
        (np.nan, "int32", False),
        (1j, "float32", False),
        ("1", "float32", False),
    ],
)
def test_an_input_is_bound_only_to_values_that_its_type_holds(given, of, fits):
    assert can_bind(np.asarray(given), dtype(of)) == fits


def test_an_index_out_of_range_is_an_error():
    with pytest.raises(IndexOutOfRangeError):
        computed(ops.take, normal(3), np.array([3]))


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda x: x + ops.constant(normal(4)), "do not broadcast"),
        (lambda x: x + ops.constant([1]), "different types"),
        (lambda x: ops.reshape(x, (4, -1)), "cannot reshape"),
        (lambda x: ops.broadcast_to(x, (2**30, 2, 3)), "larger than the limit"),
        (lambda x: ops.reduce("add", x, 2), "no axis 2"),
        (ops.constant_value, "not known until the model runs"),
    ],
)
def test_operands_that_do_not_fit_are_refused(build, cause):
    with pytest.raises(GraphError, match=cause):
        build(ops.placeholder("x", (2, 3), "float32"))


def test_changes_of_signedness_shift_by_128_and_cancel():
    x = ops.placeholder("x", [256], "int8")
    numbers = np.arange(-128, 128)
    assert as_signed(as_unsigned(x)) is x
    assert Graph((x,), (as_unsigned(x),)).evaluate([numbers])[0].tolist() == (numbers + 128).tolist()


def test_log_softmax_keeps_the_digits_of_a_confident_class():
    scores = np.float32([[0, -18, -18], [1, 1, 1]])
    assert computed(ops.log_softmax, scores)[:, 0] == pytest.approx([-2 * np.exp(-18), -np.log(3)], 1e-5, 0)


def test_constants_out_of_proportion_to_their_source_wait_for_run_time():
    column = ops.constant(np.arange(20_000, dtype=np.float32)[:, None])
    assert not ops.reduce("max", column + ops.transpose(column)).is_constant
    assert isinstance(ops.reduce("max", column[:100] + ops.transpose(column[:100])), Constant)


def test_a_number_that_its_tensors_type_cannot_hold_is_refused():
    with pytest.raises(GraphError, match="int8 cannot hold 300"):
        ops.placeholder("x", [2], "int8") + 300


def test_a_cast_to_its_own_type_does_not_copy_a_constant():
    weights = ops.constant(np.arange(4.0))
    assert ops.cast(weights, "float64") is weights


def test_a_loop_that_does_not_run_cannot_fail():
    enter, index = ops.placeholder("enter", (), "bool"), ops.placeholder("index", (), "int32")
    table = ops.constant([5, 6, 7], "int32")
    (total,) = ops.loop(
        lambda _, total: [ops.constant(True), total + ops.take(table, index)], [index], 2, enter=enter
    )
    graph = Graph((enter, index), (total,))
    assert graph.evaluate([False, 9]) == [9]
    assert graph.evaluate([True, 1]) == [13]


@pytest.mark.parametrize(
    "view",
    [
        lambda x, _: x,
        lambda x, library: library.transpose(x, (2, 0, 1)),
        lambda x, library: library.reshape(x, (2, 1, 7, 2, 2)),
        lambda x, library: library.reshape(x, (14, 4)),
        lambda x, _: x[1:, :, ::-2],
        lambda x, _: x[:, 2:6],
    ],
)
def test_views_of_repeated_elements(view):
    x, numbers = ops.placeholder("x", (2, 3, 4), "int32"), np.arange(24).reshape(2, 3, 4)
    (found,) = Graph((x,), (view(ops.repeat(x, 1, 3, 7), ops),)).evaluate([numbers])
    np.testing.assert_array_equal(found, view(numbers.repeat(3, 1)[:, :7], np))
