"""Expected figures are counted by hand from assembly code."""

import io

import numpy as np
import pytest

from graven_target import Target
from graven_toolchain import Argument, BuildOptions, Hooks, ToolchainError, runs_on_host, tracing

BOARDS = ["cortex-m0plus", "cortex-m4", "cortex-m7", "cortex-m33", "cortex-m55"]
HOOKS = Hooks("HOOKED", "before", "after")
COUNT_ARGUMENTS = [Argument.scratch(8), Argument.input("uint32", []), Argument.output("u1", [4])]


def function(name, *instructions):
    lines = [".syntax unified", ".text", f".globl {name}", ".thumb_func", f"{name}:", *instructions]
    return '__asm__("' + "\\n".join(lines) + f'");\nint32_t {name}(uint32_t);'


# 2 * count + 1 instructions, and it returns 0.
SPIN = function("spin", "1: subs r0, #1", "bne 1b", "bx lr")


@pytest.fixture
def spinner(library):
    return lambda target: library(
        "return spin(*(uint32_t *)in)", target, preamble=SPIN, arguments=COUNT_ARGUMENTS
    )


@pytest.mark.parametrize("target", BOARDS)
def test_instruction_counts_are_exact_and_agree_with_the_trace(target, spinner):
    harness = spinner(target)
    once = harness.measure([np.uint32(1)]).instructions
    assert 3 < once < 20
    for count in (2, 1_000_003):
        assert harness.measure([np.uint32(count)]).instructions == once + 2 * (count - 1)
    profile = harness.profile([np.uint32(1000)])
    assert profile.total.instructions == once + 2 * 999
    assert profile.functions["spin"].instructions == 2001


def plain_function(name, *instructions):
    lines = [".text", f".globl {name}", f".type {name}, %function", f"{name}:", *instructions]
    return '__asm__("' + "\\n".join(lines) + f'");\nint32_t {name}(uint32_t);'


RISCV_SPIN = ("1: addi a0, a0, -1", "bnez a0, 1b", "ret")


@pytest.mark.parametrize(
    ("target", "compiler", "spin"),
    [
        ("riscv32", None, RISCV_SPIN),
        ("aarch64", None, ("1: subs w0, w0, #1", "b.ne 1b", "ret")),
        ("armv7-neon", "arm-linux-gnueabihf-gcc", (".syntax unified", "1: subs r0, #1", "bne 1b", "bx lr")),
    ],
)
def test_counts_from_a_trace_are_exact(target, compiler, spin, library):
    if runs_on_host(Target.parse(target)):
        pytest.skip("this machine times that target")
    settings = {"preamble": plain_function("spin", *spin), "options": BuildOptions(compiler=compiler)}
    harness = library("return spin(*(uint32_t *)in)", target, arguments=COUNT_ARGUMENTS, **settings)
    once, many = (harness.measure([np.uint32(count)]) for count in (1, 30_001))
    assert 3 < once.instructions < 20
    assert (many.instructions, many.weighted_instructions) == (once.instructions + 60_000, None)

    body = "before(2); spin(500); for (int i = 0; i < 3; ++i) { before(0); spin(100); after(0); } after(2)"
    sections = library(body, target, hooks=HOOKS, **settings).measure_sections([bytes(4)])
    assert sections[0].instructions == pytest.approx(3 * 201, abs=3 * 4)
    assert sections[2].instructions == pytest.approx(1001 + 3 * 201, abs=4 * 10)


