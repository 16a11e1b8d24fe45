"""Chooses what to spend a budget of bytes on."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

_STEPS = 4096

_Key = TypeVar("_Key")


class Trade(NamedTuple):
    """Bytes of flash for a gain, such as time or accuracy."""

    bytes: int
    gain: float


def best_within(trades: Mapping[_Key, Trade], room: int) -> tuple[_Key, ...]:
    """The trades that gain most within so many bytes.

    Of the sets that take about the same bytes only the best is kept, so the time does not grow with the room.
    """
    if room < 0:
        return ()
    step = room // _STEPS + 1
    best: dict[int, tuple[float, int, tuple[_Key, ...]]] = {0: (0, 0, ())}
    for key, trade in sorted(trades.items(), key=lambda item: item[1].bytes):
        for gain, spent, keys in list(best.values()):
            gain, spent = gain + trade.gain, spent + trade.bytes
            if spent <= room and gain > best.get(spent // step, (0,))[0]:
                best[spent // step] = gain, spent, (*keys, key)
    return max(best.values(), key=lambda each: each[0])[2]
