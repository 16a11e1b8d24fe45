"""RISC-V's vectors: the "V" extension, and Zve32x, its subset without floats.

A vector is a group of four registers, because a scalar then serves 16 products. Every instruction names its
number of lanes, and is sized for registers of 128 bits, so longer ones give the same results.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import graven_ir as ir
from graven_codegen import (
    TUNED_LEVEL,
    Binding,
    Definition,
    Form,
    OpaqueVectors,
    as_gather,
    as_shuffle,
    c_type,
    on_bytes,
    scalar_if_uniform,
    vector_first,
)
from graven_compiler.kernels import outer_product
from graven_compiler.kernels.instructions.real_functions import ROUNDINGS_IN_ARITHMETIC
from graven_compiler.kernels.instructions.saturating_rescaling import rescale_and_saturate
from graven_compiler.kernels.instructions.vectors import widening_multiply_add
from graven_compiler.kernels.lanes import GatheringLanes
from graven_compiler.kernels.machine import DotProduct, Machine, Speller, VectorUnit, machine
from graven_compiler.machines import riscv
from graven_runtime import DataType, dtype
from graven_target import Features

_REGISTER_BYTES, _GROUP = 16, 4


@machine("riscv_vectors", level=TUNED_LEVEL + 1)
def describe(features: Features) -> Machine | None:
    if "zve32x" not in features.vector_sets:
        return None
    core = riscv.describe(features) or Machine(has_ample_memory=True)
    vectors = VectorUnit(
        bytes=_GROUP * _REGISTER_BYTES,
        registers=32 // _GROUP,
        group=_GROUP,
        lanes=GatheringLanes,
        rescale=rescale_and_saturate,
        has_floats="v" in features.vector_sets,
        dot_products=(DotProduct(widening_multiply_add, ir.INT16, ir.INT16, operand=ir.INT16),),
        takes_scalars=True,
        is_in_order=True,
        caches=(16 << 10, 128 << 10) if core.has_ample_memory else (4 << 10, 4 << 10),
    )
    return replace(
        core,
        kernels=(*outer_product.KERNELS, *core.kernels),
        vectors=vectors,
        spellings=_SPELLINGS,
        keeps_loops=True,
        opaque_vectors=OpaqueVectors(_PREAMBLE, _type_name, _load, _store),
    )


_PREAMBLE = """\
#if !defined(__riscv_v_intrinsic) || __riscv_v_intrinsic < 12000
#error "this file needs gcc 14 or clang 17, or later; for another compiler, choose a target without vectors"
#endif
#include <riscv_vector.h>"""


def _group_name(of: DataType) -> str:
    """LMUL as the intrinsics spell it: `m4` for four registers, `mf2` for half of one."""
    registers = of.bytes // _REGISTER_BYTES
    return f"m{registers}" if registers else f"mf{_REGISTER_BYTES // of.bytes}"


def _type_name(of: DataType) -> str:
    return f"vbool{8 * _REGISTER_BYTES // of.lanes}_t" if of.is_bool else f"v{of.scalar}{_group_name(of)}_t"


def _suffix(of: DataType) -> str:
    return f"{str(of)[0]}{of.bits}{_group_name(of)}"


def _load(of: DataType, address: str) -> str:
    return f"__riscv_vle{of.bits}_v_{_suffix(of)}({address}, {of.lanes})"


def _store(of: DataType, address: str, value: str) -> str:
    return f"__riscv_vse{of.bits}({address}, {value}, {of.lanes})"


def _apply(name: str, of: DataType, *operands: object) -> str:
    """A call of an overloaded intrinsic, on as many lanes as `of` has."""
    return f"__riscv_{name}({', '.join(map(str, operands))}, {of.lanes})"


def _form(text: str, *arguments: ir.Expr) -> Form:
    return Form(text, Binding.ATOM, arguments=arguments)


def _unsigned(of: DataType) -> DataType:
    return dtype(f"uint{of.bits}").with_lanes(of.lanes)


def _reinterpreted(text: str, source: DataType, to: DataType) -> str:
    """One step changes either the kind of the lanes or their size."""
    steps = (to,) if source.bits == to.bits else (_unsigned(source), _unsigned(to), to)
    for step in steps:
        if step != source:
            text, source = f"__riscv_vreinterpret_{_suffix(step)}({text})", step
    return text


_SPELLINGS: dict[str, Speller] = {}


def _spells(*ops: str) -> Callable[[Speller], None]:
    """Registers a speller for vectors of numbers. It never sees scalars, nor operations on masks."""

    def register(on_numbers: Speller) -> None:
        def spell(call: ir.Call) -> Form | Definition | None:
            operands = call.args[1:] if call.op == "select" else call.args
            if all(part.dtype.lanes == 1 for part in (call, *call.args)):
                return None
            return _on_masks(call) if operands[0].dtype.is_bool else on_numbers(call)

        _SPELLINGS.update(dict.fromkeys(ops, spell))

    return register


