"""Faults that give a wrong number."""

import numpy as np
import pytest

import graven
from graven_graph.primitives import View
from testkit.agreement import assert_agree
from testkit.pitfall_trials import (
    agrees_with_its_runtime,
    compiled,
    noise,
    on,
    on_every_kernel_family,
    onnx_model,
    outputs,
    reference,
)
from testkit.tflite.builder import Builder

EVERY_INT8 = np.arange(-128, 128).astype("int8")
UNIT_STRIDE = {"stride_h": 1, "stride_w": 1, "padding": "VALID"}


def weighted_layers(builder, image, weights, scales, scale, zero_point=0, **options):
    """A dense layer, a 1x1 convolution and a depthwise one with the matrix's first column, all unbiased."""
    weights = np.asarray(weights)
    channels, depth = weights.shape
    shape = (*image.shape[:-1], channels)

    def layer(name, x, filters, axis, **more):
        stored = builder.constant(filters, "int8", scales, axis=axis)
        wide = "int64" if image.dtype == "int16" else "int32"
        bias = builder.constant([0] * channels, wide, np.float32(scales) * np.float32(image.scale))
        out = builder.tensor(shape, image.dtype, scale, zero_point)
        return builder.op(name, x, stored, bias, out=out, **more, **options)

    column, multiplier = weights[None, None, None, :, 0], channels // depth
    return [
        layer("FULLY_CONNECTED", image, weights, 0, keep_num_dims=True),
        layer("CONV_2D", image, weights[:, None, None], 0, **UNIT_STRIDE),
        layer("DEPTHWISE_CONV_2D", image, column, 3, depth_multiplier=multiplier, **UNIT_STRIDE),
    ]


@on_every_kernel_family
def test_per_channel_scales_are_applied(target):
    builder = Builder()
    x = builder.input((1, 1, 1, 2), "int8", 1.0)
    model = builder.finish(*weighted_layers(builder, x, [[100, 100], [1, 1]], [0.01, 1.0], 1.0))
    results = agrees_with_its_runtime(model, target, [[np.int8([[[[10, 20]]]])]])
    assert [each.ravel().tolist() for each in results] == [[30, 30], [30, 30], [10, 20]]


@pytest.mark.parametrize("axis", [0, 1])
def test_per_channel_scales_follow_their_axis_in_onnx(axis):
    model = onnx_model(
        f"""(float[1, 2] x) => (float[1, 2] y) {{
            xq = QuantizeLinear(x, one, zero)    xr = DequantizeLinear(xq, one, zero)
            wr = DequantizeLinear<axis = {axis}>(w, scales, zeros)
            product = MatMul(xr, wr)
            yq = QuantizeLinear(product, one, zero)    y = DequantizeLinear(yq, one, zero)
        }}""",
        w=np.int8([[100, 3], [100, 1]]),
        scales=np.float32([0.01, 1]),
        zeros=np.int8([0, 0]),
        one=np.float32(1),
        zero=np.int8(0),
    )
    agrees_with_its_runtime(model, steps=[[np.float32([[7, 1]])]])


@on_every_kernel_family
def test_an_accumulator_does_not_overflow(target):
    builder = Builder()
    x = builder.input((1, 32, 32, 1), "int16", 1.0)

    def layer(name, source, shape, **options):
        weights = builder.constant(np.full(shape, 127), "int8", 1.0)
        out = builder.tensor((1,) * len(shape), "int16", 2.0**18)
        return builder.op(name, source, weights, None, out=out, **options)

    model = builder.finish(
        layer("FULLY_CONNECTED", x, (1, 1024)),
        layer("CONV_2D", x, (1, 32, 32, 1), **UNIT_STRIDE),
        layer("DEPTHWISE_CONV_2D", x, (1, 32, 32, 1), depth_multiplier=1, **UNIT_STRIDE),
    )
    extremes = (32767, -32768)
    results = outputs(compiled(model, target), [[np.full(x.shape, value, "int16")] for value in extremes])
    for value, step in zip(extremes, results, strict=True):
        assert [each.item() for each in step] == [round(value * 127 * 1024 / 2**18)] * 3


@on_every_kernel_family
@pytest.mark.parametrize("rounding", ["tflm", "litert"])
def test_rounding_at_ties_is_the_runtimes(target, rounding):
    builder = Builder()
    x = builder.input((1, 16, 16, 1), "int8", 1.0)
    scales = [0.5, 0.25, 0.125, 1.5, 0.5, 0.75, 1 / 64, 0.375]
    layers = weighted_layers(builder, x, [[1], [1], [1], [1], [-1], [-1], [32], [-2]], scales, 1.0, 3)
    requantized = builder.op("QUANTIZE", x, out=builder.tensor(x.shape, "int8", 2.0, -1))
    model = builder.finish(*layers, requantized, builder.pool("AVERAGE_POOL_2D", x))
    agrees_with_its_runtime(model, target, [[EVERY_INT8.reshape(x.shape)]], rounding=rounding)


