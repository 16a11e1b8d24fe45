"""ONNX models through compiled C: the importer's cases, quantised networks, and bad indices."""

import numpy as np
import onnx
import pytest

import graven
from graven_codegen import Status
from graven_graph import ops
from graven_onnx import import_model, operator
from graven_toolchain import BuildOptions
from testkit.agreement import assert_close, assert_within_steps
from testkit.graphs.compiled import harness_for, side_by_side
from testkit.onnx.cases import CASES
from testkit.onnx.models import model_of, quantization_step, save, session_of
from testkit.onnx.quantizer import STATIC_FORMS, network, quantized, samples

SANITIZED = BuildOptions(sanitize=True, optimization="-O1")
PARTS = 4


@pytest.mark.parametrize("part", range(PARTS))
def test_the_importers_cases_agree_with_onnxruntime(part, tmp_path):
    cases = CASES[part::PARTS]
    graphs = [import_model(save(case.model, tmp_path)).graph for case in cases]
    harness = harness_for(side_by_side(graphs), build=SANITIZED)
    (step,) = harness.run([[array for case in cases for array in case.inputs.values()]])
    assert step.status == 0
    outputs = iter(step.outputs)
    for case in cases:
        expected = session_of(case.model).run(None, case.inputs)
        assert_close([next(outputs) for _ in expected], expected, case.tolerance, case.name)


@pytest.mark.parametrize("form", list(STATIC_FORMS)[::2])
def test_a_quantised_network_gives_the_same_bits_on_tuned_kernels(form, tmp_path):
    path, feeds = quantized(network(), tmp_path, **STATIC_FORMS[form]), samples(4)
    model = onnx.load(path)
    session, step_size = session_of(model), quantization_step(model, "logits")
    runs = [
        graven.compile(path, target).harness().run([[feed["x"]] for feed in feeds])
        for target in ("portable", "native", "cortex-m4")
    ]
    for feed, portable, *tuned in zip(feeds, *runs, strict=True):
        assert_within_steps(portable.outputs[0], session.run(None, feed)[0], step_size)
        for step in tuned:
            assert_close(step.outputs, portable.outputs, 0)


@pytest.mark.parametrize("target", ["portable", "i686"])
def test_an_index_from_data_is_checked_against_its_own_axis(target, tmp_path):
    bodies = [
        "y = Gather<axis=1>(x, i)",
        "y = GatherElements<axis=1>(x, i)",
        "y = GatherND(x, i)",
        "y = ScatterElements<axis=1>(x, i, pair)",
        "y = ScatterND(x, i, one)",
    ]
    x, constants = (
        np.float32(np.arange(12).reshape(4, 3)),
        {"pair": np.float32([[7, 8]]), "one": np.float32([9])},
    )
    models = [model_of(body, {"x": x, "i": np.int64([[0, 0]])}, **constants) for body in bodies]
    whole = side_by_side([import_model(save(model, tmp_path)).graph for model in models])
    harness = harness_for(whole, target, build=SANITIZED if target == "portable" else None)
    good = np.int64([[1, -3]])

    def arguments(which=None, index=None):
        return [a for at in range(len(bodies)) for a in (x, np.int64([[1, index]]) if at == which else good)]

    (step,) = harness.run([arguments()])
    assert_close(step.outputs, [session_of(model).run(None, {"x": x, "i": good})[0] for model in models])
    bad = [arguments(which, index) for which in range(len(bodies)) for index in (3, -4, 2**32, -(2**63))]
    assert [step.status for step in harness.run(bad)] == [Status.INDEX_OUT_OF_RANGE] * len(bad)


def test_integer_edge_cases_are_defined(tmp_path):
    least, most = -(2**31), 2**31 - 1
    inputs = {
        "a": np.int32([least, 7, most]),
        "b": np.int32([-1, 0, most]),
        "f": np.float32([np.nan, 1e30, -1e30]),
    }
    body = "q = Div(a, b) r = Mod(a, b) p = Mul(a, b) n = Abs(a) c = Cast<to=6>(f)"
    (step,) = (
        graven.compile(save(model_of(body, inputs, "q, r, p, n, c"), tmp_path))
        .harness(SANITIZED)
        .run([list(inputs.values())])
    )
    expected = [[least, 0, 1], [0, 0, 0], [least, 0, 1], [least, 7, most], [0, most, least]]
    assert [output.tolist() for output in step.outputs] == expected


def test_literals_keep_their_bits(tmp_path):
    floats = np.float32([1.23456789, 1e-42, -0.0, np.inf, -np.inf, np.nan])
    numbers = {
        f"k{at}": number
        for at, number in enumerate([*floats, np.int32(-(2**31)), np.int64(-(2**63)), floats])
    }
    body = " ".join(f"y{name} = Identity({name})" for name in numbers)
    path = save(model_of(body, {}, ", ".join(f"y{name}" for name in numbers), **numbers), tmp_path)
    (step,) = graven.compile(path).harness().run([[]])
    assert [output.tobytes() for output in step.outputs] == [number.tobytes() for number in numbers.values()]


def test_narrow_weights_of_a_float_model_stay_small(tmp_path):
    random, feed = np.random.default_rng(0), samples(1, (2, 64))[0]
    body = """a = DequantizeLinear(bytes, scales) m = MatMul(x, a) b = Cast<to=1>(halves) n = MatMul(m, b)
        c = DequantizeLinear<block_size=16, axis=0>(nibbles, blocks, offsets) y = MatMul(n, c)"""
    uint4 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.UINT4)
    weights = {
        "bytes": random.integers(-127, 128, (64, 64), np.int8),
        "scales": np.float32(random.random(64)),
        "halves": np.float16(random.normal(size=(64, 64))),
        "nibbles": random.integers(0, 16, (64, 64)).astype(uint4),
        "blocks": np.float32(random.random((4, 64))),
        "offsets": random.integers(0, 16, (4, 64)).astype(uint4),
    }
    model = model_of(body, feed, **weights)
    for target in ("portable", "native"):
        artifact = graven.compile(save(model, tmp_path), target)
        assert artifact.manifest["parameter_bytes"] < 64 * 64 * 4
        assert_close(artifact.load().run([feed["x"]]), session_of(model).run(None, feed))


def test_four_bit_activations(tmp_path):
    (feed,) = samples(1, (3, 7))
    body = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) y = MatMul(d, w)"
    for code in (onnx.TensorProto.INT4, onnx.TensorProto.UINT4):
        zero = np.array(3).astype(onnx.helper.tensor_dtype_to_np_dtype(code))
        model = model_of(body, feed, s=np.float32(0.2), z=zero, w=np.tri(7, dtype=np.float32))
        outputs = graven.compile(save(model, tmp_path)).load().run([feed["x"]])
        assert_close(outputs, session_of(model).run(None, feed))


def test_a_missing_operator_can_be_a_c_function(tmp_path):
    source = "int32_t swap_pair(const float *x, float *y) { y[0] = x[1]; y[1] = x[0]; return 0; }"

    @operator("SwapPair", domain="local")
    def swap_pair(x):
        return ops.external("swap_pair", [x], [x.type], source)

    x = np.float32([-1, 2])
    path = save(model_of("r = Relu(x) s = local.SwapPair(r) y = Neg(s)", {"x": x}), tmp_path)
    assert graven.compile(path).load()(x).tolist() == [-2, 0]