_ON_MASKS = {"and": "vmand", "or": "vmor", "xor": "vmxor", "not": "vmnot", "eq": "vmxnor", "ne": "vmxor"}


def _on_masks(call: ir.Call) -> Form | Definition:
    if call.op in _ON_MASKS:
        return _form(_apply(_ON_MASKS[call.op], call.dtype, *("$0", "$1")[: len(call.args)]))
    return on_bytes(call)


@_spells("add", "sub", "mul", "div", "and", "or", "xor")
def _arithmetic(call: ir.Call) -> Form | None:
    (a, b), name = call.args, call.op
    if name == "div" and call.dtype.is_integer:
        # The instruction gives -1 for a divisor of zero.
        return None
    if name in ("sub", "div") and scalar_if_uniform(a) is not a:
        name = f"r{name}"
    return _form(_apply(f"v{'f' * call.dtype.is_float}{name}", call.dtype, "$0", "$1"), *vector_first(a, b))


@_spells("neg", "abs", "sqrt", "not")
def _unary(call: ir.Call) -> Form | Definition | None:
    if call.dtype.is_float or call.op == "not":
        return _form(_apply(f"v{'f' * call.dtype.is_float}{call.op}", call.dtype, "$0"))
    if call.op == "neg":
        return _form(_apply("vrsub", call.dtype, "$0", 0))
    return (lambda x: ir.maximum(x, -x)) if call.dtype.is_int else None


@_spells("multiply_add", "widening_multiply_add")
def _multiply_add(call: ir.Call) -> Form:
    name = "vwmacc" if call.op != "multiply_add" else "vfmacc" if call.dtype.is_float else "vmacc"
    return _form(_apply(name, call.dtype, "$2", "$1", "$0"), *vector_first(*call.args[:2]), call.args[2])


@_spells("shl", "shr", "scale_down")
def _shift(call: ir.Call) -> Form:
    (x, amount), of, rounding = call.args, call.dtype, []
    name = "vsll" if call.op == "shl" else "vsra" if of.is_int else "vsrl"
    if call.op == "scale_down":
        name, rounding = "vssra", [_TIES_UP]
        amount = amount.args[0] if isinstance(amount, ir.Call) and amount.op == "neg" else -amount
    amount = scalar_if_uniform(amount)
    text = "(size_t)$1" if amount.dtype.lanes == 1 else _reinterpreted("$1", of, _unsigned(of))
    return _form(_apply(name, of, "$0", text, *rounding), x, amount)


def _compared(op: str, of: DataType, a: str, b: str) -> str:
    sign = "u" if of.is_uint and op not in ("eq", "ne") else ""
    return _apply(f"vm{'f' if of.is_float else 's'}{op}{sign}", of, a, b)


def _merged(chosen: ir.Expr, *operands: str, of: DataType) -> str:
    return _apply("vfmerge" if chosen.dtype.is_float and chosen.dtype.lanes == 1 else "vmerge", of, *operands)


@_spells(*ir.COMPARISONS, "isnan")
def _comparison(call: ir.Call) -> Form:
    a, b = call.args[0], call.args[-1]
    if call.op == "isnan":
        return _form(_compared("ne", a.dtype, "$0", "$0"))
    return _form(_compared(call.op, a.dtype, "$0", "$1"), a, scalar_if_uniform(b))


@_spells("select")
def _selection(call: ir.Call) -> Form:
    mask, chosen, other = call.args[0], scalar_if_uniform(call.args[1]), call.args[2]
    return _form(_merged(chosen, "$2", "$1", "$0", of=call.dtype), mask, chosen, other)


@_spells("min", "max")
def _extreme(call: ir.Call) -> Form:
    of, (a, b) = call.dtype, call.args
    if of.is_integer:
        return _form(_apply(f"v{call.op}{'u' * of.is_uint}", of, "$0", "$1"), *vector_first(a, b))
    # `vfmin` and `vfmax` would drop a NaN.
    b, is_beyond = scalar_if_uniform(b), _compared("gt" if call.op == "min" else "lt", of, "$0", "$1")
    return _form(_merged(b, "$0", "$1", is_beyond, of=of), a, b)


@_spells("cast", "bitcast")
def _conversion(call: ir.Call) -> Form | Definition | None:
    source, to = call.args[0].dtype, call.dtype
    if to.is_bool:
        return lambda x: x.ne(0)
    if call.op == "bitcast":
        return _form(_reinterpreted("$0", source, to))
    if source.is_float:
        return _truncated(source, to) if to.bits == source.bits else None
    return None if to.is_float and source.bits > to.bits else _from_integers(source, to)


