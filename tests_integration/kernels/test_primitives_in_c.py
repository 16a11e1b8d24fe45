"""Every primitive's generic kernel, and the schedule around it, against NumPy evaluation of the graph."""

import numpy as np
import pytest

from graven_codegen import Status
from graven_compiler import CompileOptions, Optimize
from graven_graph import Graph, State, Sweep, TensorType, ops
from graven_ir import FLOAT32
from graven_toolchain import BuildOptions
from testkit.graphs.compiled import assert_runs_as_evaluated, harness_for
from testkit.marks import slow

STRICT = BuildOptions(sanitize=True, flags=["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"])


def inputs_for(graph, random, low=-9, high=9):
    return [random.integers(low, high, value.shape).astype(value.dtype.numpy) for value in graph.inputs]


def check(graph, optimize=Optimize.SPEED, steps=1):
    random = np.random.default_rng(0)
    sequence = [inputs_for(graph, random) for _ in range(steps)]
    assert_runs_as_evaluated(graph, sequence, options=CompileOptions(optimize=optimize), build=STRICT)


@pytest.mark.parametrize(("of", "optimize"), [("int8", "speed"), ("int64", "size"), ("float32", "speed")])
def test_primitives(of, optimize):
    x, y = ops.placeholder("x", (2, 5, 19), of), ops.placeholder("y", (19, 3), of)
    rows = ops.cast(y[:, 0], "int32") % 5
    outputs = [
        x,
        x,
        ops.constant([[1, 2]], of),
        x[:0],
        ops.transpose(x[:, ::-2, 3:], [2, 0, 1]) * 3,
        ops.reshape(ops.transpose(x), (10, 19)) - y[:, 1],
        ops.pad(ops.concat([x, x[:, :2] + 1], 1), [1, 0, 2], [0, 3, -1], y[0, 0]),
        ops.tile(y, [2, 2]),
        ops.take(x, rows, 1),
        ops.take(x, np.array([[4, 0], [0, 1]]), 1),
        ops.scatter(x[0], rows[:7], ops.tile(x[1, :1], [7, 1]), "add"),
        ops.scatter(x[0], rows[:5], x[1]),
        *(ops.reduce(op, x, axes) for op in ("add", "min", "max") for axes in (None, [0, 2], 1)),
        ops.reduce("add", x[:, :0], 1),
        ops.reduce("max", x > 7, 1),
        *(ops.arg_reduce(op, x, axis) for op in ("min", "max") for axis in (1, 2)),
        ops.scan("add", x, 1),
        *(ops.argsort(x, axis, descending=descending) for axis in (1, 2) for descending in (False, True)),
        x @ y,
        ops.conv(x[..., :18], ops.reshape(y[:18], (3, 3, 6)), [Sweep(3, 2, 1, 2, 1)], groups=3),
        ops.window("max", x, [Sweep(2, 2, 2, 1, 1)]),
    ]
    check(Graph((x, y), tuple(outputs)), Optimize(optimize))


def test_nested_loops_and_branches_with_swapped_values():
    x = ops.placeholder("x", (4, 3), "int32")

    def step(iteration, a, b):
        row = ops.take(x, iteration, checked=False)
        (inner,) = ops.loop(lambda _, total: [total[0] < 5, total + row * row + 1], [a])
        (chosen,) = ops.branch(row[1] > 0, [inner], lambda v: [ops.scan("add", v, 0) - x[0]], lambda v: [v])
        return [row[2] < 7, b, a, chosen, ops.argsort(row)]

    fixed = ops.loop(lambda i, a: [ops.constant(True), ops.scan("add", a, 0), ops.flip(a, 0) + i], [x[2]], 4)
    check(Graph((x,), (*ops.loop(step, [x[0], x[1]], 4, enter=x[3, 0] > -7), *fixed)), steps=20)


def test_state_shifts_swaps_and_accumulates():
    x, window, total, older = (
        ops.placeholder(name, (6,), "int16") for name in ("x", "window", "total", "older")
    )
    start = ops.constant(np.arange(6), "int16")
    states = (
        State(window, start, ops.concat([window[2:], x[:2]], 0)),
        State(total, ops.constant(np.full(6, 3), "int16"), total + x),
        State(older, start, window),
    )
    check(Graph((x,), (total * older, window, states[1].next), states=states), steps=4)


