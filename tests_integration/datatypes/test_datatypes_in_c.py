"""The built-in formats, compiled and run, against ml_dtypes and exact rational arithmetic."""

import math
import operator
import re
from fractions import Fraction
from functools import cache

import ml_dtypes
import numpy as np
import pytest

import graven_ir as ir
from graven_codegen import print_c
from graven_datatype import encode, evaluate, lower_datatypes, resolve_type, storage_type
from graven_toolchain import Argument, BuildOptions, Harness
from testkit.exact_posits import is_rounding_of, posit_value

MINIFLOATS = {
    "float16": np.float16,
    "bfloat16": ml_dtypes.bfloat16,
    "float8_e4m3fn": ml_dtypes.float8_e4m3fn,
    "float8_e5m2": ml_dtypes.float8_e5m2,
    "float8_e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "float8_e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
}
POSITS = ["posit8", "posit16", "posit32"]
ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
CHECKED = BuildOptions(
    flags=[*STRICT, "-fsanitize=undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def run_in_c(folder, target, expressions, bindings, lanes=1, flags=()):
    """The value of each named expression for every element of the arrays that its variables are bound to."""
    builder = ir.Builder("apply")
    sources = {var: builder.buffer(var.name, var.dtype, const=True) for var in bindings}
    arguments = [Argument.input(array.dtype, array.shape) for array in bindings.values()]
    for expr in expressions.values():
        count = next(len(array) for var, array in bindings.items() if var in ir_variables(expr))
        results = builder.buffer("results", expr.dtype)
        arguments.append(Argument.output(storage_type(expr.dtype).numpy, [count]))
        position = ir.lane_variable(lanes) if lanes > 1 else 0
        with builder.loop(count, step=lanes) as index:
            value = ir.substitute(expr, {var: source[index + position] for var, source in sources.items()})
            builder.store(results, index, ir.vectorize(value, position) if lanes > 1 else value)
    builder.leave(ir.const(0, ir.INT32))
    source = print_c(lower_datatypes([builder.finish()], target), target)
    prototype = re.search(r"int32_t apply\([^)]*\)", source)[0]
    folder = folder / target
    folder.mkdir()
    (folder / "apply.c").write_text(source)
    (folder / "apply.h").write_text(f"#include <stdbool.h>\n#include <stdint.h>\n{prototype};\n")
    options = CHECKED if target == "portable" else BuildOptions(flags=flags)
    harness = Harness(folder, "apply.h", target, entry="apply", arguments=arguments, options=options)
    return dict(zip(expressions, harness.run([list(bindings.values())])[0].outputs, strict=True))


def ir_variables(expr):
    return {expr} if isinstance(expr, ir.Var) else set().union(*map(ir_variables, ir.operands(expr)))


@cache
def some_words(name):
    """Every word of a format up to 16 bits; otherwise a sample that has every length of regime."""
    of = resolve_type(name)
    if of.bits <= 16:
        return np.arange(2**of.bits, dtype=storage_type(of).numpy)
    random = np.random.default_rng(1)
    spread = random.integers(-(2**31), 2**31, 4000) >> random.integers(0, 32, 4000)
    spread ^= random.integers(0, 2, 4000) << 31
    return np.concatenate([spread, 2**30 + np.arange(-48, 48)]).astype(np.uint32)


@cache
def some_pairs(name):
    bits, words = resolve_type(name).bits, some_words(name)
    if bits == 8:
        return np.repeat(words, 256), np.tile(words, 256)
    special = np.array([0, 1, 2, -1, -2], np.int64)
    special = np.concatenate([special, special + 2 ** (bits - 1), encode(name, [1, -1, np.inf, -np.inf])])
    count = 4000 if name in POSITS else 200_000
    pairs = [np.random.default_rng(2).choice(words, (2, count)), np.meshgrid(special, special)]
    pairs = [np.reshape(part, (2, -1)) for part in pairs] + [nearly_tied_posit32_pairs()] * (bits == 32)
    return tuple(np.concatenate(pairs, axis=1).astype(words.dtype))


def nearly_tied_posit32_pairs():
    """Products and quotients so near a tie that a double would round them onto it."""
    pairs = []
    for odd in (2 * np.random.default_rng(3).integers(2**26, 2**27, 300) + 1).tolist():
        for offset in (-1, 1):
            factor = 2**27 + (2**26 + offset) * pow(odd, -1, 2**27) % 2**27
            tie = 2**28 + -offset * pow(odd, -1, 2**28) % 2**28
            pairs += [(odd, factor), ((tie * odd + offset) >> 28, odd)]
    return encode("posit32", np.transpose(pairs) / 2**27)


def around(values, of):
    exact = np.asarray(values).astype(of)
    return np.concatenate([exact, np.nextafter(exact, of(np.inf)), np.nextafter(exact, of(-np.inf))])


def operations(of):
    a, b, x = (ir.Var(of, name) for name in "abx")
    binary = {op: ir.call(op, a, b) for op in (*ARITHMETIC, *COMPARISONS)}
    unary = {
        "sqrt": ir.call("sqrt", x),
        "neg": -x,
        "float32": x.cast("float32"),
        "float64": x.cast("float64"),
    }
    return (a, b, x), binary | unary


def assert_same_floats(actual, expected, what):
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    np.testing.assert_array_equal(actual, expected, what)
    np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]), what)


