"""Functions of one tensor as tables: an entry for each 8-bit number, and straight segments for 16 bits."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

import graven_ir as ir
from graven_graph import ops
from graven_graph.canonical import canonical
from graven_graph.primitives import Map
from graven_graph.quantizer.grids import Grid, Interval
from graven_graph.quantizer.statistics import Spread
from graven_graph.quantizer.steps import Step
from graven_graph.updatability import is_updatable
from graven_graph.value import Array, Value

_EVEN_BITS = 8
"""An even segment spans so many bits, so there are 256."""
_OCTAVE_BITS = 4
"""Graded segments number 16 to each doubling of the argument, which suits a root or a reciprocal."""


def results_of(step: Step, arguments: Array) -> Array:
    """The step's function. It is computed in doubles, so that no machine's `<math.h>` decides a table."""
    done: dict[Value, Value] = {step.operands[0]: ops.constant(arguments, ir.FLOAT64)}

    def in_doubles(arg: Value) -> Value:
        if arg in done:
            return done[arg]
        return ops.reshape(ops.cast(arg, ir.FLOAT64) if arg.dtype == ir.FLOAT32 else arg, (1,))

    for part in step.parts:
        assert isinstance(part, Map)
        result = ir.FLOAT64 if part.dtype == ir.FLOAT32 else part.dtype
        done[part] = canonical(Map(part.op, tuple(map(in_doubles, part.args)), result))
    return ops.constant_value(done[step.root])


def changing_interval(step: Step, spread: Spread, needed: Interval, bits: int) -> Interval:
    """The arguments beyond which the needed results stay within half a step, as a sigmoid's do."""
    points = spread.points()
    results = np.clip(results_of(step, points), *needed)
    if not np.isfinite(results).all() or np.ptp(results) == 0:
        return Interval()
    tolerance = np.ptp(results) * 2.0 ** -(bits + 1)
    first = int(np.argmax(np.abs(results - results[0]) > tolerance))
    last = len(points) - 1 - int(np.argmax(np.abs(results - results[-1])[::-1] > tolerance))
    low, high = float(points[first - 1]), float(points[last + 1])
    # Only a level stretch of some length shows that the function will not rise again past the range.
    return Interval(
        low if points[0] < 1.25 * low < 0 else -math.inf, high if points[-1] > 1.25 * high > 0 else math.inf
    )


def _is_steep_near_zero(part: Value) -> bool:
    assert isinstance(part, Map)
    return part.op in ("sqrt", "log", "pow") or (part.op == "div" and not part.args[1].is_constant)


class Table:
    def __init__(self, step: Step, spread: Spread, source: Grid, result: Grid) -> None:
        self._step, self._source, self._result = step, source, result
        points, counts = spread.histogram()
        self._arguments, self._counts = source.nearest(points), counts
        forms = [self._exact] if source.dtype == ir.INT8 else [self._even]
        if source.dtype == ir.INT16 and spread.low >= 0:
            forms.append(self._graded)
        if is_updatable():
            # Which form measures better may change with the samples.
            forms = [forms[-1 if any(map(_is_steep_near_zero, step.parts)) else 0]]
        errors = list(map(self._relative_error, forms))
        self.error = min(errors)
        """The power of the interpolation's error over that of the results, on the numbers that were seen."""
        self.look_up = forms[errors.index(self.error)]

    def _entries(self, stored: Array) -> Array:
        reals = (stored - self._source.zero_point) * self._source.scale
        return self._result.nearest(results_of(self._step, reals))

    def _relative_error(self, form: Callable[[Value], Value]) -> float:
        exact = self._entries(self._arguments.astype(np.int32)).astype(np.float64)
        found = ops.constant_value(form(ops.constant(self._arguments)))
        errors = np.maximum(np.abs(found - exact) - 1, 0)
        return float(
            np.square(errors) @ self._counts / (np.square(exact - self._result.zero_point) @ self._counts + 1)
        )

    def _exact(self, x: Value) -> Value:
        return ops.lookup(ops.table("table", self._entries(np.arange(-128, 128))), x)

    def _even(self, x: Value) -> Value:
        whole, knots = ops.cast(x, ir.INT32), np.arange(-32768, 32769, 1 << _EVEN_BITS)
        segment = (whole >> _EVEN_BITS) + len(knots) // 2
        return self._interpolated(knots, whole, segment, ops.constant(_EVEN_BITS, ir.INT32))

    def _graded(self, x: Value) -> Value:
        """The segment is the argument as a tiny float: its exponent, and then its leading bits."""
        whole, per_octave = ops.maximum(ops.cast(x, ir.INT32), 0), 1 << _OCTAVE_BITS
        shift = (31 - _OCTAVE_BITS) - ops.apply("clz", whole | per_octave)
        segments = np.arange((16 - _OCTAVE_BITS) * per_octave + 1)
        shifts = np.maximum(segments // per_octave - 1, 0)
        knots = (segments - shifts * per_octave) << shifts
        return self._interpolated(knots, whole, (shift << _OCTAVE_BITS) + (whole >> shift), shift)

    def _interpolated(self, knots: Array, x: Value, segment: Value, shift: Value) -> Value:
        table = ops.table("table", self._entries(knots))
        start, end = (ops.cast(ops.take(table, segment + at, checked=False), ir.INT32) for at in (0, 1))
        length = 1 << shift
        return ops.cast(start + (((end - start) * (x & (length - 1)) + (length >> 1)) >> shift), table.dtype)