def test_a_vector_instruction_weighs_the_registers_of_its_largest_group(library):
    weights = {
        "vsetivli zero, 1, e16, m2, ta, ma": 1,
        "vadd.vv v8, v8, v8": 2,
        "vwmacc.vx v8, a0, v4": 4,
        "vnclip.wi v4, v8, 0": 4,
        "vle8.v v4, (sp)": 1,
        "vle32.v v4, (sp)": 4,
        "vmv.x.s a1, v8": 1,
        "vmand.mm v1, v2, v3": 1,
        "vmv8r.v v8, v16": 8,
        "vsetivli zero, 1, e8, mf2, ta, ma": 1,
        "vsub.vv v8, v8, v8": 1,
        "vmv.v.i v2, 0": 1,
        "vsetivli zero, 1, e32, m4, ta, ma": 1,
        "vluxei8.v v8, (sp), v2": 4,
        "vfadd.vv v8, v8, v8": 4,
        "vfwcvt.f.f.v v16, v8": 8,
        "flw ft0, (sp)": 1,
    }
    # The second call begins with another vector type than the first, and its first instruction shows it.
    preamble = plain_function("timed", "vmv.v.i v24, 0", *weights, "ret")
    preamble += plain_function("start", "vsetivli zero, 1, e8, m1, ta, ma", "ret")
    measured = library("start(0); timed(0); return timed(0)", "c -march=rv32gcv", preamble=preamble).measure(
        [bytes(4)]
    )
    extra = sum(weights.values()) - len(weights)
    assert measured.weighted_instructions - measured.instructions == 2 * extra + 3


def test_the_count_survives_the_wrapping_of_the_counter(library):
    preamble = function("spin", "1:", ".rept 98", "nop", ".endr", "subs r0, #1", "bne 1b", "bx lr")
    harness = library(
        "return spin(*(uint32_t *)in)", "cortex-m4", preamble=preamble, arguments=COUNT_ARGUMENTS
    )
    once, long = (harness.measure([np.uint32(count)]).instructions for count in (1, 30_000_001))
    assert long - once == 3_000_000_000


def test_stack_flash_and_static_data(library):
    preamble = function("deep", "sub sp, #400", "str r0, [sp]", "add sp, #400", "bx lr")
    preamble += "const uint8_t table[5000] = {1}; uint8_t zeroed[300], initialised[200] = {1};"
    body = "zeroed[in[0]] = initialised[in[0]]++ + table[in[0]]; return deep(0)"
    measured = library(body, "cortex-m4", preamble=preamble).measure([bytes(4)])
    assert 400 <= measured.stack_bytes <= 416
    assert 5200 < measured.flash_bytes < 5300
    assert 500 <= measured.static_bytes < 508, "the two arrays, and at most padding"
    assert measured.ram_bytes == 16 + measured.static_bytes + measured.stack_bytes
    assert measured.seconds is None


@pytest.mark.parametrize("call", ["memset(out, 0, in[0])", "*(volatile float *)w /= in[0]"])
def test_flash_includes_library_routines(call, library):
    plain = library("out[0] = in[0]", "cortex-m3").footprint()
    assert plain.flash_bytes < 16
    assert library(call, "cortex-m3").footprint().flash_bytes > plain.flash_bytes + 100


@pytest.mark.parametrize("target", ["cortex-m0plus", "cortex-m55"])
def test_sections_sum_repeats_nest_and_leave_out_the_hooks(target, library):
    body = """before(5); spin(500);
              for (int i = 0; i < 10; ++i) { before(1); spin(100); after(1); }
              after(5); before(0); after(0)"""
    sections = library(body, target, preamble=SPIN, hooks=HOOKS).measure_sections([bytes(4)])
    assert {index: cost.calls for index, cost in sections.items()} == {0: 1, 1: 10, 5: 1}
    assert sections[0].instructions <= 2
    assert 2010 <= sections[1].instructions <= 2010 + 10 * 4
    assert 3011 <= sections[5].instructions <= 3011 + 11 * 10


def test_time_on_the_host(library):
    preamble = """#include <time.h>
    static void pause_for(long ns) { nanosleep(&(struct timespec){0, ns}, 0); }"""
    harness = library("", preamble=preamble, hooks=HOOKS)
    assert harness.measure([bytes(4)], seconds=0.01).seconds < 1e-4

    harness = library("pause_for(2000000); out[0] = 7", preamble=preamble)
    measured = harness.measure([bytes(4)], seconds=0.1)
    assert 0.002 <= measured.seconds < 0.05
    assert (measured.instructions, measured.step.outputs[0][0]) == (None, 7)

    body = "before(0); after(0); before(1); pause_for(2000000); after(1)"
    sections = library(body, preamble=preamble, hooks=HOOKS).measure_sections([bytes(4)], seconds=0.1)
    assert sections[0].seconds < 1e-4 < 0.0019 < sections[1].seconds < 0.05


