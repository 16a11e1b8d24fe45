"""`--updatable`: the firmware of one model runs the blob of another of the same architecture."""

import subprocess

import numpy as np
import onnx
import onnxruntime
import onnxruntime.quantization as ort_quantization
import pytest

import graven
from bench.cortex_m import Build
from bench.pinned_figures import Case, read_pins
from graven_runtime import GravenError
from testkit.agreement import assert_agree
from testkit.onnx.models import parse, session_of
from testkit.prerequisites import require_program
from testkit.public_models import model_path
from testkit.tflite.builder import Builder
from testkit.tflite.cases import CASES
from testkit.tflite.cases.recurrent import svdf_layer
from testkit.tflite.references import run_tflm, varied_steps
from testkit.updates import UPDATABLE, blob_of, compiled, with_blob, with_blob_of

IMAGE = (1, 3, 10, 10)


class Degenerate(Builder):
    """Its numbers invite every shortcut: dead channels, no biases, equal scales and zero points of 0."""

    def tensor(self, shape, dtype, scale=None, zero_point=None, **details):
        if scale is None and dtype == "int8":
            scale, zero_point = 2.0**-5, 0
        return super().tensor(shape, dtype, scale, zero_point, **details)

    def weights(self, shape, dtype, fan_in, *, axis=None):
        data = self.random.integers(-3, 4, shape)
        data[..., 0] = data[0, ..., 1] = 0
        return self.constant(
            data, dtype, np.full(() if axis is None else shape[axis], 2.0**-3), axis=axis or 0
        )

    def bias(self, x, weights, channels, dtype=True):
        return self.constant(np.zeros(channels), "int32", np.float32(x.scale) * np.float32(weights.scale))


class Extreme(Builder):
    """Its ratios of scales run from far below 1 to above it, and its zero points are at the ends."""

    def tensor(self, shape, dtype, scale=None, zero_point=None, **details):
        if scale is None and dtype == "int8":
            zero_point = int(self.random.choice([-128, -128, 100]))
        details.setdefault("name", f"renamed/{len(self.graph.tensors)}")
        return super().tensor(shape, dtype, scale, zero_point, **details)

    def weights(self, shape, dtype, fan_in, *, axis=None):
        if axis is None:
            return super().weights(shape, dtype, fan_in)
        scales = np.resize([2.0**-22, 0.002, 0.01, 0.3, 0.7, 1.5, 0.004, 3], shape[axis])
        data = self.random.integers(-1, 2, shape) * (self.random.random(shape) < 0.3)
        return self.constant(data, dtype, scales, axis=axis)


def network(b):
    x = b.conv(b.input((1, 9, 9, 3)), 8, 3, activation="RELU")
    y = b.conv(b.depthwise(x, activation="RELU6"), 8, 1)
    x = b.binary("ADD", x, y, "RELU")
    x = b.op("PAD", x, [[0, 0], [1, 1], [1, 1], [0, 0]], out=(1, 11, 11, 8))
    features = b.depthwise(b.conv(x, 16, 3, 2, "VALID", activation="RELU_N1_TO_1"))
    pooled = b.op("MEAN", b.pool("MAX_POOL_2D", features), [1, 2], out=b.tensor((1, 16), "int8"))
    return b.finish(features, b.softmax(b.dense(pooled, 5)))


def assert_same_bits(found, expected):
    for found_step, expected_step in zip(found, expected, strict=True):
        for array, wanted in zip(found_step, expected_step, strict=True):
            np.testing.assert_array_equal(array, wanted)


def assert_tflite_blobs_fit(folder, models, target, **options):
    """Each model's blob runs on the firmware of the one before it."""
    artifacts = [compiled(folder, model, target, **options) for model in models]
    for index, model in enumerate(models):
        steps = varied_steps(model, 3)
        assert_agree(
            with_blob_of(artifacts[index - 1], artifacts[index]).run_steps(steps), run_tflm(model, steps)
        )


@pytest.mark.parametrize("target", ["portable", "native", "cortex-m4", "cortex-m55"])
def test_tflite_models_run_on_each_others_firmware(tmp_path, target):
    models = [network(Degenerate(2)), network(Extreme(3))]
    assert_tflite_blobs_fit(tmp_path, models, target)


def test_the_initial_state_comes_from_the_blob(tmp_path):
    case = next(each for each in CASES if (each.name, each.dtype, each.runtime) == ("svdf", "int8", "tflm"))
    models = [b.finish(*case.add_to(b)) for b in (Builder(1), Builder(2))]
    assert_tflite_blobs_fit(tmp_path, models, "portable")


