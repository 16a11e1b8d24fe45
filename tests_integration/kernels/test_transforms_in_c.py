"""Fourier transforms and banded products as compiled C, against the sums that define them."""

import numpy as np
import pytest

from graven_compiler import CompileOptions
from graven_graph import Graph, ops
from graven_graph.passes import Datatypes
from testkit.agreement import assert_close
from testkit.graphs.compiled import harness_for, side_by_side
from testkit.graphs.transforms import Transform, banded_matrix, transforms_side_by_side

TRANSFORMS = [Transform(512, "magnitude", 480), Transform(400, "real inverse"), Transform(96, "complex")]
ONLY_PORTABLE = [
    *(Transform(2048), Transform(1031), Transform(77, "both sides"), Transform(26, "power")),
    *(Transform(1), Transform(2, "real inverse"), Transform(60, "inverse", dtype="float64")),
]


def run(graph, inputs, target="portable", **options):
    (result,) = harness_for(graph, target, **options).run([inputs], odd_addresses=True)
    return result.outputs


@pytest.mark.parametrize(
    "target", ["portable", "native", "x86-64-v3", "aarch64", "cortex-m55", "riscv64-vector"]
)
def test_transforms_are_within_a_millionth_of_their_largest_value(target):
    graph, inputs, expected = transforms_side_by_side(ONLY_PORTABLE if target == "portable" else TRANSFORMS)
    random = np.random.default_rng(0)
    matrix, data = banded_matrix(random, 257, 20, 40), random.integers(-9, 9, (2, 257)).astype(np.float32)
    x = ops.placeholder("energies", data.shape, "float32")
    both = side_by_side([graph, Graph((x,), (x @ ops.constant(matrix),))])
    assert_close(run(both, [*inputs, data], target), [*expected, data @ matrix], 1e-6)


@pytest.mark.parametrize("target", ["portable", "cortex-m55"])
def test_magnitudes_neither_overflow_nor_vanish(target):
    random = np.random.default_rng(0)
    data = (random.normal(size=(70, 2)) * 10.0 ** np.arange(-33, 37)[:, None]).astype(np.float32)
    data[:3] = [[0, 0], [1, np.inf], [np.nan, 1]]
    x = ops.placeholder("x", data.shape, "float32")
    (found,) = run(Graph((x,), (ops.l2_norm(x, -1),)), [data], target)
    np.testing.assert_allclose(found[:, 0], np.hypot(*data.astype(float).T), rtol=2e-7)


def test_a_transform_computes_in_another_format():
    graph, inputs, expected = transforms_side_by_side([Transform(24, "magnitude")])
    (found,) = run(graph, inputs, options=CompileOptions(datatypes=Datatypes(compute="posit16")))
    assert_close([found], expected, 3e-3)
    assert abs(found - expected[0]).max() > 1e-5
