"""Under `--optimize ram`, recurrent layers and their neighbours keep their results and store no sequence."""

import os

import numpy as np
import pytest

from graven_compiler import CompileOptions, Optimize, compile_graph
from graven_graph import Graph, Loop, Sweep, ops
from graven_graph.passes import run_step_by_step
from testkit.agreement import assert_close
from testkit.graphs.helium_assembly import helium_routine
from testkit.graphs.interpreted import InterpretedGraph

CELLS = 6


class Network:
    """Builds layers on sequences of [steps, batch, channels]."""

    def __init__(self, steps, batch=1, seed=0):
        self.random, self.steps, self.inputs = np.random.default_rng(seed), steps, []
        self.x = self.given(steps, batch, CELLS)

    def given(self, *shape, dtype="float32"):
        self.inputs.append(ops.placeholder(f"x{len(self.inputs)}", shape, dtype))
        return self.inputs[-1]

    def weights(self, *shape):
        return ops.constant(self.random.uniform(-0.5, 0.5, shape), "float32")

    def dense(self, x, units=CELLS):
        return x @ self.weights(x.shape[-1], units) + self.weights(units)

    def recurrent(self, x, first=None):
        projected, weights = self.dense(x, 2 * CELLS), self.weights(CELLS, CELLS)

        def step(time, hidden):
            row = ops.take(projected, time, checked=False)
            hidden = ops.clip(row[:, :CELLS] + row[:, CELLS:] * (hidden @ weights), -1, 1)
            return [ops.constant(True), hidden, hidden]

        first = ops.full((x.shape[1], CELLS), 0, "float32") if first is None else first
        return ops.loop(step, [first], self.steps)[1]

    def spectrogram(self, *, mirrored):
        if mirrored:
            signal = self.given(1, 5 * self.steps + 3)
            signal = ops.concat([signal[:, 4:0:-1], signal, signal[:, -2:-6:-1]], 1)
        else:
            signal = ops.cast(self.given(1, 5 * self.steps + 11, dtype="int16"), "float32") / 4
        frames = ops.frames(signal, 16, 5) * np.hanning(16)
        return ops.move_axis(ops.l2_norm(ops.fourier(frames[..., None], 32, onesided=True), -1)[..., 0], 0, 1)

    def graph(self, *outputs):
        return Graph(tuple(self.inputs), outputs)

    def samples(self):
        return [self.random.normal(0, 2, each.shape).astype(each.dtype.numpy) for each in self.inputs]


NETWORKS = {
    "the last step": lambda n: n.dense(n.recurrent(n.x)[-1]),
    "every step": lambda n: n.recurrent(n.x),
    "a head on each step": lambda n: ops.softmax(n.dense(n.recurrent(n.x), 3)),
    "a residual stack": lambda n: n.recurrent(n.recurrent(y := n.dense(n.x)) + y)[-1],
    "a mean over time": lambda n: ops.mean(n.recurrent(n.x), 0),
    "backwards": lambda n: ops.reduce("max", n.recurrent(ops.flip(n.x, 0)), [0, 2]),
    "an encoder and a decoder": lambda n: n.recurrent(n.x, first=n.recurrent(n.x)[-1]),
    "a spectrogram": lambda n: n.recurrent(n.spectrogram(mirrored=False))[-1],
    "a centred spectrogram": lambda n: n.recurrent(n.spectrogram(mirrored=True))[-1],
}


@pytest.mark.parametrize("name", NETWORKS)
def test_the_workspace_does_not_grow_with_the_length(name):
    def workspace(steps):
        network = Network(steps)
        graph = network.graph(NETWORKS[name](network))
        return compile_graph(graph, "model", "cortex-m4", CompileOptions(optimize=Optimize.RAM)).manifest[
            "workspace_bytes"
        ]

    assert workspace(9) == workspace(900)


@pytest.mark.parametrize(
    ("name", "target"), list(zip(NETWORKS, ["cortex-m55", "x86-64-v3", "portable"] * 3, strict=True))
)
def test_the_results_stay(name, target):
    network = Network(8)
    graph, inputs = network.graph(NETWORKS[name](network)), network.samples()
    (outputs,) = InterpretedGraph(run_step_by_step(graph), target, assembly=helium_routine).run([inputs])
    assert_close(outputs, graph.evaluate(inputs), 1e-5)


def test_a_wide_layer_that_must_be_stored_stays_outside_the_loop():
    n = Network(8)
    wide = ops.maximum(n.dense(n.recurrent(n.x), 64), 0)
    (loop,) = (
        each
        for each in run_step_by_step(n.graph(ops.scan("add", wide, 0))).values()
        if isinstance(each, Loop)
    )
    assert [result.bytes for result in loop.results] == [4 * CELLS, 4 * 8 * CELLS]


def test_a_long_sum_over_time_keeps_its_precision():
    x = ops.placeholder("x", (1100, 1), "float32")
    (copy,) = ops.loop(lambda time: [ops.constant(True), ops.take(x, time, checked=False)], [], 1100)
    data = np.array([1] + [2**-25] * 1099, np.float32)
    (total,) = run_step_by_step(Graph((x,), (ops.reduce("add", copy, 0),))).evaluate([data])
    assert total.item() == pytest.approx(1 + 1099 * 2**-25, abs=2**-23)


@pytest.mark.parametrize(
    "padded",
    [
        lambda x: ops.pad(x, [1, 0, 0], [1, 0, 0]),
        lambda x: ops.conv(
            x[None], ops.full((1, 2, 1, CELLS), 1, "float32"), [Sweep(2, 2, 1, 1, 1), Sweep()]
        ),
    ],
)
def test_two_steps_keep_their_padding_on_either_side(padded):
    n = Network(2)
    graph, inputs = n.graph(padded(n.recurrent(n.x))), n.samples()
    assert_close(run_step_by_step(graph).evaluate(inputs), graph.evaluate(inputs), 1e-5)


def random_layer(n, x, other):
    layers = [
        *[lambda: n.recurrent(x)] * 3,
        lambda: n.recurrent(x, first=other[-1]),
        lambda: n.dense(ops.maximum(n.dense(x, int(n.random.choice([2, 20]))), 0)),
        lambda: n.dense(ops.concat([x, other], 2)),
        lambda: x * other,
        lambda: x + n.weights(n.steps, 1, 1),
        lambda: ops.flip(x, 0),
        lambda: ops.softmax(x, int(n.random.integers(3))),
        lambda: x - ops.mean(other, 0),
        lambda: x * other[int(n.random.choice([0, -1]))],
        lambda: ops.pad(x, [1, 0, 0], [-1, 0, 0]),
        lambda: ops.reshape(ops.transpose(x), x.shape),
        lambda: ops.take(x, n.random.permutation(n.steps)),
        lambda: ops.window("max", x[None], [Sweep(3, before=1, after=1), Sweep()])[0],
    ]
    return layers[n.random.integers(len(layers))]()


@pytest.mark.fuzz
@pytest.mark.parametrize("seed", range(int(os.environ.get("GRAVEN_FUZZ_ROUNDS", "100")) // 5))
def test_random_networks_keep_their_results(seed):
    network = Network(2 + seed % 5, 1 + seed % 2, seed)
    values = [network.x, network.recurrent(network.x)]
    for _ in range(7):
        values.append(random_layer(network, values[-1], values[network.random.integers(len(values))]))
    graph, inputs = network.graph(values[-1], values[seed % 7][-1]), network.samples()
    assert_close(run_step_by_step(graph).evaluate(inputs), graph.evaluate(inputs), 1e-5)
