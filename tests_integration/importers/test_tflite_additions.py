"""Quantised additions on every pair of bytes, since the importer may replace them with a linear form."""

import numpy as np
import pytest

from testkit.agreement import assert_agree
from testkit.tflite.builder import Builder
from testkit.tflite.compiled import run_compiled
from testkit.tflite.references import run_litert, run_tflm


@pytest.mark.parametrize(
    ("dtype", "rounding", "reference"), [("int8", "tflm", run_tflm), ("uint8", "litert", run_litert)]
)
def test_every_pair_of_bytes(dtype, rounding, reference, tmp_path):
    builder, middle = Builder(1), 128 * (dtype == "uint8")
    a, b = (
        builder.input((256, 1), dtype, 0.031, middle - 20),
        builder.input((1, 256), dtype, 0.0173, middle + 9),
    )
    outputs = [
        builder.op(
            name,
            a,
            b,
            out=builder.tensor((256, 256), dtype, scale, middle - 100),
            fused_activation_function=activation,
        )
        for name, activation in [("ADD", "NONE"), ("SUB", "NONE"), ("ADD", "RELU6")]
        for scale in (0.031, 0.062, 0.0449, 0.004, 1.7)
    ]
    model, every = builder.finish(*outputs), (np.arange(-128, 128) + middle).astype(dtype)
    steps = [[every[:, None], every[None]]]
    assert_agree(run_compiled(model, steps, tmp_path, rounding=rounding), reference(model, steps))
