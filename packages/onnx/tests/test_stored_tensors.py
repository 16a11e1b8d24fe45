"""Initializers in each of their forms, and external data."""

import mmap

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from graven_graph import ModelError
from graven_onnx import import_model
from testkit.onnx.models import parse, save

WEIGHTS = np.arange(6, dtype="<f4")
LITERALS = [
    np.float32([1.23456789, 1e-42, -0.0, np.inf, -np.inf, np.nan]),
    np.float64([1e-310, -0.0]),
    np.float16([0.1, -65504]),
    np.array([0.1, -3e38], ml_dtypes.bfloat16),
    np.int32([-(2**31)]),
    np.int64([-(2**63)]),
    np.uint64([2**64 - 1]),
    np.bool_([True, False]),
]


def constant_of(path):
    return import_model(path).graph.outputs[0]


def holding(tensor):
    model = parse("() => (y) { y = Identity(w) }")
    (model.graph.initializer if isinstance(tensor, TensorProto) else model.graph.sparse_initializer).append(
        tensor
    )
    return model


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("data", LITERALS, ids=lambda data: data.dtype.name)
def test_literals_keep_their_bits(data, raw, tmp_path):
    code = helper.np_dtype_to_tensor_dtype(data.dtype)
    value = constant_of(save(holding(helper.make_tensor("w", code, data.shape, data, raw)), tmp_path))
    assert (value.name, str(value.dtype), value.data.tobytes()) == ("w", data.dtype.name, data.tobytes())


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_initializer(indices, tmp_path):
    parts = numpy_helper.from_array(np.float32([7, 8]), "w"), numpy_helper.from_array(np.int64(indices))
    value = constant_of(save(holding(helper.make_sparse_tensor(*parts, [2, 3])), tmp_path))
    assert value.data.tolist() == [[0, 7, 0], [0, 0, 8]]


def external(folder, location="weights.bin", **entries):
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[6], data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    return save(holding(tensor), folder)


def test_what_onnx_saves_is_mapped_from_any_working_folder(tmp_path, monkeypatch):
    model = parse("() => (y) { y = Identity(w) }", first=np.int8([1, 2, 3]), w=WEIGHTS)
    (tmp_path / "modèle 1").mkdir()
    onnx.save(model, tmp_path / "modèle 1" / "m.onnx", save_as_external_data=True, size_threshold=0)
    monkeypatch.chdir(tmp_path)
    data = owner = constant_of("modèle 1/m.onnx").data
    while isinstance(owner, np.ndarray):
        owner = owner.base
    assert isinstance(owner.obj, mmap.mmap) and data.tolist() == WEIGHTS.tolist()


def test_model_and_data_may_both_link_into_one_store(tmp_path):
    external(tmp_path / "blobs").rename(tmp_path / "blobs" / "a1")
    WEIGHTS.tofile(tmp_path / "blobs" / "b2")
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot" / "model.onnx").symlink_to("../blobs/a1")
    (tmp_path / "snapshot" / "weights.bin").symlink_to("../blobs/b2")
    assert constant_of(tmp_path / "snapshot" / "model.onnx").data.tolist() == WEIGHTS.tolist()


def test_data_is_found_beside_the_real_path_of_a_linked_model(tmp_path):
    (tmp_path / "link.onnx").symlink_to(external(tmp_path / "real"))
    WEIGHTS.tofile(tmp_path / "real" / "weights.bin")
    assert constant_of(tmp_path / "link.onnx").data.tolist() == WEIGHTS.tolist()


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "absent.bin"}, "'absent.bin' is missing"),
        ({"location": "."}, "is missing"),
        ({"location": "../private.bin"}, "outside the model's folder"),
        ({"location": "..\\private.bin"}, "outside the model's folder"),
        ({"location": "{folder}/private.bin"}, "outside the model's folder"),
        ({"location": "link.bin"}, "outside the model's folder"),
        ({"location": "a\0b"}, "null"),
        ({"offset": 4}, "cut off"),
        ({"offset": -4}, "at offset '-4'"),
        ({"length": 20}, "24 bytes, not '20'"),
    ],
)
def test_bad_external_data_is_refused(entries, cause, tmp_path):
    path = external(
        tmp_path / "model", **{key: str(value).format(folder=tmp_path) for key, value in entries.items()}
    )
    WEIGHTS.tofile(tmp_path / "private.bin")
    WEIGHTS.tofile(tmp_path / "model" / "weights.bin")
    (tmp_path / "model" / "link.bin").symlink_to("../private.bin")
    with pytest.raises(ModelError, match=rf"model\.onnx: .*'w'.*{cause}"):
        import_model(path)


@pytest.mark.parametrize("location", ["//host/share/weights.bin", r"\\host\share\weights.bin"])
def test_external_data_on_another_host_is_refused_without_a_look(location, tmp_path, monkeypatch):
    path, resolved = external(tmp_path / "model", location=location), []
    monkeypatch.setattr("os.path.realpath", lambda path, **_: resolved.append(str(path)) or str(path))
    with pytest.raises(ModelError, match="outside the model's folder"):
        import_model(path)
    assert resolved and not any("share" in each for each in resolved)