def float_network(seed):
    random = np.random.default_rng(seed)
    shapes = {"w1": (8, 3, 3, 3), "w2": (8, 1, 3, 3), "w3": (8, 8, 1, 1), "w4": (5, 16)}
    arrays = {
        name: random.normal(0, seed / np.prod(shape[1:]) ** 0.5, shape) for name, shape in shapes.items()
    }
    arrays |= {f"b{name[1]}": random.normal(0, seed - 1, shape[0]) for name, shape in shapes.items()}
    arrays["w3"][:, : seed - 1] = 0
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
        net (float{list(IMAGE)} x) => (float[1, 5] y) {{
            c1 = Conv<pads=[1, 1, 1, 1]>(x, w1, b1)
            r1 = Relu(c1)
            c2 = Conv<pads=[1, 1, 1, 1], group=8>(r1, w2, b2)
            c3 = Conv(c2, w3, b3)
            sum = Add(r1, c3)
            both = Concat<axis=1>(sum, c2)
            largest = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(both)
            mean = GlobalAveragePool(largest)
            flat = Flatten(mean)
            scores = Gemm<transB=1>(flat, w4, b4)
            y = Softmax(scores)
        }}""")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(array.astype(np.float32), name) for name, array in arrays.items()
    )
    return model, random.normal(seed - 1, seed, (64, *IMAGE)).astype(np.float32)


class Reader(ort_quantization.CalibrationDataReader):
    def __init__(self, samples):
        self._samples = ({"x": sample} for sample in samples)

    def get_next(self):
        return next(self._samples, None)


def assert_onnx_blobs_fit(artifacts, references, inputs, tolerance):
    for index, (reference, samples) in enumerate(zip(references, inputs, strict=True)):
        steps = [[sample] for sample in samples[:8]]
        found = with_blob_of(artifacts[index - 1], artifacts[index]).run_steps(steps)
        assert_same_bits(found, artifacts[index].run_steps(steps))
        session = onnxruntime.InferenceSession(reference)
        np.testing.assert_allclose(found, [session.run(None, {"x": x}) for (x,) in steps], atol=tolerance)


@pytest.mark.parametrize("activations", ["QInt8", "QUInt8"])
def test_qdq_models_run_on_each_others_firmware(tmp_path, activations):
    models, inputs = [], []
    for model, samples in map(float_network, (1, 2)):
        kind, path = ort_quantization.QuantType[activations], tmp_path / "qdq.onnx"
        ort_quantization.quantize_static(model, path, Reader(samples), per_channel=True, activation_type=kind)
        models.append(path.read_bytes())
        inputs.append(samples)
    artifacts = [
        compiled(tmp_path, model, "cortex-m4" if activations == "QInt8" else "native") for model in models
    ]
    assert_onnx_blobs_fit(artifacts, models, inputs, 0.02)


@pytest.mark.parametrize(
    ("options", "tolerance"), [({"quantize": "w8a8"}, 0.1), ({}, 1e-5), ({"weights": "int8"}, 0.1)]
)
def test_float_models_run_on_each_others_firmware(tmp_path, options, tolerance):
    models, inputs = zip(
        *((model.SerializeToString(), x) for model, x in map(float_network, (1, 2))), strict=True
    )
    artifacts = [
        compiled(tmp_path, model, "portable", **options, calibrate=samples if "quantize" in options else None)
        for model, samples in zip(models, inputs, strict=True)
    ]
    assert_onnx_blobs_fit(artifacts, models, inputs, tolerance)


def test_blocks_of_weights_may_gain_zero_points(tmp_path):
    random = np.random.default_rng(0)
    text = """(float[2,64] x) => (float[2,16] y) {
        y = com.microsoft.MatMulNBits<K=64, N=16, block_size=32, bits=4>(x, steps, scales, zeros) }"""
    steps, scales = random.integers(0, 256, (16, 2, 16), np.uint8), random.random(32, np.float32)
    centered, moved = (
        parse(text, steps=steps, scales=scales, zeros=zeros)
        for zeros in (np.full(16, 0x88, np.uint8), random.integers(0, 256, 16, np.uint8))
    )
    firmware, update = (compiled(tmp_path, each.SerializeToString(), "native") for each in (centered, moved))
    x = random.normal(size=(2, 64)).astype(np.float32)
    assert_agree(
        with_blob_of(firmware, update).run_steps([[x]]), [session_of(moved).run(None, {"x": x})], 1e-5
    )


def test_the_helpers_and_the_other_interfaces_take_the_blob(tmp_path):
    require_program("cc")
    first = compiled(
        tmp_path, network(Builder(1)), "portable", name="net", interface="packed", package="cmake"
    )
    second = compiled(tmp_path, network(Extreme(3)), "portable", name="net", link=True)
    folder = with_blob_of(first, second).save(tmp_path / "net")
    old, new = (each.manifest["inputs"][0] for each in (first, second))
    (scale,), (zero_point,) = new["quantization"]["scales"], new["quantization"]["zero_points"]
    (folder / "main.c").write_text(f"""#include <stdio.h>
