import re

import numpy as np
import pytest

from graven_compiler import CompileError, CompileOptions, Optimize, compile_graph, kernel
from graven_graph import Conv, Graph, State, Sweep, named, ops
from graven_node import from_json, to_json
from graven_target import register_kind
from testkit.graphs.random_layers import RandomLayers

ROW_BYTES = 32 * 8 * 4


def conv(x, outputs=8):
    weights = np.random.default_rng(x.shape[3]).normal(size=(outputs, 3, 3, x.shape[3]))
    return ops.conv(x, ops.constant(weights, "float32"), [Sweep(3, 1, 1, 1, 1)] * 2)


def residual_network():
    x = ops.placeholder("x", (1, 32, 32, 1), "float32")
    stem = conv(x)
    return Graph((x,), (ops.mean(conv(conv(stem)) + stem, [1, 2]),))


def workspace(graph, **options):
    return compile_graph(graph, options=CompileOptions(**options)).manifest["workspace_bytes"]


def test_a_residual_sum_overwrites_its_dead_operand():
    assert workspace(residual_network(), optimize=Optimize.SIZE) == 2 * 32 * ROW_BYTES


def test_streaming_keeps_only_the_rows_that_windows_span():
    # Three rows of the stem, three of the inner layer, one of the sum, and the totals of the mean.
    tensors = 7 * ROW_BYTES + 8 * 4
    # The windows and the results of a tile of two pixels.
    scratch = 2 * (3 * 3 * 8 + 8) * 4
    assert workspace(residual_network(), optimize=Optimize.RAM) == tensors + scratch


def test_a_budget_is_met_or_refused_with_the_least_possible():
    least = workspace(residual_network(), optimize=Optimize.RAM)
    assert least < workspace(residual_network(), ram_budget=50_000) <= 50_000
    with pytest.raises(CompileError, match=f"least possible is {least}"):
        workspace(residual_network(), ram_budget=least - 1)


def test_branches_are_ordered_so_that_their_large_tensors_do_not_meet():
    x = ops.placeholder("x", (2, 8, 8, 1), "float32")
    wide, narrow = conv(conv(x, 16), 16), conv(conv(x, 64), 1)
    graph = Graph((x,), (ops.concat([wide, narrow], 3),))
    assert workspace(graph, optimize=Optimize.SIZE) == 2 * 8 * 8 * 4 * (64 + 1)


def test_state_is_updated_in_place():
    x, total = ops.placeholder("x", (100,), "int32"), ops.placeholder("total", (100,), "int32")
    state = State(total, ops.constant(np.zeros(100, np.int32)), total + x)
    assert workspace(Graph((x,), (), states=(state,))) == 400


@pytest.mark.parametrize(
    ("parts", "copies"), [(lambda old, new: [new, old[:-1]], 1), (lambda old, new: [old[1:], new], 0)]
)
def test_a_shifted_state_moves_in_place_or_is_written_back_before_the_next_one_is_computed(parts, copies):
    x = latest = ops.placeholder("x", (1,), "int32")
    states = []
    for _ in range(5):
        window = ops.placeholder("window", (100,), "int32")
        states.append(
            State(window, ops.constant(np.zeros(100, np.int32)), ops.concat(parts(window, latest), 0))
        )
        # A reduction would read a ring, which needs no copy at all.
        latest = ops.take(states[-1].next, latest & 63, checked=False)
    assert workspace(Graph((x,), (latest,), states=tuple(states))) == (5 + copies) * 400 + 4


def test_a_kernel_of_a_higher_level_outranks_the_generic_one():
    register_kind("accelerator", parent="c")

    @kernel("accelerator.conv", lambda layer, _: isinstance(layer.anchor, Conv), level=20, kind="accelerator")
    def lower(job):
        job.store([0, 0, 0, 0], 0)

    layers = compile_graph(residual_network(), target="accelerator").manifest["layers"]
    assert [layer["kernel"] for layer in layers] == ["accelerator.conv"] * 3 + ["generic.reduction"]


def test_the_dump_of_any_graph_pass_compiles_to_the_same_code():
    dumps = {}
    options = CompileOptions(observe=lambda stage, result: dumps.update({stage: from_json(to_json(result))}))
    source = compile_graph(residual_network(), options=options).read("model.c")
    graphs = [dump for dump in dumps.values() if isinstance(dump, Graph)]
    assert 1 < len(graphs) < len(dumps)
    assert all(compile_graph(graph).read("model.c") == source for graph in graphs)


@pytest.mark.parametrize("target", ["portable", "cortex-m4", "cortex-m55", "x86-64-v3"])
@pytest.mark.parametrize("seed", range(2))
def test_no_budget_below_the_least_possible_is_met_and_every_other_is(target, seed):
    layers = RandomLayers(seed)
    x = layers.image([1, 40, 9, 5])
    for kind in "plain", "depthwise", "pointwise", "plain":
        x = layers.layer(kind, x)
    layers.outputs.append(ops.reduce("max", x, (1, 2)))

    def workspace_within(budget):
        options = CompileOptions(ram_budget=budget)
        return compile_graph(layers.graph, target=target, options=options).manifest["workspace_bytes"]

    with pytest.raises(CompileError, match="least possible") as refusal:
        workspace_within(1)
    least = int(str(refusal.value).split()[-1])
    for budget in least - 1, least - 16:
        with pytest.raises(CompileError, match=f"least possible is {least}$"):
            workspace_within(budget)
    assert all(workspace_within(budget) <= budget for budget in (least, least + 100, 2 * least))


def test_functions_and_parameters_are_named_by_number_and_operator():
    with named("a/long/path;of*/names"):
        x = ops.placeholder("x", (1, 8, 8, 4), "float32")
        weights, bias = ops.constant(np.arange(36).reshape(4, 3, 3, 1), "float32"), np.arange(4)
        features = ops.conv(conv(x, 4), weights, [Sweep(3)] * 2, groups=4) + bias
    library = compile_graph(Graph((x,), (ops.window("max", features, [Sweep(2, 2)] * 2),)))
    source = library.read("model.c").decode()
    functions = re.findall(r"GV_PRIVATE void gv_(layer\w+)", source)
    assert functions == ["layer00_conv", "layer01_depthwise_conv", "layer02_max_pool"]
    assert "/* a/long/path;of" in source
    assert {each["c_name"].removeprefix("model_param_") for each in library.manifest["parameters"]} == {
        "layer00_weights",
        "layer01_weights",
        "layer01_bias",
    }
