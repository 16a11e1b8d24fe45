import numpy as np
import pytest

from graven.running.sample_inputs import sample_steps
from graven.verification.differences import Comparison, Tolerance
from graven.verification.ties import Choice, Rounding
from graven_graph import ImportOptions
from graven_onnx import import_model

NAN, INF = np.nan, np.inf


def difference(tolerance, found, expected):
    sides = (np.array(side, tolerance.element) for side in (found, expected))
    return Comparison.of("y", tolerance, *sides).difference()


@pytest.mark.parametrize(
    ("element", "found", "expected", "share", "differing"),
    [
        ("float32", [100.009, 0.009], [100, 0], None, 0),
        ("float32", [100, 0.011], [100, 0], None, 1),
        ("float32", [NAN, INF, -INF, -0.0], [NAN, INF, -INF, 0], None, 0),
        ("float32", [NAN, 1, INF, INF, 2], [1, NAN, -INF, 1, 1], None, 5),
        ("float32", [1e-30], [0], None, 1),
        ("float16", [1.004], [1], None, 0),
        ("int8", [-128, 5], [127, 6], None, 2),
        ("int8", [100, 3], [100, 0], 0.05, 0),
        ("uint8", [0], [255], 0.05, 1),
        ("int64", [2**62 + 1], [2**62], None, 1),
        ("bool", [True, False], [True, True], 0.05, 1),
    ],
)
def test_what_counts_as_a_difference(element, found, expected, share, differing):
    assert difference(Tolerance(element, share=share), [found], [expected]).differing_values == differing


@pytest.mark.parametrize(
    ("tolerance", "found", "expected", "differing"),
    [
        (Tolerance("int8", quantization_step=1, allowed_steps=1), [126, 0], [127, 2], 1),
        (Tolerance("float32", quantization_step=0.1, allowed_steps=1), [12.6, 0], [12.7, 0.2], 1),
        (Tolerance("float32", quantization_step=1), [30_000, 1], [30_001, 1.001], 1),
        (Tolerance("float32", is_label=True), [50_000], [50_001], 1),
        (Tolerance("int64", is_label=True, share=0.05), [99], [100], 1),
    ],
)
def test_steps_and_labels(tolerance, found, expected, differing):
    assert difference(tolerance, [found], [expected]).differing_values == differing


@pytest.mark.parametrize(
    ("scores", "ours", "theirs", "is_ordered", "ties"),
    [
        ([10, 9.9995, 0], [1], [0], True, True),
        ([10, 9.998, 0], [1], [0], True, False),
        ([10, 9, -1e9], [1], [0], True, False),
        ([1, 1, 0], [0, 0], [0, 1], True, False),
        ([1, 1, 0], [3], [0], True, False),
        ([1, 1, 1], [-1], [0], True, False),
        ([2, 1, 0], [1, 0], [0, 1], True, False),
        ([2, 1, 0], [1, 0], [0, 1], False, True),
        ([2, NAN, 0], [1], [0], True, False),
    ],
)
def test_which_choices_tie(scores, ours, theirs, is_ordered, ties):
    choice = Choice("scores", (3,), -1, None, 1e-4, is_ordered)
    assert choice.explains(np.array([ours]), np.array([theirs]), {"scores": np.float32([scores])}) == ties


def test_a_rounding_whose_floats_are_hidden_may_differ_by_one_step_and_seldom():
    theirs = np.zeros((1, 100), np.int8)
    for count, size, ties in ((10, 1, True), (50, 1, False), (1, 2, False)):
        assert Rounding().explains((np.arange(100) < count) * size + theirs, theirs, {}) == ties


def test_one_large_step_does_not_hide_errors_in_the_others():
    found = difference(Tolerance("float32"), [[1], [1.01], [1e6 + 50], [1e-7]], [[1], [1], [1e6], [1e-9]])
    assert (found.differing_values, found.first_step, found.allowed_error) == (1, 1, 1e-4)


def test_generated_indices_cover_their_table_and_stay_inside(lookup):
    steps = sample_steps(import_model(lookup, ImportOptions()).graph, 14)
    assert set(np.ravel(steps)) == {0, 1, 2}
