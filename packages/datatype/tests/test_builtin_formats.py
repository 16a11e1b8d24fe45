from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import graven_ir as ir
from graven_datatype import decode, encode, evaluate, find_format, resolve_type
from testkit.exact_posits import is_rounding_of, posit_value

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


FINITE = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2fnuz", "float4_e2m1fn"]


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e5m2", *FINITE])
def test_a_minifloat_converts_as_ml_dtypes_does(name):
    reference, format = np.dtype(name), find_format(name)
    words = np.arange(2**format.bits, dtype=format.word)
    np.testing.assert_array_equal(decode(name, words), words.view(reference).astype(np.float64))
    # With the low bits left clear, many of these are ties.
    patterns = np.arange(2**20, dtype=np.uint32) << 12
    values = np.concatenate([patterns, patterns + 1, patterns - 1]).view(np.float32)
    is_number = ~np.isnan(values)
    encoded = encode(name, values)
    np.testing.assert_array_equal(encoded[is_number], values[is_number].astype(reference).view(format.word))
    if np.isnan(decode(name, words)).any():
        assert np.isnan(encoded[~is_number].view(reference).astype(np.float32)).all()
    assert format.finite_range[1] == float(ml_dtypes.finfo(reference).max)


@pytest.mark.parametrize("bits", [8, 16, 32])
def test_a_posit_converts_as_the_standard_says(bits):
    random = np.random.default_rng(bits)
    spread = random.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), 3000) >> random.integers(0, bits, 3000)
    words = (np.concatenate([spread, spread + 2 ** (bits - 1)]) % 2**bits).tolist()
    exact = [posit_value(word, bits) for word in words]
    np.testing.assert_array_equal(
        decode(f"posit{bits}", words), [np.nan if x is None else float(x) for x in exact]
    )
    ties = np.array([float(posit_value(2 * word + 1, bits + 1)) for word in words])
    values = [*ties, *np.nextafter(ties, np.inf), *np.nextafter(ties, -np.inf), 0.0, -0.0, 5e-324, -1e308]
    for word, value in zip(encode(f"posit{bits}", values).tolist(), values, strict=True):
        assert is_rounding_of(word, bits, Fraction(value))
    assert set(encode(f"posit{bits}", [np.nan, np.inf, -np.inf]).tolist()) == {2 ** (bits - 1)}


@pytest.mark.parametrize(
    ("source", "value", "name", "expected"),
    [
        ("float64", 1 + 2**-11 + 2**-40, "float16", 1 + 2**-10),
        ("float64", 1 + 3 * 2**-11 - 2**-40, "float16", 1 + 2**-10),
        ("int32", 2**30 + 2**22 + 1, "bfloat16", 2**30 + 2**23),
        ("int64", -(2**62 + 2**54 + 1), "bfloat16", -(2**62 + 2**55)),
        ("uint64", 2**60 + 2**47 + 1, "posit32", 2**60 + 2**48),
    ],
)
def test_a_cast_rounds_once_although_the_carrier_is_narrower(source, value, name, expected):
    x = ir.Var(resolve_type(source), "x")
    assert decode(name, evaluate(x.cast(resolve_type(name)), {x: np.array(value, source)})) == expected


def test_a_posit_saturates_where_the_double_that_carries_it_overflows():
    x = ir.Var(resolve_type("posit8"), "x")
    assert decode("posit8", evaluate(ir.call("exp", x), {x: encode("posit8", 4096.0)})) == 2**24


def test_multiply_add_rounds_after_each_operation():
    a, total = ir.Var(ir.FLOAT16, "a"), ir.Var(ir.FLOAT16, "total")
    bindings = {a: np.float16(1 + 2**-10), total: np.float16(-(1 + 2**-9))}
    assert evaluate(ir.multiply_add(a, a, total), bindings) == 0
