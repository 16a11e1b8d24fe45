"""`graven verify` passes right results that a runtime disputes, and fails the faults planted beside them.

A fault is planted by compiling a changed copy of the model, while the references run the true one.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import graven
from graven.compilation import Request
from graven.errors import VerificationError
from graven.reference_runtimes.query import Query
from graven.verification import Verifier
from graven.verification.references import REAL_VALUED, Reference
from graven_graph import ImportOptions
from testkit.command_line import graven_command
from testkit.onnx.models import parse
from testkit.self_tests import run_self_test
from testkit.tflite.builder import Builder
from testkit.tflite.cases import control, recurrent
from testkit.tflite.cases.registry import Case
from testkit.tflite.meaning import with_unequal_scales
from testkit.tflite.references import run_tflm, varied_steps


@pytest.fixture(autouse=True)
def _references_in_this_process(monkeypatch):
    """Starting a process for each takes longer than all the rest."""

    def run(reference, query):
        try:
            return query.answer(reference.runner)
        except (RuntimeError, ValueError) as error:
            raise VerificationError(str(error)) from error

    monkeypatch.setattr(Reference, "run", run)


@pytest.fixture
def verify(tmp_path, monkeypatch):
    """Takes the bytes of the true model, and of the one to compile in its place."""
    read, explain = Request.read_file, Verifier._explain

    def verify(true, compiled=None, *, locate=False, **options):
        (tmp_path / "true").write_bytes(true)
        (tmp_path / "compiled").write_bytes(compiled or true)
        monkeypatch.setattr(
            Request, "read_file", lambda each: read(replace(each, path=tmp_path / "compiled"))
        )
        # The search for the layer takes most of the time of a mismatch.
        monkeypatch.setattr(Verifier, "_explain", explain if locate else lambda *_: None)
        return graven.verify(tmp_path / "true", "portable", name="net", **options)

    return verify


def onnx_file(graph, **constants):
    return parse(graph, **constants).SerializeToString()


def opinions(result):
    return [(each.name, each.sides_with) for each in result.second_opinions]


def labelled(ending, lead):
    """On `EVEN_SCORES` the first float score leads the second by `lead`, in a quantised model."""
    graph = f"""(float[1, 3] x) => (y) {{
        q = QuantizeLinear(x, s)  d = DequantizeLinear(q, s)  scores = Add(d, b)  {ending} }}"""
    ids, bias = np.arange(50_000, 50_003), np.float32([lead, 0, 0])
    return onnx_file(graph, s=np.float32(0.125), b=bias, ids=ids, two=np.int64([2]))


EVEN_SCORES = [[np.float32([[1, 1, 0]])]]
ENDINGS = {
    "gathered and cast": "i = ArgMax<axis=1>(scores)  g = Gather(ids, i)  y = Cast<to=1>(g)",
    "top k": "v, i = TopK(scores, two)  y = Flatten(i)",
    "classifier": """y, z = ai.onnx.ml.LinearClassifier<
        classlabels_ints=[7, 8, 9], coefficients=[1., 0., 0., 0., 1., 0., 0., 0., 1.],
        intercepts=[0., 0., 0.]>(scores)""",
}


@pytest.mark.parametrize("kind", ENDINGS)
@pytest.mark.parametrize(("lead", "agrees"), [(5e-5, True), (3e-4, False)])
def test_a_label_may_differ_only_where_scores_tie(kind, lead, agrees, verify):
    true, flipped = labelled(ENDINGS[kind], lead), labelled(ENDINGS[kind], -lead)
    result = verify(true, flipped, steps=EVEN_SCORES, reference="onnxruntime")
    assert result.agrees == agrees
    assert any("the other way" in note for note in result.notes) == agrees


@pytest.mark.parametrize(("lead", "agrees"), [(1, True), (2, False)])
def test_quantised_scores_tie_within_one_step(lead, agrees, verify):
    def model(operator):
        build = Builder()
        label = build.op(operator, build.input([1, 2]), 1, out=build.tensor([1], "int32"), output_type=2)
        return build.finish(build.reshape(label, [1, 1]))

    steps = [[np.int8([[5 + lead, 5]])]]
    assert verify(model("ARG_MAX"), model("ARG_MIN"), steps=steps, reference="tflm").agrees == agrees


def amplified(before=0.0, after=0.0):
    """One step of the first rounding is five of the output. The offsets are in steps."""
    graph = """(float[4] x) => (float[4] y) {
        a = Add(x, before)  q = QuantizeLinear(a, one)  d = DequantizeLinear(q, one)
        e = Sqrt(d)  f = Mul(e, e)  g = Add(f, after)
        r = QuantizeLinear(g, fifth)  y = DequantizeLinear(r, fifth) }"""
    numbers = {"one": 1, "fifth": 0.2, "before": before, "after": 0.2 * after}
    return onnx_file(graph, **{name: np.float32(number) for name, number in numbers.items()})


HALVES = [[np.float32([2.5, 7.3, 20.1, 50])]]


def test_a_half_may_round_either_way_however_far_that_carries(verify, tmp_path):
    result = verify(amplified(), amplified(before=1e-3), steps=HALVES, self_test=tmp_path / "lib")
    assert (result.agrees, result.off) == (True, None)
    assert run_self_test(tmp_path / "lib", "net", "portable") == 0


@pytest.mark.parametrize(("fault", "steps"), [({"before": 0.3}, 5), ({"after": 2}, 2)])
def test_quantised_errors_count_in_steps(fault, steps, verify):
    """Both faults are far below 5% of the largest value, and the first looks like a tie at the output."""
    result = verify(amplified(), amplified(**fault), steps=HALVES)
    (output,) = result.outputs
    assert (result.agrees, result.off) == (False, "c")
    assert output.largest_error / output.quantization_step == pytest.approx(steps, abs=0.01)


def test_integers_that_nothing_rounded_get_no_step(verify):
    def model(zero_point):
        graph = "(int8[8] x) => (y) { y = DequantizeLinear(x, s, z) }"
        return onnx_file(graph, s=np.float32(0.1), z=np.int8(zero_point))

    assert not verify(model(0), model(1)).agrees


def sigmoid(gain=1.0):
    return onnx_file("(float[64] x) => (y) { s = Sigmoid(x)  y = Mul(s, k) }", k=np.float32(gain))


def test_an_error_of_onnxruntime_is_named_and_kept_out_of_the_self_test(tmp_path):
    (tmp_path / "net.onnx").write_bytes(sigmoid())
    ended = graven_command(
        "verify", tmp_path / "net.onnx", "--range=-16,-10", "--self-test", tmp_path / "lib"
    )
    assert (ended.status, "onnxruntime is off" in ended.out) == (0, True)
    assert run_self_test(tmp_path / "lib", "net", "native") == 0


def test_an_error_of_onnxruntime_does_not_cover_a_smaller_fault(verify):
    result = verify(sigmoid(), sigmoid(1.0003), input_range=(-16, -10))
    assert (result.agrees, result.off) == (False, "c")
    assert result.second_opinions[0].c_error < result.second_opinions[0].reference_error
    assert not verify(sigmoid(), sigmoid(1.0003), input_range=(-16, -10), reference="onnxruntime").agrees


def cancelling(file_format, gain=1.0):
    """The products are thousands of times larger than their sum."""
    random = np.random.default_rng(0)
    weights = np.float32(random.normal(0, 1, (16, 128)) * gain + np.repeat([2000, -2000], 64))
    if file_format == "onnx":
        graph = "(float[1, 64] x) => (y) { c = Concat<axis=1>(x, x)  y = MatMul(c, w) }"
        return onnx_file(graph, w=weights.T.copy())
    build = Builder()
    x = build.input([1, 64], "float32")
    twice = build.op("CONCATENATION", x, x, out=(1, 128), axis=1)
    return build.finish(
        build.op("FULLY_CONNECTED", twice, build.constant(weights, "float32"), None, out=(1, 16))
    )


@pytest.mark.parametrize("file_format", ["onnx", "tflite"])
def test_an_ill_conditioned_model_is_allowed_its_own_rounding_and_no_more(file_format, verify):
    true = cancelling(file_format)
    result = verify(true, cancelling(file_format, 1.0005), steps=4, input_range=(-1, 1))
    assert (result.agrees, result.off) == (True, "neither")
    assert not verify(true, cancelling(file_format, 1.03), steps=4, input_range=(-1, 1)).agrees


def test_the_logarithm_of_a_spectrum_is_ill_conditioned(verify):
    """NumPy's transform is far more accurate than any in float32, so it is no measure of the C."""
    graph = """(float[1, 512, 1] x) => (y) {
        s = DFT<onesided=1>(x)  m = ReduceL2(s, last)  y = Log(m) }"""
    tone = np.sin(np.arange(512) * np.pi / 8) + np.random.default_rng(0).normal(0, 1e-4, (3, 512))
    result = verify(onnx_file(graph, last=[-1]), steps=[[row.reshape(1, 512, 1)] for row in tone])
    assert (result.agrees, result.off) == (True, "neither")