def test_an_emulated_host_has_no_time_and_no_trace(library):
    harness = library("", "ppc32")
    assert harness.measure([bytes(4)], seconds=0).seconds is None
    with pytest.raises(ToolchainError, match="only Cortex-M"):
        harness.profile([bytes(4)])


@pytest.mark.parametrize(
    ("instructions", "cycles"),
    [
        (["smlad r1, r1, r1, r1", "mla r1, r1, r1, r1", "smull r1, r2, r1, r1"], 3),
        (["ldr r1, [sp]", "ldrb r2, [sp]", "ldrsh r3, [sp]"], 2 + 1 + 1),
        (["mov r1, sp", "str r1, [sp, #-4]", "nop", "ldr r1, [sp, #-4]", "ldr r2, [r1]"], 1 + 1 + 1 + 2 + 2),
        (["ldrd r1, r2, [sp]", "push {r4, r5, r6}", "pop {r4, r5, r6}"], 3 + 4 + 4),
        (["vpush {d8-d9}", "vpop {d8-d9}", "vfma.f32 s0, s1, s2", "vdiv.f32 s0, s1, s2"], 5 + 5 + 3 + 14),
        (["movs r1, #3", "1: subs r1, #1", "bne 1b"], 1 + 3 + (3 + 3 + 1)),
        (["cmp r0, #0", "ite eq", "udiveq r1, r1, r1", "ldrne r1, [sp]"], 1 + 0 + 7 + 2),
        ([".rept 1500", "add.w r1, r1, #1", ".endr"], 1500),
    ],
)
def test_the_cycle_estimate_follows_the_manual(instructions, cycles, library):
    harness = library("return timed(0)", "cortex-m4", preamble=function("timed", *instructions, "bx lr"))
    assert harness.profile([bytes(4)]).functions["timed"].estimated_cycles == cycles + 3


def test_the_profile_has_the_mix_and_a_listing(spinner):
    profile = spinner("cortex-m4").profile([np.uint32(50)])
    assert {name: cost.instructions for name, cost in profile.mix("spin").items()} == {
        "subs": 50,
        "bne": 50,
        "bx": 1,
    }
    assert profile.listing("spin").splitlines()[0].split()[:2] == ["50", "50"]
    assert "est. cycles" in str(profile)


def test_helium_instructions_are_named_but_get_no_cycles(library):
    preamble = function(
        "timed", "push {lr}", "mov r1, #9", "dls lr, r1", "1: vadd.i8 q0, q0, q1", "le lr, 1b", "pop {pc}"
    )
    harness = library("return timed(0)", "cortex-m55", preamble=preamble)
    profile = harness.profile([bytes(4)])
    assert profile.mix("timed")["vadd.i8"].instructions == 9
    assert profile.total.instructions == harness.measure([bytes(4)]).instructions
    assert profile.total.estimated_cycles is None


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("chunk_bytes", [7, 100, 10000])
def test_a_trace_reads_the_same_in_any_chunks_and_drops_blocks_that_did_not_run(
    chunk_bytes, line_end, monkeypatch
):
    def executed(address):
        return f"Trace 0: 0x7f00 [00800400/{address:08x}/00000110/ff000200] f\n"

    log = [
        executed(0x8),
        "IN: f\n0x00000010:  3801       subs r0, #1\n0x00000012:  f47f affd  bne.w #0x10\n\n",
    ]
    log += [executed(0x10), executed(0x10), "Stopped execution of TB chain before 0x7f00 [00000010] f\n"]
    log += [executed(0x10), executed(0x20), executed(0x10)]
    monkeypatch.setattr(tracing, "_CHUNK_BYTES", chunk_bytes)
    trace = tracing.BlockTrace(start=0x10, stop=0x20)
    trace.read(io.BytesIO("".join(log).replace("\n", line_end).encode()))
    assert trace.block_ends == {0x10: 0x16}
    assert trace.transitions == {(0x10, 0x10): 1, (0x10, 0x20): 1}
