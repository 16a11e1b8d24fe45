"""ONNX's node cases: all are imported, and a fixed sample is compiled. `nox -s conformance` compiles all."""

import zlib
from dataclasses import replace

import pytest

from graven_graph import BlockedModelError
from onnx_conformance import Verdict, import_case, run_cases, static_cases, summary

ONE_IN = 12
_NAMES_BY_REASON = {
    "it is not supported": """
        adagrad adagrad_multiple adam adam_multiple momentum momentum_multiple nesterov_momentum
        dequantizepacked_empty dequantizepacked_iq4_nl_float16 dequantizepacked_mxfp4 dequantizepacked_q4_0
        dequantizepacked_q5_1
        image_decoder_decode_bmp_rgb image_decoder_decode_jpeg2k_rgb image_decoder_decode_jpeg_bgr
        image_decoder_decode_jpeg_grayscale image_decoder_decode_jpeg_rgb image_decoder_decode_png_rgb
        image_decoder_decode_pnm_rgb image_decoder_decode_tiff_rgb image_decoder_decode_webp_rgb""",
    "it is random": """
        bernoulli bernoulli_double bernoulli_double_expanded bernoulli_expanded bernoulli_seed
        bernoulli_seed_expanded""",
    "'training_mode' must be known": """
        training_dropout training_dropout_default training_dropout_default_mask training_dropout_mask
        training_dropout_zero_ratio training_dropout_zero_ratio_mask""",
    "'roi' must be known": """
        resize_tf_crop_and_resize resize_tf_crop_and_resize_axes_2_3 resize_tf_crop_and_resize_axes_3_2
        resize_tf_crop_and_resize_extrapolation_value""",
    "runtimes disagree": "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
}
REFUSED = {f"test_{name}": reason for reason, names in _NAMES_BY_REASON.items() for name in names.split()}
"""Each with a part of its reason. Every other case must pass."""


@pytest.fixture(scope="module")
def cases():
    return static_cases()


def test_exactly_the_named_cases_are_refused(cases):
    refused = {}
    for case in cases:
        try:
            import_case(case)
        except BlockedModelError as error:
            refused[case.name] = " ".join(blocker.reason for blocker in error.blockers)
    assert refused.keys() == REFUSED.keys()
    assert {name: reason for name, reason in refused.items() if REFUSED[name] not in reason} == {}
    assert len(cases) - len(refused) >= 2098


def test_the_sample_passes_and_a_wrong_answer_would_show(cases):
    accepted = (case for case in cases if case.name not in REFUSED)
    sample = [case for case in accepted if zlib.crc32(case.name.encode()) % ONE_IN == 0]
    honest = next(case for case in cases if case.name == "test_add")
    tampered = replace(honest, name="tampered", expected=[honest.expected[0] * 1.01])
    outcomes = list(run_cases([*sample, tampered]))
    faults = {each.case.name: each.detail for each in outcomes if each.verdict is not Verdict.PASSED}
    assert faults == {"tampered": "output 0 differs"}, summary(outcomes)
    assert len(outcomes) == len(sample) + 1 > 150
