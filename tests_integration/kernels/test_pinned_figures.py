"""The benchmark's models keep their instructions, RAM and flash on every emulated core."""

import pytest

from bench.pinned_figures import CASES, TOLERANCE, read_pins


@pytest.mark.parametrize("case", CASES, ids=" ".join)
def test_figures_are_as_pinned(case):
    assert case.measure() == pytest.approx(read_pins()[case], rel=TOLERANCE), (
        "if this is an improvement, pin it: nox -s bench -- pinned_figures"
    )
