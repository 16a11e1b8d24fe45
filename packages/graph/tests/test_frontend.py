"""What the importers share."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest

from graven_graph import BlockedModelError, Blocker, GraphError, ModelError, Outline, Port, evaluate, ops
from graven_graph.frontend import Definition, Parameters, Registry, UnsupportedError, bound_constant
from graven_ir import INT32


def bound(shape, given):
    return evaluate([bound_constant(Port("x", shape, INT32), given, name="x")])[0].tolist()


@pytest.mark.parametrize(
    ("shape", "given", "expected"),
    [
        ((), [7], 7),
        ((1, 1), 7, [[7]]),
        ((2, 2), 7, [[7, 7], [7, 7]]),
        ((2, 2), [1, 2, 3, 4], [[1, 2], [3, 4]]),
        ((1, 2, 2), [[1, 2], [3, 4]], [[[1, 2], [3, 4]]]),
        ((1, "n"), [[1, 2, 3]], [[1, 2, 3]]),
    ],
)
def test_a_bound_value_takes_its_inputs_shape(shape, given, expected):
    assert bound(shape, given) == expected


@pytest.mark.parametrize(("shape", "given"), [((2, 3), np.zeros((3, 2))), ((2,), [1, 2, 3]), ((1, "n"), 7)])
def test_a_bound_value_of_another_shape_is_refused(shape, given):
    with pytest.raises(ModelError, match="--bind gives 'x' the shape"):
        bound(shape, given)


def test_alike_blockers_take_one_line_and_none_is_listed_twice():
    alike = [Blocker("Mine", f'node "{index}"', "unknown") for index in range(46)]
    other = Blocker("If", 'node "if"', "its branches differ")
    error = BlockedModelError("net.onnx", Outline((), (), ()), [other, *alike, other])
    assert str(error).splitlines() == [
        "47 things block net.onnx",
        '  If    node "if"  its branches differ',
        '  Mine  46 times: node "0", node "1", node "2", ...  unknown',
    ]


def clip(x: int, low: int | None, high: int = 6, *, mode: str): ...


def test_a_missing_input_becomes_its_attribute_its_default_or_none():
    parameters = Parameters(clip)
    assert parameters.bind([1], {"mode": "a"}) == ([1, None, 6], {"mode": "a"})
    assert parameters.bind([1, None, 3, None], {"low": 2, "mode": "a"}) == ([1, 2, 3], {"mode": "a"})


@pytest.mark.parametrize(
    ("inputs", "attributes", "error", "cause"),
    [
        ([None], {"mode": "a"}, GraphError, "input 'x' is missing"),
        ([1], {}, GraphError, "attribute 'mode' is missing"),
        ([1, 2], {"low": 2}, GraphError, "both an input and an attribute"),
        ([1, 2, 3, 4], {}, UnsupportedError, "more inputs"),
    ],
)
def test_arguments_that_do_not_fit_are_named(inputs, attributes, error, cause):
    with pytest.raises(error, match=cause):
        Parameters(clip).bind(inputs, attributes)


def test_annotations_need_not_be_importable():
    def add(a: "Unknown", b: "Unknown | None"): ...  # noqa: F821

    parameters = Parameters(add)
    assert parameters.positional[0].annotation is Any
    assert parameters.bind([1], {}) == ([1, None], {})


def test_a_users_definition_outranks_the_importers_and_a_later_version_an_earlier():
    @dataclass(kw_only=True)
    class Operator(Definition):
        __module__ = "graven_graph.example"

    registry = Registry()
    for function, since in ((clip, 13), (ops.clip, 1), (ops.minimum, 11), (ops.maximum, 18)):
        registry.add("Clip", Operator(function=function, since=since))
    assert [registry.find("Clip", version).function for version in (6, 12, 20)] == [
        ops.clip,
        ops.minimum,
        clip,
    ]
    assert registry.built_in("Clip").function is ops.maximum
