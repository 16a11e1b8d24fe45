"""Casts to and from the types that NumPy lacks, beyond the values of ONNX's own cases."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from graven_graph import BlockedModelError
from graven_onnx import import_model
from testkit.onnx.models import model_of, save

INTEGERS = ["int2", "uint2", "int4", "uint4"]


def evaluated(body, x, folder, given=None):
    graph = import_model(save(model_of(body, {"x": x}, opset=25), folder)).graph
    return graph.evaluate([x if given is None else given])[0]


def code_of(name):
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(getattr(ml_dtypes, name)))


@pytest.mark.parametrize("name", INTEGERS)
def test_an_integer_keeps_its_low_bits_and_leaves_in_a_byte(name, tmp_path):
    x = np.arange(-20, 20, dtype=np.int32)
    found = evaluated(f"y = Cast<to={code_of(name)}>(x)", x, tmp_path)
    assert found.dtype == f"{name[:-1]}8"
    least, count = ml_dtypes.iinfo(name).min, 2 ** int(name[-1])
    assert found.tolist() == ((x - least) % count + least).tolist()


@pytest.mark.parametrize("name", INTEGERS)
def test_an_input_ignores_the_high_bits_of_its_bytes(name, tmp_path):
    limits = ml_dtypes.iinfo(name)
    numbers = np.arange(limits.min, limits.max + 1)
    given = (numbers ^ 0x50).astype(f"{name[:-1]}8")
    assert evaluated("y = Cast<to=1>(x)", numbers.astype(name), tmp_path, given).tolist() == numbers.tolist()


def test_moving_narrow_integers_is_refused(tmp_path):
    with pytest.raises(BlockedModelError, match=r"Transpose.*narrower than a byte"):
        evaluated("y = Transpose(x)", np.zeros((2, 2), ml_dtypes.int4), tmp_path)


@pytest.mark.parametrize(
    ("attributes", "exponents"),
    [
        ('round_mode="up"', [0, 1, 1, 2, -127, -127, 127, np.nan]),
        ('round_mode="down"', [0, 0, 0, 1, -127, -127, 127, np.nan]),
        ('round_mode="nearest", saturate=0', [0, 0, 1, 2, np.nan, np.nan, np.nan, np.nan]),
    ],
)
def test_a_scale_rounds_and_saturates_as_the_specification_says(attributes, exponents, tmp_path):
    x = np.array([1, 1.49, 1.5, 3.9, 0, 1e-42, np.inf, np.nan], np.float32)
    body = f"scale = Cast<to={code_of('float8_e8m0fnu')}, {attributes}>(x)  y = Cast<to=11>(scale)"
    np.testing.assert_array_equal(evaluated(body, x, tmp_path), 2.0 ** np.array(exponents))
