"""Inputs as NumPy saves them."""

import numpy as np
import pytest

import graven
from graven.running.ports import LibraryPort
from testkit.command_line import graven_json

QUANTISED = {"scales": [0.5], "zero_points": [-128]}


def port(element, shape=(1, 2), quantization=None):
    entry = {"name": "x", "c_name": "x", "shape": shape, "dtype": element, "quantization": quantization}
    return LibraryPort.read(entry)


@pytest.mark.parametrize(
    ("taking", "given"),
    [
        (port("float32"), np.float64([[0.5, -np.inf]])),
        (port("float32"), np.array([0.5, 3], ">f8")),
        (port("float16"), np.float32([0.5, 65504])),
        (port("float32", (1, 2, 3)), np.asfortranarray(np.arange(6.0).reshape(2, 3))),
        (port("int8", quantization=QUANTISED), np.int64([[-128, 127]])),
        (port("int64"), np.int32([7, -1])),
        (port("int32", (1,)), np.uint64(5)),
        (port("bool"), np.int64([0, 1])),
    ],
)
def test_an_array_keeps_its_values(taking, given):
    array = taking.conform(given)
    assert (array.dtype, array.shape, array.flags.carray) == (taking.dtype, taking.shape, True)
    assert array.ravel().tolist() == given.ravel().tolist()


@pytest.mark.parametrize(
    ("taking", "given", "cause"),
    [
        (port("int8"), np.int64([1, 128]), "int8 cannot hold its value 128"),
        (port("uint64"), np.int64([1, -1]), "cannot hold its value -1"),
        (port("int64"), np.uint64([1, 2**63]), "cannot hold its value 9223372036854775808"),
        (port("bool"), np.int64([1, 2]), "cannot hold its value 2"),
        (port("float16"), np.float64([1, 1e5]), "cannot hold its value 100000"),
        (port("float32"), np.uint8([1, 2]), r"astype\('float32'\)"),
        (port("float32"), np.complex64([1, 2]), "not complex64"),
        (port("int8", quantization=QUANTISED), np.float64([1, 2]), r"np.round\(x / 0.5\) \+ -128"),
        (port("int8", quantization=QUANTISED), np.uint8([1, 2]), "quantise the real values"),
        (port("bfloat16"), np.int64([1, 2]), "give the bits"),
        (port("float32", (2, 2)), np.float32([1, 2]), r"not float32\[2\]"),
        (port("float32", (1, 3, 4, 4)), np.zeros((4, 4, 3)), "another order"),
    ],
)
def test_an_array_that_would_change_its_meaning_is_refused(taking, given, cause):
    with pytest.raises(graven.GravenError, match=cause):
        taking.conform(given)


def test_the_commands_take_such_files(dense, weights, tmp_path):
    x, path = np.array([1.0, -2, 3]), tmp_path / "x.npy"
    np.save(path, x)
    (output,) = graven_json("run", dense, "--input", path)["outputs"]
    assert output["values"] == [np.maximum(x @ weights, 0).tolist()]
    assert graven_json("bench", dense, "--input", path)["macs"] == 12
    np.save(path, np.stack([x, -x]))
    (_, halves) = graven_json("compare", dense, "--input", path, "--weights", "float16")["formats"]
    assert halves["max_error"] == 0
