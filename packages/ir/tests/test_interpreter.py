"""The interpreter computes what the evaluator does, and sees each kind of planted fault."""

import itertools

import numpy as np
import pytest

import graven_ir as ir
from graven_ir.interpreter import Block, Fault, Interpreter, Pointer
from graven_runtime import dtype

BINARY = [*("add", "sub", "mul", "div", "rem", "floordiv", "floormod", "min", "max"), *ir.COMPARISONS]


def run(builder, *blocks):
    return Interpreter().run(builder.finish(), *map(Pointer, blocks))


@pytest.mark.parametrize("name", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_scalar_integers_agree_with_the_evaluator(name):
    of = dtype(name)
    a, b = ir.Var(of, "a"), ir.Var(of, "b")
    low, high = ir.type_limits(of)
    pairs = list(itertools.product([0, 1, 3, 33, high, high - 1, low, low + 7, -1 if low else 2], repeat=2))
    left, right = np.array(pairs, of.numpy).T
    for expr in [
        *(ir.call(op, a, b) for op in [*BINARY, "and", "or", "xor", "shl", "shr"]),
        *(ir.call(op, a) for op in ("neg", "abs", "not", "clz")),
        *(a.cast(to) for to in ("bool", "int8", "uint16", "int32", "uint64", "float32")),
        ir.select((a < b) ^ ~a.eq(1), a, b),
        ir.multiply_add(a, b, a),
    ]:
        function, interpreter = ir.Function("f", (a, b), (ir.Return(expr),), expr.dtype), Interpreter()
        actual = [interpreter.run(function, *pair) for pair in pairs]
        assert actual == ir.evaluate(expr, {a: left, b: right}).tolist(), ir.print_ir(expr)


def test_calls_pointers_vectors_and_loops():
    inner = ir.Builder("sum_of_four")
    four = inner.let("four", inner.buffer("source", "float32", const=True).load(0, "float32x4"))
    inner.leave(sum((ir.lane(four * 2, index) for index in range(4)), ir.const(0, "float32")))

    outer = ir.Builder("sums")
    source, results = outer.buffer("source", "float32", const=True), outer.buffer("results", "float32")
    held, done = outer.array("held", "float32", 2), outer.variable("done", ir.as_index(0), (0, 2))
    with outer.repeat_while(done < 2):
        outer.store(held, done, ir.invoke(inner.finish(), source))
        outer.advance(source, 4)
        outer.assign(done, done + 1)
    outer.emit(ir.Evaluate(ir.Extern(ir.VOID, "memcpy", (results.address(), held.address(), ir.as_index(8)))))

    output = Block("results", 8, 4)
    run(outer, Block.holding("source", np.arange(8, dtype=np.float32).tobytes(), 4), output)
    assert np.frombuffer(output.contents(), np.float32).tolist() == [12, 44]


@ir.intrinsic("test_false_promise", limits=lambda _: (0, 1))
def false_promise(x):
    return x + 2


def pass_beyond_bounds(builder, data):
    callee = ir.Builder("callee")
    callee.scalar("row", bounds=(0, 3))
    builder.invoke(callee.finish(), 4)


FAULTS = {
    "offset 8 of 'data' lies outside": lambda b, data: b.let("x", data[8]),
    "offset -1 of 'data' lies outside": lambda b, data: b.store(b.pointer("before", data, -2), 1, 0),
    "16 bytes at offset 0": lambda b, data: b.let("x", data.load(0, "int32x4")),
    "offset 9": lambda b, data: b.let("x", ir.select(data[0].eq(0), data[0], data[9])),
    "needs an alignment of 4": lambda b, data: b.let("x", data.load(2, "int32", aligned=True)),
    "needs an alignment of 8": lambda b, data: b.let("x", data.load(0, "int64", aligned=True)),
    "needs an alignment of 2": lambda b, data: b.let("x", b.pointer("halves", data, 1, "int16")[0]),
    "'count' is 3, outside": lambda b, _: b.assign(b.variable("count", ir.as_index(0), (0, 2)), 3),
    "'lanes' is": lambda b, _: b.variable("lanes", ir.vector([ir.as_index(0), ir.as_index(5)]), (0, 2)),
    "'row' is 4, outside": pass_beyond_bounds,
    "'test_false_promise' is 2": lambda b, data: b.let("x", false_promise(data[0])),
    "'local' lies outside": lambda b, _: b.store(b.array("local", "int32", 2), 2, 0),
    "overlaps": lambda b, data: b.emit(
        ir.Evaluate(ir.Extern(ir.VOID, "memcpy", (data.address(1), data.address(), ir.as_index(2))))
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_planted_fault_is_named(message):
    builder = ir.Builder("faulty")
    FAULTS[message](builder, builder.buffer("data", "int8"))
    with pytest.raises(Fault, match=message):
        run(builder, Block.holding("data", bytes(8), 4, writable=True))


def test_constants_cannot_be_written():
    builder = ir.Builder("write")
    builder.store(builder.buffer("data", "int8"), 0, 1)
    with pytest.raises(Fault, match="which is constant"):
        run(builder, Block.holding("data", bytes(1)))

    builder = ir.Builder("drop_const")
    builder.emit(ir.Bind(ir.Buffer("open", ir.INT8), builder.buffer("data", "int8", const=True).address()))
    with pytest.raises(Fault, match="points into the constants"):
        run(builder, Block("data", 1))


def test_unwritten_bytes_are_poison():
    builder = ir.Builder("half_written")
    data = builder.buffer("data", "uint8")
    builder.store(data, 0, 1)
    builder.leave(data.load(0, "uint16"))
    block = Block("data", 2, poison=0x7F)
    assert (run(builder, block), block.first_poison_read) == (0x7F01, 1)
    with pytest.raises(Fault, match="byte 1 of 'data' was never written"):
        block.contents()


def test_assembly_runs_through_the_given_runner():
    builder = ir.Builder("reader")
    source, byte = builder.buffer("source", "int8"), builder.variable("byte", ir.const(0, "int8"))
    builder.assembly(["ldrsb %[byte], [%[source]], #1"], {"byte": ("=r", byte), "source": ("+r", source)}, {})
    builder.leave(byte * 10 + source[0])

    def load_and_advance(_, pointer):
        return [pointer.block.read(pointer.offset, 1, 1)[0], pointer.moved(1)]

    data = Pointer(Block.holding("source", bytes([4, 2])))
    assert Interpreter(assembly=lambda _: load_and_advance).run(builder.finish(), data) == 42
    with pytest.raises(ir.IRError, match="not told how to run"):
        Interpreter().run(builder.finish(), data)
