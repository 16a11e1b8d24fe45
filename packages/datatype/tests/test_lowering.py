import math

import numpy as np
import pytest

import graven_ir as ir
from graven_datatype import (
    HookError,
    encode,
    extern_hook,
    format_type,
    hook_name,
    is_emulated,
    list_formats,
    lower_datatypes,
    register_hook,
    register_type,
    resolve_type,
    word_of,
)
from graven_node import post_order
from graven_runtime import dtype, register_global


@pytest.fixture
def myfloat():
    register_type("myfloat", 131)
    return dtype("custom[myfloat]32")


def mapping(of, *computations):
    builder = ir.Builder("map")
    source = builder.buffer("a", of, const=True)
    for compute in computations:
        value = compute(source[0])
        builder.store(builder.buffer("b", value.dtype), 0, value)
    return builder.finish()


def lowered_value(of, compute):
    (function,) = lower_datatypes([mapping(of, compute)], "c")
    return function.body[0].value


def test_arithmetic_through_float_leaves_words_and_calls(myfloat):
    def through_float(add):
        return (add.args[0].cast("float32") + add.args[1].cast("float32")).cast(add.dtype)

    register_global("tvm.datatype.lower.c.Add.myfloat", through_float)
    register_global("tvm.datatype.lower.c.Cast.myfloat.float", extern_hook({(32, 32): "FromFloat"}))
    register_global("tvm.datatype.lower.c.Cast.float.myfloat", extern_hook({(32, 32): "ToFloat"}))
    register_global("tvm.datatype.lower.c.FloatImm.myfloat", extern_hook({32: "FromDouble"}))
    (function,) = lower_datatypes([mapping(myfloat, lambda a: a + 1.0)], "c")
    assert [param.dtype for param in function.params] == [ir.UINT32, ir.UINT32]
    assert "b[0] = FromFloat(ToFloat(a[0]) + ToFloat(FromDouble(1.0" in ir.print_ir(function)


def test_every_missing_hook_is_named_at_once(myfloat):
    computations = (lambda a: ir.call("sqrt", a + 1.0) < a, lambda a: ir.maximum(-math.inf, a).cast("int8"))
    with pytest.raises(HookError) as refusal:
        lower_datatypes([mapping(myfloat, *computations)], "cortex-m4")
    heading, *lines = str(refusal.value).splitlines()
    assert "'cortex-m4'" in heading
    assert {line.strip() for line in lines} == {
        "a constant of custom[myfloat]32: register tvm.datatype.lower.c.FloatImm.myfloat",
        "add of custom[myfloat]32: register tvm.datatype.lower.c.Add.myfloat",
        "sqrt of custom[myfloat]32: register tvm.datatype.lower.c.Call.intrin.tir.sqrt.myfloat",
        "lt of custom[myfloat]32: register tvm.datatype.lower.c.LT.myfloat",
        "the least custom[myfloat]32: register tvm.datatype.min.myfloat",
        "max of custom[myfloat]32: register tvm.datatype.lower.c.Max.myfloat",
        "cast from custom[myfloat]32 to int8: register tvm.datatype.lower.c.Cast.int.myfloat",
    }


@pytest.mark.parametrize(
    ("hook", "cause"),
    [
        (lambda add: add, "in terms of itself"),
        (lambda add: ir.const(0, "int8"), "gave int8, not an expression of uint32"),
        (lambda add: None, "gave NoneType"),
        (extern_hook({16: "add16"}), "none for 32"),
    ],
)
def test_an_unusable_hook_is_named(myfloat, hook, cause):
    register_hook(hook, "add", "myfloat")
    with pytest.raises(HookError, match=f"Add.myfloat.*{cause}"):
        lowered_value(myfloat, lambda a: a + a)


def test_hooks_belong_to_a_target_kind(myfloat):
    register_hook(extern_hook("add"), "add", "myfloat", kind="other")
    with pytest.raises(HookError, match=hook_name("add", "myfloat")):
        lowered_value(myfloat, lambda a: a + a)


def test_the_constant_hook_converts_literals_and_arrays(myfloat):
    for name in ("myfloat", "posit16"):
        register_global(f"tvm.datatype.convertconstscalar.float.{name}", lambda x: int(x * 4), override=True)
    for of in (myfloat, resolve_type("posit16")):
        assert lowered_value(of, lambda a: ir.const(2.5, a.dtype)).value == 10
        assert encode(of, [[0.25, 3]]).tolist() == [[1, 12]]


@pytest.mark.parametrize(
    ("name", "least", "greatest"),
    [("float16", 0xFC00, 0x7C00), ("float8_e4m3fn", 0xFE, 0x7E), ("posit8", 0x81, 0x7F)],
)
def test_an_infinite_literal_is_the_end_of_the_range(name, least, greatest):
    assert lowered_value(resolve_type(name), lambda a: ir.const(-math.inf, a.dtype)).value == least
    assert lowered_value(resolve_type(name), lambda a: ir.const(math.inf, a.dtype)).value == greatest


def test_a_native_hook_replaces_a_derived_one():
    register_hook(lambda neg: 0 - word_of(neg.args[0]), "neg", "posit8")
    value = lowered_value(resolve_type("posit8"), lambda a: -a)
    assert ir.evaluate(value, {value.args[1].buffer: np.array([0x40])}) == 0xC0


@pytest.mark.parametrize("format", list_formats(), ids=lambda format: format.name)
def test_no_emulated_type_is_left_and_a_decoded_vector_stays_one(format):
    of = format_type(format).with_lanes(4)
    computations = (
        lambda a: ir.select(ir.call("isnan", a), 0.5, ir.sigmoid(ir.multiply_add(a, a, a))),
        lambda a: ir.lane(a, 1).cast("bfloat16").cast("int64").cast(of),
    )
    (function,) = lower_datatypes([mapping(of, *computations)], "c")
    assert function.params[0].dtype == dtype(f"uint{max(format.bits, 8)}x4")
    assert not [part for part in post_order(function) if is_emulated(getattr(part, "dtype", ir.VOID))]
    decoding = post_order(lowered_value(of, lambda a: a.cast("float32")))
    assert not [part for part in decoding if isinstance(part, ir.Extern) or getattr(part, "op", "") == "lane"]


def test_a_shared_function_stays_shared_and_a_native_one_stays_itself():
    inner = ir.Builder("inner", linkage=ir.Linkage.PRIVATE)
    inner.leave(-inner.scalar("x", "float16"))
    callee, native = inner.finish(), mapping("float32", lambda a: a + 1)
    caller = mapping("float16", lambda a: ir.invoke(callee, a))
    lowered = lower_datatypes([caller, callee, native], "c")
    assert lowered[0].body[0].value.function is lowered[1]
    assert (lowered[1].result, lowered[0].body[0].value.dtype) == (ir.UINT16, ir.UINT16)
    assert lowered[2] is native
