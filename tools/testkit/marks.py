"""Cases that plain `nox` leaves to `nox -s slow`, so that it stays short."""

import pytest


def slow(*values, when: bool = True, id: str | None = None):
    return pytest.param(*values, marks=[pytest.mark.slow] if when else [], id=id)
