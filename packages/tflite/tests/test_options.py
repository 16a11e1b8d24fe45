import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from graven_graph import BlockedModelError, ModelError
from testkit.agreement import assert_agree
from testkit.tflite.builder import Builder
from testkit.tflite.references import run_litert, run_tflm, varied_steps, with_inner_outputs


def test_the_outline_gives_the_files_names_and_quantisation(builder, load):
    x = builder.input((1, 4), "int8", 0.5, -3, name="größe:0")
    y = builder.op("RELU", x, out=builder.tensor((1, 4), "int8", 0.25, 7, name="*/ out"))
    model = load(builder.finish(y))
    (given,), (result,), (step,) = model.outline.inputs, model.outline.outputs, model.outline.steps
    assert (given.name, given.shape, str(given.dtype)) == ("größe:0", (1, 4), "int8")
    assert (result.quantization.scales.tolist(), result.quantization.zero_points.tolist()) == ([0.25], [7])
    assert (step.name, step.operator, step.outputs) == ("*/ out", "RELU", ("*/ out",))
    assert model.tensors["*/ out"] is model.graph.outputs[0]
    assert model.graph.outputs[0].name == "*/ out"


def test_ports_keep_empty_and_repeated_names_and_options_tell_them_apart(builder, load):
    inputs = [builder.input((1,), "float32", name=name) for name in ("a", "a", "", "a_1")]
    content = builder.finish(*inputs)
    model = load(content)
    assert [port.name for port in model.outline.inputs] == ["a", "a", "", "a_1"]
    assert list(model.tensors) == ["a_0", "a_1_", "tensor_2", "a_1"]
    assert [port.name for port in load(content, bindings={"a_1_": 2}).outline.inputs] == ["a", "", "a_1"]
    with pytest.raises(ModelError, match="does not tell its inputs apart; use 'a_0', 'a_1_'"):
        load(content, bindings={"a": 2})


def network(shape):
    builder = Builder()
    x = builder.input(shape, name="image")
    return builder.finish(builder.pool("AVERAGE_POOL_2D", builder.conv(x, 4, 3, 2)))


def test_a_new_shape_reaches_every_layer(evaluate):
    resized = network((2, 13, 9, 3))
    steps = varied_steps(resized, 2)
    actual = evaluate(network((1, 4, 4, 3)), steps, shapes={"image": (2, 13, 9, 3)})
    assert_agree(actual, run_tflm(resized, steps))


def open_network(shape, signature):
    builder = Builder()
    x = builder.input(shape, "float32", name="the x")
    y = builder.conv(x, 2, (1, 8), padding="VALID")
    builder.graph.tensors[x.index].shapeSignature = signature
    builder.graph.tensors[y.index].shape, builder.graph.tensors[y.index].shapeSignature = [1] * 4, [-1] * 4
    return builder.finish(y)


def test_an_open_length_that_is_stored_as_1_needs_a_shape(load):
    content = open_network((1, 1, 1, 1), [-1, 1, -1, 1])
    with pytest.raises(BlockedModelError, match=r"1 thing blocks.*\n.*add --shape 'the x=1,1,N,1'$"):
        load(content)
    assert load(content, shapes={"the x": [1, 1, 20, 1]}).outline.outputs[0].shape == (1, 1, 13, 2)
    assert load(content, bindings={"the x": np.ones((1, 1, 9, 1))}).outline.outputs[0].shape == (1, 1, 2, 2)
    with pytest.raises(BlockedModelError, match="window of 8 is longer than the 7 positions"):
        load(content, shapes={"the x": [1, 1, 7, 1]})


def test_an_open_batch_and_an_open_length_of_more_than_1_keep_their_stored_sizes(load):
    assert load(open_network((1, 1, 10, 1), [-1, 1, -1, 1])).outline.outputs[0].shape == (1, 1, 3, 2)


def test_a_bound_input_may_decide_a_shape(builder, load):
    x, order = builder.input((2, 3), "float32"), builder.input((2,), "int32", name="order")
    content = builder.finish(builder.op("TRANSPOSE", x, order, out=(3, 2)))
    with pytest.raises(BlockedModelError, match=r"TRANSPOSE.*'order' must be known.*--bind order=VALUE"):
        load(content)
    model = load(content, bindings={"order": [1, 0]})
    assert len(model.outline.inputs) == 1
    assert model.graph.evaluate([np.arange(6)])[0].tolist() == [[0, 3], [1, 4], [2, 5]]


