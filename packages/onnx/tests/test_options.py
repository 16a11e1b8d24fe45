import numpy as np
import pytest

from graven_graph import BlockedModelError, ImportOptions, ModelError, Reshape
from graven_onnx import import_model
from testkit.onnx.models import parse, save, session_of

FLATTEN = """(float[batch,3,width] x, float[batch] gain) => (float[batch,?] y) {
    shape = Shape(x)
    first = Gather(shape, zero)
    narrow = Cast<to=6>(first)
    wide = Cast<to=7>(narrow)
    wanted = Concat<axis=0>(wide, rest)
    y = Reshape(x, wanted)
    unused = Bernoulli(x)
}"""


@pytest.fixture
def load(tmp_path):
    def load(text=FLATTEN, **options):
        return import_model(save(parse(text, zero=[0], rest=[-1]), tmp_path), ImportOptions(**options))

    return load


@pytest.mark.parametrize("options", [{"dims": {"batch": 2, "width": 5}}, {"shapes": {"x": [2, 3, 5]}}])
def test_shape_arithmetic_folds_once_the_dimensions_are_pinned(load, options):
    model = load(**options)
    assert [port.shape for port in (*model.outline.inputs, *model.outline.outputs)] == [
        (2, 3, 5),
        (2,),
        (2, 15),
    ]
    (output,) = model.graph.outputs
    assert isinstance(output, Reshape) and output.source is model.graph.inputs[0]


@pytest.mark.parametrize(
    ("declared", "remedy"),
    [
        ("float[batch,3] x", "add --dim batch=N or --shape x=N,3"),
        ("float[?,3] x", "add --shape x=N,3"),
        ("float[] x", "add --shape x=N,N,..."),
        ('float["time steps"] x', "add --dim 'time steps=N'"),
    ],
)
def test_an_open_dimension_is_refused_with_the_option_to_add(load, declared, remedy):
    with pytest.raises(BlockedModelError) as refusal:
        load(f"({declared}) => (y) {{ y = Relu(x) }}")
    assert remedy in str(refusal.value)
    assert [step.operator for step in refusal.value.outline.steps] == ["Relu"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shapes": {"gian": [1]}}, "no input of the model; did you mean 'gain'"),
        ({"dims": {"n": 1}}, "no symbolic dimension of the model; it has 'batch', 'width'"),
        ({"shapes": {"x": [1, 4, 5]}}, r"but it is \[batch, 3, width\]"),
        ({"shapes": {"x": [1, 3, 5]}, "dims": {"batch": 2}}, r"but it is \[2, 3, width\]"),
        ({"bindings": {"gain": [[1.0, 2.0, 3.0]]}}, "--bind gives 'gain' the shape"),
        ({"outputs": ["wantd"]}, "did you mean 'wanted'"),
        ({"signature": "serve"}, "one entry point"),
    ],
)
def test_an_option_that_does_not_fit_is_refused(load, options, cause):
    with pytest.raises(ModelError, match=cause):
        load(**options)


SLICE = "(float[5] x, int64[1] start) => (y) { y = Slice(x, start, rest) }"


def test_a_slice_from_an_input_is_refused_until_that_is_bound(load):
    with pytest.raises(BlockedModelError, match=r"Slice .*'starts'.*--bind start=VALUE"):
        load(SLICE)
    model = load(SLICE, bindings={"start": 2})
    assert [port.name for port in model.outline.inputs] == ["x"]
    assert model.graph.evaluate([np.arange(5)])[0].tolist() == [2, 3]
    with pytest.raises(ModelError, match="int64, cannot hold"):
        load(SLICE, bindings={"start": 2.5})


def test_an_input_with_an_initializer_is_a_constant_that_a_binding_replaces(load):
    text = "(int64[1] x, int64[1] rest) => (y) { y = Add(x, rest) }"
    assert load(text).graph.evaluate([[10]])[0] == [9]
    assert load(text, bindings={"rest": [5]}).graph.evaluate([[10]])[0] == [15]


def test_chosen_outputs_cut_off_what_follows_them(load):
    model = load("(float[2] x) => (y) { inner = Relu(x) y = Bernoulli(inner) }", outputs=["inner"])
    assert [port.name for port in model.outline.outputs] == ["inner"]
    assert model.graph.outputs == (model.tensors["inner"],)


def test_a_stale_output_shape_is_reported_and_overruled_as_by_onnxruntime(tmp_path, caplog):
    proto = parse("(float[2,3] x) => (float[1,3] y) { y = Relu(x) }")
    (expected,) = session_of(proto).run(None, {"x": np.ones((2, 3), np.float32)})
    assert import_model(save(proto, tmp_path)).outline.outputs[0].shape == expected.shape
    assert "declares the output 'y' as [1, 3], but its operators give [2, 3]" in caplog.text
