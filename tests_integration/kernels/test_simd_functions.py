"""Elementwise operations in vectors: exact ones against NumPy, the others within their stated error."""

import math

import numpy as np
import pytest

import graven_ir as ir
from graven_graph import Graph, Rounding, Sweep, ops
from graven_toolchain import BuildOptions
from testkit.graphs.compiled import assert_runs_as_evaluated, harness_for
from testkit.graphs.random_layers import RandomLayers
from testkit.graphs.tuned_layers import STRICT

pytestmark = pytest.mark.parametrize("target", ["native", "x86-64-v3", "aarch64", "riscv64-vector", "wasm32"])

SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 1e-45, -1e-40, 3e38, -3e38], np.float32)
LAST_PLACES = {
    "exp": (np.exp, 1.5),
    "log": (np.log, 1.5),
    "expm1": (np.expm1, 3),
    "log1p": (np.log1p, 3),
    "tanh": (np.tanh, 3),
    "erf": (np.vectorize(math.erf), 3.5),
}
BUILD = BuildOptions(flags=STRICT, language="c++")


def test_transcendental_functions_keep_their_stated_error(target):
    random = np.random.default_rng(0)
    any_bits = random.integers(0, 0x7F800000, 50_000, np.int32).view(np.float32)
    sample = [SPECIAL, any_bits, -any_bits, random.uniform(-105, 90, 50_000), random.normal(size=150_000)]
    data = np.concatenate(sample).astype(np.float32)
    x = ops.placeholder("x", data.shape, ir.FLOAT32)
    (step,) = harness_for(Graph((x,), tuple(ops.apply(op, x) for op in LAST_PLACES)), target).run([[data]])
    for actual, (op, (function, most)) in zip(step.outputs, LAST_PLACES.items(), strict=True):
        with np.errstate(all="ignore"):
            exact = function(data.astype(np.float64))
            rounded = exact.astype(np.float32)
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(actual[~finite], rounded[~finite], op)
        np.testing.assert_array_equal(np.signbit(actual[finite]), np.signbit(rounded[finite]), op)
        assert (np.abs(actual[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite]))).max() <= most, (
            op
        )


def test_roundings_and_conversions_are_exact(target):
    edges = np.array(
        [2.0**power for power in (7, 8, 15, 16, 23, 31, 32)] + [0.5, 1.5, 2.5, 127.5], np.float32
    )
    near = np.concatenate([edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf)])
    data = np.concatenate([SPECIAL, near, -near])
    x = ops.placeholder("x", data.shape, ir.FLOAT32)
    outputs = [ops.apply(op, x) for op in ("rint", "round", "floor", "ceil", "trunc", "sqrt", "abs", "isnan")]
    outputs += [
        ops.cast(x, of) for of in (ir.INT8, ir.UINT8, ir.INT16, ir.UINT16, ir.INT32, ir.UINT32, ir.BOOL)
    ]
    outputs += [ops.apply(op, x, x[::-1]) for op in ("min", "max", "copysign")]
    assert_runs_as_evaluated(Graph((x,), tuple(outputs)), [[data]], target, build=BUILD)


def test_operations_on_every_narrow_type_are_exact(target):
    layers = RandomLayers(3)
    types = ir.INT8, ir.UINT8, ir.INT16, ir.UINT16, ir.INT32, ir.UINT32
    for of, count in zip(types, (77, 20, 37, 11, 5, 19), strict=True):
        x, y = layers.image([count], of), layers.image([count], of)
        results = [ops.apply(op, x, y) for op in ("min", "max", "sub", "mul", "div", "shl", "shr", "xor")]
        results += [ops.apply("abs", x), ops.where(x < y, x, ops.apply("not", y))]
        results += [ops.cast(ops.maximum(ops.cast(x, other), 3), of) for other in types if other != of]
        layers.outputs += [ops.concat(results, 0), ops.cast(x, ir.FLOAT32), ops.bitcast(x >= y, ir.UINT8)]
    assert_runs_as_evaluated(layers.graph, layers.steps(), target, build=BUILD)


