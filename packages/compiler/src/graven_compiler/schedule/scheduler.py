"""Turns a graph into steps: orders its layers, gives each result a place, and has kernels lower them."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.memory.allocations import Allocation, Memory, Role
from graven_compiler.memory.reuse import overwritable_reads
from graven_compiler.schedule.layer_function import function_builder, slid_rows, write_layer
from graven_compiler.schedule.parallel import split_call
from graven_compiler.schedule.planning import LayerPlanner
from graven_compiler.schedule.steps import Choose, Clear, Copy, ExternalCall, KernelCall, Repeat, Step, Stream
from graven_compiler.schedule.streaming import Stage, StreamChooser, Timing
from graven_compiler.schedule.updates import may_fail
from graven_graph import (
    Branch,
    Compound,
    Constant,
    External,
    Layer,
    Loop,
    Result,
    TensorType,
    Value,
    named,
    number_of,
    storage_of,
)
from graven_target import Features

Staging: TypeAlias = Callable[[StreamChooser], list[Stage]]
Delivery: TypeAlias = tuple[Value, Allocation]
"""A value, and the memory in which it must end up."""


class Scheduler:
    """Makes one schedule. `operators` gives the model's operator by the name of each layer."""

    def __init__(self, planner: LayerPlanner, staging: Staging, operators: Mapping[str, str]) -> None:
        self.planner, self.goal, self.staging, self.operators = planner, planner.goal, staging, operators
        self.constant_alignments: dict[Constant, int] = {}
        self.constant_labels: dict[Constant, str] = {}
        """What each is called in C, after the first layer that reads it."""
        self.peaks: list[int] = []
        """The estimated peak of memory of each graph, nested ones included."""
        self.call_numbers = itertools.count()

    def schedule(self, inputs: Mapping[Value, Memory], deliveries: Sequence[Delivery]) -> list[Step]:
        """The steps of one graph. A destination may be the place of an input, as for state."""
        return _Body(self, inputs, deliveries).steps()

    def allocate(
        self, name: str, of: TensorType, role: Role = Role.TEMPORARY, held_rows: int | None = None
    ) -> Allocation:
        return allocate(self.goal.features, name, of, role, held_rows)


def allocate(
    features: Features, name: str, of: TensorType, role: Role, held_rows: int | None = None
) -> Allocation:
    count = math.prod(of.shape)
    count = count if held_rows is None else count // of.shape[1] * held_rows
    # No read is wider than the tensor, so a small one needs less than the target prefers.
    preferred = min(features.alignment, 1 << max(count * of.dtype.bytes - 1, 0).bit_length())
    alignment = 1 if role in (Role.INPUT, Role.OUTPUT) else preferred
    return Allocation(name, of.dtype, count, role, held_rows, alignment)


