"""Whole networks with narrow weights or in another arithmetic, as compiled C."""

import json
from importlib.resources import files

import ml_dtypes
import numpy as np
import onnxruntime
import pytest

import graven
from graven.cli import main
from graven_compiler import CompileOptions, Optimize
from graven_graph import Graph, Sweep, ops
from graven_graph.passes import Datatypes
from graven_toolchain import BuildOptions
from testkit.example_plugins import command_line_with
from testkit.graphs.compiled import assert_runs_as_evaluated, harness_for
from testkit.public_models import model_path

DEMO = files("graven") / "demo_data"
DIGITS = str(DEMO / "digits.onnx")
FORMATS = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "posit8", "posit16", "posit32"]
STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]


@pytest.fixture(scope="module")
def digits():
    """The demo's images and labels, and what onnxruntime makes of them."""
    data, session = np.load(DEMO / "digits.npz"), onnxruntime.InferenceSession(DIGITS)
    scores = np.concatenate([session.run(None, {"image": image[None]})[0] for image in data["images"]])
    return data["images"], data["labels"], scores


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def every_kind_of_weights():
    """Odd widths, so that whole tiles, their remainders and half-filled bytes all occur."""
    x, rows = ops.placeholder("x", (1, 7, 6, 11), "float32"), ops.placeholder("rows", (3,), "int32")
    window, strided = Sweep(3, before=1, after=1), Sweep(3, stride=2, after=1)
    wide = ops.conv(x, ops.constant(normal(42, 3, 3, 11) / 10), [window] * 2) + normal(42)
    wide = ops.conv(wide, ops.constant(normal(32, 2, 1, 42) / 9), [Sweep(2, after=1), Sweep()])
    wide = ops.conv(wide, ops.constant(normal(42, 1, 1, 32) / 6), [Sweep()] * 2)
    depthwise = ops.conv(
        ops.maximum(wide, 0), ops.constant(normal(42, 3, 3, 1)), [strided, window], groups=42
    )
    grouped = ops.conv(depthwise, ops.constant(normal(10, 1, 1, 21) / 4), [Sweep()] * 2, groups=2)
    dense = ops.reshape(grouped, (1, -1)) @ ops.constant(normal(180, 159) / 13)
    embedded = ops.take(ops.constant(normal(9, 37)), rows, 0)
    batched = ops.reshape(embedded, (3, 1, 37)) @ ops.constant(normal(3, 37, 5))
    table = ops.take(ops.constant(normal(9, 131)), rows, 0)
    long_rows = ops.reshape(table, (3, 1, 131)) @ ops.constant(normal(3, 131, 5) / 11)
    return Graph(
        (x, rows), (grouped, dense, batched, long_rows, table @ ops.constant(normal(131, 48) / 11))
    ), [normal(1, 7, 6, 11), np.array([8, 0, 3], np.int32)]


@pytest.mark.parametrize(
    ("name", "target", "optimize"),
    [
        *[(name, "native", "speed") for name in (*FORMATS[:-1], "int8", "int4")],
        *[("int4", target, "speed") for target in ("portable", "x86-64-v3", "aarch64", "cortex-m55")],
        *[("int4", target, "speed") for target in ("cortex-m4", "armv7-neon", "riscv64-vector")],
        ("posit8", "x86-64-v3", "ram"),
        ("posit8", "aarch64", "speed"),
        ("int4", "riscv64-vector", "speed"),
        ("float8_e4m3fn", "cortex-m4", "speed"),
        ("posit16", "ppc32", "speed"),
        ("float16", "portable", "size"),
        ("float8_e4m3fnuz", "native", "speed"),
        *[("float4_e2m1fn", each, "speed") for each in ("portable", "native", "aarch64", "riscv64-vector")],
    ],
)
def test_kernels_decode_narrow_weights_as_numpy_does(name, target, optimize):
    graph, inputs = every_kind_of_weights()
    stages = {}
    options = CompileOptions(
        optimize=Optimize(optimize), datatypes=Datatypes(weights=name), observe=stages.__setitem__
    )
    build = BuildOptions(
        flags=STRICT * (target == "portable"), sanitize=target == "portable" or name == "int8"
    )
    (step,) = harness_for(graph, target, options=options, build=build).run([inputs], odd_addresses=True)
    narrow, exact = stages["store_weights_in"].evaluate(inputs), graph.evaluate(inputs)
    for actual, expected, unrounded in zip(step.outputs, narrow, exact, strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-6 * abs(expected).max(), rtol=0)
        assert not np.array_equal(expected, unrounded)


