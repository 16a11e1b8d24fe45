"""TFLM's signal library, against TFLM itself, and what the importer refuses of it."""

from functools import partial

import numpy as np
import pytest

from graven_graph import BlockedModelError
from testkit.agreement import assert_agree
from testkit.tflite.references import run_tflm
from testkit.tflite.signal_cases import SIGNAL_CASES, signal_model, transforms

EVERY_LENGTH = partial(transforms, dtype="int16", lengths=(4, 6, 8, 10, 12, 36, 50, 64, 400, 512))


@pytest.mark.parametrize("case", [*SIGNAL_CASES.values(), EVERY_LENGTH], ids=[*SIGNAL_CASES, "every length"])
def test_has_the_bits_of_tflm(case, evaluate):
    model = signal_model(case)
    assert_agree(evaluate(model.content, model.steps), run_tflm(model.content, model.steps), 1e-6)


@pytest.mark.parametrize("dtype", ["int16", "int32"])
def test_a_fixed_point_transform_is_the_exact_one_over_its_length(dtype, evaluate):
    model = signal_model(partial(transforms, dtype=dtype, lengths=(120,)))
    signal, _ = model.steps[5]
    ((spectrum, _),) = evaluate(model.content, model.steps[5:6])
    exact = np.fft.rfft(signal, 120) / 120
    np.testing.assert_allclose(spectrum, exact.view(float), atol=3)


@pytest.mark.parametrize(
    ("name", "dtype", "options", "reason"),
    [
        ("SignalRfft", "int16", {"fft_length": 28}, "a product of 2, 3 and 5, not 28"),
        ("SignalRfft", "int16", {"fft_length": 8}, "does not fit the fft_length 8"),
        ("SignalRfft", "int16", {}, "its attribute 'fft_length' is missing"),
        ("SignalRfft", "int16", {"fft_length": 16.5}, "its option 'fft_length' must be a whole number"),
        ("SignalRfft", "int8", {"fft_length": 16}, "it takes float32, int16, int32, not int8"),
        ("SignalEnergy", "int16", {"start_index": 0, "end_index": 7}, "the bins from 0 to 7 do not fit"),
        ("SignalDelay", "int16", {"delay_length": -1}, "a delay that is not negative"),
        ("SignalFramer", "int16", {"frame_size": 8, "frame_step": 5, "prefill": True}, "steps of 5"),
        ("SignalFilterBankLog", "uint32", {"output_scale": 1, "input_correction_bits": 32}, "0 and 31"),
    ],
)
def test_refuses_what_tflm_would_overrun(name, dtype, options, reason, evaluate):
    model = signal_model(
        lambda m: m.add(name, [m.builder.input((12,), dtype, 0)], [((12,), dtype)], **options)
    )
    with pytest.raises(BlockedModelError, match=reason):
        evaluate(model.content, [])
