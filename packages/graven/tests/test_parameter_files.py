import contextlib
import pickle
import random
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from graven.files.parameters import read_parameters
from graven_linker import embed
from graven_runtime import GravenError, save_params

ARRAYS = {
    "a/b:0": np.arange(6, dtype="int8").reshape(2, 3),
    "empty": np.zeros((0, 2), "float32"),
    "flags": np.array([True, False]),
    "half": np.array([1.5, np.nan], "float16"),
    "scalar": np.array(-0.0),
    "wide": np.array([-(2**63), 5]),
}
SAVERS = {
    "npz": lambda path, arrays: np.savez(path, **arrays),
    "compressed.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "safetensors": lambda path, arrays: save_file(arrays, path),
    "params": save_params,
}


def contents(path):
    return {
        parameter.name: (str(parameter.dtype), parameter.shape, b"".join(parameter.raw_chunks("little")))
        for parameter in read_parameters(path)
    }


def expected(arrays):
    return {name: (array.dtype.name, array.shape, array.tobytes()) for name, array in arrays.items()}


@pytest.mark.parametrize("suffix", SAVERS)
def test_each_format_gives_its_tensors_under_any_file_name(tmp_path, suffix):
    SAVERS[suffix](tmp_path / f"w.{suffix}", ARRAYS)
    path = (tmp_path / f"w.{suffix}").rename(tmp_path / f"mes poids é.{suffix.upper()}")
    assert contents(path) == expected(ARRAYS)


@pytest.mark.parametrize(
    "array", [*ARRAYS.values(), np.asfortranarray(np.arange(6, dtype=">f4").reshape(2, 3))]
)
def test_an_npy_file_is_one_tensor_named_after_it(tmp_path, array):
    np.save(tmp_path / "w.npy", array)
    assert contents(tmp_path / "w.npy") == expected({"w": array.astype(array.dtype.name)})


def test_safetensors_types_that_numpy_lacks(tmp_path):
    types = ["bfloat16", "float8_e4m3fn", "float8_e5m2"]
    arrays = {name: np.array([1.5, -2], getattr(ml_dtypes, name)) for name in types}
    save_file(arrays, tmp_path / "w.safetensors")
    assert contents(tmp_path / "w.safetensors") == expected(arrays)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled(tmp_path):
    trap = Trap(tmp_path / "unpickled")
    np.save(tmp_path / "a.npy", np.array([trap]))
    np.savez(tmp_path / "b.npz", state={"w": trap})
    for name in ("c.npy", "d.npz", "e.pt"):
        (tmp_path / name).write_bytes(pickle.dumps(trap))
    for name, cause in {
        "a.npy": "pickled",
        "b.npz": "'state'",
        "c.npy": "",
        "d.npz": "",
        "e.pt": "pickle",
    }.items():
        with pytest.raises(GravenError, match=f"{name}.*{cause}"):
            read_parameters(tmp_path / name)
    assert not trap.path.exists()


@pytest.mark.parametrize("suffix", [*SAVERS, "npy"])
def test_a_damaged_file_gives_a_result_or_a_refusal(tmp_path, suffix):
    path = tmp_path / f"w.{suffix}"
    SAVERS[suffix](path, ARRAYS) if suffix in SAVERS else np.save(path, ARRAYS["wide"])
    whole, chance = path.read_bytes(), random.Random(0)
    for length in (0, 5, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(GravenError, match=path.name):
            read_parameters(path)
    for _ in range(150):
        at = chance.randrange(len(whole))
        path.write_bytes(whole[:at] + chance.randbytes(1) + whole[at + 1 :])
        with contextlib.suppress(GravenError):
            assert embed("w", read_parameters(path)).read("w_params.c")