def hybrid(gain=1.0):
    build = Builder()
    weights = build.constant(build.random.integers(-127, 128, (8, 32)), "int8", 0.01 * gain)
    return build.finish(
        build.op("FULLY_CONNECTED", build.input([1, 32], "float32"), weights, None, out=(1, 8))
    )


def test_int8_weights_are_judged_with_float_activations(verify):
    result = verify(hybrid())
    assert (result.agrees, result.off, opinions(result)) == (True, "reference", [("dequantized", "c")])
    result = verify(hybrid(), hybrid(1.001))
    assert (result.agrees, result.off) == (False, "c")


def test_weights_in_blocks_and_in_another_file_reach_the_reference(verify, tmp_path):
    build = Builder()
    weights = build.constant(build.random.integers(-8, 8, (3, 10)), "int4", 0)
    scales, offsets = (
        build.constant([[1, 2], [3, 4]], "float16"),
        build.constant([[1, 0], [-2, 3]], "int8", 0),
    )
    build.blockwise(weights, scales, offsets, block_shape=[2, 6])
    build.external(weights, tmp_path / "weights.bin")
    y = build.op("FULLY_CONNECTED", build.input([1, 10], "float32"), weights, None, out=(1, 3))
    assert verify(build.finish(y)).agrees


def test_a_runtime_that_cannot_read_compressed_weights_has_no_say(verify):
    build = Builder()
    weights = build.constant([[-90, 70, 70, -90]], "int8", 0.01, 0)
    build.compress(weights, 1)
    y = build.op("FULLY_CONNECTED", build.input([1, 4]), weights, None, out=build.tensor([1, 1], "int8"))
    result = verify(build.finish(y))
    assert (result.agrees, "only TFLM reads" in result.notes[0]) == (True, True)


