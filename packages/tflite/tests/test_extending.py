import subprocess
import sys

import pytest

from graven_graph import BlockedModelError, ops, require
from graven_tflite import operator, registry


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry.OPERATORS, "_ranked", dict(registry.OPERATORS.all()))


def test_a_custom_operator_gets_its_inputs_and_options(builder, evaluate):
    @operator("ScaledSum", types=["float32"])
    def scaled_sum(call, a, b=None):
        total = a.value if b is None else a.value + b.value
        return total * call.custom_options[0]

    x = builder.input((2,), "float32")
    outputs = [builder.op("ScaledSum", x, other, custom_options=b"\x03") for other in (x, None)]
    assert [each.tolist() for each in evaluate(builder.finish(*outputs), [[[1, 2]]])[0]] == [[6, 12], [3, 6]]


def test_a_missing_builtin_gets_its_options_by_name(builder, evaluate):
    @operator("FAKE_QUANT")
    def fake_quant(_, x, *, min, max):
        return ops.clip(x.value, min, max)

    content = builder.finish(builder.op("FAKE_QUANT", builder.input((3,), "float32"), min=-1.0, max=2.0))
    assert evaluate(content, [[[-5, 0, 5]]])[0][0].tolist() == [-1, 0, 2]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda _, x: require(False, "only on Tuesdays"), "only on Tuesdays"),
        (lambda _, x: ops.cast(x.value, "int32"), r"it gives int32\[2\], but tensor 't0_1' is float32\[2\]"),
        (lambda _, x: [x.value, x.value], r"it has 2 output\(s\), not 1"),
    ],
)
def test_an_operators_refusal_or_mistake_is_a_blocker(builder, load, function, cause):
    operator("Mine")(function)
    with pytest.raises(BlockedModelError, match=cause):
        load(builder.finish(builder.op("Mine", builder.input((2,), "float32"))))


PLUGIN = """
from graven_tflite import operator

@operator("Twice")
def twice(call, x):
    return x.value * 2
"""


def test_an_installed_plug_in_supplies_an_operator(builder, tmp_path):
    (tmp_path / "twice.py").write_text(PLUGIN)
    metadata = tmp_path / "twice-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: twice\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[graven.plugins]\ntwice = twice\n")
    (tmp_path / "m.tflite").write_bytes(builder.finish(builder.op("Twice", builder.input((1,), "int32"))))
    script = "from graven_tflite import import_model; print(import_model('m.tflite').graph.evaluate([21])[0])"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "[42]\n"
