"""Writes `run` and `reset`: the calls of a schedule, on memory that now has addresses."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

import graven_ir as ir
from graven_codegen import ResetBuilder, RunBuilder, c_type, qualified, word_type
from graven_compiler.memory.allocations import Allocation, Memory
from graven_compiler.schedule.steps import Choose, Clear, Copy, ExternalCall, KernelCall, Repeat, Step, Stream
from graven_graph import Constant, is_updatable

Addresses: TypeAlias = Callable[[Memory], ir.Expr]
_STRING_H = ir.Support("", ("string.h",))
_MOST_ROWS = 8
"""In one period of an initial state."""


def write_run(
    run: RunBuilder,
    steps: Sequence[Step],
    numbers: Mapping[KernelCall | ExternalCall, int],
    address: Addresses,
) -> ir.Function:
    """`numbers` are those that the layer hooks receive."""
    _RunWriter(run, numbers, address).write(steps)
    return run.finish()


def write_reset(
    reset: ResetBuilder, initial: Mapping[Allocation, Constant], address: Addresses
) -> ir.Function:
    for state, constant in initial.items():
        word = ir.UINT8 if state.dtype.is_bool else word_type(state.dtype)
        if not is_filled(constant):
            _call_library(
                reset, "memcpy", address(state), address(constant), constant.size * state.dtype.bytes
            )
            if constant.size < state.count:
                elements = _bound(reset, ir.Buffer("state", word), address(state))
                with reset.loop(state.count - constant.size) as index:
                    reset.store(elements, index + constant.size, elements[index])
            continue
        elements = _bound(reset, ir.Buffer("state", word), address(state))
        with reset.loop(state.count) as index:
            reset.store(elements, index, constant.data.view(word.numpy).flat[0].item() if state.count else 0)
    return reset.finish()


def first_period(initial: Constant) -> Constant:
    """The first rows of an initial state, if the others repeat them, as those of a ring do."""
    if is_filled(initial) or is_updatable():
        return initial
    flat = initial.data.ravel()
    bits = flat.view(f"u{flat.itemsize}")
    rows = {math.prod(initial.shape[axis:]) for axis in range(1, initial.rank)}
    for period in sorted({row * count for row in rows for count in range(1, _MOST_ROWS + 1)}):
        if 2 * period <= len(flat) and np.array_equal(bits[period:], bits[:-period]):
            return Constant(flat[:period], initial.dtype, name=initial.name)
    return initial


def is_filled(initial: Constant) -> bool:
    """Whether an initial state is one number repeated, which needs no stored copy."""
    if initial.uniform is None or is_updatable():
        return initial.size == 0
    # Only stored data keeps the payload of a NaN.
    return not np.isnan(initial.uniform)


def _bound(builder: ir.Builder, buffer: ir.Buffer, address: ir.Expr) -> ir.Buffer:
    builder.emit(ir.Bind(buffer, address))
    return buffer


def _call_library(builder: ir.Builder, name: str, destination: ir.Expr, source: ir.Expr, size: int) -> None:
    if size:
        builder.emit(
            ir.Evaluate(ir.Extern(ir.VOID, name, (destination, source, ir.as_index(size)), _STRING_H))
        )


class _RunWriter:
    def __init__(
        self, run: RunBuilder, numbers: Mapping[KernelCall | ExternalCall, int], address: Addresses
    ) -> None:
        self._run, self._numbers, self._address = run, numbers, address

    def write(self, steps: Sequence[Step]) -> None:
        run = self._run
        for step in steps:
            match step:
                case KernelCall():
                    self._call(step)
                case ExternalCall():
                    self._call_external(step)
                case Stream():
                    self._stream(step)
                case Copy():
                    self._copy(step)
                case Clear(destination=destination):
                    _call_library(
                        run, "memset", self._address(destination), ir.as_index(0), destination.bytes
                    )
                case Choose():
                    with run.when(self._pointer("condition", step.condition, const=True)[0]):
                        self.write(step.then)
                    with run.otherwise():
                        self.write(step.otherwise)
                case Repeat():
                    self._repeat(step)

    def _repeat(self, loop: Repeat) -> None:
        again, counter = self._pointer("again", loop.again), self._pointer("iteration", loop.counter)
        self._run.store(counter, 0, 0)
        with self._run.repeat_while(again[0] & (counter[0] < loop.trips)):
            self.write(loop.body)
            self._run.store(counter, 0, counter[0] + 1)

    def _pointer(self, name: str, memory: Memory, *, const: bool = False) -> ir.Buffer:
        return _bound(self._run, ir.Buffer(name, word_type(memory.dtype), const), self._address(memory))

    def _call(self, step: KernelCall, *number: ir.Expr) -> None:
        arguments, threads = (*number, *map(self._address, step.arguments)), self._run.threads
        only_task = (0, 1) if step.split else ()
        call = ir.invoke(step.function, *only_task, *arguments)
        with self._run.layer(self._numbers[step]):
            if step.split and threads:
                self._run.emit(ir.Fork(threads, step.split.tasks, step.split.function, arguments))
            elif call.dtype == ir.VOID:
                self._run.emit(ir.Evaluate(call))
            else:
                self._run.propagate(call)

    def _call_external(self, step: ExternalCall) -> None:
        name, inputs = step.external.function, len(step.external.args)
        pointers = [
            self._pointer("tensor", each, const=index < inputs) for index, each in enumerate(step.arguments)
        ]
        pointees = (qualified(c_type(each.dtype), const=each.const) for each in pointers)
        params = ", ".join(f"{pointee} *" for pointee in pointees) or "void"
        declaration = f'#ifdef __cplusplus\nextern "C"\n#endif\nint32_t {name}({params});'
        support = ir.Support(step.external.source or declaration)
        with self._run.layer(self._numbers[step]):
            self._run.propagate(
                ir.Extern(ir.INT32, name, tuple(each.address() for each in pointers), support)
            )

    def _stream(self, stream: Stream) -> None:
        with self._run.loop(stream.ticks, "tick") as tick:
            for call, (period, delay, calls) in stream.calls.items():
                since = tick - delay
                is_due = (since >= 0) & (since < period * calls) & (tick % period).eq(delay % period)
                with self._run.when(is_due):
                    self._call(call, tick // period - delay // period)

    def _copy(self, copy: Copy) -> None:
        size = copy.source.bytes if isinstance(copy.source, Allocation) else copy.source.data.nbytes
        # NumPy takes a byte for each element of four bits.
        size, destination = min(size, copy.destination.bytes), self._address(copy.destination)
        if copy.row is not None:
            rows = _bound(self._run, ir.Buffer("rows", ir.VOID), destination)
            destination = rows.address(self._pointer("iteration", copy.row)[0] * size)
        _call_library(self._run, "memcpy", destination, self._address(copy.source), size)
