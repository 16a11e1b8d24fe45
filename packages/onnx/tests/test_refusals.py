import numpy as np
import onnx
import pytest

from graven_graph import BlockedModelError, ModelError
from graven_onnx import import_model
from testkit.onnx.models import parse, save


def model(body, inputs="float[2,3] x", **constants):
    return parse(f"({inputs}) => (y) {{ {body} }}", **constants)


def refusal(path):
    with pytest.raises(ModelError, match=path.name) as caught:
        import_model(path)
    return caught.value


def test_everything_that_blocks_is_named_at_once(tmp_path):
    body = """[noise] a = RandomNormalLike(x)
        [mine] b = local.Mine(a)
        [choice] c = If(flag) <then_branch = t () => (r) { [dice] r = RandomUniformLike(b) },
                               else_branch = e () => (s) { [typo] s = Softmux(b) }>
        [zoom] y = Resize<mode="area">(c, open)"""
    error = refusal(save(model(body, "float[2] x, bool flag, float[n] open"), tmp_path))
    assert isinstance(error, BlockedModelError)
    found = {blocker.place: blocker.reason for blocker in error.blockers}
    causes = {"noise": "random", "mine": "docs/extending.md", "dice": "random", "zoom": "'area'"}
    assert all(cause in found[f'node "{name}"'] for name, cause in (causes | {"typo": "'Softmax'"}).items())
    assert "--dim n=N" in found['"open"'] and len(found) == 6


def test_a_blocked_branch_does_not_hide_the_other(tmp_path):
    body = """y = If(flag) <then_branch = t () => (r) { r = Bernoulli(x) },
                           else_branch = e () => (s) { s = RandomNormalLike(x) }>"""
    error = refusal(save(model(body, "float[2] x, bool flag"), tmp_path))
    assert {blocker.subject for blocker in error.blockers} == {"Bernoulli", "RandomNormalLike"}


LOOP = "body = b (int64 i, bool c) => (bool d, float[2,3] s) { d = Identity(c) s = Relu(x) }"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = Relu<alpha=0.5>(x)", "it has no attribute 'alpha' in opset 21"),
        ("y = com.microsoft.QuickGelu<beta=0.5>(x)", "its attribute 'beta' is not supported"),
        ("y = Cast<to=8>(x)", "type string"),
        ("y = SplitToSequence(x)", "it is a sequence"),
        ("y = Dropout(x, , yes)", "in training mode it is random"),
        (
            "y = Loop(n, , x) <body = b (i, c, v) => (d, u) { d = Identity(c) u = Tile(v, i) }>",
            "'repeats' must be known at compile time, but is computed at run time",
        ),
        (f"y = Loop(n, yes) <{LOOP}>", "the length of its output depends on the data"),
        (f"y = Loop(, yes) <{LOOP}>", "the length of its output depends on the data"),
        (
            "y = If(flag) <then_branch = t () => (r) { r = Relu(x) },"
            " else_branch = e () => (s) { s = Transpose(x) }>",
            r"float32[2, 3] or float32[3, 2]",
        ),
    ],
)
def test_what_cannot_be_compiled_is_blocked_by_name(body, cause, tmp_path):
    error = refusal(save(model(body, "float[2,3] x, int64 n, bool flag", yes=True), tmp_path))
    assert isinstance(error, BlockedModelError) and cause in str(error)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("a = Add(x, y) y = Relu(a)", "a cycle through the node"),
        ("y = Relu(nothing)", "'nothing' is used, but nothing defines it"),
        ("y = Relu(x) y = Abs(x)", "'y' is defined twice"),
        ("[sum] y = Add(x, four)", 'Add node "sum": the shapes [2, 3] and [1, 4] do not broadcast'),
        ("y = Add(x, index)", "mix float32 and int64"),
        ("y = Not(x)", "cannot be float32"),
        ("y = Add(x)", "cannot take 1 inputs"),
        ("y = Add(x, )", "input"),
        ("y = Gather(x, index)", "a constant index is out of range"),
        ("y = Reshape(x, index)", "cannot reshape"),
        ("y = Transpose<perm=[0,0]>(x)", "no permutation"),
        ("y = Softmax<axis=2>(x)", "no axis 2"),
        ("y = Softmax<axis=[1]>(x)", "'axis' has the wrong type"),
        ("y = Concat(x, x)", "'axis' is missing"),
        ("y = other.Relu(x)", "imports no operator set 'other'"),
    ],
)
def test_an_inconsistent_model_is_refused_with_its_cause(body, cause, tmp_path):
    error = refusal(save(model(body, four=np.ones(4, np.float32), index=[5]), tmp_path))
    assert not isinstance(error, BlockedModelError) and cause in str(error)


def test_an_input_of_another_kind_is_blocked_by_name(tmp_path):
    error = refusal(save(model("y = Identity(x)", "string[2] x, seq(float[2]) z, complex64[2] w"), tmp_path))
    reasons = [blocker.reason for blocker in error.blockers]
    assert (
        all(map(str.__contains__, reasons, ["type string", "not a tensor", "complex64"]))
        and len(reasons) == 3
    )


def test_nodes_may_come_in_any_order(tmp_path):
    graph = import_model(save(model("y = Neg(a) a = Abs(x)", "float[2] x"), tmp_path)).graph
    assert graph.evaluate([[-1, 2]])[0].tolist() == [-1, -2]


def test_a_file_that_is_no_whole_model_is_refused(tmp_path):
    path = tmp_path / "model.onnx"
    assert "No such file" in str(refusal(path))
    whole = model("y = Add(x, w)", w=np.ones(3, np.float32)).SerializeToString()
    path.write_bytes(b"")
    assert "empty" in str(refusal(path))
    for damaged in (b"<html>", whole.replace(b"Add", b"\xff\xfe\xfd"), *(whole[:n] for n in range(1, 60))):
        path.write_bytes(damaged)
        assert any(cause in str(refusal(path)) for cause in ("cut off", "not UTF-8"))


def test_a_tensor_with_too_few_bytes_is_refused(tmp_path):
    damaged = model("y = Add(x, w)", w=np.ones(3, np.float32))
    damaged.graph.initializer[0].dims[0] = 10**8
    assert "'w' is damaged: float32[100000000] takes" in str(refusal(save(damaged, tmp_path)))


def test_an_opset_from_the_future_is_refused(tmp_path):
    future = parse("(float x) => (y) { y = Abs(x) }", onnx.defs.onnx_opset_version() + 1)
    assert "upgrade the onnx package" in str(refusal(save(future, tmp_path)))
