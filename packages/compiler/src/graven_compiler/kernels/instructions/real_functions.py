"""Functions of float32 as straight-line arithmetic, which works on any number of lanes.

`exp` and `log` are within 1.5 units in the last place, `erf` within 3.5, and the others within 3.
NaN, the infinities, the sign of zero and subnormal results are those of `<math.h>`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import graven_ir as ir
from graven_node import Node

ROUNDER = 1.5 * 2**23
"""A sum with this has no fraction, and its low bits are those of the other term as an integer."""
_ROUNDER_BITS = 0x4B400000
_JUST_BELOW_HALF = ir.const(0.5 - 2**-25, ir.FLOAT32)
_ROOT_HALF_BITS = 0x3F3504F3
_LOG2_E = 1.44269504
_LN_2_PARTS = (0.693359375, -2.12194440e-4)

# Minimax fits for the relative error of the result, lowest power first.
_EXP_REST = (0.49999997, 0.16666543, 0.0416672, 0.008366543, 0.0013882528)
"""`(exp(r) - 1 - r) / r**2`, within `log(2) / 2` of zero."""
_LOG_REST = (
    *(-0.49999988, 0.33333325, -0.25001583, 0.20001976, -0.16609073),
    *(0.14181775, -0.13243021, 0.12904757, -0.076220855),
)
"""`(log(1 + f) - f) / f**2`, where `1 + f` is within a factor of `sqrt(2)` of one."""
_LOG_ERFC = (
    *(-1.1283792, -0.63661647, -0.10281444, 0.019321814),
    *(-0.00020584914, -0.0012516534, 0.00038096856, -4.070366e-05),
)
"""`log(erfc(x)) / x`, from 0 to 4."""
_ERF_REST = (0.12837912, -0.37612325, 0.112801805, -0.026711322, 0.004917563, -0.0005631463)
"""`erf(x) / x - 1` in powers of `x**2`, from -1 to 1."""


def _bits(x: ir.Expr) -> ir.Expr:
    return ir.bitcast(x, ir.INT32.with_lanes(x.dtype.lanes))


def _real(bits: ir.Expr) -> ir.Expr:
    return ir.bitcast(bits, ir.FLOAT32.with_lanes(bits.dtype.lanes))


def whole_part(rounded: ir.Expr) -> ir.Expr:
    """The int32 `n` of the sum `n + ROUNDER`."""
    return _bits(rounded) - _ROUNDER_BITS


def _polynomial(x: ir.Expr, coefficients: Sequence[float]) -> ir.Expr:
    total = ir.const(coefficients[-1], ir.FLOAT32)
    for coefficient in reversed(coefficients[:-1]):
        total = ir.multiply_add(total, x, coefficient)
    return total


def _split_exp(x: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    """`(n, f)` with `exp(x) = 2**n * (1 + f)`."""
    n = whole_part(ir.multiply_add(x, _LOG2_E, ROUNDER))
    for part in _LN_2_PARTS:
        x = ir.multiply_add(n.cast(ir.FLOAT32), -part, x)
    return n, ir.multiply_add(x * x, _polynomial(x, _EXP_REST), x)


def _power_of_two(n: ir.Expr) -> ir.Expr:
    return _real((n + 127) << 23)


def _one_minus_exp(x: ir.Expr) -> ir.Expr:
    """For `x` from -80 to 0, without cancellation near zero."""
    n, fraction = _split_exp(x)
    return ir.multiply_add(-_power_of_two(n), fraction, 1 - _power_of_two(n))


def _copysign(magnitude: ir.Expr, x: ir.Expr) -> ir.Expr:
    least, most = ir.type_limits(ir.INT32)
    return _real((_bits(magnitude) & most) | (_bits(x) & least))


@ir.intrinsic("series_exp")
def _exp(x: ir.Expr) -> ir.Expr:
    n, fraction = _split_exp(ir.clamp(x, -104, 89))
    # In two halves, so that overflow and subnormal results round as they should.
    return (1 + fraction) * _power_of_two(n >> 1) * _power_of_two(n - (n >> 1))


@ir.intrinsic("series_expm1")
def _expm1(x: ir.Expr) -> ir.Expr:
    n, fraction = _split_exp(ir.clamp(x, -20, 89))
    half = _power_of_two(n - 1)
    return _copysign(2 * ir.multiply_add(half, fraction, half - 0.5), x)


@ir.intrinsic("series_log")
def _log(x: ir.Expr) -> ir.Expr:
    is_subnormal = x < 2.0**-126
    bits = _bits(ir.select(is_subnormal, x * 2.0**23, x))
    n = (bits - _ROOT_HALF_BITS) >> 23
    f, exponent = _real(bits - (n << 23)) - 1, ir.select(is_subnormal, n - 23, n).cast(ir.FLOAT32)
    rest = ir.multiply_add(f * f, _polynomial(f, _LOG_REST), exponent * _LN_2_PARTS[1])
    special = ir.select(x.eq(0), -math.inf, ir.select(x < 0, math.nan, x))
    return ir.select((x > 0) & (x < math.inf), ir.multiply_add(exponent, _LN_2_PARTS[0], f + rest), special)


@ir.intrinsic("series_log1p")
def _log1p(x: ir.Expr) -> ir.Expr:
    total = 1 + x
    lost = ir.select((total > 0) & (total < math.inf), (x - (total - 1)) / total, 0)
    return _copysign(_log(total) + lost, x)


@ir.intrinsic("series_tanh")
def _tanh(x: ir.Expr) -> ir.Expr:
    gap = _one_minus_exp(-2 * ir.minimum(ir.call("abs", x), 10))
    return _copysign(gap / (2 - gap), x)


@ir.intrinsic("series_erf")
def _erf(x: ir.Expr) -> ir.Expr:
    magnitude = ir.minimum(ir.call("abs", x), 4)
    return _copysign(_one_minus_exp(magnitude * _polynomial(magnitude, _LOG_ERFC)), x)


IN_ARITHMETIC: dict[str, Callable[..., ir.Expr]] = {
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "tanh": _tanh,
    "erf": _erf,
    "sigmoid": lambda x: 1 / (1 + _exp(-x)),
    "copysign": _copysign,
    "round": lambda x: ir.call("trunc", x + _copysign(ir.splat(_JUST_BELOW_HALF, x.dtype.lanes), x)),
}
"""By the name of the operation on float32 that each replaces."""


def _nearest_whole(magnitude: ir.Expr) -> ir.Expr:
    """From 2**23 up, floats have no fraction. So a sum with that rounds off the fraction, ties to even."""
    return ir.select(magnitude < 2.0**23, (magnitude + 2.0**23) - 2.0**23, magnitude)


def _rint(x: ir.Expr) -> ir.Expr:
    return _copysign(_nearest_whole(ir.call("abs", x)), x)


def _floor(x: ir.Expr) -> ir.Expr:
    return ir.select(_rint(x) > x, _rint(x) - 1, _rint(x))


ROUNDINGS_IN_ARITHMETIC: dict[str, Callable[[ir.Expr], ir.Expr]] = {
    "rint": _rint,
    "floor": _floor,
    "ceil": lambda x: -_floor(-x),
    "trunc": lambda x: _copysign(_floor(ir.call("abs", x)), x),
}
"""For the vector units that have no instructions for them."""


@ir.intrinsic("branching_erf")
def _scalar_erf(x: ir.Expr) -> ir.Expr:
    """Scalars can branch, and most inputs of a GELU are small enough for a third of the work."""
    return ir.select(x * x < 1, ir.multiply_add(x, _polynomial(x * x, _ERF_REST), x), _erf(x))


_FASTER_THAN_LIBRARY = {op: IN_ARITHMETIC[op] for op in ("expm1", "log", "log1p", "tanh")} | {
    "erf": _scalar_erf
}


def in_scalar_arithmetic(part: Node) -> ir.Expr | None:
    """Replaces what a microcontroller's C library computes in two or three times the instructions."""
    if isinstance(part, ir.Call) and part.dtype == ir.FLOAT32 and part.op in _FASTER_THAN_LIBRARY:
        return _FASTER_THAN_LIBRARY[part.op](*part.args)
    return None
