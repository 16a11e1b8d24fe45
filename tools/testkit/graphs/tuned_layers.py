"""Sets of seeded layers, and the comparison of tuned kernels with NumPy on them."""

import graven_ir as ir
from graven_compiler import compile_graph
from graven_toolchain import BuildOptions
from testkit.graphs.compiled import assert_runs_as_evaluated
from testkit.graphs.random_layers import RandomLayers

KINDS = ("plain", "depthwise", "pointwise", "grouped", "depthwise", "plain", "pool")
TYPES = (*[ir.INT8] * 7, ir.UINT8, ir.INT16, ir.FLOAT32)
STRICT = ("-Wall", "-Wextra", "-Werror")


def separate_layers(seed, count) -> RandomLayers:
    layers = RandomLayers(seed)
    for index in range(count):
        kind, of = KINDS[index % len(KINDS)], layers.pick(*TYPES)
        space = layers.pick(*[[layers.between(1, 6), layers.between(1, 15)]] * 3, [1, 1])
        depth = layers.pick(1, 3, 4, 6, 8, 9, 16, 18, *[37, 64, 150] * (kind == "pointwise"))
        layers.outputs.append(layers.layer(kind, layers.image([layers.pick(1, 1, 2), *space, depth], of)))
    layers.outputs.append(layers.addition(*(layers.image([3, 37]) for _ in range(2))))
    return layers


def chained_layers(seed, count) -> RandomLayers:
    """Tall images, so that the least memory needs every chain streamed."""
    layers = RandomLayers(seed)
    for index in range(count):
        x = layers.image([1, 90, layers.between(5, 9), layers.between(3, 8)], layers.pick(*TYPES))
        for kind in ("pointwise", KINDS[index % len(KINDS)], "pointwise"):
            x = layers.layer(kind, x)
        layers.outputs.append(x)
    return layers


def assert_runs_exactly(layers, target, options=None):
    """The C builds without a warning, and gives what NumPy makes of the graph. Gives the manifest."""
    graph = layers.graph
    assert_runs_as_evaluated(graph, layers.steps(), target, options=options, build=BuildOptions(flags=STRICT))
    return compile_graph(graph, "model", target, options).manifest
