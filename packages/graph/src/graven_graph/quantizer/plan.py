"""Decides which steps become integer, and the width and the grid of each tensor."""

from __future__ import annotations

import numpy as np

from graven_graph import ops
from graven_graph.primitives import Map
from graven_graph.quantizer.choices import Choices
from graven_graph.quantizer.dataflow import Dataflow
from graven_graph.quantizer.functions import Table
from graven_graph.quantizer.grids import Grid, Interval, choose_grid
from graven_graph.quantizer.intervals import NeededIntervals
from graven_graph.quantizer.statistics import Spread
from graven_graph.quantizer.steps import MOVES, PRODUCTS, Kind, Step
from graven_graph.quantizer.widths import choose_widths
from graven_graph.updatability import is_updatable
from graven_graph.value import Value

_LARGEST_MAGNITUDE = 2.0**60
_WIDEST_FACTORS = 2**10


class Plan:
    """All that follows from some choices. It runs no samples, so trials can afford many plans."""

    def __init__(self, flow: Dataflow, choices: Choices) -> None:
        self.flow, self.choices = flow, choices
        self.ends = set() if choices.integer_ends else flow.float_ends()
        uneven = {step.root: "its factors lie too far apart" for step in flow.steps if _is_uneven(flow, step)}
        if is_updatable() and not choices.integer_ends:
            uneven |= {step.root: "" for step in flow.steps if _may_become_uneven(flow, step)}
        self.floats = dict.fromkeys(self.ends, "") | uneven | dict(choices.float_steps)
        """By its root, why a step stays as it is. A reason is empty if it only follows its neighbours."""
        self.floats |= {step.root: "" for step in flow.steps if step.kind is Kind.OTHER}
        while True:
            self._extend_floats()
            self._bits = choose_widths(flow, self.integer_steps, choices)
            self._needed = NeededIntervals(flow, self.floats, self.bits)
            unbounded = [step for step in self.integer_steps if not self._is_bounded(step)]
            if not unbounded:
                break
            self.floats |= {step.root: "its numbers had no finite range" for step in unbounded}
        self._groups = self._grid_groups()
        self._grids: dict[Value, Grid] = {}
        self._other_grids: dict[tuple[Value, int], Grid] = {}

    @property
    def integer_steps(self) -> list[Step]:
        return [step for step in self.flow.steps if step.root not in self.floats]

    def integer_readers(self, value: Value) -> list[Step]:
        return [step for step in self.flow.readers[value] if step.root not in self.floats]

    def bits(self, value: Value) -> int:
        """One that only floats are made of loses nothing by being wide."""
        return self._bits.get(value, 16)

    def bits_for_term(self, step: Step, operand: Value) -> int:
        """Of a sum or an elementwise product. A constant is added at the width of the other term."""
        return self.bits(step.tensors[0] if operand.is_constant and step.kind is Kind.ADD else operand)

    def needed(self, value: Value) -> Interval:
        return self._needed.of(value)

    def group(self, value: Value) -> list[Value]:
        """The tensors that have the same grid, as their integers are only moved between them."""
        return self._groups.get(value, [value])

    def grid(self, value: Value, bits: int | None = None) -> Grid:
        """The same question gets the same object."""
        if value.is_constant or bits not in (None, self.bits(value)):
            grid = choose_grid(self.flow.spread(value), self.needed(value), bits or 16)
            return self._other_grids.setdefault((value, bits or 16), grid)
        group = self.group(value)
        if group[0] not in self._grids:
            # The numbers of one that only picks are among those of its operand.
            own = [each for each in group if not self._picks_from(each, group)]
            needed = Interval(
                min(self.needed(each).low for each in group), max(self.needed(each).high for each in group)
            )
            spread = Spread.union(map(self.flow.spread, own))
            self._grids[group[0]] = choose_grid(spread, needed, self.bits(value))
        return self._grids[group[0]]

    def is_own_grid(self, value: Value, grid: Grid) -> bool:
        """Whether it is the very one that was chosen for the tensor's group, and not just equal to that."""
        return self._grids.get(self.group(value)[0]) is grid

    def _picks_from(self, value: Value, group: list[Value]) -> bool:
        step = self.flow.producer[value]
        return step.kind is Kind.PICK and self.group(step.operands[0]) is group

    def argument_grid(self, step: Step) -> Grid:
        """A function's segments span only the arguments for which it changes."""
        (argument,) = step.operands
        return choose_grid(self.flow.spread(argument), self._needed.by_step(step, argument), 16)

    def table(self, step: Step, source: Grid) -> Table:
        return Table(step, self.flow.spread(step.operands[0]), source, self.grid(step.root))

    def is_stored(self, value: Value) -> bool:
        """Whether it is rounded to its grid. Otherwise its reader goes on from a wide sum."""
        readers = self.integer_readers(value)
        if self.choices.integer_ends and value in self.flow.graph.outputs and value not in self.floats:
            return True
        is_shared = len(self.flow.readers[value]) + (value in self.flow.graph.outputs) > 1
        return bool(readers) and (
            is_shared or not (readers[0].kind is Kind.AFFINE or self.adds_products(readers[0]))
        )

    def adds_products(self, step: Step) -> bool:
        """Whether it is the sum of two 16-bit products, with which a recurrent cell is updated."""
        if not (step.kind is Kind.ADD and isinstance(step.root, Map) and step.root.op == "add"):
            return False
        return all(
            self.flow.kind_of(each) is Kind.MULTIPLY
            and self.bits(each) == 16
            and each.shape == step.root.shape
            for each in step.operands
        )

    def _extend_floats(self) -> None:
        """Cheap steps beside a float one stay float too, as each border costs a conversion."""
        flow, floats = self.flow, self.floats
        cheap = [step for step in flow.steps if step.kind not in (*PRODUCTS, Kind.LOOP)]
        for step in cheap:
            if step.tensors and all(each in floats and each not in self.ends for each in step.tensors):
                floats.setdefault(step.root, "")
        for step in reversed(cheap):
            readers = [each.root for each in flow.readers[step.root] if each.root not in self.ends]
            if readers and all(each in floats for each in readers):
                floats.setdefault(step.root, "")

    def _is_bounded(self, step: Step) -> bool:
        # An affine step's constant needs no grid.
        rounded = step.tensors if step.kind is Kind.AFFINE else step.operands
        values = [*rounded, *([step.root] if step.root.dtype.is_float else [])]
        spreads = [(self.flow.spread(value), self.needed(value)) for value in values]
        return all(
            spread.low <= spread.high
            and all(abs(end) < _LARGEST_MAGNITUDE for end in needed.clipped(spread.low, spread.high))
            for spread, needed in spreads
        )

    def _is_too_fine_for(self, step: Step, operand: Value) -> bool:
        """Whether the operand's other readers would lose over a bit on the grid of what it is joined into."""
        if step.kind is not Kind.JOIN or len(self.flow.readers[operand]) == 1 or is_updatable():
            return False
        own, joined = (self.flow.spread(each) for each in (operand, step.root))
        return 2 * (own.high - own.low) < joined.high - joined.low

    def _grid_groups(self) -> dict[Value, list[Value]]:
        groups: dict[Value, list[Value]] = {}
        for step in self.integer_steps:
            for operand in step.tensors if step.kind in MOVES else ():
                if self.bits(operand) == self.bits(step.root) and not self._is_too_fine_for(step, operand):
                    pair = (groups.setdefault(each, [each]) for each in (operand, step.root))
                    smaller, larger = sorted(pair, key=len)
                    if smaller is not larger:
                        larger += smaller
                        groups |= dict.fromkeys(smaller, larger)
        return groups


def _is_uneven(flow: Dataflow, step: Step) -> bool:
    """Whether it gives outputs their unlike units. No trial would miss the small ones beside the large."""
    if step.kind is not Kind.MULTIPLY or step.root in flow.before_products:
        return False
    constants = (np.abs(ops.constant_value(each)) for each in step.operands if each.is_constant)
    return any(((sizes > 0) & (sizes < sizes.max() / _WIDEST_FACTORS)).any() for sizes in constants)


def _may_become_uneven(flow: Dataflow, step: Step) -> bool:
    is_product = step.kind is Kind.AFFINE and isinstance(step.root, Map) and step.root.op == "mul"
    has_channel_factors = is_product and any(each.is_constant and each.size > 1 for each in step.operands)
    return has_channel_factors and step.root not in flow.before_products
