"""Small files that invite exponential or quadratic work, and ones that are past a limit."""

import time

import numpy as np
import pytest

import graven
from graven_graph import ModelError
from graven_onnx import import_model
from testkit.agreement import assert_close
from testkit.onnx.models import model_of, parse, save, session_of

MOST_SECONDS = 8
RANDOM = np.random.default_rng(0)
VECTOR = {"x": np.float32([1, 2, 3, 4])}


def normal(*shape):
    return np.float32(RANDOM.normal(size=shape) / 4)


def chain(count, step, first):
    steps = (step.format(last=f"t{n}", next=f"t{n + 1}", n=n) for n in range(count))
    return f"t0 = Identity({first}) {' '.join(steps)} end = Identity(t{count})"


def nested_loops(depth, innermost, trips=1):
    """`innermost` computes `r0` from `v0`. The counters are `i0` and so on."""
    body = innermost
    for n in range(depth):
        header = f"b (int64 i{n}, bool c{n}, float[?] v{n}) => (k{n}, r{n})"
        body = f"r{n + 1} = Loop(trips, go, v{n + 1}) <body = {header} {{ k{n} = Identity(c{n}) {body} }}>"
    body = f"v{depth} = Identity(x) {body} y = Identity(r{depth})"
    return model_of(body, VECTOR, trips=trips, go=True, one=[1])


def growing_loops():
    return nested_loops(20, "r0 = Concat<axis=0>(v0, x)"), VECTOR


def loops_whose_counters_give_a_shape():
    total = chain(12, "{next} = Add({last}, i{n})", "one")
    return nested_loops(12, f"{total} e = Expand(x, one) z = Tile(e, end) r0 = Add(v0, z)"), VECTOR


def squared_weights():
    body, x = f"w = Cast<to=1>(q) {chain(40, '{next} = Mul({last}, {last})', 'w')}", {"x": normal(64, 64)}
    return model_of(f"{body} y = MatMul(x, end)", x, q=RANDOM.integers(-1, 2, (64, 64), np.int8)), x


def dense_block():
    layers, x = 100, {"x": normal(1, 2, 8, 8)}
    joins = [", ".join(["x", *(f"f{n}" for n in range(count))]) for count in range(layers)]
    body = " ".join(f"c{n} = Concat<axis=1>({join}) f{n} = Conv(c{n}, w{n})" for n, join in enumerate(joins))
    weights = {f"w{n}": normal(2, 2 * n + 2, 1, 1) / 4 for n in range(layers)}
    return model_of(f"{body} y = Identity(f{layers - 1})", x, **weights), x


def wide_strides():
    body, x = "y = ConvTranspose<strides=[64,64], pads=[5,5,5,5]>(x, w)", {"x": normal(1, 2, 3, 3)}
    return model_of(body, x, w=normal(2, 2, 100, 128)), x


def views_that_never_cancel():
    step = "u{n} = Transpose<perm=[0,3,1,2]>({last}) v{n} = Reshape(u{n}, s) {next} = Neg(v{n})"
    x = {"x": normal(1, 4, 8, 8)}
    body = f"c = Conv(x, w) {chain(400, step, 'c')} y = Identity(end)"
    return model_of(body, x, w=normal(4, 4, 1, 1), s=[1, 4, 8, 8]), x


@pytest.mark.parametrize(
    "make",
    [
        growing_loops,
        loops_whose_counters_give_a_shape,
        squared_weights,
        dense_block,
        wide_strides,
        views_that_never_cancel,
    ],
)
def test_it_compiles_quickly_and_rightly(make, tmp_path):
    model, inputs = make()
    path, start = save(model, tmp_path), time.process_time()
    artifact = graven.compile(path, "portable")
    assert time.process_time() - start < MOST_SECONDS
    assert_close(artifact.load().run(list(inputs.values())), session_of(model).run(None, inputs))


def doubling_functions():
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    calls = [f"{header} F{n}(a) => (r) {{ b = local.F{n + 1}(a) r = local.F{n + 1}(b) }}" for n in range(20)]
    last = f"{header} F20(a) => (r) {{ r = Neg(a) }}"
    return parse(f"(float[1] x) => (y) {{ y = local.F0(x) }} {' '.join(calls)} {last}")


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (nested_loops(20, "r0 = Bernoulli(v0)"), "Bernoulli"),
        (nested_loops(1, "r0 = Concat<axis=0>(v0, x)", 5000), "more than 4096 trips"),
        (nested_loops(2, "r0 = Concat<axis=0>(v0, x)", 400), "more than 100000 nodes"),
        (doubling_functions(), "more than 100000 nodes"),
    ],
    ids=["blocked", "trips", "nested trips", "functions"],
)
def test_it_is_refused_long_before_the_limit_is_spent(model, cause, tmp_path):
    path, start = save(model, tmp_path), time.process_time()
    with pytest.raises(ModelError, match=cause):
        import_model(path)
    assert time.process_time() - start < MOST_SECONDS / 2
