import subprocess

import pytest

import graven_ir as ir
from graven_codegen import CodegenError, Namespace, c_comment, print_c

AWKWARD = [
    "x:0",
    "x_0",
    "X_0",
    "int",
    "1a",
    "*/",
    "",
    "é",
    "expf",
    "uint8_t",
    "??/",
    "gv_min_int32",
    "a\nb\\",
]


def compiles(source, *flags):
    command = ["cc", *flags, "-Wall", "-Wextra", "-Werror", "-fsyntax-only", "-"]
    return subprocess.run(command, input=source, text=True, check=False).returncode == 0


def test_any_text_gives_distinct_names_and_harmless_comments():
    builder = ir.Builder("f", comment=" ".join(AWKWARD))
    builder.leave(ir.call("exp", ir.minimum(*[builder.scalar(name, "float32") for name in AWKWARD][:2])))
    assert compiles(print_c(builder.finish()), "-xc", "-std=c99", "-pedantic")
    assert len(set(map(Namespace().claim, AWKWARD))) == len(AWKWARD)
    assert all(
        compiles(f"{c_comment(text)} int x;", "-xc", "-std=c99") for text in [*AWKWARD, "/*", "*", "/"]
    )


def test_functions_that_differ_only_in_name_are_printed_once():
    caller = ir.Builder("run")
    data = caller.buffer("data", "int32")
    for name in ("first", "second"):
        callee = ir.Builder(name, linkage=ir.Linkage.PRIVATE)
        callee.store(callee.buffer(name, "int32"), 0, 7)
        caller.invoke(callee.finish(), data)
    source = print_c(caller.finish())
    assert (source.count("= 7;"), source.count("gv_first(data);")) == (1, 2)


def test_output_for_another_machine_does_not_build():
    assert not compiles(print_c(ir.Builder("f").finish(), "ppc32"), "-xc")


def test_an_undeclared_variable_is_refused():
    with pytest.raises(CodegenError, match="stray"):
        print_c(ir.Function("f", (), (ir.Return(ir.Var(ir.INT32, "stray")),), ir.INT32))


def test_a_constant_vector_of_booleans_leaves_no_unused_variable():
    builder = ir.Builder("f")
    flags = builder.let("flags", ir.splat(ir.const(True, ir.BOOL), 4))
    builder.store(builder.buffer("output", "bool"), 0, flags)
    assert compiles(print_c(builder.finish()), "-xc")