@pytest.mark.parametrize("target", ["portable", "ppc32"])
@pytest.mark.parametrize("name", MINIFLOATS)
def test_a_minifloat_agrees_with_ml_dtypes(name, target, tmp_path):
    of, reference = resolve_type(name), MINIFLOATS[name]
    variables, expressions = operations(of)
    words = (*some_pairs(name), some_words(name))
    a, b, x = (array.view(reference) for array in words)
    values = np.unique(x[np.isfinite(x.astype(np.float32))].astype(np.float64))
    beyond = values[-1] + (values[-1] - values[-2]) / 2
    ties = [*(values[1:] + values[:-1]) / 2, beyond, -beyond]
    floats = around([*ties, *x.astype(np.float64), 1e38, np.inf, -np.inf, 1e-45], np.float32)
    source = ir.Var(ir.FLOAT32, "source")
    bindings = dict(zip(variables, words, strict=True)) | {source: floats}

    results = run_in_c(tmp_path, target, expressions | {"encode": source.cast(of)}, bindings)

    expected = {op: (ARITHMETIC.get(op) or getattr(operator, op))(a, b) for op in (*ARITHMETIC, *COMPARISONS)}
    expected |= {
        "sqrt": np.sqrt(x),
        "neg": -x,
        "float32": x,
        "float64": x,
        "encode": floats.astype(reference),
    }
    for op, result in results.items():
        assert_same_floats(result.view(reference) if result.dtype.kind == "u" else result, expected[op], op)


def test_the_microscaling_formats_convert_as_their_values_say(tmp_path):
    """An element goes to the nearest value, with ties to the even word. A scale's ties go up."""
    element, scale = resolve_type("float4_e2m1fn"), resolve_type("float8_e8m0fnu")
    powers = 2.0 ** np.arange(-127, 128)
    floats = around([*np.arange(-7, 7, 0.25), *powers, *powers * 1.5, 2.0**-128, np.inf], np.float32)
    source, nibble, byte = ir.Var(ir.FLOAT32, "source"), ir.Var(element, "nibble"), ir.Var(scale, "byte")
    bindings = {source: floats, nibble: some_words("float4_e2m1fn"), byte: some_words("float8_e8m0fnu")}
    expressions = {"to element": source.cast(element), "to scale": source.cast(scale)}
    expressions |= {"element": nibble.cast("float32"), "scale": byte.cast("float32")}

    results = run_in_c(tmp_path, "portable", expressions, bindings)

    magnitudes = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    assert_same_floats(results["element"], [*magnitudes, *-magnitudes], "element")
    assert_same_floats(results["scale"], [*powers, np.nan], "scale")
    np.testing.assert_array_equal(
        results["to element"], floats.astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
    )
    words = np.searchsorted([0.75 * powers[0], *powers * 1.5], floats, "right") - 1
    np.testing.assert_array_equal(results["to scale"], words % 256)
    np.testing.assert_array_equal(encode(scale, floats), words % 256)


