"""The core operations on scalars in ISO C. A plain operator is used wherever bounds prove it defined."""

from __future__ import annotations

from collections.abc import Callable

from graven_codegen.c_types import c_literal
from graven_codegen.forms import GENERIC_LEVEL, Binding, Form, Spelling, spelling
from graven_ir import COMPARISONS, MATH_FUNCTIONS, Call, Expr, is_integral, type_limits
from graven_runtime import DataType

OPERATORS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "and": "&",
    "or": "|",
    "xor": "^",
    "shl": "<<",
    "shr": ">>",
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
}
_LOGICAL_OPERATORS = {"and": "&&", "or": "||", "xor": "!="}


def _scalar(*ops: str) -> Callable[[Callable[[Call], Form]], Spelling]:
    def register(form: Callable[[Call], Form]) -> Spelling:
        def on_scalars(call: Call, _: object) -> Form | None:
            return form(call) if all(part.dtype.lanes == 1 for part in (call, *call.args)) else None

        return spelling(*ops, name="scalar", level=GENERIC_LEVEL)(on_scalars)

    return register


def infix(symbol: str) -> Form:
    if symbol in ("+", "-"):
        return Form(f"$0 {symbol} $1", Binding.SUM, (Binding.SUM, Binding.PRODUCT))
    if symbol in ("*", "/", "%"):
        return Form(f"$0 {symbol} $1", Binding.PRODUCT, (Binding.PRODUCT, Binding.UNARY))
    return Form(f"$0 {symbol} $1", Binding.LOOSE)


def is_valid_shift(amount: Expr) -> bool:
    return amount.limits[0] >= 0 and amount.limits[1] < amount.dtype.bits


def _unsigned(of: DataType) -> str:
    return "uint64_t" if of.bits == 64 else "uint32_t"


def _library(name: str, call: Call) -> Form:
    arguments = ", ".join(f"${index}" for index in range(len(call.args)))
    function = f"{name}f" if call.dtype.bits == 32 else name
    return Form(f"{function}({arguments})", Binding.ATOM, headers=("math.h",))


def _wrapping_negation(of: DataType) -> str:
    return f"($T)(0u - ({_unsigned(of)})$0)"


def _needs_wrapping(call: Call) -> bool:
    return is_integral(call.dtype) and call.may_wrap and not (call.dtype.is_uint and call.dtype.bits >= 32)


@_scalar("add", "sub", "mul")
def _arithmetic(call: Call) -> Form:
    symbol, word = OPERATORS[call.op], _unsigned(call.dtype)
    return Form(f"($T)(({word})$0 {symbol} ({word})$1)") if _needs_wrapping(call) else infix(symbol)


@_scalar("neg")
def _negation(call: Call) -> Form:
    if _needs_wrapping(call):
        return Form(_wrapping_negation(call.dtype))
    return Form("-$0", operands=(Binding.ATOM,))


@_scalar("abs")
def _magnitude(call: Call) -> Form:
    if call.dtype.is_float:
        return _library("fabs", call)
    if not call.dtype.is_int:
        return Form("$0")
    return Form(f"$0 < 0 ? {_wrapping_negation(call.dtype)} : $0", Binding.LOOSE)


@_scalar("div", "rem", "floordiv", "floormod")
def _division(call: Call) -> Form:
    symbol = "/" if call.op in ("div", "floordiv") else "%"
    if call.dtype.is_float:
        return infix("/") if call.op == "div" else _library("fmod", call)
    dividend, divisor = call.args
    floors = call.op.startswith("floor") and min(dividend.limits[0], divisor.limits[0]) < 0
    if not floors and (divisor.limits[0] > 0 or divisor.limits[1] < -1):
        return infix(symbol)
    guards = "if ($1 == 0) return 0;"
    if call.dtype.is_int:
        # The least integer divided by -1 traps in C.
        guards += f"\nif ($1 == -1) return {_wrapping_negation(call.dtype) if symbol == '/' else 0};"
    if not floors:
        return Form(f"($T)($0 {symbol} $1)", statements=guards)
    inexact = "$0 % $1 != 0 && ($0 < 0) != ($1 < 0)"
    correction = f" - ({inexact})" if symbol == "/" else f" + ({inexact} ? $1 : 0)"
    return Form(f"($T)($0 {symbol} $1{correction})", statements=guards)