@pytest.mark.parametrize("target", ["portable", "native"])
@pytest.mark.parametrize("accumulate", [None, "float32"])
def test_a_sum_rounds_after_each_step_unless_it_has_an_accumulator(accumulate, target):
    x, weights = ops.placeholder("x", (2, 300), "float32"), normal(300, 20)
    datatypes = Datatypes(compute="bfloat16", accumulate=accumulate)
    harness = harness_for(
        Graph((x,), (x @ ops.constant(weights),)), target, options=CompileOptions(datatypes=datatypes)
    )
    (actual,) = harness.run([[normal(2, 300)]])[0].outputs
    of = np.dtype(accumulate or ml_dtypes.bfloat16)
    left, right = (array.astype(ml_dtypes.bfloat16).astype(of) for array in (normal(2, 300), weights))
    total = np.zeros((2, 20), of)
    for k in range(300):
        total += left[:, k, None] * right[k]
    np.testing.assert_array_equal(actual, total.astype(ml_dtypes.bfloat16).astype(np.float32))


def test_four_bit_floats_take_a_byte_in_the_workspace_and_half_of_one_as_weights():
    x, bias = ops.placeholder("x", (2, 31), "float32"), ops.constant(normal(2, 31), "float4_e2m1fn")
    stored = ops.concat([ops.cast(x, "float4_e2m1fn"), bias], 0)
    graph = Graph((x,), (ops.concat([stored, stored], 1), bias))
    assert_runs_as_evaluated(graph, [[normal(2, 31)]])
    sizes = [
        graven.compile(DIGITS, weights=of).manifest["parameter_bytes"] for of in ("float4_e2m1fn", "int4")
    ]
    assert sizes[0] <= sizes[1]


def test_a_format_without_a_sign_is_refused_for_a_model():
    for option in ("weights", "compute"):
        with pytest.raises(graven.GravenError, match="has no negative numbers"):
            graven.compile(DIGITS, **{option: "float8_e8m0fnu"})


def test_a_network_in_posits_gives_the_same_bits_on_either_byte_order(digits):
    images, _, scores = digits
    steps = [[image[None]] for image in images[:10]]
    host, other = (
        np.concatenate(
            [
                step.outputs[0]
                for step in graven.compile(DIGITS, target, compute="posit16").harness().run(steps)
            ]
        )
        for target in ("portable", "ppc32")
    )
    np.testing.assert_array_equal(host, other)
    assert 1e-6 < abs(host - scores[:10]).max() < 0.01


@pytest.mark.parametrize("file", ["resnet_float.tflite", "ad_float.tflite"])
def test_narrow_weights_take_their_share_of_flash_and_no_tensor_of_ram(file):
    reference = graven.compile(model_path(file), "native").manifest
    for name, share in {"posit16": 0.52, "float8_e4m3fn": 0.27, "int8": 0.27, "int4": 0.15}.items():
        manifest = graven.compile(model_path(file), "native", weights=name).manifest
        assert manifest["parameter_bytes"] <= share * reference["parameter_bytes"]
        assert manifest["workspace_bytes"] <= reference["workspace_bytes"] + 4096


