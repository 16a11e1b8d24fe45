"""A fixed sample of ONNX's node cases through compiled C. `nox -s conformance` runs them all."""

import zlib
from dataclasses import replace

from onnx_conformance import Verdict, run_cases, static_cases, summary

ONE_IN = 12


def test_the_sample_passes_or_is_refused_by_name_and_a_wrong_answer_would_show():
    cases = static_cases()
    sample = [case for case in cases if zlib.crc32(case.name.encode()) % ONE_IN == 0]
    honest = next(case for case in cases if case.name == "test_add")
    tampered = replace(honest, name="tampered", expected=[honest.expected[0] * 1.01])
    outcomes = list(run_cases([*sample, tampered]))
    faults = {each.case.name: each for each in outcomes if each.verdict in (Verdict.WRONG, Verdict.CRASHED)}
    assert {name: each.detail for name, each in faults.items()} == {"tampered": "output 0 differs"}
    core = [each.verdict for each in outcomes if each.case.is_core]
    assert core.count(Verdict.PASSED) >= 0.93 * len(core) > 100, summary(outcomes)
