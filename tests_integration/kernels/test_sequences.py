"""Chains of 1-D layers stream, in little memory and for little more time."""

import re

import numpy as np
import pytest

import graven
import graven_ir as ir
from graven_compiler import CompileOptions, Optimize, compile_graph
from graven_graph import Graph, Rounding, Sweep, integer_conv, ops, rescale, saturate
from graven_toolchain import BuildOptions
from testkit.graphs.compiled import assert_runs_as_evaluated, harness_for
from testkit.graphs.random_layers import RandomLayers
from testkit.graphs.tuned_layers import STRICT
from testkit.onnx.models import parse, save, session_of
from testkit.onnx.quantizer import weights

LEAST_RAM = CompileOptions(optimize=Optimize.RAM)
SAME = Sweep(3, 1, 1, 1, 1)


def chain(of, sweeps=(SAME,) * 4):
    """Four convolutions of 4096 x 16, and a global pool."""
    random = np.random.default_rng(0)
    source = x = ops.placeholder("x", (1, 4096, 16), of)
    for sweep in sweeps:
        weights = random.integers(-127, 128, (16, sweep.taps, 16))
        if of.is_float:
            x = ops.maximum(ops.conv(x, ops.constant(weights / 500, of), [sweep]) + 0.1, 0)
        else:
            total = integer_conv(x, -9, ops.constant(weights, of), 0, None, [sweep])
            x = saturate(rescale(total, random.uniform(0.001, 0.003, 16), Rounding.TWICE) - 9, of, -9)
    pooled = ops.mean(x, 1) if of.is_float else ops.reduce("add", ops.cast(x, ir.INT32), 1)
    return Graph((source,), (pooled,)), [random.integers(-100, 100, source.shape).astype(of.numpy)]


@pytest.mark.parametrize("target", ["portable", "native", "x86-64-v3", "cortex-m4", "cortex-m55"])
def test_four_float_layers_fit_four_kilobytes(target):
    graph, inputs = chain(ir.FLOAT32)
    assert compile_graph(graph, "model", target, LEAST_RAM).manifest["workspace_bytes"] <= 4096
    (result,) = harness_for(graph, target, options=LEAST_RAM).run([inputs])
    np.testing.assert_allclose(result.outputs[0], graph.evaluate(inputs)[0], rtol=2e-5)


@pytest.mark.parametrize(
    "layer",
    [
        "padded{n} = Pad(x{n}, causal)  sum{n} = Conv(padded{n}, w{n})",
        "long{n} = Conv<pads=[2,2]>(x{n}, w{n})  sum{n} = Slice(long{n}, start, stop, time)",
    ],
    ids=["padded", "cropped"],
)
def test_causal_layers_as_pytorch_exports_them_fit_four_kilobytes(layer, tmp_path):
    layers = " ".join(f"{layer.format(n=n)}  x{n + 1} = Relu(sum{n})" for n in range(4))
    numbers = {"causal": [0, 0, 2, 0, 0, 0], "start": [0], "stop": [-2], "time": [2]}
    model = parse(
        f"(float[1,16,4096] x0) => (float[1,16,1] y) {{ {layers}  y = GlobalAveragePool(x4) }}",
        **{name: np.int64(each) for name, each in numbers.items()},
        **weights(**{f"w{n}": (16, 16, 3) for n in range(4)}),
    )
    artifact = graven.compile(save(model, tmp_path), optimize="ram")
    assert artifact.manifest["workspace_bytes"] <= 4096
    x = np.random.default_rng(0).normal(size=(1, 16, 4096)).astype(np.float32)
    (result,) = artifact.harness().run([[x]])
    np.testing.assert_allclose(result.outputs, session_of(model).run(None, {"x0": x}), rtol=1e-4)


@pytest.mark.parametrize("target", ["cortex-m0plus", "cortex-m4", "cortex-m55"])
@pytest.mark.parametrize(
    "sweeps",
    [(SAME,) * 4, (Sweep(5),) * 4, [Sweep(3, 1, 4**n, 2 * 4**n, 0) for n in range(4)]],
    ids=["same", "valid", "dilated"],
)
def test_streaming_an_int8_chain_costs_few_instructions(target, sweeps):
    graph, inputs = chain(ir.INT8, sweeps)
    unstreamed = harness_for(graph, target, options=CompileOptions(ram_budget=1 << 20)).measure(inputs)
    streamed = harness_for(graph, target, options=LEAST_RAM).measure(inputs)
    np.testing.assert_array_equal(streamed.step.outputs[0], graph.evaluate(inputs)[0])
    assert streamed.ram_bytes - inputs[0].nbytes < 8000 < 100_000 < unstreamed.ram_bytes - inputs[0].nbytes
    assert streamed.instructions <= 1.15 * unstreamed.instructions


def test_a_budget_just_below_the_usual_buffers_shortens_calls_only_a_little():
    graph, inputs = chain(ir.INT8)
    usual = harness_for(graph, "cortex-m55", options=LEAST_RAM).measure(inputs)
    tight = harness_for(graph, "cortex-m55", options=CompileOptions(ram_budget=4096)).measure(inputs)
    np.testing.assert_array_equal(tight.step.outputs[0], graph.evaluate(inputs)[0])
    assert tight.ram_bytes < usual.ram_bytes
    assert tight.instructions <= 1.2 * usual.instructions


def test_long_calls_of_pointwise_layers_divide_no_index():
    graph, _ = chain(ir.INT8, (SAME, Sweep()) * 2)
    library = compile_graph(graph, "model", "cortex-m55", CompileOptions(ram_budget=40_000))
    assert not re.search(r"\) [/%] \d", library.read("model.c").decode())


@pytest.mark.parametrize(
    "target", ["portable", "native", "aarch64", "cortex-m0plus", "cortex-m4", "cortex-m55"]
)
def test_fuzz_sequences(target):
    layers = RandomLayers(list(target.encode()))
    layers.outputs += [layers.sequence(layers.between(300, 400)) for _ in range(5)]
    build = BuildOptions(flags=STRICT, sanitize=target in ("portable", "native"))
    assert_runs_as_evaluated(layers.graph, layers.steps(), target, options=LEAST_RAM, build=build)