@pytest.mark.parametrize("name", POSITS)
def test_a_posit_is_correctly_rounded(name, tmp_path):
    of = resolve_type(name)
    bits, (variables, expressions) = of.bits, operations(of)
    a, b, x = words = (*some_pairs(name), some_words(name))
    ties = [float(posit_value(2 * word + 1, bits + 1)) for word in x.tolist()]
    floats = around([*ties, 0.0, 1.0, 1e300, -1e300, np.inf, np.nan], np.float64)
    source = ir.Var(ir.FLOAT64, "source")
    expressions["encode"] = source.cast(of)
    bindings = dict(zip(variables, words, strict=True)) | {source: floats}

    results = run_in_c(tmp_path, "portable", expressions, bindings)

    def check(op, exact_values, power=1):
        cases = enumerate(zip(results[op].tolist(), exact_values, strict=True))
        assert [index for index, (word, exact) in cases if not is_rounding_of(word, bits, exact, power)] == []

    left, right, values = ([posit_value(word, bits) for word in array.tolist()] for array in words)
    pairs = list(zip(left, right, strict=True))
    for op, exact in ARITHMETIC.items():
        check(
            op, [None if p is None or q is None or (op, q) == ("div", 0) else exact(p, q) for p, q in pairs]
        )
    check("sqrt", [None if value is None or value < 0 else value for value in values], power=2)
    check("neg", [value and -value for value in values])
    check("encode", [Fraction(value) if math.isfinite(value) else None for value in floats.tolist()])
    for op in COMPARISONS:
        # The standard orders posits, NaR among them, as two's complement integers.
        signed = getattr(operator, op)(a.view(f"int{bits}"), b.view(f"int{bits}"))
        np.testing.assert_array_equal(results[op], signed, op)
    decoded = np.array([np.nan if value is None else float(value) for value in values])
    assert_same_floats(results["float64"], decoded, "to float64")
    assert_same_floats(results["float32"], decoded.astype(np.float32), "to float32")
    for op, result in run_in_c(tmp_path, "ppc32", expressions, bindings).items():
        np.testing.assert_array_equal(result, results[op], op)


@pytest.mark.parametrize(
    ("target", "lanes", "flags"),
    [
        ("native", 16, []),
        ("x86-64-v3", 8, []),
        ("x86-64-v3", 4, []),
        ("aarch64", 4, []),
        ("cortex-m4", 1, []),
        ("cortex-m4", 1, ["-mfloat-abi=soft"]),
    ],
)
def test_every_target_decodes_as_numpy_does(target, lanes, flags, tmp_path):
    variables = {name: ir.Var(resolve_type(name), name) for name in (*MINIFLOATS, *POSITS)}
    expressions = {name: var.cast("float32") for name, var in variables.items()}
    bindings = {var: some_words(name) for name, var in variables.items()}
    for name, result in run_in_c(tmp_path, target, expressions, bindings, lanes, flags).items():
        assert_same_floats(result, evaluate(expressions[name], bindings_as_numpy(bindings)), name)


def bindings_as_numpy(bindings):
    return {var: words.view(var.dtype.numpy) for var, words in bindings.items()}


@pytest.mark.parametrize(("name", "lanes"), [("float8_e4m3fn", 1), ("posit8", 1), ("float8_e5m2", 4)])
def test_every_other_operation_agrees_with_its_numpy_evaluation(name, lanes, tmp_path):
    of = resolve_type(name)
    a, b, integer = ir.Var(of, "a"), ir.Var(of, "b"), ir.Var(ir.INT64, "integer")
    binary = {"rem", "min", "max", "pow", "copysign", "atan2"}
    unary = (ir.MATH_FUNCTIONS | {"abs", "isnan", "isinf", "sigmoid"}) - binary
    # Neither the sign of a NaN nor whether it signals is defined, yet `copysign` and `pow` would tell.
    tidy = [ir.select(ir.call("isnan", operand), np.nan, operand) for operand in (a, b)]
    expressions = {op: ir.call(op, *tidy) for op in sorted(binary)}
    expressions |= {op: ir.call(op, a) for op in sorted(unary)}
    expressions |= {f"to {to}": a.cast(resolve_type(to)) for to in ("bool", "int8", "uint32", "posit16")}
    expressions |= {
        f"from {via}": integer.cast(via).cast(of) for via in ("bool", "int8", "uint64", "float64")
    }
    expressions |= {"multiply_add": ir.multiply_add(a, b, a) + 1.3, "least": ir.minimum(a, -np.inf)}
    random = np.random.default_rng(4)
    bindings = {a: np.tile(some_words(name), 8), b: random.choice(some_words(name), 2048)}
    bindings[integer] = random.integers(-(2**63), 2**63, 2048) >> random.integers(0, 64, 2048)
    for op, result in run_in_c(
        tmp_path, "portable" if lanes == 1 else "native", expressions, bindings, lanes
    ).items():
        expr = expressions[op]
        as_floats = ir.Var(expr.dtype, "result")
        actual = evaluate(as_floats.cast("float64"), {as_floats: result})
        np.testing.assert_array_equal(actual, evaluate(expr.cast("float64"), bindings), op)