def test_masks_single_numbers_and_gathers_are_exact(target):
    layers = RandomLayers(4)
    for of, count in (ir.UINT8, 37), (ir.INT16, 11), (ir.UINT32, 19), (ir.FLOAT32, 21):
        x, y, one = layers.image([count], of), layers.image([count], of), layers.image([1], of)
        less, flag = x < y, one > 3
        masks = [one < x, x >= one, less.ne(x > 9), less.eq(flag), ops.where(flag, less, x.eq(y))]
        masks += [ops.apply("not", less), ops.apply("or", less, flag), ops.where(x > 9, less, flag)]
        table = ops.constant(layers.numbers([256], of))
        looked_up = ops.lookup(table, layers.image([count], ir.UINT8))
        numbers = [one - x, ops.where(less, one, x), ops.where(less, x, one), ops.minimum(one, x), looked_up]
        numbers += [x[::-1] + y, layers.image([count, 3], of)[:, 1] - y, ops.cast(less, of)]
        layers.outputs += [ops.concat(masks, 0), ops.concat(numbers, 0)]
    assert_runs_as_evaluated(layers.graph, layers.steps(), target, build=BUILD)


def test_rescales_are_exact_at_ties_and_extremes(target):
    random, count = np.random.default_rng(1), 40_001
    # WebAssembly has a form for each width of the range that constant shifts span.
    ranges = [(1, 2), (2, 8), (5, 10), (7, 26), (3, 31), (16, 31)] if target == "wasm32" else []
    least, most = ir.type_limits(ir.INT32)

    def words(low):
        """Trailing zeros make ties common."""
        bits = random.integers(low, most, count, np.int32, endpoint=True)
        drawn = bits >> random.integers(0, 32, count, np.int32) << random.integers(0, 31, count, np.int32)
        drawn = np.where(random.random(count) < 0.1, random.choice([low, most, 0], count), drawn)
        return np.where(random.random(count) < 0.2, bits, np.maximum(drawn, low)).astype(np.int32)

    x, y, multiplier, shift = (ops.placeholder(name, (count,), ir.INT32) for name in ("x", "y", "m", "s"))
    outputs = [ops.apply(rounding.value, x, multiplier, shift) for rounding in Rounding]
    outputs += [ops.apply("rounding_shift", x, shift), ops.apply("doubling_high_multiply", x, y)]
    for low, high in ranges:
        shifts = ops.constant(random.integers(low, high, count, np.int32, endpoint=True))
        outputs += [ops.apply(rounding.value, x, multiplier, shifts) for rounding in Rounding]
    # Known factors and shifts allow shorter forms, up to where a sum might overflow.
    factors = ops.constant(random.integers(0, most - 2**20, count, np.int32))
    outputs.append(
        ops.apply("rescale_twice", x, factors, ops.constant(random.integers(1, 21, count, np.int32)))
    )
    for terms in x, x >> 1:
        for factor, amount in (2**30, 1), (2**30, 31), (most - 65, 7), (most, 7), (3 << 29, 2):
            outputs.append(ops.apply("rescale_twice", terms, factor, amount))
    step = [words(least), words(least), words(0), random.integers(0, 32, count, np.int32)]
    assert_runs_as_evaluated(Graph((x, y, multiplier, shift), tuple(outputs)), [step], target, build=BUILD)


def test_a_row_too_short_to_shuffle_its_table_needs_no_wider_vectors(target):
    layers = RandomLayers(5)
    table = ops.constant(layers.numbers([256], ir.INT8))
    layers.outputs += [ops.lookup(table, layers.image([count])) for count in (17, 24, 48)]
    assert_runs_as_evaluated(layers.graph, layers.steps(), target, build=BUILD)


def test_nan_and_infinity_spread_as_in_portable_code(target):
    random = np.random.default_rng(2)
    x, padded = ops.placeholder("x", (1, 9, 11, 19), ir.FLOAT32), [Sweep(3, 1, 1, 1, 1)] * 2
    data = random.integers(-8, 8, x.shape).astype(np.float32)
    data.flat[random.choice(data.size, 6)] = [np.nan, np.inf, -np.inf] * 2

    def conv(groups, corner=1.0):
        weights = random.integers(-2, 3, (19, 3, 3, 19 // groups)).astype(np.float32)
        weights[0, 0, 0, 0] = corner
        return ops.clip(ops.conv(x, ops.constant(weights), padded, groups=groups), 0, 60)

    few = ops.conv(x, ops.constant(random.integers(-2, 3, (2, 3, 3, 19)).astype(np.float32)), padded)
    outputs = [few, conv(1), conv(19), conv(1, np.inf), ops.matmul(x, ops.transpose(x, [0, 1, 3, 2]))]
    for op in "add", "min", "max":
        outputs += [ops.window(op, x, padded), ops.reduce(op, x, 3), ops.reduce(op, x, 1)]
    graph = Graph((x,), tuple(outputs))
    (actual,), (expected,) = (harness_for(graph, each).run([[data]]) for each in (target, "portable"))
    for ours, portable in zip(actual.outputs, expected.outputs, strict=True):
        np.testing.assert_array_equal(ours, portable)
