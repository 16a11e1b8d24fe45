"""Weights that several layers read are stored once, and every reader still gets its own results."""

import numpy as np
import pytest

from graven_compiler import CompileOptions, Optimize, compile_graph
from graven_graph import Graph, Rounding, Sweep, ops, rescale, saturate
from testkit.graphs.compiled import assert_runs_as_evaluated
from testkit.graphs.rewrites import constant

TARGETS = ["portable", "native", "cortex-m0plus", "cortex-m4", "cortex-m55"]


def finished(total, seed):
    """With a bias and scales of its own."""
    channels = total.shape[-1]
    biased = total + constant(channels, of=total.dtype, seed=seed)
    if total.dtype.is_float:
        return biased * constant(channels, seed=seed + 100)
    scales = np.random.default_rng(seed).uniform(0.002, 0.004, channels)
    return saturate(rescale(biased, scales, Rounding.TWICE), ops.constant(0, "int8").dtype)


def pyramid(of):
    """One 3x3 filter bank on images of three sizes. Each layer has a copy, as it would from a file."""
    shapes = [(1, 6, 9, 40), (1, 2, 3, 40), (1, 1, 1, 40)]
    inputs = tuple(ops.placeholder(f"x{number}", shape, of) for number, shape in enumerate(shapes))
    sweeps = [Sweep(3, 1, 1, 1, 1)] * 2
    totals = [ops.conv(x, constant(46, 3, 3, 40, of=of), sweeps) for x in inputs]
    return Graph(inputs, tuple(map(finished, totals, range(3)))), constant(46, 3, 3, 40, of=of).type.bytes


def assert_stored_once(graph, weight_bytes, target, optimize):
    library = compile_graph(graph, "model", target, CompileOptions(optimize=Optimize(optimize)))
    if any(layer["kernel"] == "outer_product.winograd" for layer in library.manifest["layers"]):
        weight_bytes = weight_bytes * 16 // 9
    assert weight_bytes <= library.manifest["parameter_bytes"] < 1.4 * weight_bytes


def small_inputs(graph):
    random = np.random.default_rng(0)
    return [[random.integers(0, 20, each.shape).astype(each.dtype.numpy) for each in graph.inputs]]


@pytest.mark.parametrize("of", ["int8", "float32"])
@pytest.mark.parametrize("target", TARGETS)
def test_layers_of_different_sizes_share_one_packing(target, of):
    graph, weight_bytes = pyramid(of)
    for optimize in Optimize:
        assert_stored_once(graph, weight_bytes, target, optimize)
    assert_runs_as_evaluated(graph, small_inputs(graph), target)


def tied(of, tokens, *, table_is_transposed=False):
    """An embedding, a layer with the same matrix, and one with its transpose."""
    ids, table = ops.placeholder("ids", (tokens,), "int32"), constant(203, 70, of=of)
    if table_is_transposed:
        embedded = ops.transpose(ops.take(ops.transpose(table), ids, 1))
    else:
        embedded = ops.take(table, ids)
    scores = embedded @ ops.transpose(table)
    x = ops.placeholder("x", (1, 203), of)
    return Graph((ids, x), (finished(scores, 0), finished(x @ table, 1))), table.type.bytes


@pytest.mark.parametrize("of", ["int8", "float32"])
@pytest.mark.parametrize("target", [*TARGETS, "x86-64-v3", "aarch64"])
def test_a_gather_and_both_orientations_read_the_same_words(target, of):
    graph, weight_bytes = tied(of, 7, table_is_transposed=of == "int8")
    for optimize in Optimize:
        assert_stored_once(graph, weight_bytes, target, optimize)
    assert_runs_as_evaluated(graph, small_inputs(graph), target)
