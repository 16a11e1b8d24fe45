"""Every core operation, compiled under UBSan, gives what NumPy gives on the values that C finds hardest."""

import itertools
import subprocess

import numpy as np
import pytest

import graven_ir as ir
from graven_codegen import print_c
from graven_runtime import dtype
from testkit.prerequisites import require_program

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
FLOATS = ["float32", "float64"]
SHARED = ["add", "sub", "mul", "div", "rem", "min", "max", "eq", "ne", "lt", "le", "gt", "ge"]
BITWISE = ["and", "or", "xor"]
FLAGS = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-Wno-psabi", "-fno-sanitize-recover=all"]
SANITIZERS = "-fsanitize=undefined,float-cast-overflow"
MAIN = """
#include <stdio.h>
#include <stdlib.h>
int main(void) {
  void *in = malloc(4096), *out = calloc(8, 8192);
  if (!fread(in, 1, 4096, stdin)) return 1;
  apply(in, out);
  return !fwrite(out, 8, 8192, stdout);
}
"""


def hard_values(of):
    if of.is_bool:
        return np.array([False, True])
    if of.is_float:
        return np.array([0.0, -0.0, 0.5, -2.5, 3.0, 255.5, 2.0**31, -1e19, np.inf, np.nan], of.numpy)
    low, high = ir.type_limits(of)
    return np.array([0, 1, 3, 33, 100, high, high - 1, low, low + 7, -1 if low else 2], of.numpy)


def expressions(a, b):
    of = a.dtype
    if of.is_bool:
        binary, unary = [*BITWISE, "eq", "ne"], ["not"]
    elif of.is_float:
        binary, unary = SHARED, ["neg", "abs", "isnan", "isinf", "round", "rint", "floor", "trunc", "sqrt"]
    else:
        binary, unary = (
            [*SHARED, *BITWISE, "floordiv", "floormod", "shl", "shr"],
            ["neg", "abs", "not", "clz"],
        )
    results = [ir.call(op, a, b) for op in binary] + [ir.call(op, a) for op in unary]
    # A mask is widened to the size of what it selects.
    results += [ir.select(test, a.cast("int64"), b.cast("int64")) for test in (a.ne(b), a.cast("bool"))]
    return [*results, ir.select(a.ne(b), a, b), *(a.cast(to) for to in [*INTEGERS, *FLOATS, "bool"])]


@pytest.mark.parametrize(
    ("lanes", "compiler", "char"), [(1, "cc", "signed"), (4, "cc", "signed"), (4, "clang", "unsigned")]
)
@pytest.mark.parametrize("name", [*INTEGERS, *FLOATS, "bool"])
def test_c_agrees_with_numpy(name, lanes, compiler, char, tmp_path):
    require_program(compiler)
    of = dtype(name)
    pairs = np.array(list(itertools.product(hard_values(of), repeat=2)), of.numpy).T.copy()
    count = pairs.shape[1]
    builder = ir.Builder("apply")
    operands, results = builder.buffer("operands", of, const=True), builder.buffer("results", "void")
    a, b = ir.Var(of, "a"), ir.Var(of, "b")
    position = ir.lane_variable(lanes)
    for slot, expr in enumerate(expressions(a, b)):
        column = builder.pointer("column", results, slot * count * 8, expr.dtype)
        with builder.loop(count, step=lanes) as index:
            at = index + position if lanes > 1 else index
            value = ir.substitute(expr, {a: operands[at], b: operands[at + count]})
            builder.store(column, index, ir.vectorize(value, position) if lanes > 1 else value)
    (tmp_path / "main.c").write_text(print_c(builder.finish()) + MAIN)
    strict = ["-pedantic"] * (lanes == 1)
    subprocess.run(
        [compiler, f"-f{char}-char", *FLAGS, *strict, SANITIZERS, "main.c", "-o", "main", "-lm"],
        cwd=tmp_path,
        check=True,
    )
    output = subprocess.run(
        tmp_path / "main", input=pairs.tobytes(), stdout=subprocess.PIPE, check=True
    ).stdout
    for slot, expr in enumerate(expressions(a, b)):
        actual = np.frombuffer(output, expr.dtype.numpy, count, slot * count * 8)
        np.testing.assert_array_equal(
            actual, ir.evaluate(expr, {a: pairs[0], b: pairs[1]}), ir.print_ir(expr)
        )
