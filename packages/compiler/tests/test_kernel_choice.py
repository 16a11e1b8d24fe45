"""Which kernel each kind of layer gets on each machine, and what a plan promises."""

from dataclasses import replace

import numpy as np
import pytest

import graven_ir as ir
from graven_compiler import CompileOptions, Declined, Goal, Job, Optimize, compile_graph, kernel
from graven_compiler.kernels.job import Rows
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.selection import choose_kernel, kernels_for
from graven_compiler.memory.allocations import Allocation
from graven_graph import (
    Graph,
    Rounding,
    Sweep,
    centered,
    fuse,
    integer_conv,
    ops,
    rescale,
    saturate,
    topological_order,
)
from graven_graph.passes import fuse_requantizations
from graven_target import Target, register_kind

SAME, STILL = [Sweep(3, 1, 1, 1, 1)] * 2, [Sweep()] * 2


def image(of="int8"):
    return ops.placeholder("x", (1, 8, 8, 16), of)


def weights(shape, of):
    return ops.constant(np.random.default_rng(0).integers(-7, 8, shape), of)


def requantized(total, to=ir.INT8):
    return saturate(rescale(total, 0.01, Rounding.TWICE) + 3, to)


def integer_layer(shape, sweeps, of="int8", groups=1, stored="int8"):
    x = image(of)
    return requantized(integer_conv(x, 0, weights(shape, stored), 0, None, sweeps, groups=groups), x.dtype)


def float_layer(shape, sweeps, stored="float32", groups=1):
    return ops.conv(image("float32"), ops.cast(weights(shape, stored), "float32"), sweeps, groups=groups)


LAYERS = {
    "int8 conv": lambda: integer_layer((16, 3, 3, 16), SAME),
    "int8 grouped": lambda: integer_layer((16, 3, 3, 4), SAME, groups=4),
    "int8 depthwise": lambda: integer_layer((16, 3, 3, 1), SAME, groups=16),
    "int4 conv": lambda: integer_layer((16, 3, 3, 16), SAME, stored="int4"),
    "int4 depthwise": lambda: integer_layer((16, 3, 3, 1), SAME, groups=16, stored="int4"),
    "int16 conv": lambda: integer_layer((16, 1, 1, 16), STILL, "int16"),
    "float conv": lambda: float_layer((16, 3, 3, 16), SAME),
    "float depthwise": lambda: float_layer((16, 3, 3, 1), SAME, groups=16),
    "float16 weights": lambda: float_layer((16, 3, 3, 16), SAME, "float16"),
    "posit weights": lambda: float_layer((16, 3, 3, 16), SAME, "custom[posit16]16"),
    "float matmul": lambda: ops.matmul(image("float32"), ops.placeholder("y", (1, 8, 16, 8), "float32")),
    "int8 max pool": lambda: ops.window("max", image(), [Sweep(2, 2)] * 2),
    "int8 sum pool": lambda: requantized(ops.window("add", image(), SAME)),
    "int8 global sum": lambda: ops.reduce("add", ops.cast(image(), "int32"), (1, 2)),
    "int8 product": lambda: requantized(centered(image(), 1) * centered(image(), 2)),
    "int8 concat": lambda: ops.concat([image(), image()], 3),
    "float exp": lambda: ops.apply("exp", image("float32")),
    "float sine": lambda: ops.apply("sin", image("float32")),
}
TARGETS = (
    "portable",
    "cortex-m0plus",
    "cortex-m3",
    "cortex-m4",
    "cortex-m55",
    "riscv32",
    "x86-64-v3",
    "aarch64",
    "armv7-neon",
    "riscv32-vector",
    "riscv64-vector",
)
FAMILIES = """
                 portable m0plus  m3      m4      m55     riscv32 x86     aarch64 armv7   rv32v   rv64v
int8 conv        scalar   scalar  scalar  scalar  inner   scalar  outer   outer   outer   outer   outer
int8 grouped     scalar   scalar  scalar  scalar  inner   scalar  outer   outer   outer   outer   outer
int8 depthwise   scalar   scalar  scalar  scalar  inner   scalar  outer   outer   outer   outer   outer
int4 conv        scalar   scalar  scalar  scalar  inner   scalar  outer   outer   outer   outer   outer
int4 depthwise   scalar   scalar  scalar  scalar  inner   scalar  outer   outer   outer   outer   outer
int16 conv       scalar   scalar  scalar  scalar  inner   scalar  outer   outer   outer   outer   outer
float conv       scalar   generic generic scalar  inner   generic outer   outer   outer   generic outer
float depthwise  scalar   generic generic scalar  inner   generic outer   outer   outer   generic outer
float16 weights  decoded  decoded decoded scalar  inner   decoded outer   outer   outer   decoded outer
posit weights    decoded  decoded decoded decoded decoded decoded decoded decoded decoded decoded decoded
float matmul     scalar   generic generic scalar  inner   generic outer   outer   outer   generic outer
int8 max pool    generic  generic generic lanes   lanes   generic lanes   lanes   lanes   lanes   lanes
int8 sum pool    generic  generic generic generic inner   generic lanes   lanes   lanes   lanes   lanes
int8 global sum  generic  generic generic generic lanes   generic lanes   lanes   lanes   lanes   lanes
int8 product     generic  generic generic generic lanes   generic lanes   lanes   lanes   lanes   lanes
int8 concat      generic  generic lanes   lanes   lanes   generic lanes   lanes   lanes   lanes   lanes
float exp        generic  generic generic generic lanes   generic lanes   lanes   lanes   generic lanes
float sine       generic  generic generic generic generic generic lanes   lanes   lanes   generic lanes
"""
EXPECTED = {line[:16].strip(): line[16:].split() for line in FAMILIES.splitlines()[2:]}


