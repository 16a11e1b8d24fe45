"""Small files that ask for huge amounts of work. Each is imported in a process that has 2 GB."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from testkit.onnx.models import parse, save

IMPORT_ALL = """
import json, pathlib, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
from graven_graph import ModelError
from graven_onnx import import_model
messages = {}
for path in pathlib.Path(sys.argv[1]).iterdir():
    try:
        import_model(path)
        messages[path.stem] = "imported"
    except ModelError as error:
        messages[path.stem] = str(error)
print(json.dumps(messages))
"""
LOCAL = '<domain: "local", opset_import: ["": 21, "local": 1]>'


def graph(body, functions="", **constants):
    return parse(f"(float[1,1,1,1] x, bool c) => (y) {{ {body} }} {functions}", **constants)


def chain(count, step, first="x"):
    return f"t0 = Identity({first}) " + " ".join(f"t{n + 1} = {step.format(f't{n}')}" for n in range(count))


def nested(depth):
    inner = "y = Relu(x)"
    for _ in range(depth):
        inner = (
            f"y = If(c) <then_branch = t () => (y) {{ {inner} }}, else_branch = e () => (y) {{ y = Abs(x) }}>"
        )
    return graph(inner)


def doubling_functions(depth):
    calls = [
        f"{LOCAL} F{n}(a) => (r) {{ b = local.F{n + 1}(a) r = local.F{n + 1}(b) }}" for n in range(depth)
    ]
    return graph("y = local.F0(x)", " ".join([*calls, f"{LOCAL} F{depth}(a) => (r) {{ r = Neg(a) }}"]))


def folded(last):
    return graph(f"r = Range(zero, n, one) {last}", zero=0, n=2**21, one=1)


HOSTILE = {
    "nodes": (lambda: graph(chain(100_001, "Neg({})") + " y = Neg(t0)"), "more than 100000 nodes"),
    "nesting": (lambda: nested(26), "nested"),
    "recursion": (
        lambda: graph("y = local.F(x)", f"{LOCAL} F(a) => (r) {{ r = local.F(a) }}"),
        "call themselves",
    ),
    "expansion": (lambda: doubling_functions(22), "expand to more than"),
    "rank": (lambda: graph("y = Reshape(x, s)", s=[1] * 25), "the limit is 24"),
    "tensor": (lambda: graph("y = Expand(x, s)", s=[2**16, 2**16]), "larger than the limit"),
    "range": (lambda: graph("y = Range(a, b, d)", a=0, b=2**40, d=1), "the limit is"),
    "folding": (lambda: folded(chain(200, "Neg({})", "r") + " y = Neg(t200)"), "more than the limit"),
    "doubling": (
        lambda: folded(chain(6, "Concat<axis=0>({0}, {0})", "r") + " y = ReduceSum(t6)"),
        "imported",
    ),
    "shape list": (lambda: graph("s = Expand(a, n) y = Reshape(x, s)", a=1, n=[2**27]), "the limit is"),
    "outer sum": (
        lambda: graph(
            "s = Add(a, b) m = ReduceMax(s) y = Max(x, m)", a=np.ones((20000, 1), "f"), b=np.ones(20000, "f")
        ),
        "imported",
    ),
    "outer bound": (
        lambda: graph("s = Add(a, b) y = Max(x, s)", a=np.ones((20000, 1), "f"), b=np.ones(20000, "f")),
        "imported",
    ),
    "window": (
        lambda: graph(
            "y = MaxPool<kernel_shape=[30000,30000], pads=[29999,29999,0,0]>(w)", w=np.ones((1,) * 4, "f")
        ),
        "imported",
    ),
    "padded average": (
        lambda: graph("y = AveragePool<kernel_shape=[1,1], pads=[10000,10000,10000,10000]>(x)"),
        "the limit is",
    ),
    "deep kernel": (
        lambda: graph("w = ConstantOfShape(s) v = Expand(x, s) y = Conv(v, w)", s=[1, 1, 10**6, 1, 1]),
        "the limit is",
    ),
    "split": (
        lambda: graph(
            "e = Expand(x, s) q = SplitToSequence(e, s2) y = SequenceLength(q)", s=[10**8, 1, 1, 1], s2=1
        ),
        "more than",
    ),
}


@pytest.fixture(scope="module")
def messages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    for name, (make, _) in HOSTILE.items():
        save(make(), folder, f"{name}.onnx")
    # Each thread of NumPy's BLAS reserves memory of its own.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", IMPORT_ALL, folder]
    return json.loads(subprocess.check_output(command, env=environment, timeout=600))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the cap on memory")
@pytest.mark.parametrize("name", HOSTILE)
def test_a_hostile_file_is_imported_or_refused_within_the_cap(name, messages):
    assert HOSTILE[name][1] in messages[name]
