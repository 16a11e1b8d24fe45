"""The importer's operator cases as compiled C, many to a model so that few programs are built."""

from itertools import groupby

import numpy as np
import pytest

from graven_graph import ops
from graven_tflite import operator, registry
from graven_toolchain import BuildOptions
from testkit.agreement import assert_agree
from testkit.tflite.builder import Builder
from testkit.tflite.cases import CASES
from testkit.tflite.compiled import compile_tflite, outputs_of, run_compiled
from testkit.tflite.extremes import EXTREMES
from testkit.tflite.meaning import errors_in_steps
from testkit.tflite.references import RUNTIMES, varied_steps

BATCH = 12
SANITIZED = BuildOptions(sanitize=True, optimization="-O0")


def batches():
    # Where both runtimes have a case, LiteRT's differs only in the rounding of some quantised operators.
    on_tflm = {(case.name, case.dtype) for case in CASES if case.runtime == "tflm"}
    chosen = [
        case
        for case in CASES
        if case.runtime == "tflm"
        or case.name in ("dense", "ties", "sequence_lstm")
        or ((case.name, case.dtype) not in on_tflm and case.dtype != "uint8")
        or (case.dtype == "uint8" and case.name in ("conv", "depthwise", "add", "softmax", "resize_bilinear"))
    ]
    for (runtime, dtype), group in groupby(sorted(chosen, key=kind), kind):
        cases = list(group)
        for start in range(0, len(cases), BATCH):
            yield pytest.param(cases[start : start + BATCH], id=f"{runtime}-{dtype}-from-{cases[start].name}")


def kind(case):
    return case.runtime, case.dtype


@pytest.mark.parametrize("cases", list(batches()))
def test_cases_agree_with_their_runtime_under_sanitizers(cases, tmp_path):
    builder, runtime = Builder(seed=1), cases[0].runtime
    content = builder.finish(*(output for case in cases for output in case.add_to(builder)))
    steps = varied_steps(content, 5)
    actual = run_compiled(content, steps, tmp_path, build=SANITIZED, rounding=runtime)
    assert_agree(actual, RUNTIMES[runtime](content, steps), 1e-5)


@pytest.mark.parametrize("target", ["portable", "native"])
def test_extremes_have_their_meaning_in_c(target, tmp_path):
    builder = Builder()
    outputs, inputs = zip(*(build(builder) for build in EXTREMES), strict=True)
    content, steps = builder.finish(*outputs), [[array for arrays in inputs for array in arrays]]
    actual = run_compiled(content, steps, tmp_path, target, build=SANITIZED)
    assert max(errors_in_steps(content, steps, actual)) <= 1


TABLE = (3, 4)
INDEXED = {
    "GATHER": lambda b, x, at: b.op("GATHER", x, at, out=(2, 4)),
    "GATHER with a batch": lambda b, x, at: b.op(
        "GATHER", b.reshape(x, (2, 3, 2)), at, out=(2, 2), axis=1, batch_dims=1
    ),
    "GATHER_ND": lambda b, x, at: b.op("GATHER_ND", x, at, out=()),
    "EMBEDDING_LOOKUP": lambda b, x, at: b.op("EMBEDDING_LOOKUP", at, x, out=b.like(x, (2, 4))),
    "SLICE": lambda b, x, at: b.op("SLICE", x, at, [1, 2], out=(1, 2)),
    "SCATTER_ND": lambda b, x, at: b.op(
        "SCATTER_ND", b.reshape(at, (2, 1)), b.reshape(x, (2, 6)), [3, 6], out=b.like(x, (3, 6))
    ),
}


@pytest.mark.parametrize("name", INDEXED)
def test_an_index_out_of_range_gives_the_error_code(name, tmp_path):
    builder = Builder()
    content = builder.finish(
        INDEXED[name](builder, builder.input(TABLE, "float32"), builder.input((2,), "int64"))
    )
    # Each bad pair would land inside the table if it were flattened first, or cut to 32 bits.
    pairs = [(2, 1), (0, 4), (1, -1), (3, 0), (2**32, 0), (0, 0)]
    steps = [[np.ones(TABLE, np.float32), np.array(pair, np.int64)] for pair in pairs]
    results = compile_tflite(content, tmp_path).harness(SANITIZED).run(steps)
    assert [result.status != 0 for result in results] == [False, True, True, True, True, False]


