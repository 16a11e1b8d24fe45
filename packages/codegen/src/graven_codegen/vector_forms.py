"""The core operations on vectors, in the GNU vector extension that gcc and clang share.

What has no form here, and no instruction on the target, is computed lane by lane.
"""

from __future__ import annotations

from collections.abc import Callable

from graven_codegen.c_types import c_type
from graven_codegen.forms import GENERIC_LEVEL, Binding, Form, Spelling, spelling
from graven_codegen.scalar_forms import OPERATORS, infix, is_valid_shift
from graven_ir import COMPARISONS, Call
from graven_runtime import DataType, dtype

GNU_SPELLINGS: set[Spelling] = set()
"""A machine with opaque vectors gets none of these."""


def _vector(*ops: str) -> Callable[[Callable[[Call], Form | None]], Spelling]:
    def register(form: Callable[[Call], Form | None]) -> Spelling:
        def on_vectors(call: Call, _: object) -> Form | None:
            return form(call) if any(part.dtype.lanes > 1 for part in (call, *call.args)) else None

        GNU_SPELLINGS.add(on_vectors)
        return spelling(*ops, name="vector", level=GENERIC_LEVEL)(on_vectors)

    return register


def _words(like: DataType, kind: str = "int") -> DataType:
    return dtype(f"{kind}{32 if like.is_bool else like.bits}").with_lanes(like.lanes)


def _converted(text: str, to: str) -> str:
    return f"__builtin_convertvector({text}, {to})"


def _mask(test: str, compared: DataType) -> Form:
    """A comparison as a vector of booleans, whose lanes are 0 or -1.

    Clang compares bytes into lanes of plain `char`, which would widen to 255 where that is unsigned.
    """
    words = _words(compared)
    if words.bits == 32:
        return Form(f"($T)({test})")
    return Form(_converted(f"({c_type(words)})({test})", "$T"), types=(words,))


@_vector("add", "sub", "mul", "neg")
def _arithmetic(call: Call) -> Form:
    if call.dtype.is_int and call.may_wrap:
        words = _words(call.dtype, "uint")
        left, right = (f"({c_type(words)})${index}" for index in range(2))
        text = f"-{left}" if call.op == "neg" else f"{left} {OPERATORS[call.op]} {right}"
        return Form(f"($T)({text})", types=(words,))
    return Form("-$0", operands=(Binding.ATOM,)) if call.op == "neg" else infix(OPERATORS[call.op])


@_vector("div")
def _division(call: Call) -> Form | None:
    return infix("/") if call.dtype.is_float else None


@_vector("and", "or", "xor", "not")
def _bitwise(call: Call) -> Form:
    return Form("~$0") if call.op == "not" else infix(OPERATORS[call.op])


@_vector("shl", "shr")
def _shift(call: Call) -> Form:
    amount = "$1" if is_valid_shift(call.args[1]) else f"($1 & {call.dtype.bits - 1})"
    if call.op == "shr":
        return Form(f"$0 >> {amount}", Binding.LOOSE)
    words = _words(call.dtype, "uint")
    return Form(f"($T)(({c_type(words)})$0 << ({c_type(words)}){amount})", types=(words,))


@_vector(*COMPARISONS, "isnan")
def comparison(call: Call) -> Form | None:
    source = call.args[0].dtype
    if source.is_bool and call.op not in ("eq", "ne"):
        return None
    test = "$0 != $0" if call.op == "isnan" else f"$0 {OPERATORS[call.op]} $1"
    return _mask(test, source)


@_vector("select", "min", "max")
def selection(call: Call) -> Form | None:
    words = _words(call.dtype)
    name = c_type(words)
    if call.op == "select":
        mask, chosen, other = _converted("$0", name), "$1", "$2"
    elif call.dtype.is_bool:
        return None
    else:
        mask, chosen, other = f"({name})($1 {'<' if call.op == 'min' else '>'} $0)", "$1", "$0"
    blend = f"($T)((mask & ({name}){chosen}) | (~mask & ({name}){other}))"
    return Form(blend, statements=f"const {name} mask = {mask};", types=(words,))


@_vector("abs")
def _magnitude(call: Call) -> Form | None:
    words = _words(call.dtype)
    if not call.dtype.is_float:
        return None
    return Form(f"($T)(({c_type(words)})$0 & INT{words.bits}_MAX)", types=(words,))


@_vector("cast")
def _conversion(call: Call) -> Form | None:
    return None if call.args[0].dtype.is_float and call.dtype.is_integer else _lanes_converted(call)


def _lanes_converted(call: Call) -> Form:
    if call.dtype.is_bool:
        return _mask("$0 != 0", call.args[0].dtype)
    return Form(_converted("$0 & 1" if call.args[0].dtype.is_bool else "$0", "$T"))


@_vector("bitcast")
def _reinterpretation(call: Call) -> Form:
    # A boolean is a byte in memory, but a mask of 32 bits in a vector.
    if call.dtype.is_bool or call.args[0].dtype.is_bool:
        return _lanes_converted(call)
    if min(call.dtype.lanes, call.args[0].dtype.lanes) > 1:
        return Form("($T)$0")
    return Form("result", statements="$T result;\n__builtin_memcpy(&result, &$0, sizeof result);")


@_vector("splat", "vector")
def _assembly_of_lanes(call: Call) -> Form:
    sign = "-(int32_t)" if call.dtype.is_bool else ""
    lanes = ", ".join(f"{sign}${index % len(call.args)}" for index in range(call.dtype.lanes))
    return Form("result", statements=f"const $T result = {{{lanes}}};")


@_vector("lane")
def _lane(call: Call) -> Form:
    return Form("($0[$1] != 0)" if call.dtype.is_bool else "$0[$1]", Binding.ATOM, (Binding.ATOM,))
