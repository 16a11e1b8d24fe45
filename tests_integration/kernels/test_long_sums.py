"""The error of a float sum does not grow with its length, in any kernel. NaN and infinities survive."""

import numpy as np
import pytest

import graven_ir as ir
from graven_compiler import CompileOptions, Optimize, compile_graph
from graven_graph import Graph, Sweep, ops
from testkit.graphs.compiled import assert_runs_as_evaluated, harness_for

TARGETS = ["portable", "native", "x86-64-v3", "aarch64", "cortex-m4", "cortex-m55"]
TERMS = 24_000
"""A plain float32 sum of so many equal terms is off by 1e-4 or more."""
STILL = Sweep()


def ones(*shape, of=ir.FLOAT32):
    return ops.cast(ops.constant(np.ones(shape), of), ir.FLOAT32)


def sums_of(x):
    """Each output element adds up `TERMS` elements of `x`, which has four times that many."""
    rows, pixels = ops.reshape(x, (1, TERMS // 8, 8, 4)), ops.reshape(x, (1, 1, 4, TERMS))
    line, columns = ops.reshape(x, (1, 1, TERMS, 4)), ops.reshape(x, (1, TERMS, 4))
    nearly_all = Sweep(TERMS + 2, 2, 1, 2, 2)
    return [
        ops.reduce("add", rows, (1, 2)),
        ops.reduce("add", pixels, 3),
        ops.reduce("add", ops.reshape(x, (TERMS // 6, 4, 6)), (0, 2)),
        ops.window("add", line, [STILL, nearly_all]),
        ops.scan("add", columns, 1)[:, -1],
        ops.conv(pixels, ones(5, 1, 1, TERMS), [STILL, STILL]),
        ops.conv(pixels, ones(1, 1, 1, TERMS), [STILL, STILL]),
        ops.conv(pixels, ones(4, 1, 1, TERMS, of=ir.INT8), [STILL, STILL]),
        ops.conv(pixels, ones(2, 1, 1, TERMS, of=ir.FLOAT16), [STILL, STILL]),
        ops.conv(line, ones(4, 1, TERMS, 1, of=ir.INT8), [STILL, Sweep(TERMS)], groups=4),
        ops.matmul(ops.reshape(x, (1, 4, TERMS)), ops.cast(columns > 0, ir.FLOAT32)),
    ]


@pytest.mark.parametrize("target", TARGETS)
def test_equal_terms_add_up_accurately(target):
    x = ops.placeholder("x", (4 * TERMS,), ir.FLOAT32)
    graph = Graph((x,), tuple(sums_of(x)))
    # The M55's board has too little memory for all of them at once.
    parts = (
        [graph.outputs[at : at + 2] for at in range(0, 11, 2)] if target == "cortex-m55" else [graph.outputs]
    )
    for outputs in parts:
        terms = [np.float32(0.1), np.float32(254 / 255), np.float32(np.inf)]
        results = harness_for(Graph((x,), tuple(outputs)), target).run(
            [[np.full(x.shape, each)] for each in terms]
        )
        for term, result in zip(terms, results, strict=True):
            for value, actual in zip(outputs, result.outputs, strict=True):
                np.testing.assert_allclose(actual, float(term) * TERMS, rtol=3e-6, err_msg=repr(value))


@pytest.mark.parametrize("target", ["portable", "native"])
def test_the_mean_of_millions(target):
    x = ops.placeholder("x", (1, 2000, 2500, 4), ir.FLOAT32)
    graph = Graph((x,), (ops.mean(x), ops.mean(x, (1, 2))))
    (result,) = harness_for(graph, target).run([[np.full(x.shape, 0.7, np.float32)]])
    for mean in result.outputs:
        np.testing.assert_allclose(mean, np.float32(0.7), rtol=2e-6)


@pytest.mark.parametrize("target", ["portable", "native", "cortex-m4", "cortex-m55"])
@pytest.mark.parametrize("width", [1, 5, 100])
def test_a_sum_across_the_calls_of_a_stream(target, width):
    x = ops.placeholder("x", (1, TERMS // width, width, 1), ir.FLOAT32)
    spread = ops.conv(x, ones(6, 1, 1, 1), [STILL, STILL])
    graph, options = Graph((x,), (ops.mean(spread, (1, 2)),)), CompileOptions(optimize=Optimize.RAM)
    assert compile_graph(graph, "model", target, options).manifest["workspace_bytes"] < 4096
    (result,) = harness_for(graph, target, options=options).run([[np.full(x.shape, 0.1, np.float32)]])
    np.testing.assert_allclose(result.outputs[0], np.float32(0.1), rtol=3e-6)


@pytest.mark.parametrize("target", TARGETS)
def test_an_extreme_of_anything_with_nan_is_nan(target):
    x = ops.placeholder("x", (1, 6, 6, 19), ir.FLOAT32)
    numbers = np.random.default_rng(0).normal(size=x.shape).astype(np.float32)
    numbers[0, 0], numbers[..., 0], numbers[0, 3, 2, 7], numbers[0, 5, 5, 18] = (np.nan,) * 4
    outputs = []
    for op in "max", "min":
        outputs += [ops.reduce(op, x, axes) for axes in (3, 2, (1, 2))]
        outputs += [ops.window(op, x, [sweep] * 2) for sweep in (Sweep(2, 2), Sweep(3, 1, 2, 1, 1))]
        outputs += [ops.reduce(op, x[:, 1:, :, 1:], axes) for axes in (3, 2)]
    graph = Graph((x,), tuple(outputs))
    assert np.isnan(graph.evaluate([numbers])[0]).all()
    assert_runs_as_evaluated(graph, [[numbers]], target)
