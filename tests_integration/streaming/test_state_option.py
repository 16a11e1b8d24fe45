"""`--state` against runtimes whose outputs the test itself feeds back."""

import numpy as np
import onnx
import pytest

import graven
from testkit.agreement import assert_agree
from testkit.command_line import graven_command, graven_json, refusal, write_onnx
from testkit.onnx.models import session_of
from testkit.public_models import model_path
from testkit.tflite.builder import Builder
from testkit.tflite.references import run_litert, run_tflm

RANDOM = np.random.default_rng(0)
CACHE = (1, 2, 64, 16)
CACHE_BYTES = 4 * int(np.prod(CACHE))
ATTENTION = """
    turned = Transpose<perm=[0,1,3,2]>(keys)
    scores = MatMul(x, turned)
    shares = Softmax(scores)
    y = MatMul(shares, keys)
"""
UPDATES = {
    "shifted": f"""kept = Slice(past, one, end, two)  keys = Concat<axis=2>(kept, x)
        present = Identity(keys) {ATTENTION}""",
    "appended": f"keys = Concat<axis=2>(past, x)  present = Slice(keys, one, end, two) {ATTENTION}",
    "scattered": f"""places = Expand(at, row)  keys = ScatterElements<axis=2>(past, places, x)
        present = Identity(keys) {ATTENTION}""",
    "convolved": "kept = Slice(past, one, end, two)  present = Concat<axis=2>(kept, x)  y = Conv(present, w)",
}


def noise(*shape):
    return RANDOM.uniform(-1, 1, shape).astype(np.float32)


def cached(folder, update):
    channels = 1 if update == "convolved" else CACHE[1]
    cache = f"float[1,{channels},{CACHE[2] * CACHE[1] // channels},16]"
    signature = f"(float[1,{channels},1,16] x, {cache} past, int64[1] at) => (y, {cache} present)"
    graph = f"{signature} {{ {UPDATES[update]} }}"
    numbers = {"one": [1], "two": [2], "end": [999], "row": [1, 2, 1, 16]}
    return write_onnx(folder / "cached.onnx", graph, w=noise(8, 1, 128, 16), **numbers)


def fed_back(path, steps, output, name, shape):
    session, state, results = session_of(onnx.load(path)), np.zeros(shape, np.float32), []
    for feed in steps:
        named = dict(
            zip(
                (each.name for each in session.get_outputs()),
                session.run(None, feed | {name: state}),
                strict=True,
            )
        )
        state = named.pop(output)
        results.append(list(named.values()))
    return results


@pytest.mark.parametrize("update", UPDATES)
def test_a_cache_that_gains_a_row_is_not_copied(update, tmp_path):
    path = cached(tmp_path, update)
    artifact = graven.compile(path, "cortex-m4", state=["present=past"])
    assert [port.name for port in (*artifact.inputs, *artifact.outputs)] == ["x", "at", "y"]
    assert (
        CACHE_BYTES
        <= artifact.manifest["state_bytes"]
        <= artifact.manifest["workspace_bytes"]
        < 1.3 * CACHE_BYTES
    )
    if update != "convolved":
        written = [
            each["kernel"] for each in artifact.manifest["layers"] if each["elements"] * 4 >= CACHE_BYTES
        ]
        assert written == ["generic.scatter"]
    steps = [{"x": noise(*artifact.inputs[0].shape), "at": np.int64([step * 5 % 64])} for step in range(140)]
    shape = (1, 1, 128, 16) if update == "convolved" else CACHE
    results = artifact.run_steps([list(step.values()) for step in steps])
    assert_agree(results, fed_back(path, steps, "present", "past", shape))


def test_a_run_that_fails_leaves_the_cache_as_it_was(tmp_path):
    path = cached(tmp_path, "scattered")
    model = graven.compile(path, "native", state={"present": "past"}).load()
    steps = [{"x": noise(1, 2, 1, 16), "at": np.int64([step])} for step in range(2)]
    first = model(**steps[0])
    with pytest.raises(graven.GravenError, match="index"):
        model(noise(1, 2, 1, 16), [64])
    assert_agree([[first], [model(**steps[1])]], fed_back(path, steps, "present", "past", CACHE))


def test_a_quantised_state_starts_at_its_zero_point_and_is_requantised(tmp_path):
    b = Builder(3)
    x, h = b.input((1, 8), "int8", name="x"), b.input((1, 8), "int8", 0.02, 17, name="h")
    following = b.op("ADD", x, b.dense(h, 8), out=b.tensor((1, 8), "int8", 0.037, -9, name="h_next"))
    content = b.finish(following, b.dense(following, 3))
    path = tmp_path / "cell.tflite"
    path.write_bytes(content)
    steps, state, expected = (
        RANDOM.integers(-128, 128, (20, 1, 1, 8), np.int8),
        np.full((1, 8), 17, np.int8),
        [],
    )
    for (step,) in steps:
        ((stored, y),) = run_tflm(content, [[step, state]])
        real = (stored.astype(np.float64) + 9) * np.float32(0.037)
        state = np.clip(np.rint(real / np.float32(0.02)) + 17, -128, 127).astype(np.int8)
        expected.append([y])
    assert_agree(graven.compile(path, "native", state=["h_next=h"]).run_steps(map(list, steps)), expected)
    assert graven.verify(path, state=["h_next=h"]).agrees


def test_a_tflite_cache_is_updated_in_place(tmp_path):
    b = Builder(4)
    past, row = b.input((2, 32, 8), "float32", name="past"), b.input((2, 1, 8), "float32")
    start = b.input((3,), "int32")
    present = b.op("DYNAMIC_UPDATE_SLICE", past, row, start, out=b.like(past, name="present"))
    content = b.finish(present, b.op("SUM", present, [1], out=(2, 8)))
    (tmp_path / "cache.tflite").write_bytes(content)
    artifact = graven.compile(tmp_path / "cache.tflite", "native", state=["present=past"])
    assert artifact.manifest["workspace_bytes"] < artifact.manifest["state_bytes"] + 128
    steps, state, expected = (
        [[noise(2, 1, 8), np.int32([0, at, 0])] for at in (3, 31, 40, -2, 3)],
        noise(2, 32, 8) * 0,
        [],
    )
    for step in steps:
        ((state, total),) = run_litert(content, [[state, *step]])
        expected.append([total])
    assert_agree(artifact.run_steps(steps), expected)


def test_inspect_suggests_the_pair_that_verify_then_carries():
    path = model_path("dtln1_lstm.onnx")
    ((output, name),) = [pair for pair in graven.inspect(path).likely_states.items() if pair[1] == "input_3"]
    assert f"--state {output}={name}" in graven_command("inspect", path).out
    assert graven_json("verify", path, "--state", f"{output}={name}", "--steps", 8)["agrees"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--state", "present"], "must have the form OUTPUT=INPUT"),
        (["--state", "past=present"], "use --state present=past"),
        (["--state", "presnt=past"], "there is no output 'presnt'"),
        (["--state", "present=x"], "a state must keep its shape"),
        (["--state", "present=past", "--state", "y=past"], "two outputs"),
        (["--state", "present=past", "--state", "y=x"], "would give nothing"),
    ],
)
def test_refusals_name_the_cause(tmp_path, options, cause):
    assert cause in refusal("inspect", cached(tmp_path, "shifted"), *options)
