"""Computes an elementwise expression for four neighbouring outputs at once, each in a 32-bit lane."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import graven_ir as ir
from graven_compiler.kernels.elements import limits_of
from graven_compiler.kernels.helium.assembly import transfer
from graven_compiler.kernels.helium.instructions import LANES
from graven_compiler.kernels.helium.rescaling import in_instructions
from graven_compiler.kernels.job import Job
from graven_node import post_order
from graven_runtime import DataType


def in_fours(builder: ir.Builder, extent: int, name: str) -> Iterator[tuple[ir.Expr, int]]:
    """The start and the count of each group of lanes. The caller's body is written again for a short one."""
    odd = extent % LANES
    if extent > odd:
        with builder.loop(extent - odd, name, step=LANES) as first:
            yield first, LANES
    if odd:
        yield ir.as_index(extent - odd), odd


class Lanes:
    """`count` outputs, whose expression is written as for one: that at the position `lane` among them."""

    def __init__(self, job: Job, count: int) -> None:
        self._job, self._builder, self._count = job, job.builder, count
        self._position = ir.lane_variable(LANES)
        # Spare lanes repeat the last one, so that they read nothing of their own.
        self.lane = ir.minimum(self._position, count - 1)
        self._vectors: dict[ir.Expr, ir.Expr] = {}
        self._before_loop: list[ir.Stmt] = []
        self._counter: ir.Expr | None = None

    @contextmanager
    def loop(self, stop: ir.Expr | int, name: str) -> Iterator[ir.Expr]:
        """An innermost loop. What does not depend on its counter is loaded once, before it."""
        with self._builder.collect() as loop, self._builder.loop(stop, name) as self._counter:
            yield self._counter
        self._builder.emit(*self._before_loop, *loop)
        self._before_loop, self._counter = [], None

    def take(self, source: ir.Buffer, step: int) -> ir.Expr:
        """The element that stands for the next four words. Then `source` moves by `step` of them."""
        words = self._new_vector("totals", source.dtype)
        lines = transfer("vldrw.32", "%q[words]", "%[source]", step * source.dtype.bytes)
        operands: dict[str, tuple[str, ir.Var | ir.Buffer]] = {
            "words": ("=w", words),
            "source": ("+r", source),
        }
        self._builder.assembly([line.text for line in lines], operands, {}, ["memory"])
        return self._element_of(words, None)

    def words(self, element: ir.Expr) -> ir.Expr:
        """The vector of an element. Its loads are emitted here."""
        return self._vectorized(self._widened(element))

    def store(self, output: ir.Buffer, element: ir.Expr, step: int) -> None:
        """Writes the lanes side by side, and then moves `output` by `step` elements."""
        builder = self._builder
        words = builder.let("results", self.words(element))
        if self._count < LANES:
            for lane in range(self._count):
                builder.store(output, lane, ir.lane(words, lane).cast(output.dtype))
            builder.advance(output, step)
            return
        lines = transfer(
            f"vstr{_size_letter(output)}.32", "%q[words]", "%[output]", step * output.dtype.bytes
        )
        builder.assembly(
            [line.text for line in lines], {"output": ("+l", output)}, {"words": ("w", words)}, ["memory"]
        )

    def _new_vector(self, name: str, of: DataType) -> ir.Var:
        return self._builder.variable(name, ir.splat(ir.const(0, of), LANES))

    def _element_of(self, vector: ir.Expr, limits: ir.Limits | None) -> ir.Expr:
        element = ir.Var(vector.dtype.scalar, "element", limits)
        self._vectors[element] = vector
        return element

    def _widened(self, element: ir.Expr) -> ir.Expr:
        """The same number with every integer an int32."""

        def computed_from(part: ir.Expr) -> tuple[ir.Expr, ...]:
            is_leaf = isinstance(part, ir.Load) and not self._is_looked_up(part)
            return () if is_leaf else ir.operands(part)

        wide: dict[ir.Expr, ir.Expr] = {}
        for part in post_order([element], computed_from):
            if isinstance(part, ir.Load):
                words = self._gathered(part, wide[part.index]) if computed_from(part) else self._loaded(part)
                wide[part] = self._element_of(
                    words, None if part.dtype.is_float else limits_of(self._job, part)
                )
            elif isinstance(part, ir.Call) and part.op == "cast":
                wide[part] = _wrapped(wide[part.args[0]], part)
            elif isinstance(part, ir.Call):
                wide[part] = ir.call(part.op, *(wide[arg] for arg in part.args))
            else:
                wide[part] = _as_word(part)
        return wide[element]

    def _is_looked_up(self, load: ir.Load) -> bool:
        parts = post_order([load.index], ir.operands)
        return any(isinstance(part, ir.Load) or part in self._vectors for part in parts)

    def _vectorized(self, wide: ir.Expr) -> ir.Expr:
        return ir.vectorize(in_instructions(wide), self._position, self._vectors)

    def _gathered(self, load: ir.Load, index: ir.Expr) -> ir.Expr:
        scale = load.dtype.bytes.bit_length() - 1
        inputs = {
            "source": ("r", load.buffer.address()),
            "at": ("w", self._builder.let("at", self._vectorized(index))),
        }
        return self._widening_load(load, "%[source], %q[at]" + f", uxtw #{scale}" * (scale > 0), inputs)

    def _loaded(self, load: ir.Load) -> ir.Expr:
        with self._builder.collect() as statements:
            words = self._load_neighbours(load)
        if self._counter is None or self._counter in post_order([load.index], ir.operands):
            self._builder.emit(*statements)
        else:
            self._before_loop += statements
        return words

    def _load_neighbours(self, load: ir.Load) -> ir.Expr:
        loaded = ir.vectorize(load, self._position)
        if not isinstance(loaded, ir.Load):
            loaded = ir.vector([_as_word(ir.lane(loaded, lane)) for lane in range(LANES)])
        elif load.dtype.bits < 32:
            return self._widening_load(
                load, "%[source]", {"source": ("l", load.buffer.address(loaded.index))}
            )
        return self._builder.let(load.buffer.name, loaded)

    def _widening_load(self, load: ir.Load, place: str, inputs: Mapping[str, tuple[str, ir.Expr]]) -> ir.Expr:
        """C compilers do not find these."""
        words = self._new_vector(load.buffer.name, ir.INT32)
        sign = "s" if load.dtype in (ir.INT8, ir.INT16) else "u"
        line = f"vldr{_size_letter(load.buffer)}.{sign}32 %q[words], [{place}]"
        self._builder.assembly([line], {"words": ("=&w", words)}, inputs, ["memory"])
        return words


def _as_word(element: ir.Expr) -> ir.Expr:
    return element if element.dtype.is_float else element.cast(ir.INT32)


def _size_letter(buffer: ir.Buffer) -> str:
    return {1: "b", 2: "h", 4: "w"}[buffer.dtype.bytes]


def _wrapped(word: ir.Expr, cast: ir.Call) -> ir.Expr:
    if ir.fits(word.limits, cast.dtype):
        return word
    spare = 32 - cast.dtype.bits
    return (word << spare) >> spare if cast.dtype.is_int else word & ir.type_limits(cast.dtype)[1]
