import numpy as np
import pytest

from graven.running.sample_inputs import sample_steps
from graven.verification.differences import Tolerance, compare
from graven_graph import ImportOptions
from graven_onnx import import_model

NAN, INF = np.nan, np.inf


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
    sides = ([np.array(side, element)] for side in (found, expected))
    assert compare("y", element, *sides, Tolerance(share)).differing_values == differing


def test_one_large_step_does_not_hide_errors_in_the_others():
    expected = list(np.float32([[1], [1], [1e6], [1e-9]]))
    found = list(np.float32([[1], [1.01], [1e6 + 50], [1e-7]]))
    difference = compare("y", "float32", found, expected, Tolerance())
    assert (difference.differing_values, difference.first_step, difference.allowed_error) == (1, 1, 1e-4)


def test_generated_indices_cover_their_table_and_stay_inside(lookup):
    steps = sample_steps(import_model(lookup, ImportOptions()).graph, 14)
    assert set(np.ravel(steps)) == {0, 1, 2}
