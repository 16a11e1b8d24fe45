"""Runs the float graph and the one made from it side by side, on the samples that were set aside."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from graven_graph.frontend.calibration import LayerPrecision, OutputError
from graven_graph.graph import Graph
from graven_graph.primitives import Input, Map
from graven_graph.quantized import Quantized
from graven_graph.quantizer.conversion import Converted
from graven_graph.quantizer.grids import ALL_NUMBERS, Interval
from graven_graph.quantizer.plan import Plan
from graven_graph.quantizer.samples import Samples, initial_states
from graven_graph.quantizer.selections import selected_values
from graven_graph.quantizer.stacks import Evaluator, Stack, chunk_length, spread_over
from graven_graph.quantizer.steps import PRODUCTS, Kind, Step
from graven_graph.value import Array, Value
from graven_node import post_order

_LEAST_MASK, _MASK_RATIO = 5000, 50


@dataclass
class Deviation:
    """Adds up how far some numbers are from those that were expected."""

    count: int = 0
    mean: float = 0
    squares: float = 0
    """Of the expected numbers, about their mean."""
    squared_errors: float = 0
    largest: float = 0
    choices: int = 0
    same_choices: int = 0
    are_labels: bool = False
    """Booleans and wide integers are right or wrong, and have no noise."""
    before_selection: bool = False
    """Whether it stands in for an output whose rows are selected by value."""

    @np.errstate(all="ignore")
    def add(self, found: Array, expected: Array) -> None:
        found, expected = np.broadcast_arrays(found, expected)
        self.are_labels = expected.dtype.kind == "b" or (expected.dtype.kind != "f" and expected.itemsize > 2)
        if expected.dtype.kind != "f":
            self._choose(found, expected)
        elif expected.ndim > 1 and expected.shape[-1] > 1:
            self._choose(found.argmax(-1), expected.argmax(-1))
        floor = _mask_floor(expected)
        counts = np.isfinite(expected) & ~((expected < floor) & (found < floor))
        if (signal := expected[counts].astype(np.float64)).size:
            errors = np.nan_to_num(np.abs(found[counts] - signal), nan=np.inf, posinf=np.inf)
            self.squared_errors += float(errors @ errors)
            self.largest = max(self.largest, float(errors.max()))
            step, share = float(signal.mean()) - self.mean, signal.size / (self.count + signal.size)
            self.squares += float(signal.var()) * signal.size + step**2 * self.count * share
            self.count, self.mean = self.count + signal.size, self.mean + step * share

    def _choose(self, found: Array, expected: Array) -> None:
        self.choices += expected.size
        self.same_choices += int((found == expected).sum())

    @property
    def noise(self) -> float:
        """Over the variance, since an offset that all the numbers share tells a user nothing."""
        return self.squared_errors / (self.squares + 1e-6 * self.count * self.mean**2 + 1e-60)

    @property
    def snr_db(self) -> float | None:
        return round(-10 * math.log10(min(self.noise, 1e30)), 1) if self.noise else None

    def of_output(self, name: str) -> OutputError:
        agreement = self.same_choices / self.choices if self.choices else None
        largest = float(f"{min(self.largest, 1e300):.3g}")
        snr_db = None if self.are_labels else self.snr_db
        return OutputError(name, snr_db, largest, agreement, self.before_selection)


def _mask_floor(numbers: Array) -> float:
    """Scores that are masked, as by -1e9, lie below it. Their power would hide any error in the others."""
    if numbers.dtype.kind != "f" or not numbers.size or not numbers.min() < -_LEAST_MASK:
        return -np.inf
    floor = -max(_LEAST_MASK, _MASK_RATIO * abs(float(numbers.max())))
    has_gap = not ((floor <= numbers) & (numbers < floor / 10)).any()
    return floor if has_gap else -np.inf


class Twin(NamedTuple):
    """What a tensor of the float graph has become."""

    stored: Value
    reals: Callable[[Array], Array] = np.asarray
    needed: Interval = ALL_NUMBERS
    """Its readers do not tell the numbers beyond it apart."""


def side_by_side(
    graph: Graph, converted: Converted, twins: Mapping[Value, Twin], samples: Samples, sequences: Array
) -> tuple[list[Deviation], dict[Value, Deviation]]:
    """For each output, and for each tensor that has a twin and comes before any selection of rows."""
    selected = selected_values(graph, twins)
    twins = {original: twin for original, twin in twins.items() if original not in selected}
    outputs, recorder, count = [Deviation() for _ in graph.outputs], _Recorder(twins), len(graph.outputs)
    comparer, length = _Comparer(twins, recorder), chunk_length(graph.values())
    for start in range(0, len(sequences), length):
        float_states, states = initial_states(graph), initial_states(converted.graph)
        for numbers in sequences[start : start + length].T:
            inputs = samples.read(numbers)
            fed = [
                grid.nearest(x) if grid else x for x, grid in zip(inputs, converted.input_grids, strict=True)
            ]
            recorder.stacks.clear()
            expected = recorder.run(graph, [*inputs, *float_states])
            found = comparer.run(converted.graph, [*fed, *states])
            float_states, states = expected[count:], found[count:]
            for deviation, stack, wanted, grid in zip(
                outputs, found, expected, converted.output_grids, strict=False
            ):
                deviation.add(grid.reals(stack) if grid else stack, spread_over(wanted, len(numbers)))
    deviations = dict(comparer.deviations)
    for position, output in enumerate(graph.outputs):
        if output in selected:
            outputs[position] = _worst_before(output, deviations) or outputs[position]
    return outputs, deviations


def _worst_before(output: Value, deviations: Mapping[Value, Deviation]) -> Deviation | None:
    """Among the last measured tensors on each way to the output, such as all its boxes and all its scores."""
    ways = post_order([output], lambda value: () if value in deviations else value.operands)
    last = [deviations[value] for value in ways if value in deviations]
    return replace(max(last, key=lambda each: each.noise), before_selection=True) if last else None


def measure_errors(
    plan: Plan, converted: Converted, samples: Samples, sequences: Array
) -> tuple[list[Deviation], list[LayerPrecision]]:
    """For each output, and for each layer."""
    twins = {
        original: Twin(twin.stored, partial(_reals, twin), plan.needed(original))
        for original, twin in converted.twins.items()
        if not original.moves_data
    }
    outputs, deviations = side_by_side(plan.flow.graph, converted, twins, samples, sequences)
    layers: dict[str, list[Step]] = defaultdict(list)
    names: dict[Value, str] = {}
    for step in plan.flow.steps:
        # An activation belongs to the layer that it is fused into.
        is_fused = (
            step.kind is Kind.AFFINE and step.root not in plan.floats and not plan.is_stored(step.tensors[0])
        )
        names[step.root] = names[step.tensors[0]] if is_fused else step.name
        if not isinstance(step.root, Input) and any(
            each.dtype.is_float for each in (step.root, *step.operands)
        ):
            layers[names[step.root]].append(step)
    described = (_precision(plan, converted, steps, deviations) for steps in layers.values())
    return outputs, [layer for layer in described if layer]


def _reals(twin: Quantized, stack: Array) -> Array:
    return np.asarray(np.clip((stack - twin.zero_point) * twin.scale, twin.low, twin.high))


def _precision(
    plan: Plan, converted: Converted, steps: Sequence[Step], deviations: Mapping[Value, Deviation]
) -> LayerPrecision | None:
    """None for a layer that only moves numbers, or converts them at one of the model's ends."""
    steps = [step for step in steps if not step.root.moves_data and step.kind is not Kind.LINK]
    steps = [step for step in steps if step.root not in plan.ends and not _converts_floats(step.root)]
    if not steps:
        return None
    main = next((step for step in steps if step.kind in PRODUCTS), steps[0])
    measured = [deviations[step.root] for step in steps if step.root in deviations]
    snr_db = measured[-1].snr_db if measured else None
    if floats := [step for step in steps if step.root in converted.floats]:
        lacks_form = any(step.kind is Kind.OTHER for step in floats)
        reasons = [converted.floats[step.root] for step in floats]
        fallback = "it has no integer form" if lacks_form else "it lies beside a float layer"
        return LayerPrecision(main.name, None, None, snr_db, next(filter(None, reasons), fallback))
    weight_bits = None
    if main.kind in (Kind.WEIGHTED, Kind.EMBEDDING):
        weight_bits = 4 if main.root in plan.choices.narrow_weights else 8
    width = plan.choices.bits_for_product if main.kind in PRODUCTS else plan.bits
    is_raised = plan.choices.activation_bits == 8 and not plan.choices.wide.isdisjoint(main.tensors)
    reason = "its input loses too much in 8 bits" if is_raised else ""
    return LayerPrecision(main.name, weight_bits, max(map(width, main.tensors), default=8), snr_db, reason)


