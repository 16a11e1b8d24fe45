"""Constants, as the file stores them and as the graph keeps them."""

import struct

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from graven_graph import BlockedModelError, Constant
from testkit.agreement import assert_agree
from testkit.tflite.references import run_litert, run_tflm, varied_steps


def stored_types(model):
    constants = [value for value in model.graph.values() if isinstance(value, Constant)]
    return {str(constant.dtype) for constant in constants if constant.size > 100}


@pytest.mark.parametrize(
    ("dtype", "data", "expected"),
    [
        ("int16", b"\x01\x02\x00\x80", [0x0201, -(2**15)]),
        ("int32", b"\x01\x02\x03\x04\x00\x00\x00\x80", [0x04030201, -(2**31)]),
        ("int64", struct.pack("<2q", 258, -(2**63)), [258, -(2**63)]),
        ("float32", b"\x00\x00\xc0\x3f\x01\x00\x00\x00", [1.5, 2.0**-149]),
        ("float16", b"\x00\x3e\x00\xfc", [1.5, -np.inf]),
        ("bool", b"\x00\x07", [False, True]),
    ],
)
def test_the_file_is_little_endian(builder, evaluate, dtype, data, expected):
    constant = builder.constant([0, 0], dtype)
    builder.model.buffers[-1].data = list(data)
    assert evaluate(builder.finish(constant), [[]])[0][0].tolist() == expected


def test_data_may_lie_behind_the_flatbuffer(builder, evaluate):
    constant = builder.constant([0, 0])
    builder.model.buffers[-1] = schema.BufferT(None, 1000, 8)
    content = builder.finish(constant).ljust(1000) + struct.pack("<2i", 5, -6)
    assert evaluate(content, [[]])[0][0].tolist() == [5, -6]


def test_int4_weights_stay_int4(builder, load):
    content = builder.finish(builder.conv(builder.input((1, 4, 4, 8)), 8, 3, weights="int4"))
    assert stored_types(load(content)) == {"int4"}


@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamic_range_weights_stay_int8(builder, load, evaluate, per_channel):
    x = builder.conv(builder.input((1, 6, 6, 16), "float32"), 16, 3, weights="int8", per_channel=per_channel)
    x = builder.depthwise(x, weights="int8")
    content = builder.finish(builder.dense(x, 32, weights="int8", per_channel=per_channel))
    steps = varied_steps(content, 3)
    assert stored_types(load(content)) == {"int8"}
    assert_agree(evaluate(content, steps), run_litert(content, steps), 0.05)


def test_signed_weights_that_an_old_converter_marked_as_uint8(builder, evaluate):
    x = builder.input((3, 16), "float32")
    weights = builder.constant(builder.random.integers(-127, 128, (8, 16)) % 256, "uint8", 0.01, 0)
    content = builder.finish(builder.op("FULLY_CONNECTED", x, weights, None, out=(3, 8)))
    steps = varied_steps(content, 3)
    assert_agree(evaluate(content, steps), run_litert(content, steps), 0.05)


def test_integer_weights_without_a_scale_are_refused(builder, load):
    weights = builder.constant(np.ones((2, 4)), "int8", 0)
    y = builder.op("FULLY_CONNECTED", builder.input((1, 4), "float32"), weights, None, out=(1, 2))
    with pytest.raises(BlockedModelError, match="has no scale"):
        load(builder.finish(y))


def test_a_16_bit_sum_does_not_overflow(builder, evaluate):
    x, weights = (
        builder.input((1, 1024), "int16", 1e-3),
        builder.constant(np.full((1, 1024), 127), "int8", 0.01, 0),
    )
    content = builder.finish(
        builder.op("FULLY_CONNECTED", x, weights, None, out=builder.tensor((1, 1), "int16", 2.0))
    )
    steps = [[np.full((1, 1024), 32767, np.int16)]]
    assert_agree(evaluate(content, steps), run_tflm(content, steps))
    assert evaluate(content, steps)[0][0].item() == pytest.approx(1024 * 32.767 * 1.27 / 2, abs=1)


@pytest.mark.parametrize("approximate", [False, True])
def test_a_16_bit_gelu_is_within_one_step(builder, evaluate, approximate):
    """LiteRT fills this table with its machine's single-precision functions."""
    x = builder.input((4096,), "int16")
    content = builder.finish(builder.op("GELU", x, approximate=approximate))
    steps = varied_steps(content, 1)
    assert np.abs(evaluate(content, steps)[0][0].astype(int) - run_litert(content, steps)[0][0]).max() <= 1
