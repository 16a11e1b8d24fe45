"""Both kernels for trees, on features that lie on thresholds, beside them, and are NaNs of every kind."""

import json

import numpy as np
import pytest

import graven
from bench import trees as bench
from graven_compiler import compile_graph
from graven_onnx import import_model
from graven_toolchain import BuildOptions
from testkit.agreement import assert_close
from testkit.graphs.compiled import harness_for, side_by_side
from testkit.onnx.classical_cases import MODES, edge_features, ensemble, walks
from testkit.onnx.models import model_of, save, session_of

STRICT = BuildOptions(sanitize=True, flags=["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"])


@pytest.fixture(scope="module")
def all_walks(tmp_path_factory):
    """One graph, with its inputs and onnxruntime's outputs."""
    folder, cases = tmp_path_factory.mktemp("trees"), dict(walks()).values()
    graph = side_by_side([import_model(save(model, folder)).graph for model, _ in cases])
    expected = [output for model, x in cases for output in session_of(model).run(None, {"x": x})]
    return graph, [x for _, x in cases], expected


@pytest.mark.parametrize("target", ["portable", "native", "ppc32", "cortex-m0plus", "cortex-m4"])
def test_every_walk_ends_where_onnxruntime_s_does(target, all_walks):
    graph, inputs, expected = all_walks
    harness = harness_for(graph, target, build=STRICT if target == "portable" else None)
    (step,) = harness.run([inputs], odd_addresses=True)
    assert_close(step.outputs, expected, 1e-6)


def test_only_hosts_interleave_their_walks(all_walks):
    def kernels(target):
        return {layer["kernel"] for layer in compile_graph(all_walks[0], target=target).manifest["layers"]}

    assert "generic.interleaved_trees" in kernels("aarch64") - kernels("cortex-m4")


def test_the_forest_meets_its_bounds_on_microcontrollers(tmp_path):
    path, rows = save(bench.digits_forest(), tmp_path), bench.digits()[0][::600]
    m4, m0 = (graven.compile(path, core, shape={"X": (1, 64)}) for core in ("cortex-m4", "cortex-m0plus"))
    costs = bench.measurements(m4, rows)
    assert max(each.instructions for each in costs) <= 3500
    assert costs[0].flash_bytes <= 45_000
    assert bench.float_routines(m0, rows[0]) == ["__aeabi_fadd"]
    labels = [each.step.outputs[0] for each in costs]
    np.testing.assert_array_equal(
        np.concatenate(labels), session_of(bench.digits_forest()).run(None, {"X": rows})[0]
    )


def test_verify_holds_a_transform_to_the_specification(tmp_path):
    model, _ = ensemble(edge_features((2, 3)), MODES[:-1], post_transform=2)
    assert graven.verify(save(model, tmp_path)).agrees


@pytest.mark.parametrize("target", ["native", "aarch64", "cortex-m4"])
def test_a_scaled_feature_on_a_threshold_is_not_moved_by_a_fused_multiply_add(target, tmp_path):
    x, scale, shift = np.random.default_rng(0).uniform(1, 2, (3, 1, 64)).astype(np.float32)
    on = x * scale - shift
    assert (x.astype(np.float64) * scale - shift).astype(np.float32).tolist() != on.tolist()
    model = model_of(
        f"""product = Mul(x, scale)  features = Sub(product, shift)
        y = ai.onnx.ml.TreeEnsembleRegressor<n_targets=1,
            nodes_treeids={np.repeat(range(64), 3).tolist()}, nodes_nodeids={[0, 1, 2] * 64},
            nodes_featureids={np.repeat(range(64), 3).tolist()}, nodes_values={np.repeat(on, 3).tolist()},
            nodes_modes={json.dumps(["BRANCH_EQ", "LEAF", "LEAF"] * 64)},
            nodes_truenodeids={[1] * 192}, nodes_falsenodeids={[2] * 192}, target_treeids={list(range(64))},
            target_nodeids={[1] * 64}, target_ids={[0] * 64}, target_weights={[1.0] * 64}>(features)""",
        {"x": x},
        scale=scale,
        shift=shift,
    )
    assert graven.compile(save(model, tmp_path), target).run_steps([[x]])[0][0].item() == 64