def test_integer_arithmetic_is_defined_where_c_leaves_it_open(tmp_path):
    builder, least = Builder(), -(2**31)
    a, b, reals = builder.input((2,), "int32"), builder.input((2,), "int32"), builder.input((3,), "float32")
    outputs = [builder.op(name, a, b) for name in ("ADD", "MUL", "DIV", "FLOOR_DIV", "FLOOR_MOD")]
    content = builder.finish(*outputs, builder.op("CAST", reals, out=builder.tensor((3,), "int32")))
    inputs = [np.int32([least, 7]), np.int32([-1, 0]), np.float32([1e20, -np.inf, np.nan])]
    (results,) = run_compiled(content, [inputs], tmp_path, build=SANITIZED)
    expected = [[2**31 - 1, 7], [least, 0], [least, 0], [least, 0], [0, 0], [2**31 - 1, least, 0]]
    assert [result.tolist() for result in results] == expected


def test_a_custom_operator_may_be_a_c_function(tmp_path, monkeypatch):
    monkeypatch.setattr(registry.OPERATORS, "_ranked", dict(registry.OPERATORS.all()))
    source = "int32_t swap_pair(const float *x, float *y) { y[0] = x[1]; y[1] = x[0]; return 0; }"

    @operator("SwapPair")
    def swap_pair(call, x):
        return ops.external("swap_pair", [x.value], [call.output.type], source)

    builder = Builder()
    content = builder.finish(builder.op("NEG", builder.op("SwapPair", builder.input((2,), "float32"))))
    assert run_compiled(content, [[np.float32([1, 2])]], tmp_path)[0][0].tolist() == [-2, -1]


@pytest.mark.parametrize("target", ["portable", "native", "cortex-m4"])
def test_int4_weights_take_half_a_byte_each(target, tmp_path):
    builder = Builder()
    x = builder.conv(builder.input((1, 4, 4, 64)), 64, 3, weights="int4")
    artifact = compile_tflite(builder.finish(builder.dense(x, 512, weights="int4")), tmp_path, target)
    assert artifact.manifest["parameter_bytes"] < 0.6 * (64 * 64 * 9 + 64 * 512)


@pytest.mark.parametrize("target", ["portable", "native", "cortex-m4"])
def test_blockwise_and_narrow_weights_in_c(target, tmp_path):
    builder = Builder()
    x, expected, outputs = builder.input((2, 64), "float32"), [], []
    steps = [[np.float32(builder.random.normal(size=x.shape))]]
    for dtype, least, most in (("int4", -8, 7), ("uint4", 0, 15), ("int2", -2, 1)):
        stored, scales = builder.random.integers(least, most + 1, (64, 64)), builder.random.random((64, 2))
        weights = builder.constant(stored, dtype, 0)
        builder.blockwise(weights, builder.constant(scales, "float16"), block_size=32)
        outputs.append(builder.op("FULLY_CONNECTED", x, weights, None))
        expected.append(np.float32(steps[0][0] @ (stored * np.repeat(np.float16(scales), 32, 1)).T))
    artifact = compile_tflite(builder.finish(*outputs), tmp_path, target)
    assert artifact.manifest["parameter_bytes"] < 2 * 64 * 64
    assert_agree(outputs_of(artifact.harness(), steps), [expected], 1e-5)


@pytest.mark.parametrize("target", ["portable", "native", "cortex-m4", "cortex-m55"])
def test_int2_weights_of_an_integer_layer_in_c(target, tmp_path):
    builder = Builder()
    content = builder.finish(builder.dense(builder.input((3, 32)), 16, weights="int2", per_channel=True))
    steps = varied_steps(content, 2)
    actual = run_compiled(content, steps, tmp_path, target, rounding="litert")
    assert_agree(actual, RUNTIMES["litert"](content, steps))
