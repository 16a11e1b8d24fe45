"""`--stream` as users meet it: budgets, reports, long signals and refusals."""

import re

import numpy as np
import onnx
import pytest

import graven
from bench.stream_networks import dilated_stack
from testkit.agreement import assert_close
from testkit.command_line import graven_command, graven_json, refusal, write_onnx
from testkit.onnx.models import save, session_of
from testkit.public_models import model_path

RANDOM = np.random.default_rng(0)


def weights(*shape):
    return RANDOM.uniform(-0.3, 0.3, shape).astype(np.float32)


@pytest.fixture(scope="module")
def spotter(tmp_path_factory):
    """Padded and strided, with a pool over the window, a sequence for a second output, and a gain."""
    graph = """(float[1,4,96] x, float[1] gain) => (float[1,16,1] scores, float[1,16,48] frames) {
        a = Conv<pads=[1,1], strides=[2]>(x, w0, b)
        relu = Relu(a)
        c = Conv<pads=[1,1]>(relu, w1, b)
        frames = Conv<pads=[4,0], dilations=[2]>(c, w2, b)
        mean = GlobalAveragePool(frames)
        scores = Mul(mean, gain)
    }"""
    tensors = {"w0": weights(16, 4, 3), "w1": weights(16, 16, 3), "w2": weights(16, 16, 3), "b": weights(16)}
    return write_onnx(tmp_path_factory.mktemp("spotter") / "spotter.onnx", graph, {"x": "mic:0"}, **tensors)


