"""Recurrent layers in C: rings of history, and what each goal spends on a loop."""

import numpy as np
import pytest

import graven
from bench import recurrent_networks
from graven_compiler import compile_graph
from graven_graph import Graph, State, ops
from testkit.agreement import assert_close
from testkit.graphs.compiled import assert_runs_as_evaluated, harness_for
from testkit.graphs.rewrites import constant
from testkit.onnx.models import save, session_of


def filter_over_time(*, can_fail):
    """A weighted sum over five runs. If it can fail, that is after the history has been used."""
    x, index = ops.placeholder("x", (20, 1), "int8"), ops.placeholder("index", (), "int32")
    history = ops.placeholder("history", (20, 5), "int8")
    window = ops.concat([history[:, 1:], x], 1)
    terms = ops.cast(ops.transpose(window), "int32") * constant(5, 20, of="int32")
    sums = ops.reduce("add", terms, 0, keepdims=False)
    states = (State(history, constant(20, 5, of="int8"), window),)
    return Graph((x, index), (ops.take(sums, index) if can_fail else sums + index,), states=states)


def steps_with(indices):
    random = np.random.default_rng(0)
    return [[random.integers(-128, 128, (20, 1), np.int8), np.array(index, np.int32)] for index in indices]


@pytest.mark.parametrize("target", ["portable", "native", "cortex-m4", "cortex-m55"])
def test_a_ring_goes_round_in_place(target):
    graph = filter_over_time(can_fail=False)
    assert compile_graph(graph, "model", target).manifest["workspace_bytes"] < 2 * 20 * 5
    assert_runs_as_evaluated(graph, steps_with(range(12)), target)


def test_a_failed_run_leaves_a_ring_as_it_was():
    graph, steps, memory = filter_over_time(can_fail=True), steps_with([0, 1, 20, 2, -1, 3, 4, 5, 6]), {}
    for inputs, result in zip(steps, harness_for(graph).run(steps), strict=True):
        assert (result.status == 0) == (0 <= inputs[1] < 20)
        if result.status == 0:
            np.testing.assert_array_equal(result.outputs, graph.evaluate(inputs, memory))


@pytest.mark.parametrize("options", [{}, {"optimize": "ram"}, {"ram_budget": 8000}], ids=str)
def test_only_speed_without_a_budget_projects_and_decodes_ahead(options, tmp_path):
    steps, cells = 9, 24
    model = recurrent_networks.gru(narrow=True, steps=steps, cells=cells)
    artifact = graven.compile(save(model, tmp_path), "cortex-m4", **options)
    sizes = {buffer["bytes"] for buffer in artifact.manifest["buffers"]}
    projection, decoded = 4 * steps * 3 * cells, 4 * 3 * cells * cells
    assert (projection in sizes, decoded in sizes) == (not options, not options)
    x = np.random.default_rng(0).normal(size=(steps, 1, 10)).astype(np.float32)
    (result,) = artifact.harness().run([[x]])
    assert_close(result.outputs, session_of(model).run(None, {"x": x}))


@pytest.mark.parametrize("of", ["int8", "float32"])
def test_helium_reads_picked_rows_along_either_axis(of):
    x, rows = ops.placeholder("x", (7, 9), of), ops.placeholder("rows", (6,), "uint8")
    outputs = []
    for turned in False, True:
        picked = ops.take(x, ops.cast(rows, "int32") & (3 + 2 * turned), checked=False)
        outputs.append(ops.maximum(ops.transpose(picked) if turned else picked, 5))
    random = np.random.default_rng(0)
    step = [random.integers(0, 100, each.shape).astype(each.dtype.numpy) for each in (x, rows)]
    assert_runs_as_evaluated(Graph((x, rows), tuple(outputs)), [step], "cortex-m55")