def test_stale_shapes_mislead_only_tflm(verify):
    """Keras declares a batch of 1 between the two halves of a dilated convolution."""
    build = Builder()
    x = build.input([1, 8, 2])
    phases = build.op("SPACE_TO_BATCH_ND", x, [2], [[0, 0]], out=(1, 4, 2))
    doubled = build.binary("ADD", phases, phases)
    y = build.op("BATCH_TO_SPACE_ND", doubled, [2], [[0, 0]], out=(1, 8, 2))
    for tensor in (phases, doubled):
        build.graph.tensors[tensor.index].shapeSignature = [-1, 4, 2]
    result = verify(build.finish(y), layers=True)
    assert (result.agrees, result.off) == (True, "reference")


def relu6_then_dense(gain=1.0):
    """TFLM's RELU6 ignores the output's scale, and LiteRT rounds the dense layer in another way."""
    build = Builder()
    x = build.input([1, 8], "int8", 0.05, 3)
    clipped = build.tensor([1, 8], "int8", 6 / 255, -128)
    weights = build.constant(build.random.integers(-2, 3, (16, 8)), "int8", gain, 0)
    out = build.tensor([1, 16], "int8", 7 * 6 / 255, 0)
    return build.finish(
        build.op("FULLY_CONNECTED", build.op("RELU6", x, out=clipped), weights, None, out=out)
    )


def test_a_mistake_of_tflm_is_named_and_covers_no_fault_in_the_next_layer(verify, tmp_path):
    true = relu6_then_dense()
    result = verify(true, self_test=tmp_path / "lib")
    assert (result.agrees, result.off, opinions(result)) == (True, "reference", [("real", "c")])
    assert run_self_test(tmp_path / "lib", "net", "portable") == 0
    result = verify(true, relu6_then_dense(gain=1.002), locate=True)
    assert (result.agrees, result.off, result.first_differing_layer.operator) == (
        False,
        "c",
        "FULLY_CONNECTED",
    )


@pytest.mark.parametrize("operator", ["ADD_N", "CUMSUM"])
def test_an_operator_that_only_tflm_has_is_judged_on_real_numbers(operator, verify):
    build = Builder()
    x, out = build.input([16], "int8", 0.02, -40), build.tensor([16], "int8", 0.1, 0)
    other = build.as_input(build.like(x)) if operator == "ADD_N" else 0
    result = verify(build.finish(build.op(operator, x, other, out=out)))
    assert (result.agrees, result.off, opinions(result)) == (True, "reference", [("real", "c")])


def test_an_svdf_state_saturates(verify):
    build = Builder()
    x, state = build.input([1, 8], "int8", 0.05, 0), build.tensor([1, 12], "int8", 0.02, 60, variable=True)
    weights = build.weights((4, 8), "int8", 8), build.weights((4, 3), "int8", 3)
    y = build.op(
        "SVDF",
        x,
        *weights,
        build.constant([0] * 4, "int32", 0.02 * weights[1].scale),
        state,
        out=build.tensor([1, 4], "int8", 0.05, 0),
        rank=1,
    )
    result = verify(build.finish(y), steps=14)
    assert (result.agrees, result.off, opinions(result)) == (True, "reference", [("real", "c")])


