"""Constants, as the file stores them and as the graph keeps them."""

import struct

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import OpResolverType

from graven_graph import BlockedModelError, Constant, ModelError
from testkit.agreement import assert_agree
from testkit.tflite.builder import Builder, Tensor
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


def dequantized(builder, constant):
    return builder.finish(builder.op("DEQUANTIZE", constant, out=builder.tensor(constant.shape, "float32")))


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [("int2", [0, -1, 1, -2, 1]), ("int4", [-4, -7, 1, 0]), ("uint4", [12, 9, 1, 0])],
)
def test_narrow_integers_fill_a_byte_from_its_low_bits(builder, evaluate, dtype, expected):
    constant = builder.constant([0] * len(expected), dtype, 1.0, 0)
    builder.model.buffers[-1].data = [0b1001_1100, 0b0000_0001]
    assert evaluate(dequantized(builder, constant), [[]])[0][0].tolist() == expected


def test_int2_weights_stay_int2_and_have_literts_bits(builder, load, evaluate):
    content = builder.finish(builder.dense(builder.input((3, 32)), 8, weights="int2", per_channel=True))
    steps = varied_steps(content, 3)
    assert stored_types(load(content)) == {"int2"}
    assert_agree(evaluate(content, steps, rounding="litert"), run_litert(content, steps))


@pytest.mark.parametrize("plain_scale", [0, 1.0])
def test_blockwise_weights_stay_narrow_and_ignore_a_plain_scale(builder, load, evaluate, plain_scale):
    stored, scales = builder.random.integers(-8, 8, (4, 64)), np.float16(builder.random.random((4, 2)))
    weights = builder.constant(stored, "int4", plain_scale)
    builder.blockwise(weights, builder.constant(scales, "float16"), block_size=32)
    x = builder.input((3, 64), "float32")
    content = builder.finish(builder.op("FULLY_CONNECTED", x, weights, None, out=(3, 4)))
    steps = varied_steps(content, 2)
    assert stored_types(load(content)) == {"int4"}
    real = np.float32(stored * np.repeat(np.float64(scales), 32, 1))
    assert_agree(evaluate(content, steps), [[x @ real.T] for (x,) in steps], 1e-5)
    optimized = run_litert(content, steps, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    assert_agree(evaluate(content, steps), optimized, 0.05)


def test_blocks_may_have_a_shape_zero_points_and_a_ragged_end(builder, evaluate):
    stored, scales, zeros = (
        np.arange(15).reshape(3, 5),
        np.array([[1, 2], [3, 4]]),
        np.array([[5, 6], [7, 8]]),
    )
    weights = builder.constant(stored, "int8", 0)
    parameters = builder.constant(scales, "float32"), builder.constant(zeros, "int8", 0)
    builder.blockwise(weights, *parameters, block_size=99, block_shape=[2, 3])
    block = np.ix_([0, 0, 1], [0, 0, 0, 1, 1])
    expected = (stored - zeros[block]) * scales[block]
    assert evaluate(dequantized(builder, weights), [[]])[0][0].tolist() == expected.tolist()


def test_blockwise_weights_of_an_integer_layer_are_refused(builder, load):
    weights = builder.constant(np.ones((2, 4)), "int8", 1.0)
    builder.blockwise(weights, builder.constant(np.ones((2, 2)), "float16"), block_size=2)
    with pytest.raises(BlockedModelError, match="only the weights of float layers can be blockwise"):
        load(builder.finish(builder.op("FULLY_CONNECTED", builder.input((1, 4)), weights, out=(1, 2))))


def test_compressed_indices_start_at_the_most_significant_bit(builder, evaluate):
    constant = builder.constant([10, 20, 30, 40, 50], "int16")
    builder.compress(constant, 3)
    builder.model.buffers[1].data = [0b100_000_01, 0b1_010_001_0]
    assert evaluate(builder.finish(constant), [[]])[0][0].tolist() == [50, 10, 40, 30, 20]


@pytest.mark.parametrize("layer", [Builder.depthwise, lambda builder, x: builder.conv(x, 3, 2)])
def test_compressed_weights_have_a_table_for_each_channel(builder, evaluate, layer):
    y = layer(builder, builder.input((1, 4, 4, 2)))
    plain = builder.finish(y)
    index = builder.graph.operators[0].inputs[1]
    table = builder.graph.tensors[index]
    builder.compress(Tensor(index, "", tuple(table.shape), "int8", table.quantization.scale, 0), 4)
    steps = varied_steps(plain, 2)
    assert_agree(evaluate(builder.finish(y), steps), run_tflm(plain, steps))


def test_a_compressed_index_past_its_table_is_refused(builder, load):
    constant = builder.constant([1, 2, 3, 4], "int8")
    builder.compress(constant, 2)
    builder.model.buffers[2].data = [1, 2, 3]
    with pytest.raises(ModelError, match="index past the end of its table"):
        load(builder.finish(constant))


def test_an_external_buffer_is_read_from_beside_the_model(builder, load, tmp_path):
    constant, path = builder.constant([1.5, -2], "float32"), tmp_path / "weights.bin"
    builder.external(constant, path)
    model = load(builder.finish(constant))
    assert model.graph.evaluate([])[0].tolist() == [1.5, -2]
    assert model.data_files == (path,)
    builder.model.externalBuffers[0].packing = "tiled"
    with pytest.raises(BlockedModelError, match="an external buffer with the packing 'tiled'"):
        load(builder.finish(builder.op("NEG", constant)))
    builder.model.externalBufferGroups[0].name = "absent.bin"
    with pytest.raises(ModelError, match=r"is in an external buffer, but .*'absent\.bin' is missing"):
        load(builder.finish(constant))
