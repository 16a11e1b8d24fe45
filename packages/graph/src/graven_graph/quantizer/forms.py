"""The forms in which the integer graph holds the float graph's tensors: as floats, or on some grid."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from graven_graph import ops, quantized
from graven_graph.quantization import Rounding
from graven_graph.quantized import Quantized
from graven_graph.quantizer import arithmetic
from graven_graph.quantizer.grids import Grid, grid_of
from graven_graph.quantizer.plan import Plan
from graven_graph.quantizer.steps import Kind
from graven_graph.updatability import is_updatable
from graven_graph.value import Value, named


class Forms:
    """Of the tensors of one graph or loop body. Each other form is made when a step first asks for it."""

    def __init__(self, plan: Plan, floats: dict[Value, str]) -> None:
        self._plan, self._floats = plan, floats
        self.held: dict[Value, Quantized | Value] = {}
        """What the step that computes a tensor has made of it."""
        self._copies: dict[Value, dict[tuple[Grid, int], Value]] = {}

    def integers(self, value: Value) -> Quantized | None:
        """As it is held, unless that is in floats."""
        return held if isinstance(held := self.held.get(value), Quantized) else None

    def copies(self, value: Value) -> list[Value]:
        return list(self._copies.get(value, {}).values())

    def real(self, value: Value) -> Value:
        held = self.held.get(value, value)
        return held.real if isinstance(held, Quantized) else held

    def on_grid(self, value: Value, grid: Grid | None) -> Value:
        """Without a grid, as floats."""
        if grid is None:
            return self.real(value)
        if value.is_constant:
            return ops.learned(grid.nearest(ops.constant_value(value)), name=value.name)
        copies = self._copies.setdefault(value, {})
        # Two grids that are equal by chance may differ after the next calibration.
        key = grid, id(grid) if is_updatable() else 0
        if key not in copies:
            with named(value.name):
                copies[key] = self._requantized(value, grid, not is_updatable() or self._lies_on(value, grid))
        return copies[key]

    def _lies_on(self, value: Value, grid: Grid) -> bool:
        """Whether it may be held on that grid by design."""
        held = self.integers(value)
        return held is not None and held.is_activation and self._plan.is_own_grid(value, grid)

    def _requantized(self, value: Value, grid: Grid, may_keep: bool) -> Value:
        if held := self.integers(value):
            onto = np.asarray(grid.scale, np.float32), np.asarray(grid.zero_point), grid.dtype, Rounding.ONCE
            stored = held.requantized(*onto, may_keep=may_keep)
            if stored is None:
                stored = arithmetic.within_reach_of(held, grid.scale).requantized(*onto)
            if stored is not None:
                return stored
            self._floats[value] = "its scales lie too far apart"
        real = self.real(value)
        steps = real * ops.learned(1 / grid.scale, real.dtype)
        return quantized.nearest_integers(steps, ops.learned(grid.zero_point, grid.dtype))

    def stored(self, value: Value, bits: int | None = None, least_scale: float = 0) -> Quantized:
        """As int8 or as symmetric int16. One that is so already keeps its grid, if that is coarse enough."""
        bits = bits or self._plan.bits(value)
        kept = self._as_activation(value, bits)
        grid = grid_of(kept) if kept else self._plan.grid(value, bits)
        if kept and grid.scale >= least_scale:
            return kept
        if grid.scale < least_scale:
            grid = grid._replace(scale=least_scale)
        return grid.holding(self.on_grid(value, grid))

    def _as_activation(self, value: Value, bits: int) -> Quantized | None:
        """None unless it is held so."""
        held = self.integers(value)
        if held is None or held.stored.dtype.bits != bits:
            return None
        if bits == 8 and all(step.kind is Kind.WEIGHTED for step in self._plan.flow.readers[value]):
            # Their biases make up for half a step, so camera bytes need not be rounded again.
            held = replace(held, zero_point=np.rint(held.zero_point))
        return held if held.is_activation and (bits == 8 or not held.zero_point) else None
