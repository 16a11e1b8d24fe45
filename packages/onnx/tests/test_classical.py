from statistics import NormalDist

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from graven_graph import BlockedModelError, IndexOutOfRangeError, ModelError
from graven_onnx import import_model
from testkit.agreement import assert_close
from testkit.onnx.classical_cases import (
    MODES,
    cases,
    classifier,
    edge_features,
    ensemble,
    one_node,
    regressor,
)
from testkit.onnx.models import as_tensors, model_of, parse, save, session_of

CASES = cases()
X = edge_features((30, 3))
SMALL = {"weights": (0, 0.1)}


def evaluated(model, x, folder):
    return import_model(save(model, folder)).graph.evaluate([x])


@pytest.mark.parametrize("name", CASES)
def test_a_case_agrees_with_onnxruntime(name, tmp_path):
    model, x = CASES[name]
    imported = import_model(save(model, tmp_path))
    expected = as_tensors(session_of(model).run(None, {"x": x}), imported.outline.outputs)
    assert_close(imported.graph.evaluate([x]), expected)


BEYOND_ONNXRUNTIME = {
    "sets of fractions": ensemble(X, members=(-np.inf, -2.5, 0.1, 1e-45, np.inf)),
    "two classes with a score each": classifier(np.nan_to_num(X), [8, 3], 2, base_values=[0.3, 0.7]),
    "a softmax of one margin": classifier(np.nan_to_num(X), [8, 3], 1, post_transform="SOFTMAX"),
    "logits that are all positive": classifier(np.nan_to_num(X), [8, 3], 1, SMALL, post_transform="LOGISTIC"),
    "a base value without a vote": regressor(np.nan_to_num(X), 9, base_values=np.arange(9.0).tolist()),
}


@pytest.mark.parametrize("name", BEYOND_ONNXRUNTIME)
def test_where_onnxruntime_departs_from_the_operator_the_evaluator_agrees(name, tmp_path):
    model, x = BEYOND_ONNXRUNTIME[name]
    expected = ReferenceEvaluator(model).run(None, {"x": x})
    found = evaluated(model, x, tmp_path)
    assert_close(found, [want.astype(got.dtype) for got, want in zip(found, expected, strict=True)])


def test_one_target_is_transformed_too(tmp_path):
    (raw,) = session_of(regressor(X, 1)[0]).run(None, {"x": X})
    assert_close(evaluated(*regressor(X, 1, post_transform="LOGISTIC"), tmp_path), [1 / (1 + np.exp(-raw))])


def test_the_transforms_have_the_numbers_of_the_specification(tmp_path):
    """onnxruntime swaps these two."""
    powers = np.exp(session_of(ensemble(X, MODES[:-1])[0]).run(None, {"x": X})[0])
    for number, expected in {1: powers / powers.sum(1, keepdims=True), 2: powers / (1 + powers)}.items():
        assert_close(evaluated(*ensemble(X, MODES[:-1], post_transform=number), tmp_path), [expected])


def test_a_probit_is_near_the_inverse_of_the_normal_distribution(tmp_path):
    x = np.array([[1e-6], [0.01], [0.3], [0.4999], [0.5], [0.501], [0.9], [0.9999]], np.float32)
    (found,) = evaluated(
        *one_node("LinearRegressor", x, coefficients=[1.0], post_transform="PROBIT"), tmp_path
    )
    np.testing.assert_allclose(found.ravel(), list(map(NormalDist().inv_cdf, x.ravel().tolist())), rtol=2e-3)


def test_an_unknown_category_fails_the_run_unless_it_may_be_zeros(tmp_path):
    model, x = one_node("OneHotEncoder", np.array([4, 9]), cats_int64s=[9, 4], zeros=0)
    assert evaluated(model, x, tmp_path)[0].tolist() == [[0, 1], [1, 0]]
    with pytest.raises(IndexOutOfRangeError):
        evaluated(model, x + 1, tmp_path)


def test_strings_are_joined_moved_and_looked_up(tmp_path):
    model = parse("""(int64[4] x) => (string[4] y, int64[4] z)
        <string[2] a = {"p", "q"}, string[2] b = {"r", "p"}> {
        both = Concat<axis=0>(a, b)
        picked = Gather(both, x)
        y = Cast<to=8>(picked)
        z = ai.onnx.ml.LabelEncoder<keys_strings=["r", "p"], values_int64s=[5, 6]>(y) }""")
    imported = import_model(save(model, tmp_path))
    labels, numbers = imported.graph.evaluate([[3, 2, 1, 0]])
    assert [imported.outline.outputs[0].class_names[index] for index in labels] == ["p", "r", "q", "p"]
    assert numbers.tolist() == [6, 5, -1, 6]


def test_computing_with_strings_is_refused_by_name(tmp_path):
    body = """s = ai.onnx.ml.LabelEncoder<keys_int64s=[1], values_strings=["2"]>(x)  y = Cast<to=1>(s)"""
    with pytest.raises(BlockedModelError, match=r"Cast.*computes with strings"):
        import_model(save(model_of(body, {"x": np.arange(2)}), tmp_path))


@pytest.mark.parametrize(
    ("attribute", "change", "cause"),
    [
        ("nodes_truenodeids", lambda old: [1] * len(old), "has a cycle"),
        ("nodes_truenodeids", lambda old: [999, *old[1:]], "node that is not there"),
        ("nodes_featureids", lambda old: [3] * len(old), "the feature 3, but there are 3"),
        ("nodes_featureids", lambda old: old[1:], "differ in length"),
        ("nodes_nodeids", lambda old: [0] * len(old), "two nodes of one number"),
        ("nodes_modes", lambda old: ["BRANCH", *old[1:]], "unknown mode"),
        ("target_ids", lambda old: [-1] * len(old), "the target -1"),
        ("target_nodeids", lambda old: [999] * len(old), "node that is not there"),
    ],
)
def test_a_malformed_tree_is_refused(attribute, change, cause, tmp_path):
    model, _ = regressor(X)
    (stored,) = (each for each in model.graph.node[0].attribute if each.name == attribute)
    stored.CopyFrom(onnx.helper.make_attribute(attribute, change(onnx.helper.get_attribute_value(stored))))
    with pytest.raises(ModelError, match=cause):
        import_model(save(model, tmp_path))


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_n_grams_are_counted_and_weighted(mode, tmp_path):
    x = np.random.default_rng(0).integers(0, 3, (4, 12)).astype(np.int32)
    body = f"""y = TfIdfVectorizer<mode="{mode}", min_gram_length=1, max_gram_length=3, max_skip_count=2,
        ngram_counts=[0, 2, 6], pool_int64s=[2, 0, 1, 1, 0, 2, 1, 0, 2], ngram_indexes=[0, 1, 2, 3, 4],
        weights=[0.5, 2.0, 3.0, 0.25, 7.0]>(x)"""
    model = model_of(body, {"x": x})
    assert_close(evaluated(model, x, tmp_path), session_of(model).run(None, {"x": x}))
