"""Recovers the cycles of a run that is longer than the board's 32-bit counter can count."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from graven.errors import BoardError

PERIOD = 1 << 32
SAFE_SECONDS = PERIOD / 5e9
"""No counter goes round in less."""
_MOST_PERIODS = 5
_MARGIN = 0.2
"""How far this machine's estimate of a count may be off."""
_SPIN_SECONDS, _FEWEST_SPINS, _MOST_SPINS = 0.3, 1 << 10, 1 << 28
_MOST_READINGS = 60


class Reading(NamedTuple):
    """Of one request."""

    cycles: int
    """Modulo the period."""
    seconds: float
    """On this machine's clock, from the request to the answer."""
    was_retried: bool


def whole_cycles(run: Reading, spin: Callable[[int], Reading]) -> int:
    """Adds the periods that the run's duration shows. `spin` keeps the board busy for so many turns."""
    if run.seconds < SAFE_SECONDS:
        return run.cycles
    estimate = run.seconds * _rate(spin)
    if estimate < (1 - _MARGIN) * PERIOD:
        return run.cycles
    cycles = run.cycles + PERIOD * max(round((estimate - run.cycles) / PERIOD), 0)
    if run.was_retried or estimate > _MOST_PERIODS * PERIOD or abs(cycles - estimate) > _MARGIN * estimate:
        raise BoardError(
            f"a run of {run.seconds:.3g} s is too long for the board's 32-bit cycle counter, and how "
            "often that wrapped cannot be told; measure a part of the model, with --inputs or --outputs"
        )
    return cycles


def _rate(spin: Callable[[int], Reading]) -> float:
    """Cycles in a second while the core is busy. A counter may stop while it sleeps."""
    round_trip, turns = min(spin(0).seconds for _ in range(3)), _FEWEST_SPINS
    for _ in range(_MOST_READINGS):
        reading = spin(turns)
        if not reading.was_retried:
            if reading.seconds > round_trip + _SPIN_SECONDS or turns == _MOST_SPINS:
                return reading.cycles / max(reading.seconds - round_trip, _SPIN_SECONDS)
            turns *= 2
    raise BoardError("the line is too bad to time the board's cycle counter, which a run this long needs")
