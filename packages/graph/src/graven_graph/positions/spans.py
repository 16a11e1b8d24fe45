"""A span is a rising `range` of positions along one axis."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterable
from typing import NamedTuple

from graven_graph import ops
from graven_graph.value import Value


class Part(NamedTuple):
    """`value` holds the positions `span` of a larger tensor's axis."""

    value: Value
    axis: int
    span: range

    def holds(self, span: range) -> bool:
        return all(position in self.span for position in (*span[:2], *span[-1:]))

    def read(self, span: range) -> Value:
        """Some of its positions."""
        if not span:
            return cut(self.value, self.axis, span)
        step = span.step // self.span.step if len(span) > 1 else 1
        first, last = self.span.index(span[0]), self.span.index(span[-1])
        return cut(self.value, self.axis, range(first, last + 1, step))


def cut(value: Value, axis: int, span: range) -> Value:
    """Those positions of a whole value."""
    span = span or range(0)
    return ops.slice_axis(value, axis, span.start, span.stop, span.step)


def clipped(span: range, start: int, stop: int) -> range:
    """The positions from `start` and below `stop`."""
    return span[bisect_left(span, start) : bisect_left(span, stop)]


def covering(spans: Iterable[range]) -> range:
    """The span with the fewest positions that holds all of these."""
    given = [span for span in spans if span]
    if not given:
        return range(0)
    first, last = min(span[0] for span in given), max(span[-1] for span in given)
    step = math.gcd(*(position - first for span in given for position in span[:2]))
    return range(first, last + 1, step or 1)


def merged(spans: Iterable[range], most: int) -> list[range]:
    """At most `most` spans, apart from each other and in order, that hold all of these."""
    joined: list[range] = []
    for span in sorted(filter(None, spans), key=lambda span: span[0]):
        if joined and span[0] <= joined[-1][-1] + 1:
            joined[-1] = covering([joined[-1], span])
        else:
            joined.append(span)
    while len(joined) > most:
        nearest = min(range(len(joined) - 1), key=lambda at: joined[at + 1][0] - joined[at][-1])
        joined[nearest : nearest + 2] = [covering(joined[nearest : nearest + 2])]
    return joined