#include "net.h"
static union {{ double align; unsigned char bytes[NET_BLOB_BYTES]; }} blob;
int main(void) {{
  const size_t size = fread(blob.bytes, 1, sizeof blob.bytes, stdin);
  printf("%d %d\\n", (int)net_check_blob(&blob, size), net_quantize_{old["c_name"]}({7 * scale}f, &blob));
  return 0;
}}
""")
    strict = ["cc", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    subprocess.run([*strict, *folder.glob("*.c"), "-lm", "-o", tmp_path / "app"], check=True)
    result = subprocess.run(
        [tmp_path / "app"], input=(folder / "net_blob.bin").read_bytes(), capture_output=True, check=True
    )
    assert result.stdout.split() == [b"0", b"%d" % (zero_point + 7)]
    other = second.save(tmp_path / "other")
    subprocess.run([*strict, "-fsyntax-only", other / "net_link.c"], check=True)
    subprocess.run(["cc", "-fsyntax-only", "-Werror", "-I", folder, folder / "example/main.c"], check=True)


def weights_of(artifact, number):
    return [each for each in artifact.manifest["parameters"] if each["c_name"].endswith("_weights")][number]


def test_a_parameter_pinned_to_ram_is_copied_there_from_the_blob(tmp_path):
    models = [b.finish(b.dense(b.conv(b.input((1, 4, 4, 3)), 8, 3), 4)) for b in (Builder(1), Builder(2))]
    name = weights_of(compiled(tmp_path, models[0], "cortex-m4"), 0)["name"]
    options = {
        "scope": ["dtcm:size=1K", "sram", "flash:size=1K,ro", "qspi:align=32,ro"],
        "pin": {name: "dtcm"},
    }
    assert_tflite_blobs_fit(tmp_path, models, "cortex-m4", **options)
    pinned = compiled(tmp_path, models[0], "cortex-m4", **options)
    assert [weights_of(pinned, number)["scope"] for number in (0, 1)] == ["dtcm", "qspi"]
    assert [each["scope"] for each in pinned.manifest["buffers"] if each["name"] == name] == ["dtcm"]
    assert pinned.manifest["blob"]["alignment"] == 32


@pytest.mark.parametrize("updatable", [False, True])
def test_a_parameter_pinned_outside_the_blob_is_part_of_the_firmware(tmp_path, updatable):
    hashes = set()
    for seed in 1, 2:
        b = Builder(1)
        x = b.input((1, 16))
        b.random = np.random.default_rng(seed)
        weights = b.constant(b.random.integers(-127, 128, (8, 16)), "int8", 0.002, name="frozen")
        model = b.finish(b.op("FULLY_CONNECTED", x, weights, None, out=b.tensor((1, 8), "int8", 0.05, 3)))
        (path := tmp_path / "dense.tflite").write_bytes(model)
        options = {"scope": ["flash:ro", "qspi:ro"], "pin": {"frozen": "flash"}}
        artifact = graven.compile(path, storage="blob", updatable=updatable, **options)
        frozen = weights_of(artifact, 0)
        assert frozen["scope"] == "flash"
        assert "symbol" in frozen
        steps = varied_steps(model, 2)
        assert_agree(artifact.run_steps(steps), run_tflm(model, steps))
        hashes.add(artifact.manifest["blob"]["layout_hash"])
    assert len(hashes) == 2


def test_the_blob_of_another_architecture_is_refused(tmp_path):
    def dense(activation):
        b = Builder(1)
        return compiled(tmp_path, b.finish(b.dense(b.input((1, 16)), 8, activation)), "portable", name="net")

    firmware, other = dense("RELU"), dense("NONE")
    with pytest.raises(GravenError, match="wrong blob layout"):
        with_blob(firmware, blob_of(other)).run_steps([[np.zeros((1, 16), np.int8)]])


def test_names_of_classes_that_look_like_comments_count(tmp_path):
    def layout_hash(name):
        text = f"""(float[1, 2] x) => (string[1] label, float[1, 2] scores) {{
            label, scores = ai.onnx.ml.LinearClassifier<coefficients=[1.0, 2.0, 3.0, 4.0],
                intercepts=[0.0, 1.0], classlabels_strings=["{name}", "other"]>(x)
        }}"""
        return compiled(tmp_path, parse(text).SerializeToString(), "portable").manifest["blob"]["layout_hash"]

    assert layout_hash("/*cat*/") == layout_hash("/*cat*/") != layout_hash("/*dog*/")


_TVMGEN_MAIN = """#include <stdio.h>
#include "net.h"
#include "tvmgen_net.h"
static union { double align; unsigned char bytes[NET_BLOB_BYTES]; } blob, erased;
int main(void) {
  int8_t x[14], y[6];
  struct tvmgen_net_inputs inputs = {x};
  struct tvmgen_net_outputs outputs = {y};
  struct tvmgen_net_workspace_pools pools = {&erased};
  if (tvmgen_net_run(&inputs, &outputs, &pools) != NET_ERROR_DAMAGED_BLOB) return 1;
  if (fread(&blob, 1, NET_BLOB_BYTES, stdin) != NET_BLOB_BYTES) return 2;
  if (net_check_blob(&blob, NET_BLOB_BYTES - 1) != NET_ERROR_DAMAGED_BLOB) return 3;
  if (net_check_blob(&blob, NET_BLOB_BYTES) != 0) return 4;
  pools.blob = &blob;
  for (int step = 0; fread(x, 1, sizeof x, stdin) == sizeof x; ++step) {
    if (step == 3) tvmgen_net_reset();
    if (tvmgen_net_run(&inputs, &outputs, &pools) != 0) return 5;
    fwrite(y, 1, sizeof y, stdout);
  }
  return 0;
}
"""


def test_tvmgen_takes_its_state_from_the_first_blob_that_fits(tmp_path):
    require_program("cc")

    def with_state_at(zero_point):
        output = svdf_layer(b := Builder(zero_point), "int8", "int8")
        (state,) = (tensor for tensor in b.graph.tensors if tensor.isVariable)
        state.quantization.zeroPoint = [zero_point]
        return b.finish(output)

    first, model = with_state_at(0), with_state_at(20)
    firmware, other = (
        compiled(tmp_path, each, "portable", name="net", interface="tvmgen") for each in (first, model)
    )
    folder = firmware.save(tmp_path / "net")
    (folder / "main.c").write_text(_TVMGEN_MAIN)
    subprocess.run(["cc", "-std=c99", *folder.glob("*.c"), "-o", tmp_path / "app"], check=True)
    steps = varied_steps(model, 6)
    given = blob_of(other) + b"".join(x.tobytes() for (x,) in steps)
    result = subprocess.run([tmp_path / "app"], input=given, capture_output=True, check=True)
    expected = [*run_tflm(model, steps[:3]), *run_tflm(model, steps[3:])]
    assert result.stdout == b"".join(y.tobytes() for (y,) in expected)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"storage": "auto"}, "add --storage blob"),
        ({"quantize": "auto", "calibrate": np.zeros((64, *IMAGE))}, "--quantize auto chooses"),
        ({"scope": "flash:size=1K,ro"}, "the blob lies in the last read-only scope, flash"),
        ({"package": "wasm", "target": "wasm32"}, "--package wasm does not go with --updatable"),
    ],
)
def test_refusals(tmp_path, options, cause):
    onnx.save(float_network(1)[0], tmp_path / "net.onnx")
    with pytest.raises(GravenError, match=cause):
        graven.compile(tmp_path / "net.onnx", **UPDATABLE | options)


def test_trees_and_several_sizes_are_refused(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>
        stump (float[n, 1] x) => (float[n, 1] y) {
            y = ai.onnx.ml.TreeEnsembleRegressor<n_targets=1, nodes_treeids=[0, 0, 0],
                nodes_nodeids=[0, 1, 2],
                nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"], nodes_featureids=[0, 0, 0],
                nodes_values=[0.5, 0.0, 0.0], nodes_truenodeids=[1, 0, 0], nodes_falsenodeids=[2, 0, 0],
                target_treeids=[0, 0], target_nodeids=[1, 2], target_ids=[0, 0], target_weights=[1.0, 2.0]>(x)
        }""").SerializeToString()
    with pytest.raises(GravenError, match="cannot serve the tree ensemble"):
        compiled(tmp_path, model, "portable", dim=["n=1"])
    with pytest.raises(GravenError, match="does not go with a list in --dim"):
        compiled(tmp_path, model, "portable", dim=["n=1,2"])


@pytest.mark.parametrize("name", ["kws", "resnet"])
def test_it_costs_at_most_15_percent_on_the_m4(name):
    build = Build(model_path(f"{name}_int8.tflite").read_bytes(), "cortex-m4", "speed", **UPDATABLE)
    assert build.figure("instructions") <= 1.15 * read_pins()[Case(name, "cortex-m4")]["instructions"]
