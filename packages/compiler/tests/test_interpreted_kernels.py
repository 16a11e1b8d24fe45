"""Each machine's kernels on seeded small layers, in the interpreter, against NumPy's evaluation."""

import os

import numpy as np
import pytest

import graven_ir as ir
from graven_compiler import CompileOptions, Optimize, compile_graph
from graven_graph import Sweep, ops
from testkit.graphs.helium_assembly import helium_routine
from testkit.graphs.interpreted import assert_interprets_as_evaluated
from testkit.graphs.random_layers import RandomLayers

TARGETS = [
    *("portable", "cortex-m0plus", "cortex-m3", "cortex-m4", "cortex-m55", "riscv32"),
    *("x86-64-v3", "c -mcpu=cascadelake", "aarch64", "c -mcpu=cortex-a76"),
    *("armv7-neon", "riscv32-vector"),
]
KINDS = ("plain", "depthwise", "pointwise", "grouped", "pool")
TYPES = (ir.INT8, ir.INT8, ir.INT8, ir.UINT8, ir.INT16, ir.FLOAT32)
# A seed makes several layers, so it counts as many rounds.
SEEDS = range(max(int(os.environ.get("GRAVEN_FUZZ_ROUNDS", "100")) // 50, 1))

pytestmark = pytest.mark.fuzz


def seeded(target, *numbers):
    """Each target gets layers of its own, since most of their kernels' code is shared."""
    return RandomLayers([TARGETS.index(target), *numbers])


def check(layers, target, optimize=Optimize.SPEED):
    options = CompileOptions(optimize=optimize)
    return assert_interprets_as_evaluated(layers.graph, layers.steps(), target, options, helium_routine)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("target", TARGETS)
def test_separate_layers(target, seed):
    layers = seeded(target, seed)
    for kind in KINDS:
        for of in (ir.INT8, layers.pick(*TYPES)):
            depth = layers.pick(1, 3, 4, 6, 8, 9, *[16, 18, 37] * (kind not in ("plain", "grouped")))
            shape = [layers.pick(1, 1, 2), layers.between(1, 3), layers.between(1, 7), depth]
            layers.outputs.append(layers.layer(kind, layers.image(shape, of)))
    layers.outputs.append(layers.addition(*(layers.image([3, 37]) for _ in range(2))))
    kernels = check(layers, target)
    assert any(not name.startswith("generic.") for name in kernels)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("target", TARGETS)
def test_a_streamed_chain(target, seed):
    layers = seeded(target, seed, 1)
    x = layers.image([1, 24, layers.between(2, 4), layers.between(2, 4)], layers.pick(*TYPES))
    for kind in ("pointwise", layers.pick("depthwise", "pool"), "pointwise"):
        x = layers.layer(kind, x)
    layers.outputs.append(x)
    check(layers, target, Optimize.RAM)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("target", TARGETS)
def test_a_streamed_sequence(target, seed):
    """Each call takes several rows, the last call fewer, and the buffers between the layers slide."""
    layers = seeded(target, seed, 2)
    layers.outputs.append(layers.sequence(layers.between(130, 170)))
    check(layers, target, Optimize.RAM)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("target", TARGETS)
def test_reductions_and_maps(target, seed):
    layers = seeded(target, seed, 3)
    for _ in range(4):
        layers.outputs += [layers.reduction(), layers.movement()]
    check(layers, target, layers.pick(*Optimize))


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize("rows", [np.s_[:-2], np.s_[3:], np.s_[1:-4:3]], ids=["first", "last", "every third"])
def test_a_stream_passes_through_a_slice_of_rows(rows, width):
    layers = RandomLayers(width)
    x = layers.image([1, 160 // width, width, 2], ir.FLOAT32)
    hidden = layers.float_conv(x, (2, 3, 1, 2), [Sweep(3, before=2, after=2), Sweep()], 1)
    layers.outputs.append(ops.window("max", hidden[:, rows], [Sweep(2), Sweep()]))
    check(layers, "cortex-m4", Optimize.RAM)
    library = compile_graph(layers.graph, options=CompileOptions(optimize=Optimize.RAM))
    assert library.manifest["workspace_bytes"] < hidden.type.bytes / 3
