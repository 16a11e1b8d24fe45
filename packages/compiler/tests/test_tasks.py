"""Layers split into tasks, in the interpreter, which refuses any byte that two tasks race for."""

import os

import numpy as np
import pytest

import graven_ir as ir
from graven_compiler import CompileOptions, Optimize, compile_graph
from graven_compiler.kernels.job import Job
from graven_compiler.schedule import parallel
from graven_graph import Graph, State, Sweep, ops
from graven_ir.interpreter import Fault
from testkit.agreement import assert_close
from testkit.graphs import layer_types
from testkit.graphs.helium_assembly import helium_routine
from testkit.graphs.interpreted import InterpretedGraph
from testkit.graphs.random_layers import RandomLayers
from testkit.graphs.transforms import Transform, transforms_side_by_side

TARGETS = ["portable", "cortex-m0plus", "cortex-m4", "cortex-m55", "x86-64-v3", "aarch64", "riscv32-vector"]
KINDS = ("plain", "depthwise", "pointwise", "grouped", "pool")
SEEDS = range(max(int(os.environ.get("GRAVEN_FUZZ_ROUNDS", "100")) // 100, 1))


@pytest.fixture
def every_layer_is_worth_it(monkeypatch):
    """The interpreter is too slow for layers that repay a thread."""
    monkeypatch.setattr(parallel, "_FEWEST_CYCLES", 1e-3)


def split_kernels(graph, steps, target, threads, **settings):
    """Checks the results of `run_parallel`, and gives the kernels of the layers that it splits."""
    options, memory = CompileOptions(threads=threads, **settings), {}
    interpreted = InterpretedGraph(graph, target, options, helium_routine)
    for inputs, outputs in zip(steps, interpreted.run(steps), strict=True):
        for actual, expected in zip(outputs, graph.evaluate(inputs, memory), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)
    return interpreted.split_kernels


@pytest.mark.fuzz
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.usefixtures("every_layer_is_worth_it")
def test_separate_layers(target, seed):
    layers = RandomLayers([TARGETS.index(target), seed])
    for kind in KINDS:
        shape = [layers.pick(1, 1, 2, 3), layers.between(3, 7), layers.between(1, 5), layers.pick(1, 3, 4, 9)]
        layers.outputs.append(layers.layer(kind, layers.image(shape, layers.pick(ir.INT8, ir.FLOAT32))))
    left, right = (layers.image([1, *shape], ir.FLOAT32) for shape in ([7, 3], [3, 70]))
    long_run = layers.image([layers.pick(512, 811)], ir.FLOAT32)
    layers.outputs += [layers.reduction(), layers.movement(), ops.matmul(left, right), long_run * 2 + 1]
    assert len(split_kernels(layers.graph, layers.steps()[:1], target, layers.pick(2, 3, 5))) >= 3


@pytest.mark.fuzz
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("target", ["cortex-m4", "x86-64-v3"])
@pytest.mark.usefixtures("every_layer_is_worth_it")
def test_streams(target, seed):
    layers = RandomLayers([TARGETS.index(target), seed, 1])
    x = layers.image([1, 12, layers.between(9, 14), 2])
    for kind in "pointwise", "depthwise", "pointwise":
        x = layers.layer(kind, x)
    layers.outputs += [x, layers.sequence(layers.between(60, 90))]
    split_kernels(layers.graph, layers.steps()[:1], target, layers.pick(2, 3), optimize=Optimize.RAM)


@pytest.mark.fuzz
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("add", layer_types.TUNED, ids=lambda add: add.__name__)
@pytest.mark.usefixtures("every_layer_is_worth_it")
def test_other_layer_types(add, seed):
    layers, targets = RandomLayers(seed), ("x86-64-v3", "cortex-m55", "cortex-m4")
    add(layers)
    split_kernels(layers.graph, layers.steps()[:1], targets[seed % len(targets)], 3)


@pytest.mark.parametrize(
    ("target", "of", "shape", "outputs"),
    [
        ("cortex-m4", ir.INT8, [1, 4, 13, 14], 9),
        ("x86-64-v3", ir.FLOAT32, [1, 6, 6, 16], 48),
        ("x86-64-v3", ir.FLOAT32, [2, 8, 6, 16], 16),
    ],
)
@pytest.mark.usefixtures("every_layer_is_worth_it")
def test_winograds_kernels(target, of, shape, outputs):
    layers, same = RandomLayers(0), [Sweep(3, before=1, after=1)] * 2
    x, filters = layers.image(shape, of), (outputs, 3, 3, shape[3])
    if of.is_float:
        layers.outputs.append(ops.conv(x, ops.constant(layers.numbers(filters, of)), same))
    else:
        layers.outputs.append(layers.integer_conv(x, filters, same, 1))
    (kernel,) = split_kernels(layers.graph, layers.steps()[:1], target, 2, flash_budget=1 << 24)
    assert kernel.endswith(".winograd")


@pytest.mark.usefixtures("every_layer_is_worth_it")
def test_the_frames_of_a_fourier_transform():
    graph, inputs, expected = transforms_side_by_side([Transform(16), Transform(12, "power")])
    interpreted = InterpretedGraph(graph, "x86-64-v3", CompileOptions(threads=2))
    assert_close(interpreted.run([inputs])[0], expected)
    assert sum(name.endswith(".fourier") for name in interpreted.split_kernels) == 2


@pytest.mark.parametrize(("pixels", "outputs"), [(1, 150), (41, 8)], ids=["by channels", "by rows"])
@pytest.mark.usefixtures("every_layer_is_worth_it")
def test_a_dense_layer_on_top_of_its_residual(pixels, outputs):
    layers = RandomLayers(0)
    x, residual = (layers.image([1, 1, pixels, depth], ir.FLOAT32) for depth in (3, outputs))
    weights = ops.constant(layers.numbers([outputs, 1, 1, 3], ir.FLOAT32))
    layers.outputs.append(ops.conv(x, weights, [Sweep(), Sweep()]) + residual)
    assert split_kernels(layers.graph, layers.steps()[:1], "x86-64-v3", 3) == ["outer_product.convolution"]


@pytest.mark.usefixtures("every_layer_is_worth_it")
def test_a_state_that_slides_in_place_and_a_gather_that_may_fail_stay_whole():
    layers, past = RandomLayers(0), ops.placeholder("past", (200, 8), ir.FLOAT32)
    window = ops.concat([past[1:], layers.image([1, 8], ir.FLOAT32)], 0)
    rows = ops.take(window, ops.cast(layers.image([90], ir.UINT8), ir.INT32) % 200)
    state = State(past, ops.constant(np.zeros((200, 8), np.float32)), window)
    split_kernels(Graph(tuple(layers.inputs), (rows,), states=(state,)), layers.steps(), "x86-64-v3", 2)


@pytest.mark.usefixtures("every_layer_is_worth_it")
def test_tiles_that_overlap_would_be_found(monkeypatch):
    monkeypatch.setattr(Job, "must_write_once", False)
    layers = RandomLayers(0)
    weights = ops.constant(layers.numbers([8, 1, 1, 3], ir.FLOAT32))
    layers.outputs.append(ops.conv(layers.image([1, 1, 23, 3], ir.FLOAT32), weights, [Sweep(), Sweep()]))
    with pytest.raises(Fault, match="written by one task and used by another"):
        split_kernels(layers.graph, layers.steps()[:1], "x86-64-v3", 2)


def test_only_layers_that_repay_it_are_split_and_into_no_more_tasks_than_asked():
    small, large = (ops.placeholder("x", (1, side, side, 32), ir.FLOAT32) for side in (2, 64))
    weights = ops.constant(np.ones((32, 1, 1, 32), np.float32))
    graph = Graph((small, large), tuple(ops.conv(x, weights, [Sweep(), Sweep()]) for x in (small, large)))
    layers = compile_graph(graph, "m", "x86-64-v3", CompileOptions(threads=3)).manifest["layers"]
    assert {layer["shape"][1]: layer.get("tasks") for layer in layers} == {2: None, 64: 3}
