"""Nested loops cost what their size does. Trying both forms at each level would pass the operator limit."""

import numpy as np
import pytest

from graven_graph import BlockedModelError, ModelError
from graven_tflite import call_tree
from graven_tflite.limits import MAX_UNROLLED_TRIPS
from testkit.tflite.cases.control import count_to, with_sine_at

DEPTH = 14
ITEMS = np.float32([1, 2, 3])


def nested(builder, items, depth, innermost, after=lambda _builder, _counter, items: items):
    """Loops of one trip. Each body runs the next loop, and then `after`."""

    def body(inner, counter, items):
        return [after(inner, counter, nested(inner, items, depth - 1, innermost, after))]

    return count_to(builder, 1, [items], body)[0] if depth else innermost(builder, items)


def test_loops_that_must_all_be_unrolled(builder, evaluate):
    result = nested(builder, builder.input((3,), "float32"), DEPTH, lambda _, items: items, with_sine_at)
    expected = ITEMS.copy()
    for _ in range(DEPTH):
        expected[0] = np.sin(expected[0])
    np.testing.assert_allclose(evaluate(builder.finish(result), [[ITEMS]])[0][0], expected, rtol=1e-5)


def test_a_blocked_loop_names_only_its_cause(builder, load):
    items = builder.input((3,), "float32")
    result = nested(builder, items, DEPTH, lambda inner, items: inner.op("Unknown", items), with_sine_at)
    with pytest.raises(BlockedModelError, match=r"1 thing blocks .*\n  Unknown"):
        load(builder.finish(result))


def test_an_inner_loop_compiles_once_the_outer_counter_is_known(builder, evaluate):
    def outer(inner, position, items):
        return count_to(inner, 2, [position, items], lambda s, _, at, x: [at, with_sine_at(s, at, x)])[1:]

    content = builder.finish(*count_to(builder, 3, [builder.input((3,), "float32")], outer))
    np.testing.assert_allclose(evaluate(content, [[ITEMS]])[0][0], np.sin(np.sin(ITEMS)), rtol=1e-5)


def sine_of_each(builder, count):
    items = builder.input((count,), "float32")
    return builder.finish(*count_to(builder, count, [items], lambda s, at, x: [with_sine_at(s, at, x)]))


def test_too_many_trips_are_refused_before_they_are_unrolled(builder, load, monkeypatch):
    monkeypatch.setattr(call_tree, "MAX_OPERATORS", 1000)
    with pytest.raises(ModelError, match=f"must be unrolled, .* limit of {MAX_UNROLLED_TRIPS} trips"):
        load(sine_of_each(builder, MAX_UNROLLED_TRIPS + 1))


def test_counting_the_trips_leaves_no_blocker(builder, evaluate):
    items = np.arange(70, dtype=np.float32)
    np.testing.assert_allclose(evaluate(sine_of_each(builder, 70), [[items]])[0][0], np.sin(items), atol=1e-6)