@pytest.mark.parametrize(("name", "bits"), [("float16", 16), ("int4", 4)])
def test_narrow_weights_are_not_padded_to_whole_vectors(name, bits):
    parameters = graven.compile(DIGITS, "x86-64-v3", weights=name).manifest["parameters"]
    stored = sum(each["bytes"] for each in parameters if each["dtype"] == name)
    assert stored == pytest.approx((9 * 12 + 9 * 12 * 24 + 96 * 10) * bits / 8, rel=0.01)


@pytest.fixture
def compare(digits, tmp_path, capsys):
    np.save(tmp_path / "images.npy", digits[0])
    np.save(tmp_path / "labels.npy", digits[1])

    def run(*words, model=DIGITS):
        status = main(["compare", model, "--input", str(tmp_path / "images.npy"), *map(str, words)])
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run


def test_compare_reports_what_the_builds_really_do(compare, digits, tmp_path):
    images, labels, scores = digits
    words = (
        "--target",
        "portable",
        "--weights",
        "INT4",
        "--compute",
        "float16",
        "--labels",
        tmp_path / "labels.npy",
    )
    status, printed = compare(*words, "--json")
    reference, weights, compute = json.loads(printed)["formats"]
    assert (status, weights["use"], compute["use"], compute["dtype"]) == (0, "weights", "compute", "float16")
    assert (reference["max_error"], reference["accuracy"]) == (0, np.mean(scores.argmax(1) == labels))
    model = graven.compile(DIGITS, "portable", weights="int4").load()
    narrow = np.concatenate([model(image[None]) for image in images])
    assert weights["max_error"] == pytest.approx(abs(narrow - scores).max(), rel=1e-3)
    assert weights["mean_error"] == pytest.approx(abs(narrow - scores).mean(), rel=1e-3)
    assert weights["top1_agreement"] == np.mean(narrow.argmax(1) == scores.argmax(1))
    assert weights["flash_bytes"] < reference["flash_bytes"]
    assert compute["ram_bytes"] < reference["ram_bytes"]
    assert f"{weights['flash_bytes']:,}" in compare(*words)[1]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--weights", "flaot16"], "float16"),
        (["--compute", "int8"], "cannot compute in int8"),
        (["--accumulate", "float32"], "--accumulate needs --compute"),
        (["--weights", "int8", "--keep-float", "conv9"], "'conv9'"),
    ],
)
def test_compare_refuses_bad_options(compare, words, cause):
    status, printed = compare(*words)
    assert status == 2
    assert cause in printed


@pytest.mark.parametrize(
    ("samples", "labels", "cause"),
    [
        (np.zeros((5, 8, 9), np.float32), None, r"takes float32\[1, 1, 8, 8\]"),
        (np.zeros((0, 1, 8, 8), np.float32), None, "at least one"),
        (np.zeros((5, 1, 8, 8), np.float32), [1, 2], "5 integers"),
    ],
)
def test_compare_refuses_bad_samples(samples, labels, cause):
    with pytest.raises(graven.GravenError, match=cause):
        graven.compare_formats(DIGITS, samples, labels=labels)


def test_an_integer_model_is_refused():
    with pytest.raises(graven.GravenError, match="quantised to integers already"):
        graven.compile(model_path("hello_world_int8.tflite"), weights="int4")


def test_the_example_plug_in_installs_is_listed_and_runs_a_network(digits, tmp_path):
    run = command_line_with("log16_datatype", tmp_path)
    np.save(tmp_path / "images.npy", digits[0][:20])
    listed = [each["name"] for each in run("datatypes")["datatypes"]]
    assert (listed[: len(FORMATS)], listed[-3:]) == (FORMATS, ["log16", "int8", "int4"])
    formats = ("--weights", "log16", "--compute", "log16")
    for result in run("compare", DIGITS, "--target", "portable", "--input", "images.npy", *formats)[
        "formats"
    ][1:]:
        assert result["top1_agreement"] == 1
        assert 0 < result["max_error"] < 0.05