@_scalar("min", "max")
def extreme(call: Call) -> Form:
    return Form(f"$1 {'<' if call.op == 'min' else '>'} $0 ? $1 : $0", Binding.LOOSE)


@_scalar("and", "or", "xor")
def _bitwise(call: Call) -> Form:
    symbols = _LOGICAL_OPERATORS if call.dtype.is_bool else OPERATORS
    return infix(symbols[call.op])


@_scalar("not")
def _inversion(call: Call) -> Form:
    return Form("(!$0)", Binding.ATOM) if call.dtype.is_bool else Form("($T)~$0")


@_scalar("shl", "shr")
def _shift(call: Call) -> Form:
    amount = "$1" if is_valid_shift(call.args[1]) else f"($1 & {call.dtype.bits - 1})"
    if call.op == "shl" and (call.may_wrap or call.args[0].limits[0] < 0):
        return Form(f"($T)(({_unsigned(call.dtype)})$0 << {amount})")
    return Form(f"$0 {OPERATORS[call.op]} {amount}", Binding.LOOSE)


@_scalar("clz")
def _leading_zeros(call: Call) -> Form:
    bits = call.dtype.bits
    builtin, spare = ("__builtin_clzll", 0) if bits == 64 else ("__builtin_clz", 32 - bits)
    lines = (
        f"$T count = {bits};",
        "#if defined(__GNUC__)",
        f"if ($0) count = ($T)({builtin}((uint{bits}_t)$0) - {spare});",
        "#else",
        f"for (uint{bits}_t rest = (uint{bits}_t)$0; rest; rest >>= 1) --count;",
        "#endif",
    )
    return Form("count", statements="\n".join(lines))


@_scalar(*COMPARISONS)
def comparison(call: Call) -> Form:
    return Form(f"$0 {OPERATORS[call.op]} $1", Binding.LOOSE, (Binding.SUM, Binding.SUM))


@_scalar("select")
def _selection(_: Call) -> Form:
    return Form("$0 ? $1 : $2", Binding.LOOSE)


@_scalar("cast")
def conversion(call: Call) -> Form:
    source, result = call.args[0].dtype, call.dtype
    if source.is_handle:
        return Form("($T)(uintptr_t)$0")
    if result.is_bool:
        return Form("$0 != 0", Binding.LOOSE)
    if not (source.is_float and result.is_integer):
        return Form("($T)$0")
    low, high = type_limits(result)
    checks = (
        f"if ($0 >= {c_literal(float(high + 1), source)}) return {c_literal(high, result)};\n"
        f"if ($0 <= {c_literal(float(low), source)}) return {c_literal(low, result)};"
    )
    return Form("$0 == $0 ? ($T)$0 : 0", statements=checks)


@_scalar("bitcast")
def _reinterpretation(call: Call) -> Form:
    if is_integral(call.dtype) and is_integral(call.args[0].dtype):
        return Form("($T)$0")
    return Form(
        "result", statements="$T result;\nmemcpy(&result, &$0, sizeof result);", headers=("string.h",)
    )


@_scalar("isnan", "isinf")
def _classification(call: Call) -> Form:
    text = "$0 != $0" if call.op == "isnan" else "$0 == INFINITY || $0 == -INFINITY"
    return Form(text, Binding.LOOSE, headers=("math.h",))


@_scalar(*sorted(MATH_FUNCTIONS))
def _math(call: Call) -> Form:
    return _library(call.op, call)
