"""Lengths that depend on the data, against onnxruntime."""

import numpy as np
import pytest

from graven_graph import BlockedModelError, ImportOptions, IndexOutOfRangeError, TooManyRowsError
from graven_onnx import import_model
from testkit.agreement import assert_close
from testkit.counted_outputs import cut_to_counts
from testkit.onnx.bounded_cases import bounded_model, bounded_steps
from testkit.onnx.models import parse, save, session_of


@pytest.fixture
def load(tmp_path):
    """A model of these nodes, in which `a` and `b` are the elements of `x` above 0 and above 1."""

    def load(body, **options):
        masks = "p = Greater(x, zero) q = Greater(x, one) a = Compress(x, p) b = Compress(x, q)"
        constants = {"zero": np.float32(0), "one": np.float32(1), "first": [0], "second": [1]}
        model = parse(f"(float[4] x) => (y) {{ {masks} {body} }}", **constants)
        return import_model(save(model, tmp_path), ImportOptions(**options))

    return load


def run(model, x):
    return cut_to_counts(model.outline.outputs, model.graph.evaluate([x]))[0].tolist()


def test_every_rule_agrees_with_onnxruntime(tmp_path):
    proto = bounded_model()
    model, session = import_model(save(proto, tmp_path)), session_of(proto)
    for step in bounded_steps(24):
        found = cut_to_counts(model.outline.outputs, model.graph.evaluate(list(step.values())))
        for port, ours, theirs in zip(model.outline.outputs, found, session.run(None, step), strict=False):
            assert_close([ours], [theirs], label=port.name)
    shapes = {port.name: (port.shape, port.counted_axis) for port in model.outline.outputs}
    assert [shapes[name] for name in ("head", "filled_up", "kept", "places", "places_count")] == [
        ((2, 4), 0),
        ((7, 4), None),
        ((12, 3), 0),
        ((2, 28), 1),
        ((), None),
    ]


@pytest.mark.parametrize(
    ("body", "subject"),
    [
        ("y = Softmax(a)", "Softmax"),
        ("y = ReduceMean(a)", "ReduceMean"),
        ("y = ArgMax<select_last_index=1>(a)", "ArgMax"),
        ("y = MatMul(a, a)", "MatMul"),
        ('y = Einsum<equation="i->">(a)', "Einsum"),
        ("y = Mish(a)", "Mish"),
        ("y, s, z = DynamicQuantizeLinear(a)", "DynamicQuantizeLinear"),
        ('m = Concat<axis=0>(first, second) y = Pad<mode="edge">(a, m)', "Pad"),
        ("y = Squeeze(a)", "Squeeze"),
        ("c = Unsqueeze(a, second) y = Add(c, b)", "output"),
    ],
)
def test_what_padding_would_change_is_refused_by_name(body, subject, load):
    with pytest.raises(BlockedModelError, match=r"depends? on the data") as refusal:
        load(body)
    assert [blocker.subject for blocker in refusal.value.blockers] == [subject]


def test_lengths_of_two_counts_broadcast_or_fail_the_run(load):
    model = load("y = Add(a, b)")
    assert run(model, [2, 0, 3, 0]) == [4, 6]
    assert run(model, [1, 1, 5, 0]) == [6, 6, 10]
    assert run(model, [1, 0, 0, 0]) == []
    with pytest.raises(IndexOutOfRangeError):
        run(model, [1, 2, 3, 0])


@pytest.mark.parametrize("body", ["y = Gather(a, second)", "y, i = TopK(a, two)", "y = Reshape(a, two)"])
def test_a_read_of_the_padding_fails_the_run(body, load):
    model = load(f"two = Add(second, second) {body}")
    assert run(model, [0, 4, 0, 4])[-1] == 4
    with pytest.raises(IndexOutOfRangeError):
        run(model, [0, 4, 0, 0])


def test_max_rows_bounds_selections_and_their_concatenation(load):
    model = load("y = Concat<axis=0>(a, b)", max_rows=3)
    assert model.outline.outputs[0].shape == (3,)
    assert run(model, [1, 0, 2, 0]) == [1, 2, 2]
    for x in [1, 1, 1, 1], [2, 2, 0, 0]:
        with pytest.raises(TooManyRowsError):
            run(model, x)


def test_a_constant_mask_gives_a_fixed_shape_whatever_the_bound(load):
    model = load(
        "k = Constant<value_floats=[1.0, 0.0, 1.0, 1.0]>() m = Cast<to=9>(k) y = Compress(x, m)", max_rows=1
    )
    assert run(model, [5, 6, 7, 8]) == [5, 7, 8] and len(model.graph.outputs) == 1


def test_a_backward_slice_that_starts_before_the_rows_keeps_the_first(tmp_path):
    body = "a = Compress(x, mask) y = Slice(a, start, stop, axis, step)"
    lists = {"start": [-3], "stop": [-(2**63) + 1], "axis": [0], "step": [-1]}
    proto = parse(f"(float[4] x, bool[4] mask) => (y) {{ {body} }}", **lists)
    model, session, x = import_model(save(proto, tmp_path)), session_of(proto), np.float32([5, 6, 7, 8])
    for mask in np.arange(4) < np.arange(5)[:, None]:
        found = cut_to_counts(model.outline.outputs, model.graph.evaluate([x, mask]))
        assert_close(found, session.run(None, {"x": x, "mask": mask}))


def test_a_softmax_before_opset_13_mixes_the_later_axes_too(tmp_path):
    graph = "(float[2, 4] x, bool[4] mask) => (y) { a = Compress<axis=1>(x, mask) y = Softmax<axis=0>(a) }"
    with pytest.raises(BlockedModelError, match="the padding would change"):
        import_model(save(parse(graph, opset=11), tmp_path))


def test_a_count_does_not_take_the_name_of_another_output(tmp_path):
    proto = parse("(float[4] x) => (y, y_count) { y = NonZero(x) y_count = Neg(x) }")
    ports = import_model(save(proto, tmp_path)).outline.outputs
    assert [port.name for port in ports] == ["y", "y_count", "y_count_2"]
