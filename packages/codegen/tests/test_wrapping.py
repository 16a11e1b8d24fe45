import subprocess

import pytest

import graven_ir as ir
from graven_codegen import c_comment, c_string, print_c
from graven_codegen.wrapping import WIDTH, wrapped

LONG = "x" * 40
HOSTILE = ["a */ #error", "*\\", "/ *", "\\", '"a, b + (c', "??/", "//", "é\n"]


def preprocessed(source):
    command = ["cc", "-E", "-P", "-std=c99", "-Wall", "-Werror", "-x", "c", "-"]
    return subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_a_line_breaks_at_its_loosest_operator():
    assert wrapped(f"  total = {LONG} * {LONG} + {LONG} * f(a + b, c);").splitlines() == [
        f"  total = {LONG} * {LONG} +",
        f"      {LONG} * f(a + b, c);",
    ]
    assert wrapped(f"  call({LONG}, (a + {LONG}) * {LONG});").splitlines() == [
        "  call(",
        f"      {LONG},",
        f"      (a + {LONG}) * {LONG});",
    ]


def test_a_macro_continues_over_its_lines():
    numbers = ", ".join(map(str, range(200)))
    source = wrapped(f"#define SCALES {{{numbers}}}\nSCALES")
    assert max(map(len, source.splitlines())) <= WIDTH
    assert "".join(preprocessed(source).split()) == f"{{{numbers}}}".replace(" ", "")


@pytest.mark.parametrize("text", HOSTILE)
def test_users_text_stays_text_wherever_the_line_ends(text):
    comments = wrapped("\n".join(c_comment("n" * length + text * 40) for length in range(64)))
    assert max(map(len, comments.splitlines())) <= WIDTH
    assert preprocessed(f"{comments}\nkept").split() == ["kept"]
    literal = c_string(text * 40)
    assert literal in wrapped(f"f({LONG}, {literal}, 1);")


def test_a_line_comment_stays_on_its_line():
    assert wrapped(f"f(); // {LONG}, {LONG} + {LONG}").endswith(f"// {LONG}, {LONG} + {LONG}")


def test_a_printed_function_fits():
    builder = ir.Builder("wide", comment="scope/" * 50)
    buffers = [builder.buffer(f"operand_{index}", "int32") for index in range(12)]
    builder.leave(sum((ir.maximum(each[1], each[2] * each[3]) for each in buffers), buffers[0][0]))
    assert max(map(len, print_c(builder.finish()).splitlines())) <= WIDTH