def _truncated(source: DataType, to: DataType) -> Form:
    """QEMU 7.2 crashes on `vfcvt.rtz`, so each sign is rounded towards zero its own way. NaN gives zero."""
    name = f"vfcvt_x{'u' * to.is_uint}"
    down, up = (_apply(name, to, "$0", f"__RISCV_FRM_{way}") for way in ("RDN", "RUP"))
    whole = _apply("vmerge", to, down, up, _compared("lt", source, "$0", "0.0f"))
    return _form(_apply("vmerge", to, whole, 0, _compared("ne", source, "$0", "$0")))


def _from_integers(source: DataType, to: DataType) -> Form:
    """Lanes widen in one step, but narrow by halves."""
    text = "$0"
    if source.bits < to.bits:
        text = _apply(f"v{'s' if source.is_int else 'z'}ext_vf{to.bits // source.bits}", to, text)
    for _ in range((source.bits // to.bits).bit_length() - 1):
        text = _apply("vncvt_x", to, text)
    resized = dtype(f"{'u' * source.is_uint}int{to.bits}").with_lanes(to.lanes)
    return _form(_apply("vfcvt_f", to, text) if to.is_float else _reinterpreted(text, resized, to))


_TIES_UP, _DOWN = "__RISCV_VXRM_RNU", "__RISCV_VXRM_RDN"
_FIXED_POINT = {
    "doubling_high_multiply": ("vsmul", _TIES_UP),
    "high_multiply": ("vsmul", _DOWN),
    "saturating_add": ("vsadd",),
    "high_product": ("vmulh",),
}


@_spells(*_FIXED_POINT)
def _fixed_point(call: ir.Call) -> Form | None:
    (name, *rounding), (a, b, *nudges) = _FIXED_POINT[call.op], call.args
    form = _form(_apply(name, call.dtype, "$0", "$1", *rounding), *vector_first(a, b))
    return form if all(ir.constant_of(nudge) == 0 for nudge in nudges) else None


@_spells("saturated_byte")
def _saturated_byte(call: ir.Call) -> Form:
    return _form(_apply("vnclip", call.dtype, _apply("vnclip", call.dtype, "$0", 0, _TIES_UP), 0, _TIES_UP))


@_spells(*ROUNDINGS_IN_ARITHMETIC)
def _rounding(call: ir.Call) -> Definition | None:
    return ROUNDINGS_IN_ARITHMETIC[call.op] if call.dtype.bits == 32 else None


@_spells("splat")
def _splat(call: ir.Call) -> Form:
    of = call.dtype
    return _form(_apply(f"{'vfmv_v_f' if of.is_float else 'vmv_v_x'}_{_suffix(of)}", of, "$0"))


@_spells("lane")
def _lane(call: ir.Call) -> Form:
    vector, number = call.args
    moved = "$0" if ir.constant_of(number) == 0 else _apply("vslidedown", vector.dtype, "$0", "$1")
    return _form(f"__riscv_{'vfmv_f' if call.dtype.is_float else 'vmv_x'}({moved})")


@_spells("vector")
def _assembled(call: ir.Call) -> Form:
    """A strided load, an indexed one, a part of another vector, a shuffle, or else lane by lane."""
    of, size = call.dtype, call.dtype.scalar.bytes
    match as_gather(call.args), as_shuffle(call.args):
        case (address, int(stride)), _:
            return _form(_apply(f"vlse{of.bits}_v_{_suffix(of)}", of, "$0", stride * size), address)
        case (address, ir.Expr() as indices), _:
            offsets = indices.cast(ir.UINT32) << size.bit_length() - 1
            return _form(_apply("vluxei32", of, "$0", "$1"), address, offsets)
        case _, ([source], places) if source.dtype != of and places == [*range(places[0], places[-1] + 1)]:
            moved = _apply("vslidedown", of, "$0", places[0])
            return _form(f"__riscv_vlmul_trunc_{_suffix(of)}({moved})", source)
        case _, (sources, places) if max(places) * size < 256:
            return _shuffled(of, sources, places)
    lanes = ", ".join(f"${lane}" for lane in range(of.lanes))
    return Form(
        _load(of, "lanes"), Binding.ATOM, statements=f"const {c_type(of.scalar)} lanes[] = {{{lanes}}};"
    )


def _shuffled(of: DataType, sources: list[ir.Expr], places: list[int]) -> Form:
    """Through memory, where one instruction can pick from several groups."""
    each, offsets = sources[0].dtype, ", ".join(str(place * of.scalar.bytes) for place in places)
    lines = [
        f"static const uint8_t at[] = {{{offsets}}};",
        f"{c_type(of.scalar)} all[{len(sources) * each.lanes}];",
    ]
    lines += [
        _store(each, f"all + {number * each.lanes}", f"${number}") + ";" for number in range(len(sources))
    ]
    picked = _apply("vluxei8", of, "all", _load(ir.UINT8.with_lanes(of.lanes), "at"))
    return Form(picked, Binding.ATOM, statements="\n".join(lines), arguments=tuple(sources))
