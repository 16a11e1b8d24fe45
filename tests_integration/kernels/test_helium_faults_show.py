"""Faults that QEMU hides, planted in Helium code, to prove that the tests' two checks see them."""

import numpy as np
import pytest

import graven_ir as ir
from graven_codegen import print_c
from graven_graph import Sweep, integer_conv, ops
from graven_ir.interpreter import Block, Fault, Interpreter, Pointer
from graven_node import replace
from graven_toolchain import Argument, BuildOptions, Harness, RunError
from testkit.alignment_traps import with_alignment_traps
from testkit.graphs.helium_assembly import helium_routine
from testkit.graphs.interpreted import assert_interprets_as_evaluated
from testkit.graphs.random_layers import RandomLayers

BYTES = 32


def accessing(*lines, offset, clobbers=("q0", "q1", "r0", "r2", "memory")):
    builder = ir.Builder("access")
    at = builder.pointer("at", builder.buffer("data", ir.INT8), offset)
    builder.assembly(["vmov.i32 q0, #0", *lines], {"at": ("+l", at)}, {}, clobbers)
    builder.leave(ir.as_index(0))
    return builder.finish()


def interpret(function):
    data = Block.holding("data", bytes(BYTES), 16, writable=True)
    return Interpreter(assembly=helium_routine).run(function, Pointer(data))


def emulate(function, compiler, folder):
    library = folder / "library"
    library.mkdir(parents=True)
    (library / "access.h").write_text("#include <stdint.h>\nint32_t access(int8_t *data);\n")
    (library / "access.c").write_text(print_c(function, "cortex-m55"))
    arguments, options = [Argument.scratch(BYTES, 16)], BuildOptions(compiler=compiler)
    harness = Harness(library, "access.h", "cortex-m55", entry="access", arguments=arguments, options=options)
    return with_alignment_traps(harness, folder).run([[]])[0].status


@pytest.mark.parametrize(
    ("line", "alignment", "compiler"),
    [
        ("vldrw.32 q0, [%[at]], #16", 4, "gcc"),
        ("vstrw.32 q0, [%[at], #4]", 4, "clang"),
        ("vldrh.s32 q0, [%[at]]", 2, "clang"),
        ("vstrh.32 q0, [%[at]], #8", 2, "gcc"),
        ("ldrd r0, r2, [%[at]]", 4, "gcc"),
    ],
)
def test_a_misaligned_access_in_assembly_faults(line, alignment, compiler, tmp_path):
    right, wrong = (accessing(line, offset=offset) for offset in (alignment, alignment // 2))
    assert interpret(right) == emulate(right, compiler, tmp_path / "right") == 0
    with pytest.raises(Fault, match=f"needs an alignment of {alignment}"):
        interpret(wrong)
    with pytest.raises(RunError, match="an unaligned access"):
        emulate(wrong, compiler, tmp_path / "wrong")


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_misaligned_access_that_the_compiler_wrote_faults(compiler, tmp_path):
    builder = ir.Builder("access")
    data = builder.buffer("data", ir.INT8)
    builder.store_as(data, 16, data.load(1, "int32x4", aligned=True) + 1, aligned=True)
    builder.leave(ir.as_index(0))
    with pytest.raises(RunError, match="an unaligned access"):
        emulate(builder.finish(), compiler, tmp_path)


@pytest.mark.parametrize(
    ("lines", "last_offset"),
    [
        (["vldrb.8 q0, [%[at]]"], BYTES - 16),
        (["vldrb.s32 q0, [%[at]]"], BYTES - 4),
        (["vldrb.u32 q1, [%[at], q0]"], BYTES - 1),
        (["vldrb.8 q0, [%[at]], #3", "vstrb.16 q0, [%[at]]"], BYTES - 16),
        (["vldrb.u32 q0, [%[at]], #4", "vstrb.16 q0, [%[at]]"], BYTES - 12),
    ],
)
def test_an_access_one_byte_past_a_buffer_faults(lines, last_offset):
    interpret(accessing(*lines, offset=last_offset))
    with pytest.raises(Fault, match=f"outside its {BYTES} bytes"):
        interpret(accessing(*lines, offset=last_offset + 1))


def test_an_undeclared_register_faults():
    with pytest.raises(Fault, match="q1 is written, but is neither"):
        interpret(accessing("vldrb.8 q1, [%[at]]", offset=0, clobbers=["q0"]))


def one_more_load(lines):
    """Of a vector that nothing uses, so that only the check of bounds can notice."""
    return [*lines, "vldrb.8 q0, [%[weights]]"] if any("vmladav" in line for line in lines) else lines


def no_padding(lines):
    return lines[:1] if lines[0].startswith("vmov.i8") else lines


@pytest.mark.parametrize(
    ("plant", "message"), [(one_more_load, "lies outside"), (no_padding, "read before it was written")]
)
def test_a_fault_planted_in_a_kernel_shows(plant, message):
    layers = RandomLayers(0)
    x = layers.image([1, 3, 4, 8])
    weights = ops.constant(np.ones((4, 3, 3, 8), np.int8))
    layers.outputs.append(integer_conv(x, 0, weights, 0, None, [Sweep(3, 1, 1, 1, 1)] * 2))

    def faulty(statement):
        return helium_routine(replace(statement, lines=tuple(plant(statement.lines))))

    assert_interprets_as_evaluated(layers.graph, layers.steps(), "cortex-m55", assembly=helium_routine)
    with pytest.raises(Fault, match=message):
        assert_interprets_as_evaluated(layers.graph, layers.steps(), "cortex-m55", assembly=faulty)
