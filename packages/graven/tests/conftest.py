import numpy as np
import pytest

from testkit.command_line import write_onnx


@pytest.fixture
def weights():
    return np.arange(12, dtype=np.float32).reshape(3, 4) - 5


@pytest.fixture
def dense(tmp_path, weights):
    """`y = max(x @ weights, 0)`, exact for small whole numbers."""
    graph = "(float[1, 3] x) => (float[1, 4] y) { product = MatMul(x, w)  y = Relu(product) }"
    return write_onnx(tmp_path / "dense.onnx", graph, w=weights)


@pytest.fixture
def pair(tmp_path):
    """Two inputs and two outputs, with a symbolic dimension and names that are no identifiers."""
    graph = "(float[n] a, float[n] b) => (float[n] d, float[n] q) { d = Sub(a, b)  q = Div(a, b) }"
    return write_onnx(tmp_path / "pair.onnx", graph, {"a": "in/a:0", "d": "file", "q": "out/q:0"})


@pytest.fixture
def lookup(tmp_path):
    graph = "(int64[2] i) => (float[2] y) { y = Gather(table, i) }"
    return write_onnx(tmp_path / "lookup.onnx", graph, table=np.float32([10, 20, 30]))