def _converts_floats(value: Value) -> bool:
    """As the ends of a float16 model do."""
    is_cast = isinstance(value, Map) and value.op == "cast"
    return is_cast and value.dtype.is_float and value.operands[0].dtype.is_float


class _Recorder(Evaluator):
    def __init__(self, wanted: Collection[Value]) -> None:
        self._wanted = wanted
        self.stacks: dict[Value, deque[Array]] = defaultdict(deque)
        """For each time that a value was computed, which in a loop is many."""

    def compute(self, value: Value, operands: list[Stack]) -> Stack:
        stack = super().compute(value, operands)
        if value in self._wanted:
            self.stacks[value].append(stack)
        return stack


class _Comparer(Evaluator):
    def __init__(self, twins: Mapping[Value, Twin], recorder: _Recorder) -> None:
        self._twins, self._recorded = twins, recorder.stacks
        self._originals: dict[Value, list[Value]] = defaultdict(list)
        for original, twin in twins.items():
            self._originals[twin.stored].append(original)
        self.deviations: dict[Value, Deviation] = defaultdict(Deviation)

    def compute(self, value: Value, operands: list[Stack]) -> Stack:
        stack = super().compute(value, operands)
        for original in self._originals.get(value, ()):
            if self._recorded.get(original):
                twin, expected = self._twins[original], self._recorded[original].popleft()
                found = twin.reals(stack)
                if len(found) == len(expected):
                    self.deviations[original].add(
                        *(np.clip(each, *twin.needed).ravel() for each in (found, expected))
                    )
        return stack