def loop_that_is_unrolled(build, element):
    """Its second tensor is only passed on."""

    def body(inner, counter, items, x, y):
        return [control.with_sine_at(inner, counter, items), inner.op("ADD", x, y), y]

    args = [build.input((5,), "float32"), build.input((2, 3), element), build.input((3,), element)]
    return control.count_to(build, 3, args, body)


HANDING_ON = {
    "branch": control.if_else,
    "loop": control.while_loop,
    "unrolled loop": loop_that_is_unrolled,
    "variable": control.resource_variable,
    "saturating LSTM": partial(recurrent.lstm, cell_exponent=-15),
}


@pytest.mark.parametrize("kind", HANDING_ON)
def test_unequal_scales_that_the_runtimes_ignore_blame_only_wrong_c(kind, verify):
    build = Builder()
    plain = build.finish(*Case(kind, "int8", "tflm", HANDING_ON[kind]).add_to(build))
    true = with_unequal_scales(plain, seed=1)
    options = {"steps": varied_steps(true, 8), "rounding": "litert" if kind == "unrolled loop" else "tflm"}
    result = verify(true, **options)
    assert (result.agrees, result.off, set(opinions(result))) == (True, "reference", {("rescaled", "c")})
    assert not verify(true, with_unequal_scales(plain, seed=2), **options).agrees


def test_an_lstm_on_real_numbers_saturates_where_its_cell_does(tmp_path):
    build = Builder()
    content = build.finish(recurrent.lstm(build, "int8", cell_exponent=-15))
    (tmp_path / "net").write_bytes(content)
    steps = varied_steps(content, 4)
    query = Query(tmp_path / "net", ImportOptions(), steps, {}, REAL_VALUED.form, has_data_files=False)
    assert np.abs(np.subtract(REAL_VALUED.run(query), run_tflm(content, steps))).max() <= 3


def test_c_that_copies_a_mistake_of_tflm_does_not_agree(verify):
    def model(*quantization):
        build = Builder()
        return build.finish(
            build.op(
                "RELU6", build.input([64], "int8", 0.05, 3), out=build.tensor([64], "int8", *quantization)
            )
        )

    result = verify(model(6 / 255, -128), model(0.05, 3))
    assert (result.agrees, result.off, result.outputs[0].differing_values) == (False, "both", 0)
    assert result.first_differing_layer.operator == "RELU6"


JUMPS = ["y = Cast<to=2>(m)", "f = Floor(m)  y = Cast<to=2>(f)", "y = Less(m, four)"]


@pytest.mark.parametrize("ending", JUMPS)
@pytest.mark.parametrize(("gain", "agrees"), [(1 - 1e-6, True), (1 - 1e-3, False)])
def test_a_float_at_a_threshold_may_fall_either_way(ending, gain, agrees, verify):
    def model(gain):
        graph = f"(float[2] x) => (y) {{ m = Mul(x, k)  {ending} }}"
        return onnx_file(graph, k=np.float32(2 * gain), four=np.float32(4))

    result = verify(model(1), model(gain), steps=[[np.float32([2, 3.3])]], reference="onnxruntime")
    assert result.agrees == agrees


def test_a_wrong_rounding_of_right_floats_does_not_agree(verify):
    graph = "(float[2] x) => (y) {{ m = Add(x, x)  r = {}(m)  y = Cast<to=2>(r) }}"
    true, wrong = (onnx_file(graph.format(kind)) for kind in ("Round", "Floor"))
    assert not verify(true, wrong, steps=[[np.float32([2, 3.3])]]).agrees


def test_a_long_tflite_mean_is_judged_in_stages(verify):
    def model(gain):
        build = Builder()
        mean = build.op("MEAN", build.input([1, 2_000_000], "float32"), [-1], out=(1,))
        return build.finish(build.op("MUL", mean, build.constant([gain], "float32")))

    steps = [[np.full((1, 2_000_000), 0.1, np.float32)]]
    result = verify(model(1), steps=steps)
    assert (result.agrees, result.off) == (True, "reference")
    assert not verify(model(1), model(1.001), steps=steps).agrees


def test_a_long_int16_softmax_has_right_and_wrong_rows_in_the_runtimes(verify):
    build = Builder()
    content = build.finish(build.softmax(build.input([1, 300], "int16", 1e-3)))
    rows = [[9000] + [-9000] * 299, *([9000] + [rest] * 299 for rest in (0, 1500, 3000))]
    result = verify(content, steps=[[np.int16([row])] for row in rows])
    assert (result.agrees, result.off) == (True, "reference")
