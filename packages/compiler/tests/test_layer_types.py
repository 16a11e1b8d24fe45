"""Vector kernels off the int8 path, in the interpreter, against NumPy's evaluation."""

import pytest

from graven_compiler import CompileOptions, Optimize, compile_graph
from testkit.graphs import layer_types
from testkit.graphs.helium_assembly import helium_routine
from testkit.graphs.interpreted import assert_interprets_as_evaluated
from testkit.graphs.random_layers import RandomLayers

TARGETS = (
    "cortex-m55",
    "x86-64-v3",
    "c -mcpu=cascadelake",
    "c -mcpu=cortex-a76",
    "armv7-neon",
    "riscv64-vector",
    "wasm32",
)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("add", layer_types.TUNED, ids=lambda add: add.__name__)
def test_they_are_tuned_and_exact(add, target):
    layers = RandomLayers(TARGETS.index(target))
    add(layers)
    options = CompileOptions(optimize=layers.pick(Optimize.SPEED, Optimize.RAM))
    kernels = assert_interprets_as_evaluated(layers.graph, layers.steps(), target, options, helium_routine)
    assert {name.partition(".")[0] for name in kernels} <= {"inner_product", "outer_product", "lanes"}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("shape", "groups"), [((32, 3, 3, 32), 1), ((32, 4, 4, 1), 32)])
def test_int4_weights_take_half_the_bytes(shape, groups, target):
    def parameter_bytes(weights):
        layers = RandomLayers(0)
        layers.outputs.append(layer_types.sums(layers, [1, 5, 5, 32], "int8", shape, weights, groups))
        return compile_graph(layers.graph, "model", target).manifest["parameter_bytes"]

    assert parameter_bytes("int8") - parameter_bytes("int4") == shape[0] * shape[1] * shape[2] * shape[3] // 2


@pytest.mark.parametrize("target", TARGETS)
def test_int4_weights_with_zero_points_stay_packed(target):
    layers = RandomLayers(0)
    layers.outputs.append(layer_types.sums(layers, [1, 5, 5, 32], "int8", (64, 3, 3, 32), "uint4"))
    assert compile_graph(layers.graph, "model", target).manifest["parameter_bytes"] < 0.55 * 64 * 9 * 32