@on_every_kernel_family
def test_rounding_at_ties_goes_to_even_in_onnx(target):
    scales = np.float32([0.5, 0.25, 0.125, 1.5])
    model = onnx_model(
        """(int8[1, 1, 16, 16] x) => (int8[1, 4, 16, 16] y) {
            y = QLinearConv(x, one, zero, w, scales, zero, one, three)
        }""",
        w=np.ones((4, 1, 1, 1), "int8"),
        scales=scales,
        one=np.float32(1),
        zero=np.int8(0),
        three=np.int8(3),
    )
    [[result]] = outputs(compiled(model, target), [[EVERY_INT8.reshape(1, 1, 16, 16)]])
    expected = np.clip(np.rint(scales[:, None] * EVERY_INT8) + 3, -128, 127)
    np.testing.assert_array_equal(result.reshape(4, 256), expected)


@on_every_kernel_family
def test_a_fused_activation_is_not_skipped(target):
    builder = Builder()
    x = builder.input((1, 1, 3, 1), "int8", 1.0)
    zero, one = (builder.constant([value], "int8", 1.0) for value in (0, 1))
    clipped = {"RELU6": [0, 3, 6], "RELU": [0, 3, 100], "RELU_N1_TO_1": [-1, 1, 1]}
    layers = {
        name: [
            *weighted_layers(builder, x, [[1]], [1.0], 1.0, fused_activation_function=name),
            *(builder.pool(pool, x, 1, 1, activation=name) for pool in ("MAX_POOL_2D", "AVERAGE_POOL_2D")),
            *(
                builder.op(operator, x, neutral, fused_activation_function=name)
                for operator, neutral in (("ADD", zero), ("SUB", zero), ("MUL", one))
            ),
        ]
        for name in clipped
    }
    model = builder.finish(*(layer for name in clipped for layer in layers[name]))
    [results] = outputs(compiled(model, target), [[np.int8([-5, 3, 100]).reshape(x.shape)]])
    expected = [clipped[name] for name in clipped for _ in layers[name]]
    assert [each.ravel().tolist() for each in results] == expected


LITERALS = [
    *(
        np.array([1.23456789, np.finfo(t).smallest_subnormal, -0.0, np.inf, -np.inf, np.nan], t)
        for t in "efd"
    ),
    np.uint32([0x7FC01234, 0xFFC00001, 0x7F7FFFFF]).view("float32"),
    *(np.array([np.iinfo(t).min, np.iinfo(t).max], t) for t in ("int32", "int64", "uint32", "uint64")),
]


@on("portable", "native", "i686", "ppc32", "cortex-m4")
def test_literals_keep_their_bits(target):
    """Each is used in a table, alone in an expression, and as an output by itself."""
    constants = [each for table in LITERALS for each in (table, *table.reshape(-1, 1))]
    names = {"float16": "float16", "float32": "float", "float64": "double"}
    types = [names.get(each.dtype.name, each.dtype.name) for each in constants]
    results = ", ".join(f"{of}[?] chosen{n}, {of}[?] plain{n}" for n, of in enumerate(types))
    nodes = " ".join(
        f"chosen{n} = Where(yes, c{n}, other{n}) plain{n} = Identity(c{n})" for n in range(len(types))
    )
    initializers = {f"c{n}": each for n, each in enumerate(constants)}
    initializers |= {f"other{n}": np.ones_like(each) for n, each in enumerate(constants)}
    model = onnx_model(f"(bool[1] yes) => ({results}) {{ {nodes} }}", 16, **initializers)
    [actual] = outputs(compiled(model, target), [[np.array([True])]])
    expected = [each for each in constants for _ in range(2)]
    assert [each.tobytes().hex() for each in actual] == [each.tobytes().hex() for each in expected]


def test_there_is_no_extra_pooling_window():
    window = "<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1"
    model = onnx_model(
        f"""(float[1, 1, 3] x) => (float[1, 1, 3] mean, float[1, 1, 3] padded, float[1, 1, 3] most) {{
            mean = AveragePool{window}>(x)
            padded = AveragePool{window}, count_include_pad = 1>(x)
            most = MaxPool{window}>(x)
        }}""",
        19,
    )
    [results] = outputs(compiled(model), [[np.float32([[[1, 2, 3]]])]])
    assert [each.ravel().tolist() for each in results] == [[1, 2.5], [0.5, 2.5], [1, 3]]


@on("portable", "cortex-m4")
def test_retyping_is_not_partial(target, tmp_path):
    model = onnx_model(
        """(float[1, 2, 4, 4] x) => (float[1, 3, 2, 2] y) {
            convolved = Conv(x, w)
            normal = BatchNormalization(convolved, gain, shift, mean, variance)
            raised = Add(normal, half)
            y = Softmax<axis = 1>(raised)
        }""",
        w=noise(3, 2, 3, 3),
        half=np.float32(0.5),
        **dict(zip(("gain", "shift", "mean", "variance"), noise(4, 3) / 2 + 1, strict=True)),
    )
    artifact = compiled(model, target, compute="posit16", dump_ir="compute_in")
    [dump] = artifact.save(tmp_path).glob("ir/*.json")
    in_float = {
        value
        for value in graven.read_ir(dump).values()
        if not isinstance(value, View) and any(each.dtype.is_float for each in (value, *value.operands))
    }
    assert sorted(getattr(value, "op", "input") for value in in_float) == ["cast", "cast", "input"]

    steps = [[noise(1, 2, 4, 4)]]
    [[actual]] = outputs(artifact, steps)
    assert_agree([[actual]], reference(model, steps), 1e-2)
    # A posit16 has at most 12 significant bits, which leaves the last 12 of a float32 clear.
    assert not (actual.view("uint32") % 2**12).any()
