"""A fixed sample of ONNX's node cases through compiled C. `nox -s conformance` runs them all."""

import zlib
from dataclasses import replace

from onnx_conformance import Verdict, run_cases, static_cases, summary

ONE_IN = 12
REFUSED = {
    "test_ai_onnx_ml_tree_ensemble_set_membership": "TreeEnsemble: it is not supported",
    "test_bernoulli_double": "it is random",
    "test_cast_FLOAT16_to_INT2": "narrower than a byte",
    "test_cast_FLOAT_to_INT2": "narrower than a byte",
    "test_cast_INT4_to_INT8": "narrower than a byte",
    "test_cast_UINT2_to_FLOAT": "narrower than a byte",
    "test_cast_UINT2_to_UINT8": "narrower than a byte",
    "test_cast_e8m0_FLOAT_to_FLOAT8E8M0": "float8e8m0 are not supported",
    "test_castlike_FLOAT16_to_UINT4": "narrower than a byte",
    "test_castlike_FLOAT8E5M2FNUZ_to_FLOAT_expanded": "float8e5m2fnuz are not supported",
    "test_castlike_FLOAT_to_FLOAT8E5M2FNUZ_expanded": "float8e5m2fnuz are not supported",
    "test_castlike_INT2_to_FLOAT_expanded": "narrower than a byte",
    "test_castlike_INT2_to_INT8_expanded": "narrower than a byte",
    "test_castlike_UINT4_to_FLOAT16_expanded": "narrower than a byte",
    "test_dequantizelinear_int4": "narrower than a byte",
    "test_tfidfvectorizer_tf_onlybigrams_skip5": "TfIdfVectorizer: it is not supported",
}
"""Each with a part of its reason. Every other case of the sample must pass."""


def test_the_sample_passes_or_is_refused_by_name_and_a_wrong_answer_would_show():
    cases = static_cases()
    sample = [case for case in cases if zlib.crc32(case.name.encode()) % ONE_IN == 0]
    honest = next(case for case in cases if case.name == "test_add")
    tampered = replace(honest, name="tampered", expected=[honest.expected[0] * 1.01])
    outcomes = list(run_cases([*sample, tampered]))
    faults = {each.case.name: each for each in outcomes if each.verdict in (Verdict.WRONG, Verdict.CRASHED)}
    assert {name: each.detail for name, each in faults.items()} == {"tampered": "output 0 differs"}
    refused = {each.case.name: each.detail for each in outcomes if each.verdict is Verdict.REFUSED}
    assert refused.keys() == REFUSED.keys(), summary(outcomes)
    assert {name: detail for name, detail in refused.items() if REFUSED[name] not in detail} == {}
    assert len(outcomes) == len(sample) + 1 > 150
