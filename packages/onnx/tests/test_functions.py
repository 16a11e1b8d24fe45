"""Local functions, and operators that users supply."""

import subprocess
import sys

import numpy as np
import pytest

from graven_graph import BlockedModelError, External, Value, ops
from graven_onnx import Ints, UnsupportedError, import_model, operator, registry, supported_operators
from testkit.agreement import assert_close
from testkit.onnx.models import parse, save, session_of

FUNCTIONS = """(float[2,3] x) => (float[2,3] y) {
    [outer] a = local.Twice<slope=0.5>(x, x)
    y = local.Leak(a)
}
<domain: "local", opset_import: ["": 21, "local": 1]>
Twice<slope>(p, q) => (r) { [first] s = local.Leak<alpha: float = @slope>(p)  r = Add(s, q) }
<domain: "local", opset_import: ["": 21]>
Leak<alpha: float = 0.25>(p) => (r) { [leak] r = LeakyRelu<alpha: float = @alpha>(p) }
"""


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry.OPERATORS, "_ranked", dict(registry.OPERATORS.all()))


def load(body, folder):
    return import_model(save(parse(f"(float[3] x) => (y) {{ {body} }}", k=[2, 0]), folder))


def test_functions_nest_and_pass_attributes_on(tmp_path):
    model, x = parse(FUNCTIONS), np.float32([[-4, -2, 0], [1, 2, 3]])
    graph = import_model(save(model, tmp_path)).graph
    assert_close(graph.evaluate([x]), session_of(model).run(None, {"x": x}))
    assert "outer/first/leak" in {value.name for value in graph.values()}


def test_a_user_supplies_a_decomposition(tmp_path):
    body = "y = local.Pick<scaleBy=2>(x, k)"
    with pytest.raises(BlockedModelError, match='unknown in the domain "local"'):
        load(body, tmp_path)

    @operator("Pick", domain="local")
    def pick(x: Value, positions: Ints, *, scale_by: float = 1.0) -> Value:
        if scale_by < 0:
            raise UnsupportedError("it only grows")
        return ops.stack([x[position] for position in positions]) * scale_by

    assert load(body, tmp_path).graph.evaluate([[1, 2, 3]])[0].tolist() == [6, 2]
    assert ("local", "Pick") in {(each.domain, each.name) for each in supported_operators()}
    with pytest.raises(BlockedModelError, match="it only grows"):
        load(body.replace("=2", "=-2"), tmp_path)
    with pytest.raises(BlockedModelError, match="its attribute 'shift' is not supported"):
        load(body.replace("scaleBy", "shift"), tmp_path)


def test_a_user_replaces_a_built_in_operator_with_a_c_function(tmp_path):
    @operator("Softmax")
    def softmax(x, **attributes):
        return ops.external("my_softmax", [x], [x.type])

    assert any(
        isinstance(value, External) for value in load("y = Softmax<axis=0>(x)", tmp_path).graph.values()
    )


def test_a_plug_in_supplies_an_operator(tmp_path):
    (tmp_path / "extra.py").write_text(
        "import graven_onnx\ngraven_onnx.operator('Twice', domain='local')(lambda x: x + x)\n"
    )
    (tmp_path / "extra-1.dist-info").mkdir()
    (tmp_path / "extra-1.dist-info" / "METADATA").write_text("Name: extra\nVersion: 1\n")
    (tmp_path / "extra-1.dist-info" / "entry_points.txt").write_text("[graven.plugins]\nextra = extra\n")
    save(parse("(int32 x) => (y) { y = local.Twice(x) }"), tmp_path)
    script = "import graven_onnx; print(*graven_onnx.import_model('model.onnx').graph.evaluate([21]))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "42\n"