def on_windows(path, signal, hop):
    session, padded = session_of(onnx.load(path)), np.pad(signal, [(0, 0), (0, 0), (96, 0)])
    starts = range(hop, signal.shape[2] + 1, hop)
    results = [
        session.run(None, {"mic:0": padded[..., at : at + 96], "gain": np.float32([2])}) for at in starts
    ]
    scores, frames = map(np.stack, zip(*results, strict=True))
    return scores, frames[..., -((hop + 1) // 2) :]


def test_run_feeds_a_long_signal_hop_by_hop(spotter, tmp_path):
    signal = weights(1, 4, 240)
    np.savez(tmp_path / "in.npz", signal[0], np.float32([2]))
    given = ["run", spotter, "--stream", " mic:0:-1 = 4", "--input", tmp_path / "in.npz"]
    graven_json(*given, "-o", tmp_path / "out.npz")
    assert_close(list(np.load(tmp_path / "out.npz").values()), on_windows(spotter, signal, 4))
    np.savez(tmp_path / "in.npz", signal[..., :239], np.float32([2]))
    assert "drop the last 3 or add 1" in refusal(*given)


def test_a_budget_trades_state_for_work_down_to_the_least_that_a_refusal_names(spotter):
    def compiled(**options):
        return graven.compile(spotter, "native", stream=["mic:0:2=2"], **options)

    def macs(artifact):
        return sum(layer["macs"] for layer in artifact.manifest["layers"])

    with pytest.raises(graven.GravenError, match="the least possible is") as refused:
        compiled(ram_budget=64)
    least = int(re.search(r"is (\d+)", str(refused.value))[1])
    fastest, smallest = compiled(), compiled(ram_budget=least)
    assert smallest.manifest["workspace_bytes"] == least < fastest.manifest["workspace_bytes"]
    assert macs(fastest) < macs(smallest)
    signal = weights(1, 4, 200)
    results = smallest.run_steps(smallest.hops(signal, [2.0]))
    assert_close(list(map(np.stack, zip(*results, strict=True))), on_windows(spotter, signal, 2))


def test_rings_start_with_the_response_of_the_narrowed_weights(spotter):
    streamed = graven.compile(spotter, "native", stream=["mic:0:2=2"], weights="int4").load()
    whole = graven.compile(spotter, "native", weights="int4").load()
    hop = weights(1, 4, 2)
    scores, frames = whole(np.pad(hop, [(0, 0), (0, 0), (94, 0)]), [1.0])
    assert_close(streamed(hop, [1.0]), [scores, frames[..., -1:]])


def test_inspect_says_what_is_incremental_and_which_hop_is_better(spotter, tmp_path):
    good = graven_json("inspect", spotter, "--stream", "mic:0:2=2")
    layers = {each["name"]: each for each in good["compiled"]["streaming"]["layers"]}
    assert [port["shape"] for port in good["inputs"] + good["outputs"]] == [
        [1, 4, 2],
        [1],
        [1, 16, 1],
        [1, 16, 1],
    ]
    assert [layers[name]["incremental"] for name in ("a", "c", "frames", "mean")] == [True, True, True, False]
    text = graven_command("inspect", spotter, "--stream", "mic:0:2=3", "--report", tmp_path / "r.html").out
    page = (tmp_path / "r.html").read_text()
    assert "such as 2 or 4" in page
    assert '<td class="words">it advances by 3/2 positions in a hop</td>' in page
    assert "a multiple of 2, such as 2 or 4" in text
    assert "Not incremental, because it advances by 3/2 positions in a hop:\n  a\n" in text


def test_verify_holds_the_library_to_whole_windows(spotter, tmp_path, monkeypatch):
    given = ["verify", spotter, "--stream", "mic:0:2=8"]
    result = graven_json(*given, "--self-test", tmp_path / "test")
    assert (result["steps"], [each["values"] for each in result["outputs"]]) == (42, [42 * 16, 42 * 16 * 4])
    # Rings that start empty are wrong only until the first window has passed.
    monkeypatch.setattr(
        "graven_graph.hops.incremental.evaluate", lambda values, _: [np.zeros(v.shape, "f") for v in values]
    )
    monkeypatch.setattr("graven.verification.verifier.first_fused_layer", lambda _: None)  # It is slow.
    assert not graven_json(*given, "--reference", "onnxruntime", "--steps", 3, status=1)["agrees"]


def test_a_dump_of_a_streamed_model_still_streams(spotter, tmp_path):
    artifact = graven.compile(spotter, stream=["mic:0:2=2"], dump_ir="choose_layouts")
    (dump,) = (artifact.save(tmp_path / "first") / "ir").glob("*.json")
    assert graven.compile(dump).manifest["streaming"] == artifact.manifest["streaming"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--stream", "mic=2"], "must have the form INPUT:AXIS=HOP"),
        (["--stream", "mic:0:2"], "must have the form INPUT:AXIS=HOP"),
        (["--stream", "mic:2=2"], "there is no input 'mic'"),
        (["--stream", "mic:0:3=2"], "has no axis 3"),
        (["--stream", "mic:0:2=0"], "between 1 and 96"),
        (["--stream", "mic:0:2=97"], "between 1 and 96"),
        (["--stream", "mic:0:2=2", "--stream", "mic:0:1=2"], "given twice"),
        (["--stream", "mic:0:2=2", "--state", "scores=gain"], "--stream does not go with --state"),
    ],
)
def test_refusals_name_the_cause(spotter, options, cause):
    assert cause in refusal("inspect", spotter, *options)


def test_a_model_with_state_is_refused():
    path = model_path("keyword_svdf_int8.tflite")
    name = graven.inspect(path).inputs[0]["name"]
    assert "streams already" in refusal("inspect", path, "--stream", f"{name}:1=1")


def test_two_streams_advance_together_in_another_number_format(tmp_path):
    graph = """(float[1,2,12] fast, float[1,2,6] slow) => (float[1,2,4] y) {
        pooled = MaxPool<kernel_shape=[2], strides=[2]>(fast)
        both = Add(pooled, slow)
        y = Conv(both, w, b)
    }"""
    path = write_onnx(tmp_path / "two.onnx", graph, w=weights(2, 2, 3), b=weights(2))
    streamed = graven.compile(path, "native", stream={"fast:2": 2, "slow:2": 1}, compute="bfloat16")
    assert all(layer["incremental"] for layer in streamed.manifest["streaming"]["layers"])
    whole, signals = (
        graven.compile(path, "native", compute="bfloat16").load(),
        (weights(1, 2, 16), weights(1, 2, 8)),
    )
    fast, slow = (
        np.pad(each, [(0, 0), (0, 0), (length, 0)]) for each, length in zip(signals, (12, 6), strict=True)
    )
    expected = [whole(fast[..., 2 * at :][..., :12], slow[..., at:][..., :6])[..., -1:] for at in range(1, 9)]
    assert_close([np.array(streamed.run_steps(streamed.hops(*signals)))[:, 0]], [np.array(expected)], 0.02)


def test_a_dilated_stack_costs_one_position_of_each_layer(tmp_path):
    path = save(dilated_stack(64, last_only=True), tmp_path)
    costs = graven.bench(path, "cortex-m4", stream="x:2=1", cycles=False)
    assert costs.macs == 32 * (10 + 8 * 3 * 32 + 12)
    assert costs.instructions < 3 * costs.macs


@pytest.mark.parametrize(("shape", "axis"), [("1,1,8", 2), ("1,8,1", 1)])
def test_a_signal_of_one_channel_may_be_a_plain_list_of_samples(shape, axis, tmp_path):
    path = write_onnx(tmp_path / "m.onnx", f"(float[{shape}] x) => (y) {{ y = ReduceSum(x) }}")
    steps = graven.compile(path, stream={f"x:{axis}": 2}).hops(np.arange(6.0))
    assert [hop.ravel().tolist() for (hop,) in steps] == [[0, 1], [2, 3], [4, 5]]


def test_layers_keep_less_where_their_edges_would_not_fit_the_flash(spotter):
    def least_flash(**options):
        with pytest.raises(graven.GravenError, match="the least possible is") as refused:
            graven.compile(spotter, stream=["mic:0:2=2"], flash_budget=64, **options)
        return int(re.search(r"is (\d+)", str(refused.value))[1])

    least = least_flash()
    assert least <= least_flash(optimize="ram")
    tight = graven.compile(spotter, stream=["mic:0:2=2"], flash_budget=least)
    assert "keeping more" in str(tight.manifest["streaming"])
