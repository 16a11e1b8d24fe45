"""TFLite lets tensors share a name."""

import numpy as np
import pytest

import graven
from testkit.tflite.builder import Builder


@pytest.fixture
def path(tmp_path):
    builder = Builder()
    first, second = (builder.input((2,), "float32", name="x:0") for _ in range(2))
    offset, gain = (builder.constant(data, "float32", name="w") for data in ([1, 2], [3, 4]))

    def apply(operator, *inputs):
        return builder.op(operator, *inputs, out=builder.like(first, name="y"))

    path = tmp_path / "net.tflite"
    path.write_bytes(builder.finish(apply("ADD", first, offset), apply("MUL", second, gain)))
    return path


def test_the_manifest_has_the_files_names(path):
    manifest = graven.compile(path).manifest
    for group, name in (("inputs", "x:0"), ("outputs", "y"), ("parameters", "w")):
        assert [each["name"] for each in manifest[group]] == [name, name]
        assert len({each["c_name"] for each in manifest[group]}) == 2


def test_inputs_go_by_their_c_names(path):
    model = graven.compile(path, "native").load()
    np.testing.assert_array_equal(model(x_0_2=[1, 1], x_0=[0, 0]), [[1, 2], [3, 4]])
    with pytest.raises(graven.GravenError, match=r"2 inputs are called 'x:0'; .* x_0, x_0_2"):
        model(**{"x:0": [0, 0]})


def test_layers_stay_apart(path):
    assert [layer.operator for layer in graven.inspect(path).compiled.layers] == ["ADD", "MUL"]
    assert graven.verify(path, layers=True).agrees
