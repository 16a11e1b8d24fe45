"""The benchmark's models keep their instructions, RAM and flash on every emulated core."""

import pytest

from bench.pinned_figures import CASES, SEEDED, TOLERANCE, read_pins
from testkit.marks import slow


@pytest.mark.parametrize("case", [slow(each, when=each.model in SEEDED, id=" ".join(each)) for each in CASES])
def test_figures_are_as_pinned(case):
    assert case.measure() == pytest.approx(read_pins()[case], rel=TOLERANCE), (
        "if this is an improvement, pin it: nox -s bench -- pinned_figures"
    )
