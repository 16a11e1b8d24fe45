"""Lanes for a vector unit whose loads widen and whose stores narrow, so that every integer is an int32."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.lanes.vectors import VectorLanes
from graven_node import post_order
from graven_runtime import DataType


class WidenedLanes(VectorLanes, ABC):
    """The machine gives the loads and stores, as assembly, because C compilers do not find them.

    Compilers cannot move such statements either. So in `loop`, this class loads what does not change before
    the loop, and walks a pointer along what advances evenly. Vectors with more lanes than words stay narrow.
    """

    has_gathers = True

    def __init__(self, job: Job, width: int) -> None:
        super().__init__(job, width)
        self._is_widened = width == job.goal.vectors.words
        self.most_loads = job.goal.vectors.registers // 2 if self._is_widened else None
        self._before_loop: list[ir.Stmt] = []
        self._counter: ir.Expr | None = None
        self._counter_step = 1

    @abstractmethod
    def load_words(self, pointer: ir.Buffer, step: int) -> ir.Expr:
        """Loads the next elements into 32-bit lanes, and then moves the pointer by `step` elements."""

    @abstractmethod
    def gather_words(self, table: ir.Buffer, indices: ir.Expr) -> ir.Expr: ...

    @abstractmethod
    def scatter_words(self, table: ir.Buffer, indices: ir.Expr, words: ir.Expr) -> None:
        """Stores each lane at its own place among elements of 32 bits."""

    @abstractmethod
    def store_words(self, pointer: ir.Buffer, words: ir.Expr, step: int) -> None:
        """Stores the low bits of each lane, and then moves the pointer by `step` elements."""

    @contextmanager
    def loop(self, stop: ir.Expr | int, name: str, *, step: int = 1) -> Iterator[ir.Expr]:
        with self.builder.collect() as loop, self.builder.loop(stop, name, step=step) as counter:
            self._counter, self._counter_step = counter, step
            yield counter
        # A loop that never runs must load nothing either: its elements may not exist.
        with self.builder.when(ir.as_index(stop) > 0):
            self.builder.emit(*self._before_loop, *loop)
        self._before_loop, self._counter = [], None

    def vector(self, element: ir.Expr) -> ir.Expr:
        return super().vector(_as_word(self._widened(element)) if self._is_widened else element)

    def element_of(self, vector: ir.Expr, of: DataType) -> ir.Expr:
        is_narrower = of.is_integer and of.bits < vector.dtype.bits
        return self._stand_in(vector, ir.type_limits(of) if is_narrower else None).cast(of)

    def store(self, buffer: ir.Buffer, index: ir.Expr, vector: ir.Expr) -> None:
        if not self._is_widened:
            super().store(buffer, index, vector)
            return
        pointer, step = self._pointer(buffer, index)
        self.store_words(pointer, self.builder.let("results", vector), step)

    def _widened(self, element: ir.Expr) -> ir.Expr:
        """The same number with every integer an int32, and with stand-ins for its loads."""

        def computed_from(part: ir.Expr) -> tuple[ir.Expr, ...]:
            is_leaf = isinstance(part, ir.Load) and not self._is_looked_up(part)
            return () if is_leaf else ir.operands(part)

        wide: dict[ir.Expr, ir.Expr] = {}
        for part in post_order([element], computed_from):
            if isinstance(part, ir.Load):
                words = self._gathered(part, wide[part.index]) if computed_from(part) else self._loaded(part)
                wide[part] = self._stand_in(words, None if part.dtype.is_float else self.job.limits_of(part))
                wide[part] = wide[part].ne(0) if part.dtype.is_bool else wide[part]
            elif isinstance(part, ir.Call) and part.op == "cast":
                wide[part] = _converted(wide[part.args[0]], part.dtype)
            elif isinstance(part, ir.Call):
                wide[part] = ir.call(part.op, *(wide[arg] for arg in part.args))
            else:
                wide[part] = part if part.dtype.is_bool else _as_word(part)
        return wide[element]

    def _gathered(self, load: ir.Load, index: ir.Expr) -> ir.Expr:
        return self.gather_words(load.buffer, self.builder.let("at", super().vector(index)))

    def _loaded(self, load: ir.Load) -> ir.Expr:
        if self._counter is None or self._is_varying(load.index):
            return self._load_neighbours(load)
        with self.builder.collect() as statements:
            words = self._load_neighbours(load)
        self._before_loop += statements
        return words

    def _load_neighbours(self, load: ir.Load) -> ir.Expr:
        loaded = ir.vectorize(load, self.position)
        if (spacing := ir.Linear.of((load.index, 1)).terms.get(self.position, 0)) > 1:
            first = load.index - self.position * spacing
            if self.position not in post_order([first], ir.operands):
                offsets = ir.vector([ir.as_index(lane * spacing) for lane in range(self.width)])
                return self.gather_words(self.builder.pointer(load.buffer.name, load.buffer, first), offsets)
        if not isinstance(loaded, ir.Load):
            loaded = ir.vector([_as_word(ir.lane(loaded, lane)) for lane in range(self.width)])
        elif load.dtype.bits < 32 or self._is_varying(load.index):
            return self.load_words(*self._pointer(load.buffer, loaded.index))
        return self.builder.let(load.buffer.name, loaded)

    def _is_varying(self, index: ir.Expr) -> bool:
        return isinstance(self._counter, ir.Var) and self._counter in post_order([index], ir.operands)

    def _pointer(self, buffer: ir.Buffer, index: ir.Expr) -> tuple[ir.Buffer, int]:
        """A pointer to the element, and how far it must move to be right for the loop's next turn."""
        if self._counter is not None and self._is_varying(index):
            factor = ir.Linear.of((index, 1)).terms.get(self._counter, 0)
            start = index - self._counter * factor
            if not self._is_varying(start):
                with self.builder.collect() as statements:
                    pointer = self.builder.pointer(buffer.name, buffer, start)
                self._before_loop += statements
                return pointer, factor * self._counter_step
        return self.builder.pointer(buffer.name, buffer, index), 0


def _as_word(element: ir.Expr) -> ir.Expr:
    return element if element.dtype.is_float else element.cast(ir.INT32)


def _converted(word: ir.Expr, to: DataType) -> ir.Expr:
    """What a cast makes of a word. To a narrow integer type, a float saturates and an integer wraps."""
    if not to.is_integer:
        return word.cast(to)
    if not word.dtype.is_integer:
        return ir.clamp(word.cast(ir.INT32), *ir.type_limits(to))
    if ir.fits(word.limits, to):
        return word
    spare = 32 - to.bits
    return (word << spare) >> spare if to.is_int else word & ir.type_limits(to)[1]
