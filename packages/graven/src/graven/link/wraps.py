"""The cycles of a run, from a 32-bit counter that may have wrapped, and this machine's clock."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from graven.errors import BoardError

PERIOD = 1 << 32
_FASTEST_HERTZ = 5e9
_SAFE_SECONDS = PERIOD / _FASTEST_HERTZ
"""No counter goes round in less."""
_MOST_PERIODS = 5
_MARGIN = PERIOD / 4
"""How far a count may lie from its estimate. So only an error of 3/4 of a period gives a wrong one."""
_SPIN_SECONDS, _FEWEST_SPINS, _MOST_SPINS = 0.3, 1 << 10, 1 << 28
_REPEATS, _MOST_READINGS = 3, 60


class Reading(NamedTuple):
    """Of one request."""

    cycles: int
    """Modulo the period."""
    seconds: float
    """On this machine's clock. The line or a stall of this process can only lengthen it."""
    was_retried: bool


Spin = Callable[[int], Reading]
"""Keeps the board busy for so many turns."""


def least_cycles(runs: Sequence[Reading], spin: Spin) -> int:
    """Of several runs that did the same work."""
    _check_possible(runs)
    if short := [each.cycles for each in runs if each.seconds < _SAFE_SECONDS]:
        return min(short)
    run = min(runs, key=lambda each: (each.was_retried, each.seconds))
    round_trip = min(spin(0).seconds for _ in range(_REPEATS))
    estimate = (run.seconds - round_trip) * _rate(spin, round_trip)
    if estimate < PERIOD - _MARGIN:
        return min(each.cycles for each in runs)
    cycles = run.cycles + PERIOD * max(round((estimate - run.cycles) / PERIOD), 0)
    if run.was_retried or estimate > _MOST_PERIODS * PERIOD or abs(cycles - estimate) > _MARGIN:
        raise BoardError(
            f"a run of {run.seconds:.3g} s is too long for the board's 32-bit cycle counter, and how "
            "often that wrapped cannot be told; measure a part of the model, with --inputs or --outputs"
        )
    return cycles


def _rate(spin: Spin, round_trip: float) -> float:
    """Cycles in a second while the core is busy, from the quickest of several long spins.

    The run's own counts cannot give it, and a counter may stop while the core sleeps.
    """
    turns, long = _FEWEST_SPINS, list[Reading]()
    for _ in range(_MOST_READINGS):
        reading = spin(turns)
        if reading.was_retried:
            continue
        if reading.seconds < round_trip + _SPIN_SECONDS and turns < _MOST_SPINS:
            turns, long = 2 * turns, []
            continue
        long.append(reading)
        if len(long) == _REPEATS:
            _check_possible(long)
            return max(each.cycles / max(each.seconds - round_trip, _SPIN_SECONDS) for each in long)
    raise BoardError("the line is too bad to time the board's cycle counter, which a run this long needs")


def _check_possible(readings: Sequence[Reading]) -> None:
    """A counter that runs down or has fewer bits, as SysTick does, gives differences near 2^32."""
    for each in readings:
        if each.cycles > each.seconds * _FASTEST_HERTZ:
            raise BoardError(
                f"the board counted {each.cycles:,} cycles in {each.seconds:.2g} s, which no core can; "
                "the firmware's N_link_cycles must count up, through all 32 bits"
            )