class _Body:
    def __init__(
        self, scheduler: Scheduler, inputs: Mapping[Value, Memory], deliveries: Sequence[Delivery]
    ) -> None:
        self._scheduler, self._inputs, self._places = scheduler, inputs, dict(inputs)
        self._deliveries = [(storage_of(value), destination) for value, destination in deliveries]
        self._destinations = dict(reversed(self._deliveries))
        self._occupants = {place: value for value, place in inputs.items()}
        self._results: dict[Value, list[Allocation]] = {}
        self._layers, self._chooser = scheduler.planner.body(tuple(value for value, _ in self._deliveries))
        failing = [index for index, layer in enumerate(self._layers) if may_fail(layer.root)]
        self._last_failure = max(failing, default=-1)

    def steps(self) -> list[Step]:
        steps: list[Step] = []
        start, due = 0, self._write_backs()
        stages = self._scheduler.staging(self._chooser)
        self._scheduler.peaks.append(max((stage.peak for stage in stages), default=0))
        for stage in stages:
            root = stage.layers[0].root
            if isinstance(root, Result):
                self._places[root] = self._results[root.source][root.position]
            elif isinstance(root, Compound):
                steps += self._compound(stage.layers[0], root)
            else:
                steps.append(self._stage(stage, start))
            for index in range(start, start + len(stage.layers)):
                steps += [copy for value in due[index] for copy in self._write_back(value)]
            start += len(stage.layers)
        return steps + self._final_copies()

    def _write_backs(self) -> dict[int, list[Value]]:
        """By layer, the new states that can then replace the old ones, which frees their temporary places."""
        due: dict[int, list[Value]] = defaultdict(list)
        for index, layer in enumerate(self._layers):
            destination = self._destinations.get(layer.root)
            occupant = None if destination is None else self._occupants.get(destination)
            if occupant is not None and occupant not in self._destinations:
                last_read = self._chooser.last_reader.get(occupant, index)
                due[max(index, last_read, self._last_failure)].append(layer.root)
        return due

    def _write_back(self, value: Value) -> list[Step]:
        place, destination = self._places[value], self._destinations[value]
        self._places[value] = destination
        return [] if place is destination else [Copy(destination, place)]

    def _place_of(self, value: Value) -> Memory:
        stored = storage_of(value)
        return stored if isinstance(stored, Constant) else self._places[stored]

    def _stage(self, stage: Stage, start: int) -> Step:
        for layer in stage.layers:
            self._places[layer.root] = self._choose_place(layer, stage, start)
        if stage.timing is None:
            return self._lower(stage.layers[0], None)
        calls = {self._lower(layer, stage.timing): stage.timing.beats[layer] for layer in stage.layers}
        return Stream(stage.timing.ticks, calls)

    def _choose_place(self, layer: Layer, stage: Stage, start: int) -> Allocation:
        root, stop, last_reader = layer.root, start + len(stage.layers), self._chooser.last_reader

        def is_spent(value: Value) -> bool:
            """Whether nothing needs the value once this layer has read what it overwrites."""
            if value in self._destinations:
                return False
            readers = [other for other in stage.layers if value in other.reads]
            is_last = readers == [layer] and value in overwritable_reads(layer)
            return last_reader.get(value, -1) < (stop if is_last else start)

        destination = self._destinations.get(root)
        if destination is not None:
            occupant = self._occupants.get(destination)
            # A run that fails leaves the state as it was.
            if occupant is None or (is_spent(occupant) and start > self._last_failure):
                return destination
        elif stage.timing and last_reader.get(root, stop) < stop:
            held_rows = stage.timing.held_rows[root]
            if held_rows < root.shape[1]:
                return self._scheduler.allocate(layer.name, root.type, held_rows=held_rows)
        for read in overwritable_reads(layer):
            place = self._places[read]
            is_ours = read not in self._inputs
            if is_ours and isinstance(place, Allocation) and not place.held_rows and is_spent(read):
                return place
        return self._scheduler.allocate(layer.name, root.type)

    def _lower(self, layer: Layer, timing: Timing | None) -> KernelCall:
        scheduler = self._scheduler
        choice = scheduler.planner.choose(layer, timing.rows_of(layer) if timing else None)
        prefix = f"layer{next(scheduler.call_numbers):02}"

        def written(tasks: int) -> Job:
            builder = function_builder(prefix, layer, scheduler.operators.get(layer.name))
            job = Job(layer, choice.goal, self._places, builder, tasks)
            with named(layer.name), job.writing():
                write_layer(job, choice.plan, timing, self._places)
            return job

        # Every task would slide the buffer, or add to the scratch that the calls of a stream keep.
        is_serial = slid_rows(timing, self._places[layer.root]) or any(
            each.kept for each in choice.plan.scratch
        )
        job = written(1 if is_serial else choice.tasks)
        if job.tasks.most > 1 and (job.tasks.count == 1 or job.can_fail):
            job = written(1)
        machine = scheduler.goal.machine
        # A host can spare the padding that keeps vectors of biases and scales within cache lines.
        least = machine.vectors.alignment if machine.vectors and machine.has_ample_memory else 1
        for constant, alignment in job.constant_alignments.items():
            earlier = scheduler.constant_alignments.get(constant, least)
            scheduler.constant_alignments[constant] = max(alignment, earlier)
            scheduler.constant_labels.setdefault(constant, f"{prefix}_{job.buffers[constant].name}")
        arguments, function = list(job.buffers), job.finish()
        return KernelCall(
            layer,
            choice.kernel.name,
            function,
            arguments,
            job.private_scratch,
            job.scopes,
            choice.misses,
            choice.offer,
            choice.kernel.spends_flash,
            split_call(job, function) if job.tasks.count > 1 else None,
        )

    def _final_copies(self) -> list[Step]:
        saves: list[Step] = []
        copies: list[Step] = []
        moving = [(value, to) for value, to in self._deliveries if self._place_of(value) is not to]
        overwritten = {destination for _, destination in moving}
        for value, destination in moving:
            source = self._place_of(value)
            if source in overwritten:
                saved = self._scheduler.allocate(value.name, value.type)
                saves.append(Copy(saved, source))
                source = saved
            copies.append(Copy(destination, source))
        return saves + copies

    def _compound(self, layer: Layer, root: Compound) -> list[Step]:
        results = self._results[root] = [self._scheduler.allocate(root.name, of) for of in root.results]
        if isinstance(root, Loop):
            self._collect_in_place(root, results)
            return self._loop(root, results)
        if isinstance(root, External):
            next(self._scheduler.call_numbers)
            return [ExternalCall(layer, root, [*map(self._place_of, root.args), *results])]
        assert isinstance(root, Branch)
        args = [self._place_of(arg) for arg in root.args]
        then, otherwise = (
            self._scheduler.schedule(
                dict(zip(body.inputs, args, strict=True)), list(zip(body.outputs, results, strict=True))
            )
            for body in (root.then, root.otherwise)
        )
        return [Choose(self._place_of(root.condition), then, otherwise)]

    def _collect_in_place(self, loop: Loop, results: list[Allocation]) -> None:
        """What a loop collects goes straight to its destination, if that holds nothing yet."""
        for value, destination in self._destinations.items():
            if not (isinstance(value, Result) and value.source is loop):
                continue
            if value.position >= len(loop.carried) and destination not in self._occupants:
                results[value.position] = destination

    def _loop(self, loop: Loop, results: list[Allocation]) -> list[Step]:
        allocate, count = self._scheduler.allocate, len(loop.carried)
        carried, stacks, outputs = results[:count], results[count:], loop.body.outputs
        again, counter = allocate(loop.name, outputs[0].type), allocate(loop.name, TensorType((), ir.INT32))
        items = [allocate(loop.name, value.type) for value in outputs[1 + count :]]
        inputs = [counter, *carried, *map(self._place_of, loop.captured)]
        deliveries = list(zip(outputs, [again, *carried, *items], strict=True))
        body = self._scheduler.schedule(dict(zip(loop.body.inputs, inputs, strict=True)), deliveries)
        body += [Copy(stack, item, counter) for stack, item in zip(stacks, items, strict=True)]
        setup: list[Step] = [
            Copy(place, self._place_of(value))
            for place, value in zip([again, *carried], [loop.enter, *loop.carried], strict=True)
        ]
        if not (number_of(loop.enter) and number_of(outputs[0])):
            setup += map(Clear, stacks)
        return [*setup, Repeat(again, counter, loop.trips, body, loop.counted_trips)]
