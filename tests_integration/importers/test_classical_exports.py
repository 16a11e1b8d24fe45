"""Real exports of scikit-learn, LightGBM and XGBoost, compiled whole, against onnxruntime."""

import json
import subprocess
from typing import NamedTuple

import numpy as np
import pytest
import xgboost

import graven
from graven_graph import Graph, ImportOptions
from graven_onnx import import_model
from testkit.agreement import assert_close
from testkit.command_line import graven_command
from testkit.graphs.compiled import harness_for, side_by_side
from testkit.onnx.exports import EXPORTS, FEATURES, NAMES, Export, features, on_thresholds
from testkit.onnx.models import as_tensors, parse, save, session_of
from testkit.prerequisites import require_program

ROWS = 12
STEPS = 10


class Trial(NamedTuple):
    graph: Graph
    inputs: np.ndarray
    expected: list[list[np.ndarray]]


def trial_of(export, folder):
    model = export.model()
    imported = import_model(save(model, folder), ImportOptions(shapes={"X": (ROWS, FEATURES)}))
    x = features(ROWS * STEPS, 1, missing=export.missing)
    steps, session = on_thresholds(model, x).reshape(STEPS, ROWS, FEATURES), session_of(model)
    expected = [as_tensors(session.run(None, {"X": step}), imported.outline.outputs) for step in steps]
    return Trial(imported.graph, steps, expected)


def test_every_export_agrees_with_onnxruntime_on_four_machines(tmp_path):
    """One test, since training and converting take as long as a build."""
    trials = {name: trial_of(export, tmp_path) for name, export in EXPORTS.items()}
    graph = side_by_side([trial.graph for trial in trials.values()])
    steps = list(zip(*(trial.inputs for trial in trials.values()), strict=True))
    for target in ("native", "i686", "ppc32", "cortex-m4"):
        for step, result in enumerate(harness_for(graph, target).run(steps)):
            assert result.status == 0
            outputs = iter(result.outputs)
            for name, trial in trials.items():
                found = [next(outputs) for _ in trial.graph.outputs]
                assert_close(found, trial.expected[step], label=f"of {name} on {target}")


def test_string_labels_are_indices_that_the_header_and_the_manifest_name(tmp_path):
    export, x = EXPORTS["forest"], features(1, 2)
    artifact = graven.compile(save(export.model(), tmp_path), dump_ir=["import"])
    folder = artifact.save(tmp_path / "library")
    label, probabilities = json.loads((folder / "model.json").read_text())["outputs"]
    assert (label["dtype"], label["class_names"]) == ("int64", sorted(NAMES))
    assert (probabilities["dtype"], probabilities["shape"]) == ("float32", [1, len(NAMES)])
    assert graven.compile(folder / "ir/00_import.json").manifest["outputs"] == [label, probabilities]
    (folder / "main.c").write_text(f"""
        #include <stdio.h>
        #include "model.h"
        int main(void) {{
          static const char *const names[MODEL_OUTPUT_LABEL_CLASSES] = MODEL_OUTPUT_LABEL_CLASS_NAMES;
          static int64_t workspace[MODEL_WORKSPACE_BYTES];
          const float x[] = {{{", ".join(map(str, x[0].tolist()))}}};
          float probabilities[MODEL_OUTPUT_PROBABILITY_COUNT];
          int64_t label;
          int status = model_run(workspace, x, &label, probabilities);
          printf("%s\\n%s\\n%s\\n%s\\n%s\\n", names[label], names[0], names[1], names[2], names[3]);
          return status;
        }}""")
    strict = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    require_program("cc")
    subprocess.run(["cc", *strict, *folder.glob("*.c"), "-o", folder / "main"], check=True)
    printed = subprocess.run([folder / "main"], check=True, capture_output=True, encoding="utf-8").stdout
    assert printed.splitlines() == [*export.fitted().predict(x), *sorted(NAMES)]


def test_run_prints_the_names_of_labels(tmp_path):
    export, x = EXPORTS["network"], features(1, 2)
    np.save(tmp_path / "x.npy", x)
    path = save(export.model(), tmp_path)
    printed = graven_command("run", path, "--input", tmp_path / "x.npy").out
    assert repr(export.fitted().predict(x).tolist()) in printed


@pytest.mark.parametrize(("shapes", "rows"), [({}, 1), ({"b": (5, 1)}, 5)])
def test_open_inputs_take_one_row_or_as_many_as_another_is_given(shapes, rows, tmp_path):
    graph = """(float[?, 2] a, float[?, 1] b) => (y) {
        y = ai.onnx.ml.FeatureVectorizer<inputdimensions=[2, 1]>(a, b) }"""
    outline = import_model(save(parse(graph), tmp_path), ImportOptions(shapes=shapes)).outline
    assert [port.shape for port in (*outline.inputs, *outline.outputs)] == [(rows, 2), (rows, 1), (rows, 3)]


@pytest.mark.parametrize("name", ["lightgbm", "svc"])
def test_verify_takes_dictionaries_and_strings(name, tmp_path):
    result = graven.verify(save(EXPORTS[name].model(), tmp_path), shape={"X": (2, FEATURES)}, layers=True)
    assert result.agrees and not result.notes
    assert all(output.distinct_results > 1 for output in result.outputs)


def test_two_classes_with_a_score_each_follow_xgboost(tmp_path):
    """onnxruntime swaps them."""
    options = {"n_estimators": 3, "objective": "multi:softprob", "num_class": 2, "n_jobs": 1}
    export, x = Export(lambda: xgboost.XGBClassifier(**options), "two"), features(ROWS, 2)
    graph = import_model(save(export.model(), tmp_path), ImportOptions(shapes={"X": x.shape})).graph
    probabilities = export.fitted().predict_proba(x)
    assert_close(graph.evaluate([x]), [probabilities.argmax(1), probabilities])