def graph_of(root):
    leaves = [value for value in topological_order([root]) if not value.operands and not value.is_constant]
    return Graph(tuple(leaves), (root,))


def entry_of(name, target, **options):
    library = compile_graph(graph_of(LAYERS[name]()), target=target, options=CompileOptions(**options))
    (entry,) = library.manifest["layers"]
    return entry


@pytest.mark.parametrize("name", LAYERS)
def test_each_layer_gets_its_kernel(name):
    kernels = [entry_of(name, target)["kernel"] for target in TARGETS]
    assert [each.replace("_", ".").partition(".")[0] for each in kernels] == EXPECTED[name]
    assert entry_of(name, "wasm32")["kernel"] == kernels[TARGETS.index("aarch64")]


@pytest.mark.parametrize(
    ("name", "target", "options", "missed"),
    [
        ("int8 conv", "cortex-m55", {}, {}),
        (
            "float conv",
            "cortex-m3",
            {},
            {"scalar_tile.convolution": "the machine has no floating-point unit"},
        ),
        (
            "float sine",
            "cortex-m55",
            {},
            {"lanes.elementwise": "no vector instruction does its sin of float32"},
        ),
        (
            "int8 conv",
            "aarch64",
            {"optimize": Optimize.SIZE},
            {"outer_product.convolution": "--optimize size takes the shorter code"},
        ),
    ],
)
def test_a_kernel_that_declines_says_why(name, target, options, missed):
    assert {each["kernel"]: each["reason"] for each in entry_of(name, target, **options)["missed"]} == missed


def test_a_plug_in_can_say_why_too():
    register_kind("choosy", parent="c")

    def accepts(*_):
        raise Declined("the accelerator is for images of 224 x 224")

    kernel("choosy.conv", accepts, level=20, kind="choosy")(lambda job: None)
    (missed,) = entry_of("int8 conv", "choosy")["missed"]
    assert missed == {"kernel": "choosy.conv", "reason": "the accelerator is for images of 224 x 224"}


@pytest.mark.parametrize("rows", [None, 1, 4])
@pytest.mark.parametrize("target", ["portable", "cortex-m4", "cortex-m55", "x86-64-v3"])
def test_a_plan_names_all_the_scratch_that_its_kernel_takes(target, rows):
    goal = Goal(Target.parse(target), Optimize.SPEED)
    for name, make in LAYERS.items():
        (layer,) = fuse(fuse_requantizations(graph_of(make())).outputs)
        if rows and not layer.anchor.splits_along(1):
            continue
        plan = choose_kernel(replace(Problem.of(layer), rows_per_call=rows), goal, kernels_for(goal)).plan
        places = {each: Allocation("tensor", each.dtype, each.size) for each in (layer.root, *layer.reads)}
        job = Job(layer, goal, places, ir.Builder("layer"))
        job.rows = rows and Rows(ir.as_index(0), rows)
        plan.write(job)
        taken = [each for each in job.buffers if isinstance(each, Allocation) and each not in places.values()]
        assert sorted(each.bytes for each in taken) == sorted(each.bytes for each in plan.scratch), name
