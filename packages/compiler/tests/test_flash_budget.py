"""What a budget of flash buys, what it gives up, and when it refuses."""

import re
from functools import cache

import numpy as np
import pytest

import graven_ir as ir
from graven_compiler import CompileError, CompileOptions, Optimize
from graven_compiler.kernels.machine import Goal
from graven_compiler.schedule.code_allowance import CodeAllowance
from graven_compiler.schedule.search import choose_program
from graven_graph import Graph, Rounding, Sweep, integer_conv, ops, rescale, saturate
from graven_target import Target

M4 = Target.parse("cortex-m4")
SAME, AMPLE = Sweep(3, before=1, after=1), 1 << 24
WINOGRAD, DIRECT = "scalar_tile.winograd", "scalar_tile.convolution"


@cache
def network():
    """The first layer has many pixels and few weights, and the last has few pixels and many weights."""
    random = np.random.default_rng(0)
    source = x = ops.placeholder("x", (1, 32, 32, 16), ir.INT8)
    for channels, sweep in (16, SAME), (48, Sweep(1, 4)), (48, SAME):
        weights = random.integers(-127, 128, (channels, sweep.taps, sweep.taps, x.shape[3]))
        total = integer_conv(x, -9, ops.constant(weights, ir.INT8), 0, None, [sweep, sweep])
        x = saturate(rescale(total, 0.001, Rounding.TWICE), ir.INT8)
    return Graph((source,), (x,))


@cache
def program(**options):
    return choose_program(network(), "m", M4, CompileOptions(**options))


def kernels(**options):
    return [call.kernel for call in program(**options).kernel_calls]


def flash_of(found):
    allowance = CodeAllowance(Goal(M4, Optimize.SPEED), CompileOptions().link)
    return found.linked.parameter_bytes + allowance.of_program(found)


def flash(**options):
    return flash_of(program(**options))


def test_the_layer_where_a_byte_buys_most_comes_first():
    ample = flash(flash_budget=AMPLE)
    assert kernels() == kernels(flash_budget=flash()) == [DIRECT] * 3
    assert kernels(flash_budget=ample) == [WINOGRAD, DIRECT, WINOGRAD]
    assert kernels(flash_budget=ample - 1) == [WINOGRAD, DIRECT, DIRECT]


def test_the_least_that_is_named_is_met_and_is_that_of_the_shortest_code():
    with pytest.raises(CompileError, match="does not fit in 100 bytes of flash") as refusal:
        program(flash_budget=100)
    least = int(re.search(r"the least possible is (\d+)", str(refusal.value))[1])
    assert least == flash(flash_budget=least) == flash(optimize=Optimize.SIZE) < flash()
    with pytest.raises(CompileError, match=f"the least possible is {least}"):
        program(flash_budget=least - 1)


def test_a_tight_budget_shortens_only_the_layers_that_it_must():
    budget = flash() - 1
    assert flash(optimize=Optimize.SIZE) + 2000 < flash(flash_budget=budget) <= budget


@pytest.mark.parametrize(
    ("optimize", "reason"),
    [(Optimize.SPEED, "--flash-budget has no room"), (Optimize.SIZE, "--optimize size")],
)
def test_a_shortened_layer_names_the_option_that_shortened_it(optimize, reason):
    x = ops.placeholder("x", (1, 8, 20, 8), ir.INT8)
    weights = ops.constant(np.random.default_rng(0).integers(-127, 128, (8, 3, 3, 1)), ir.INT8)
    total = integer_conv(x, 0, weights, 0, None, [SAME, SAME], groups=8)
    graph = Graph((x,), (saturate(rescale(total, 0.001, Rounding.TWICE), ir.INT8),))
    options = CompileOptions(optimize=optimize, flash_budget=3500)
    (call,) = choose_program(graph, "m", M4, options).kernel_calls
    assert call.misses
    assert all(miss.reason.startswith(reason) for miss in call.misses)


def test_a_budget_of_ram_holds_too():
    usual, ample = program().plan.bytes, program(flash_budget=AMPLE).plan.bytes
    assert usual < ample
    for ram in usual, ample - 1:
        assert program(flash_budget=AMPLE, ram_budget=ram).plan.bytes <= ram
    assert WINOGRAD in kernels(flash_budget=AMPLE, ram_budget=ample - 1)


def test_the_other_goals_come_before_speed():
    least_ram = program(optimize=Optimize.RAM).plan.bytes
    assert program(optimize=Optimize.RAM, flash_budget=AMPLE).plan.bytes <= least_ram
    assert flash(optimize=Optimize.SIZE, flash_budget=AMPLE) == flash(optimize=Optimize.SIZE)


def test_layers_that_share_their_code_pay_for_it_once():
    """The depthwise layers call the same functions, and would lose far more than the pointwise one."""
    random = np.random.default_rng(0)
    source = x = ops.placeholder("x", (1, 12, 5, 32), ir.INT8)
    for groups in 32, 32, 32, 1:
        sweep = SAME if groups > 1 else Sweep()
        weights = ops.constant(
            random.integers(-127, 128, (32, sweep.taps, sweep.taps, 32 // groups)), ir.INT8
        )
        total = integer_conv(x, -9, weights, 0, None, [sweep, sweep], groups=groups)
        x = saturate(rescale(total, 0.001, Rounding.TWICE), ir.INT8)
    graph = Graph((source,), (x,))
    usual = choose_program(graph, "m", M4, CompileOptions())
    tight = choose_program(graph, "m", M4, CompileOptions(flash_budget=flash_of(usual) - 1))
    assert flash_of(tight) < flash_of(usual)
    assert [call.kernel for call in tight.kernel_calls] == ["scalar_tile.depthwise"] * 3 + [DIRECT]
