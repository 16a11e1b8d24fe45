"""Decides which steps become integer, and the width and the grid of each tensor."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from graven_graph import ops
from graven_graph.canonical import number_of
from graven_graph.compounds import Loop, Result
from graven_graph.fusion import storage_of
from graven_graph.graph import Graph
from graven_graph.primitives import Concat, Map, Pad, Reduce, Reshape, View
from graven_graph.quantizer.functions import Table, changing_interval
from graven_graph.quantizer.grids import ALL_NUMBERS, Grid, Interval, choose_grid
from graven_graph.quantizer.statistics import Spread
from graven_graph.quantizer.steps import PRODUCTS, Kind, Step, all_steps
from graven_graph.value import Value

_SHARING_GRIDS = (Kind.PICK, Kind.JOIN, Kind.LINK)
_LARGEST_MAGNITUDE = 2.0**60


@dataclass(frozen=True)
class Choices:
    """What the user asked for, and what measurements have added to that."""

    activation_bits: int
    integer_ends: bool = False
    wide: frozenset[Value] = frozenset()
    """Tensors that all their readers take at 16 bits."""
    float_steps: Mapping[Value, str] = field(default_factory=dict)
    """The reason for each, by its root."""
    narrow_weights: frozenset[Value] = frozenset()
    """The roots of the steps whose weights have 4 bits, not 8."""


class Dataflow:
    """The steps of a graph and of its loops, and who reads whom."""

    def __init__(self, graph: Graph, spreads: Mapping[Value, Spread]) -> None:
        self.graph, self._spreads = graph, spreads
        listed = list(all_steps(graph))
        self.steps = [step for step, _ in listed]
        self.in_loops = {step for step, is_inside in listed if is_inside}
        self.producer = {step.root: step for step in self.steps}
        self.readers: dict[Value, list[Step]] = defaultdict(list)
        for step in self.steps:
            for operand in step.tensors:
                self.readers[operand].append(step)
        self.before_products: set[Value] = set()
        """The tensors that some convolution or matrix product depends on."""
        pending = [each for step in self.steps if step.kind in PRODUCTS for each in step.tensors]
        while pending:
            if (value := pending.pop()) not in self.before_products:
                self.before_products.add(value)
                pending += self.producer[value].tensors

    def spread(self, value: Value) -> Spread:
        return (
            Spread.of(ops.constant_value(value)) if value.is_constant else self._spreads.get(value, Spread())
        )

    def kind_of(self, value: Value) -> Kind:
        """Of the step that computes it, behind any reshape."""
        return Kind.OTHER if value.is_constant else self.producer[storage_of(value)].kind


class Plan:
    def __init__(self, flow: Dataflow, choices: Choices) -> None:
        self.flow, self.choices = flow, choices
        self.floats = dict(choices.float_steps)
        """By its root, why a step stays as it is. A reason is empty if it only follows its neighbours."""
        self._bits: dict[Value, int] = {}
        self._needed: dict[Value, Interval] = {}
        self.floats |= {step.root: "" for step in flow.steps if step.kind is Kind.OTHER}
        self.ends = set() if choices.integer_ends else _float_ends(flow)
        self.floats = dict.fromkeys(self.ends, "") | self.floats
        while True:
            self._spread_floats()
            self._choose_widths()
            self._find_needed_intervals()
            unbounded = [step for step in self.integer_steps if not self._is_bounded(step)]
            if not unbounded:
                break
            self.floats |= {step.root: "its numbers had no finite range" for step in unbounded}
        self._groups = self._grid_groups()
        self._grids: dict[Value, Grid] = {}

    @property
    def integer_steps(self) -> list[Step]:
        return [step for step in self.flow.steps if step.root not in self.floats]

    def integer_readers(self, value: Value) -> list[Step]:
        return [step for step in self.flow.readers[value] if step.root not in self.floats]

    def bits(self, value: Value) -> int:
        """One that only floats are made of loses nothing by being wide."""
        return self._bits.get(value, 16)

    def bits_for_product(self, operand: Value) -> int:
        return 16 if operand in self.choices.wide else self.choices.activation_bits

    def needed(self, value: Value) -> Interval:
        return self._needed.get(value, ALL_NUMBERS)

    def group(self, value: Value) -> list[Value]:
        """The tensors that have the same grid, as their integers are only moved between them."""
        return self._groups.get(value, [value])

    def grid(self, value: Value, bits: int | None = None) -> Grid:
        if value.is_constant or bits not in (None, self.bits(value)):
            return choose_grid(self.flow.spread(value), self.needed(value), bits or 16)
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

    def _picks_from(self, value: Value, group: list[Value]) -> bool:
        step = self.flow.producer[value]
        return step.kind is Kind.PICK and self.group(step.operands[0]) is group

    def argument_grid(self, step: Step) -> Grid:
        """A function's segments span only the arguments for which it changes."""
        (argument,) = step.operands
        return choose_grid(self.flow.spread(argument), self._needs(step, argument), 16)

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
        if not (step.kind is Kind.ADD and isinstance(step.root, Map) and step.root.op == "add"):
            return False
        return all(
            self.flow.kind_of(each) is Kind.MULTIPLY
            and self.bits(each) == 16
            and each.shape == step.root.shape
            for each in step.operands
        )

    def _spread_floats(self) -> None:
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

    def _choose_widths(self) -> None:
        self._bits = dict.fromkeys(self.choices.wide, 16)
        steps = self.integer_steps
        if self.choices.integer_ends:
            self._bits = dict.fromkeys(self.flow.graph.outputs, self.choices.activation_bits) | self._bits
        for step in steps:
            for operand in step.tensors:
                self._bits.setdefault(operand, 8)
        # Widths only grow, and a state hands its width back to the steps before it.
        while True:
            before = dict(self._bits)
            for step in reversed(steps):
                if _may_be_left_blank(step.root):
                    self._bits[step.root] = 16
                for operand in step.tensors:
                    self._bits[operand] = max(self._bits[operand], self._width_for(step, operand))
            if self._bits == before:
                break

    def _width_for(self, step: Step, operand: Value) -> int:
        flow = self.flow
        if step.kind in PRODUCTS:
            return self.bits_for_product(operand)
        if step.kind is Kind.LINK and step.root not in self._bits:
            return self.choices.activation_bits
        if step.kind in (*_SHARING_GRIDS, Kind.AFFINE, Kind.BELOW_LARGEST):
            return self.bits(step.root)
        source = flow.kind_of(operand)
        if step.kind is Kind.SUM:
            # The terms of a softmax's or a variance's sum differ widely in size.
            along_rows = isinstance(step.root, Reduce) and step.root.shape[-1] == 1
            is_delicate = along_rows and source in (Kind.FUNCTION, Kind.MULTIPLY)
        else:
            is_delicate = (
                step in flow.in_loops
                or operand.size in (1, *operand.shape)  # A vector is cheap, and may be a recurrent cell.
                or operand.size < step.root.size
                or source is Kind.SUM
                or (source is Kind.LINK and storage_of(operand) not in flow.graph.inputs)
                or operand not in flow.before_products
            )
        return 16 if is_delicate else self.choices.activation_bits

    def _find_needed_intervals(self) -> None:
        self._needed = dict.fromkeys(self.flow.graph.outputs, ALL_NUMBERS)
        for step in self.flow.steps:
            if step.kind is Kind.LINK or step.root in self.floats:
                self._needed |= dict.fromkeys(step.operands, ALL_NUMBERS)
        for step in reversed(self.integer_steps):
            for operand in step.operands:
                needs = self._needs(step, operand)
                self._needed[operand] = needs.hull(self._needed.get(operand, needs))

    def _needs(self, step: Step, operand: Value) -> Interval:
        """The interval to which the operand may be clipped without a change to what is needed of the step."""
        root, needed, spread = step.root, self.needed(step.root), self.flow.spread
        op = root.op if isinstance(root, Map) else None
        other = next((each for each in step.operands if each is not operand), operand)
        match step.kind:
            case Kind.AFFINE if op in ("min", "max") and (bound := number_of(other)) is not None:
                return needed.clipped(*((bound, np.inf) if op == "max" else (-np.inf, bound)))
            case Kind.AFFINE | Kind.ADD if op == "add":
                # So a mask need only be as low as it takes to silence the largest score.
                return Interval(
                    needed.low - spread(other).high if needed.low > -np.inf else -np.inf,
                    needed.high - spread(other).low if needed.high < np.inf else np.inf,
                )
            case Kind.PICK | Kind.JOIN:
                return needed
            case Kind.FUNCTION if spread(operand).low <= spread(operand).high:
                return changing_interval(step, spread(operand), needed, self.bits(root))
            case Kind.BELOW_LARGEST:
                largest = next(part for part in step.parts if isinstance(part, Reduce))
                return Interval(spread(largest).low + needed.low)
        return ALL_NUMBERS

    def _is_bounded(self, step: Step) -> bool:
        values = [*step.operands, *([step.root] if step.root.dtype.is_float else [])]
        spreads = [(self.flow.spread(value), self.needed(value)) for value in values]
        return all(
            spread.low <= spread.high
            and all(abs(end) < _LARGEST_MAGNITUDE for end in needed.clipped(spread.low, spread.high))
            for spread, needed in spreads
        )

    def _is_too_fine_for(self, step: Step, operand: Value) -> bool:
        """Whether the operand's other readers would lose over a bit on the grid of what it is joined into."""
        if step.kind is not Kind.JOIN or len(self.flow.readers[operand]) == 1:
            return False
        own, joined = (self.flow.spread(each) for each in (operand, step.root))
        return 2 * (own.high - own.low) < joined.high - joined.low

    def _grid_groups(self) -> dict[Value, list[Value]]:
        groups: dict[Value, list[Value]] = {}
        for step in self.integer_steps:
            for operand in step.tensors if step.kind in _SHARING_GRIDS else ():
                if self.bits(operand) == self.bits(step.root) and not self._is_too_fine_for(step, operand):
                    pair = (groups.setdefault(each, [each]) for each in (operand, step.root))
                    smaller, larger = sorted(pair, key=len)
                    if smaller is not larger:
                        larger += smaller
                        groups |= dict.fromkeys(smaller, larger)
        return groups


def _may_be_left_blank(value: Value) -> bool:
    """Whether a loop may end before it has written all of it. The rest is 0, so its zero point must be."""
    if not (isinstance(value, Result) and isinstance(loop := value.source, Loop)):
        return False
    return value.position >= len(loop.carried) and not (
        number_of(loop.enter) and number_of(loop.body.outputs[0])
    )


def _float_ends(flow: Dataflow) -> set[Value]:
    """Float inputs are scaled and arranged before they are rounded, and float outputs are joined after."""
    ends: set[Value] = set(flow.graph.inputs)
    for step in flow.steps:
        if (step.kind is Kind.AFFINE or isinstance(step.root, View | Pad)) and ends.issuperset(step.tensors):
            ends.add(step.root)
    last: set[Value] = set()
    pending = list(flow.graph.outputs)
    while pending:
        value = pending.pop()
        is_joined = isinstance(value, Reshape | Concat) and value not in last
        if is_joined and last.issuperset(step.root for step in flow.readers[value]):
            last.add(value)
            pending += value.operands
    return ends | last
