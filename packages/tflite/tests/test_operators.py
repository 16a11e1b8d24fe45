"""Every operator, in every type, against the runtime whose rounding is asked for."""

import numpy as np
import pytest

from graven_tflite import supported_operators
from graven_tflite.schema import OPERATOR_NAMES
from testkit.agreement import assert_agree
from testkit.tflite.builder import Builder
from testkit.tflite.cases import CASES
from testkit.tflite.detectors import DETECTORS, OF_MEDIAPIPE
from testkit.tflite.references import RUNTIMES, varied_steps
from testkit.tflite.signal_cases import SIGNAL_CASES, signal_model

# What the tflite-micro package registers, apart from its custom operators.
TFLM_BUILTINS = """
    ABS ADD ADD_N ARG_MAX ARG_MIN ASSIGN_VARIABLE AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND
    BROADCAST_ARGS BROADCAST_TO CALL_ONCE CAST CEIL CONCATENATION CONV_2D COS CUMSUM DEPTHWISE_CONV_2D
    DEPTH_TO_SPACE DEQUANTIZE DIV DYNAMIC_UPDATE_SLICE ELU EMBEDDING_LOOKUP EQUAL EXP EXPAND_DIMS FILL FLOOR
    FLOOR_DIV FLOOR_MOD FULLY_CONNECTED GATHER GATHER_ND GREATER GREATER_EQUAL HARD_SWISH IF L2_NORMALIZATION
    L2_POOL_2D LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC LOG_SOFTMAX MAXIMUM
    MAX_POOL_2D MEAN MINIMUM MIRROR_PAD MUL NEG NOT_EQUAL PACK PAD PADV2 PRELU QUANTIZE READ_VARIABLE
    REDUCE_ALL REDUCE_MAX REDUCE_MIN RELU RELU6 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2
    ROUND RSQRT SELECT_V2 SHAPE SIN SLICE SOFTMAX SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE
    SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB SUM SVDF TANH TRANSPOSE TRANSPOSE_CONV
    UNIDIRECTIONAL_SEQUENCE_LSTM UNPACK VAR_HANDLE WHILE ZEROS_LIKE
"""


@pytest.mark.parametrize("case", CASES, ids=str)
def test_agrees_with_its_runtime(case, builder, evaluate):
    content = builder.finish(*case.add_to(builder))
    steps = varied_steps(content, 5)
    expected = RUNTIMES[case.runtime](content, steps)
    assert_agree(evaluate(content, steps, rounding=case.runtime), expected, 1e-5)


@pytest.mark.parametrize("scale", [2**-12, 2**-9, 1e-4])
def test_16_bit_curves_have_the_runtimes_bits_for_every_input(scale, builder, evaluate):
    x = builder.input((2**16,), "int16", scale, 0)
    curves = [
        builder.op(name, x, out=builder.tensor(x.shape, "int16", 2**-15, 0)) for name in ("LOGISTIC", "TANH")
    ]
    content, steps = builder.finish(*curves), [[np.arange(-(2**15), 2**15, dtype=np.int16)]]
    np.testing.assert_array_equal(evaluate(content, steps), RUNTIMES["tflm"](content, steps))


def operators_in(cases):
    names = set()
    for case in cases:
        builder = Builder()
        case.add_to(builder)
        names.update(OPERATOR_NAMES[code.builtinCode] for code in builder.model.operatorCodes)
    return names


def test_every_builtin_of_tflm_is_tested_against_it():
    assert operators_in(case for case in CASES if case.runtime == "tflm") == set(TFLM_BUILTINS.split())


def test_every_supported_operator_has_a_case():
    codes = signal_model(*SIGNAL_CASES.values()).builder.model.operatorCodes
    detectors = Builder()
    for build in (DETECTORS | OF_MEDIAPIPE).values():
        build(detectors)
    others = {
        each.customCode or OPERATOR_NAMES[each.builtinCode]
        for each in (*codes, *detectors.model.operatorCodes)
    }
    assert operators_in(CASES) | others == set(supported_operators())
