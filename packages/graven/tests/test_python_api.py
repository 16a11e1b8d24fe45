import gc
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graven
from graven_graph import Graph
from graven_ir import Function
from testkit.command_line import files_in, graven_command, write_onnx

X = np.float32([[1, -2, 3]])


def test_every_public_name_exists():
    assert all(getattr(graven, name) for name in graven.__all__)


def test_the_api_and_the_command_write_the_same_files(pair, tmp_path):
    artifact = graven.compile(pair, "cortex-m4", name="net", dim={"n": 2}, bind={"b": [1, 2]}, optimize="ram")
    artifact.save(tmp_path / "api")
    words = "--target", "cortex-m4", "--name", "net", "--dim", "n=2", "--bind", "b=1,2", "--optimize", " RAM"
    assert graven_command("compile", pair, "-o", tmp_path / "command", *words).status == 0
    assert files_in(tmp_path / "api") == files_in(tmp_path / "command")
    assert json.loads((tmp_path / "api/net.json").read_text()).items() >= artifact.manifest.items()


@pytest.mark.parametrize("text", ["in/a:0=2", " in/a:0 = [2] ", "in/a:0=(2,)"])
def test_shapes_as_people_type_them(pair, text):
    assert graven.compile(pair, shape=[text]).manifest["outputs"][0]["shape"] == [2]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"optimise": "ram"}, "did you mean 'optimize'"),
        ({"optimize": "fast"}, "speed, ram, size"),
        ({"rounding": "even"}, "tflm, litert"),
        ({"shape": "b=1,x"}, "INPUT=1,3,32,32"),
        ({"shape": ["2"]}, "INPUT=1,3,32,32"),
        ({"dim": {"n": -1}}, "batch=1"),
        ({"dim": {"n": 1.5}}, "batch=1"),
        ({"dim": ["n=1", "n=2"]}, "twice"),
        ({"bind": "b=[1,[2]]"}, "FILE.npy"),
        ({"bind": "b=absent.npy"}, "cannot read absent.npy"),
        ({"ram_budget": "lots"}, "number of bytes"),
        ({"flash_budget": "lots"}, "number of bytes"),
        ({"name": "2fast"}, "C identifier"),
        ({"dim": "n=2", "dump_ir": "layouts"}, "choose_layouts"),
    ],
)
def test_bad_options_are_refused(pair, options, cause):
    with pytest.raises(graven.GravenError, match=cause):
        graven.compile(pair, **options)


def test_a_budget_is_met_or_the_least_is_named(tmp_path):
    graph = "(float[1, 64] x) => (float[1, 64] y) { h = MatMul(x, w)  r = Relu(h)  y = MatMul(r, w) }"
    path = write_onnx(tmp_path / "two.onnx", graph, w=np.eye(64, dtype=np.float32) + 1)
    assert graven.compile(path, ram_budget="1K").manifest["workspace_bytes"] <= 1024
    with pytest.raises(graven.GravenError, match="least possible is 256"):
        graven.compile(path, ram_budget=100)
    with pytest.raises(graven.GravenError, match="1024 bytes of flash; the least possible is"):
        graven.compile(path, flash_budget="1k")


def test_a_loaded_model_takes_arrays_however_they_lie_in_memory(dense, weights):
    model = graven.compile(dense).load()
    gc.collect()
    unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(1, 3)
    for x in (X, X.astype(">f4"), np.repeat(X, 2, axis=1)[:, ::2], unaligned, X.tolist()):
        np.testing.assert_array_equal(model(x), np.maximum(X @ weights, 0))


def test_results_of_earlier_calls_stay(dense, weights):
    model = graven.compile(dense).load()
    first, _ = model(X), model(-X)
    np.testing.assert_array_equal(first, np.maximum(X @ weights, 0))


def test_inputs_go_by_position_name_or_c_name(pair):
    model = graven.compile(pair, dim="n=1").load()
    for outputs in (
        model([6], [2]),
        model([6], b=[2]),
        model(b=[2], in_a_0=[6]),
        model(**{"in/a:0": [6], "b": [2]}),
    ):
        assert [each.tolist() for each in outputs] == [[4], [3]]


@pytest.mark.parametrize(
    ("listed", "named", "cause"),
    [
        ([X.astype(np.int8)], {}, r"takes float32\[1, 3\], not int8\[1, 3\]"),
        ([X.T], {}, r"reshape\(\[1, 3\]\)"),
        ([[[1], [2, 3]]], {}, "not an array"),
        ([], {}, "no array was given for 'x'"),
        ([X, X], {}, "2 arrays were given"),
        ([X], {"x": X}, "given twice"),
        ([], {"z": X}, "no input 'z'"),
    ],
)
def test_wrong_inputs_are_refused(dense, listed, named, cause):
    with pytest.raises(graven.GravenError, match=cause):
        graven.compile(dense).load()(*listed, **named)


def test_an_error_code_is_raised_and_the_model_goes_on(lookup):
    model = graven.compile(lookup).load()
    with pytest.raises(graven.GravenError, match="index out of range"):
        model([0, 3])
    with pytest.raises(graven.GravenError, match="not float64"):
        model([0.5, 1])
    assert model([2, 0]).tolist() == [30, 10]


def test_threads_share_a_model(tmp_path):
    w = np.random.default_rng(0).integers(-2, 3, (128, 128)).astype(np.float32)
    graph = "(float[64, 128] x) => (float[64, 128] y) { h = MatMul(x, w)  r = Relu(h)  y = MatMul(r, w) }"
    model = graven.compile(write_onnx(tmp_path / "two.onnx", graph, w=w)).load()
    inputs = [np.full((64, 128), level, np.float32) for level in range(-32, 32)]
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(model, inputs))
    np.testing.assert_array_equal(outputs, np.maximum(inputs @ w, 0) @ w)


def test_a_blob_is_passed_for_the_caller(dense, weights):
    model = graven.compile(dense, "native", storage="blob").load()
    np.testing.assert_array_equal(model(X), np.maximum(X @ weights, 0))


def test_every_dump_loads_again_and_a_graph_compiles(dense, weights, tmp_path):
    folder = graven.compile(dense, dump_ir="all").save(tmp_path / "out")
    dumps = {path: graven.read_ir(path) for path in sorted(folder.glob("ir/*.json"))}
    assert {type(ir) for ir in dumps.values()} == {Graph, Function}
    for path, ir in dumps.items():
        assert path.with_suffix(".txt").read_text()
        if isinstance(ir, Function):
            with pytest.raises(graven.GravenError, match="loop IR"):
                graven.compile(path)
        else:
            model = graven.compile(path, name="again").load()
            assert [port.name for port in (*model.inputs, *model.outputs)] == ["x", "y"]
            np.testing.assert_array_equal(model(X), np.maximum(X @ weights, 0))
    graven.compile(dense).save(folder)
    assert not (folder / "ir").exists()