def test_one_bound_number_fills_its_input(builder, evaluate):
    x, gain = builder.input((3,), "float32"), builder.input((3,), "float32", name="gain")
    ((result,),) = evaluate(builder.finish(builder.op("MUL", x, gain)), [[[1, 2, 3]]], bindings={"gain": 2})
    assert result.tolist() == [2, 4, 6]


def test_inner_tensors_can_replace_the_outputs(load, evaluate):
    content = network((1, 6, 6, 3))
    steps, first = varied_steps(content, 2), load(content).outline.steps[0]
    expected = [outputs[1:] for outputs in run_tflm(with_inner_outputs(content, 1), steps)]
    assert_agree(evaluate(content, steps, outputs=first.outputs), expected)


def test_what_lies_past_the_chosen_outputs_does_not_block(builder, load):
    boxes = builder.op("NEG", builder.input((4,), "float32"))
    content = builder.finish(builder.op("Postprocess", boxes))
    assert [step.operator for step in load(content, outputs=[boxes.name]).outline.steps] == ["NEG"]


@pytest.fixture
def two_signatures(builder):
    for graph, key, name in ((builder, "negate", "NEG"), (builder.subgraph(), "square", "SQUARE")):
        x = graph.input((2,), "float32", name="serving_x:0")
        y = graph.op(name, x)
        inputs, outputs = [schema.TensorMapT("x", x.index)], [schema.TensorMapT("y", y.index)]
        builder.model.signatureDefs.append(schema.SignatureDefT(inputs, outputs, key, graph.index))
        content = graph.finish(y)
    return content


@pytest.mark.parametrize(("key", "expected"), [(None, [-2, -3]), ("negate", [-2, -3]), ("square", [4, 9])])
def test_a_signature_chooses_the_subgraph(two_signatures, load, key, expected):
    model = load(two_signatures, signature=key)
    assert model.outline.inputs[0].name == "serving_x:0"
    assert model.graph.evaluate([[2, 3]])[0].tolist() == expected


def test_a_signatures_own_names_work_in_options(two_signatures, load):
    assert load(two_signatures, signature="square", shapes={"x": [5]}).outline.outputs[0].shape == (5,)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"signature": "cube"}, "no signature 'cube'; it has 'negate', 'square'"),
        ({"shapes": {"z": [1]}}, "no input 'z'; it has 'serving_x:0'"),
        ({"shapes": {"y": [1]}}, "no input 'y'"),
        ({"shapes": {"x": [1, 2]}}, "has 1 axes, not 2"),
        ({"shapes": {"x": [-2]}}, "negative extent"),
        ({"bindings": {"x": [1, 2, 3]}}, r"the shape \[3\], but it is \[2\]"),
        ({"bindings": {"x": "text"}}, "its type, float32, cannot hold"),
        ({"outputs": ["nothing"]}, "no tensor 'nothing'"),
        ({"dims": {"batch": 1}}, "use --shape"),
    ],
)
def test_options_that_do_not_fit_are_refused(two_signatures, load, options, cause):
    with pytest.raises(ModelError, match=rf"model\.tflite: .*{cause}"):
        load(two_signatures, **options)


def test_a_bound_value_is_not_rounded_to_fit(builder, load):
    content = builder.finish(builder.input((1,), "int8", name="x"))
    for value in (0.5, 128):
        with pytest.raises(ModelError, match="its type, int8, cannot hold"):
            load(content, bindings={"x": value})


def test_the_two_roundings_differ_as_the_runtimes_do(builder, evaluate):
    content = builder.finish(builder.dense(builder.input((2000, 1)), 64))
    steps = varied_steps(content, 1)
    tflm, litert = evaluate(content, steps), evaluate(content, steps, rounding="litert")
    assert_agree(tflm, run_tflm(content, steps))
    assert_agree(litert, run_litert(content, steps))
    assert (tflm[0][0] != litert[0][0]).any()