@pytest.mark.parametrize("index", [-1, 4, 2**32, -(2**63)])
def test_an_index_out_of_range_returns_its_error_code(index):
    x, at = ops.placeholder("x", (4, 2), "float32"), ops.placeholder("at", (1,), "int64")
    for output in (ops.take(x, at), ops.scatter(x, at, x[:1])):
        harness = harness_for(Graph((x, at), (output,)), build=STRICT)
        (step,) = harness.run([[np.zeros((4, 2), np.float32), np.array([index])]])
        assert step.status == Status.INDEX_OUT_OF_RANGE


def test_an_external_function_is_called_on_its_tensors():
    source = "static int32_t twice(const float *x, float *y) { y[0] = 2 * x[0] + x[1]; return 0; }"
    x = ops.placeholder("x", (2,), "float32")
    (doubled,) = ops.external("twice", [x + 1], [TensorType((1,), FLOAT32)], source)
    (step,) = harness_for(Graph((x,), (doubled * 10,)), build=STRICT).run([[np.array([1, 2], np.float32)]])
    assert step.outputs[0].tolist() == [70]


def random_sweep(random, keeps_extent):
    taps, dilation = int(random.integers(1, 5)), int(random.integers(1, 3))
    reach = (taps - 1) * dilation
    before = int(random.integers(0, reach + 1))
    if keeps_extent:
        return Sweep(taps, 1, dilation, before, reach - before)
    return Sweep(taps, int(random.integers(1, 4)), dilation, before + int(random.integers(2)), reach)


def random_block(random, x, keeps_shape=False):
    sweeps = [random_sweep(random, keeps_shape) for _ in range(2)]
    channels = x.shape[3]
    match random.integers(2 if keeps_shape else 0, 6):
        case 0:
            return ops.concat([x, random_block(random, x, True)], 3)
        case 1:
            return ops.pad(x[..., 1:], [0, 0, 1, 0], [0, 0, 0, 2], 5)
        case 2:
            return random_block(random, random_block(random, x, True), True) - x
        case 3:
            return ops.window("max", x, sweeps)
    groups = channels if random.integers(2) else 1
    shape = (channels, sweeps[0].taps, sweeps[1].taps, channels // groups)
    total = ops.conv(x, ops.constant(random.integers(-3, 4, shape), "int16"), sweeps, groups=groups, fill=2)
    return ops.cast(total % 23 - 11, "int16")


@pytest.mark.parametrize("seed", [slow(seed, when=seed >= 6) for seed in range(12)])
def test_random_networks_stream_through_ring_buffers(seed):
    random = np.random.default_rng(seed)
    x = value = ops.placeholder("x", (1, int(random.integers(20, 60)), 6, 3), "int16")
    for _ in range(6):
        value = random_block(random, value)
    check(Graph((x,), (ops.reduce("add", value, [1, 2]) if seed % 2 else value,)), Optimize.RAM)


@pytest.mark.parametrize("checked", [True, False])
def test_a_comparison_as_an_index(checked):
    """In scalar code, and with the flag at which gcc vectorises it."""
    x, table = ops.placeholder("x", (128,), "int32"), ops.constant([5, 12, 19], "int32")
    graph = Graph((x,), (ops.take(table, ops.cast(x > 0, "int64"), checked=checked),))
    steps = [inputs_for(graph, np.random.default_rng(0))]
    assert_runs_as_evaluated(graph, steps, build=BuildOptions(optimization="-O3"))


def test_totals_that_wrap_and_are_added_to():
    """Gcc 12 vectorises each block of totals, which kernels hold in variables or in an array."""
    inputs, outputs = [], []
    for of, width in [("int8", 6), ("int16", 4), ("int32", 6), ("int32", 2), ("int64", 2)]:
        x, y = ops.placeholder("x", (32, width), "int8"), ops.placeholder("y", (width,), of)
        rows, wide = ops.placeholder("rows", (1, 32), of), ops.cast(x, of)
        inputs += [x, y, rows]
        weights = ops.constant(np.arange(32 * width).reshape(32, width) * 99991, "int64")
        totals = [ops.reduce("add", wide, [0]), ops.reduce("mul", wide | 1, [0])]
        totals += [ops.matmul(rows, right) for right in (wide, ops.cast(weights, of))]
        outputs += [ops.cast(ops.reshape(total, (width,)), of) + y for total in totals]
    graph = Graph(tuple(inputs), tuple(outputs))
    assert_runs_as_evaluated(graph, [inputs_for(graph, np.random.default_rng(0))])
