"""Lists in `--dim`: an entry point for each size, over one copy of the weights, workspace and state."""

import re

import numpy as np
import onnx
import pytest

import graven
from graven import Artifact
from graven_toolchain import BuildOptions, Toolchain
from testkit.agreement import assert_close
from testkit.command_line import graven_command, graven_json, refusal, write_onnx
from testkit.onnx.models import session_of
from testkit.pitfall_trials import EXHAUSTIVE

ENCODER = """(float[batch, tokens, 40] x) => (float[batch, tokens, 136] y) {
    q = MatMul(x, w0)
    k = Transpose<perm=[0, 2, 1]>(x)
    s = MatMul(q, k)
    p = Softmax(s)
    m = MatMul(p, x)
    y = MatMul(m, w1)
}"""
# Each run writes its tokens into a cache, and slides a window along. `trace` has the shape of the size.
DECODER = """(float[tokens, 4] x, int64[tokens, 1] at,
    float[40, 4] cache, float[40, 4] window, float[tokens, 4] trace)
    => (float[tokens, 4] y, float[40, 4] cache_out, float[40, 4] window_out, float[tokens, 4] trace_out) {
    cache_out = ScatterND(cache, at, x)
    longer = Concat<axis=0>(window, x)
    window_out = Slice(longer, last_40, end)
    weighted = Mul(window_out, ages)
    both = Add(cache_out, weighted)
    past = ReduceSum(both, first_axis)
    trace_out = Add(trace, x)
    y = Add(trace_out, past)
}"""
STATES = {f"{name}_out": name for name in ("cache", "window", "trace")}
CALLER = r"""
#include <stdio.h>
#include "m.h"
static const char *const names[] = M_LAYER_NAMES;
static int highest;
void m_before_layer(int32_t layer) { highest = names[layer][0] && layer > highest ? layer : highest; }
void m_after_layer(int32_t layer) { (void)layer; }
int main(void) {
  static _Alignas(M_WORKSPACE_ALIGN) unsigned char workspace[M_WORKSPACE_BYTES];
  static float x1[M_1_X_COUNT], y1[M_1_Y_COUNT], x9[M_9_X_COUNT], y9[M_9_Y_COUNT];
  int status = m_run_1(workspace, x1, y1) | m_run_9(workspace, x9, y9) | m_run(workspace, x9, y9);
  status |= m_run_parallel_1(NULL, workspace, x1, y1) | m_run_parallel(NULL, workspace, x9, y9);
  printf("%d %d %d %d", status, M_1_Y_COUNT, M_Y_COUNT, M_LAYER_COUNT - highest);
}
"""


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return write_onnx(
        tmp_path_factory.mktemp("sizes") / "m.onnx", ENCODER, w0=noise(40, 40) / 9, w1=noise(40, 136)
    )


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    constants = {"last_40": [-40], "end": [99], "first_axis": [0], "ages": noise(40, 1)}
    return write_onnx(tmp_path_factory.mktemp("sizes") / "m.onnx", DECODER, **constants)


@pytest.mark.parametrize(
    "target", ["portable", "x86-64-v3", "c -mcpu=cascadelake", "aarch64", "cortex-m4", "cortex-m55"]
)
@pytest.mark.parametrize("options", [{}, {"weights": "int8"}], ids=["float32", "int8"])
def test_the_weights_and_the_workspace_are_those_of_one_size(encoder, target, options):
    one, several = (
        graven.compile(encoder, target, dim={"batch": 1, "tokens": tokens}, **options).manifest
        for tokens in (33, [1, 2, 33])
    )
    assert several["parameter_bytes"] <= 1.05 * one["parameter_bytes"]
    assert several["workspace_bytes"] <= 1.05 * one["workspace_bytes"]
    assert several["inputs"] == one["inputs"] == several["sizes"][-1]["inputs"]
    assert [(each["entry"], each["inputs"][0]["shape"][1]) for each in several["sizes"]] == [
        (f"m_run_{tokens}", tokens) for tokens in (1, 2, 33)
    ]


def test_python_chooses_by_the_shape(encoder):
    options = {"threads": 2, "storage": "blob", "interface": "tvmgen", "scope": ["fast:size=2K", "slow"]}
    model = graven.compile(encoder, dim=["batch=1,2,1", "tokens = 33, 5, 1"], **options).load()
    for shape in (1, 1, 40), (1, 33, 40), (2, 5, 40):
        assert_close([model(x=noise(*shape))], session_of(onnx.load(encoder)).run(None, {"x": noise(*shape)}))
    assert model(noise(33, 40)).shape == (1, 33, 136)
    with pytest.raises(
        graven.GravenError, match=r"(?s)no size of the model takes \[1, 7, 40\].*float32\[2, 5, 40\]"
    ):
        model(noise(1, 7, 40))


def test_c_has_a_function_and_macros_for_each_size(encoder, tmp_path):
    out = graven_command(
        "compile", encoder, "--dim", "tokens=1,9", "--dim", "batch=1", "--threads", 2, "-o", tmp_path
    ).out
    assert "call m_run_1 or m_run_9." in out
    (tmp_path / "main.c").write_text(CALLER)
    options = BuildOptions(
        sanitize=True, optimization="-O0", flags=["-DM_HOOKS", "-Wall", "-Wextra", "-Werror"]
    )
    assert Toolchain("portable", options).program(tmp_path).run().stdout.split() == [
        b"0",
        b"136",
        b"1224",
        b"1",
    ]


def test_lists_pair_up_and_all_name_a_size_if_the_first_repeats(encoder):
    sizes = graven.compile(encoder, dim=["batch=1,1,2", "tokens=3,4,3"]).manifest["sizes"]
    assert [each["entry"] for each in sizes] == ["m_run_1_3", "m_run_1_4", "m_run_2_3"]
    assert sizes[1]["dims"] == {"batch": 1, "tokens": 4}


@pytest.mark.parametrize("target", ["native", "cortex-m4"] if EXHAUSTIVE else ["portable"])
def test_a_prompt_and_then_single_tokens_fill_one_cache(decoder, target):
    artifact, session = (
        graven.compile(decoder, target, dim={"tokens": [4, 1]}, state=STATES),
        session_of(onnx.load(decoder)),
    )
    shared = {name: np.zeros((40, 4), np.float32) for name in ("cache", "window")}
    traces, steps, expected, position = (
        {count: np.zeros((count, 4), np.float32) for count in (4, 1)},
        [],
        [],
        0,
    )
    for count in 4, 1, 1, 4, 1:
        steps.append([noise(position + count, 4)[-count:], np.arange(position, position + count)[:, None]])
        feed = {"x": steps[-1][0], "at": steps[-1][1], "trace": traces[count], **shared}
        y, shared["cache"], shared["window"], traces[count] = session.run(None, feed)
        expected.append(y)
        position += count
    assert artifact.manifest["state_bytes"] == (40 + 40 + 4 + 1) * 4 * 4
    assert_close([y for (y,) in artifact.run_steps(steps)], expected)
    model = artifact.load()
    assert_close([model(*step) for step in steps[:3]], expected[:3])
    model.reset()
    assert_close([model(*step) for step in steps[:2]], expected[:2])


def test_run_takes_the_size_of_its_input_and_verify_and_bench_take_each(encoder, tmp_path):
    options = [encoder, "--dim", "tokens=3,5", "--dim", "batch=1", "--target=portable", "--optimize=size"]
    np.save(tmp_path / "x.npy", noise(2, 3, 40))
    given = ["--input", tmp_path / "x.npy", "--stacked"]
    assert graven_json("run", *options, *given)["outputs"][0]["shape"] == [2, 1, 3, 136]
    assert "no size of the model takes [2, 3, 40]" in refusal("run", *options, *given[:2])
    one = graven_json("verify", *options, *given)
    assert (one["agrees"], one["dims"], one["sizes"]) == (True, {"tokens": 3}, [])
    verified = graven_json("verify", *options, "--steps", 2, "--self-test", tmp_path / "tested")
    assert [(each["dims"]["tokens"], each["agrees"]) for each in verified["sizes"]] == [(3, True), (5, True)]
    assert "m_run_5(" in (tmp_path / "tested" / "m_self_test.c").read_text()
    small, large = graven.bench(encoder, "portable", dim=options[2:5:2], optimize="size").sizes
    assert small.macs < large.macs
    assert all(layer.seconds for layer in (*small.layers, *large.layers))


def test_inspect_shows_each_size(encoder):
    options = [encoder, "--dim", "tokens=3,5", "--dim", "batch=1", "--optimize=size"]
    for tokens, size in zip((3, 5), graven_json("inspect", *options)["sizes"], strict=True):
        assert size["dims"] == {"tokens": tokens}
        assert (size["inputs"][0]["shape"], size["outputs"][0]["shape"]) == (
            [1, tokens, 40],
            [1, tokens, 136],
        )
        assert size["macs"] == tokens * 40 * (40 + 2 * tokens + 136)
    assert re.search(
        r"tokens=3 +\[1, 3, 40\] +\[1, 3, 136\] +21,840", graven_command("inspect", *options).out
    )


def test_a_size_that_differs_fails_the_verification(encoder, monkeypatch):
    run = Artifact.run_padded_steps

    def off_in_the_first_size(self, *arguments, **named):
        is_first = self.size is not None and self.size["name"] == "3"
        return [[each + is_first for each in step] for step in run(self, *arguments, **named)]

    monkeypatch.setattr(Artifact, "run_padded_steps", off_in_the_first_size)
    ended = graven_command(
        "verify",
        encoder,
        "--dim",
        "tokens=3,5",
        "--dim",
        "batch=1",
        "--target=portable",
        "--optimize=size",
        "--steps",
        1,
    )
    assert ended.status == 1
    assert "tokens=3 for portable DIFFERS" in ended.out
    assert "tokens=5 for portable agrees" in ended.out


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--dim batch=1,2 --dim tokens=3,4,5", "batch has 2 and tokens has 3"),
        ("--dim batch=1 --dim tokens=3,4,3", "the size tokens=3 twice"),
        ("--dim batch=1 --dim tokens=3,,4", "batch=1 or tokens=16,32,64"),
        ("--dim batch=1 --dim tokens=3,-4", "batch=1 or tokens=16,32,64"),
        (f"--dim batch=1 --dim tokens={','.join(map(str, range(1, 66)))}", "65 sizes; the limit is 64"),
        (
            "--dim batch=1 --dim tokens=3,4 --quantize w8a8 --calibrate x.npy",
            "--quantize does not go with a list",
        ),
        ("--dim batch=1 --dim tokens=3,4 --flash-budget 1M", "--flash-budget does not go with a list"),
        ("--dim batch=1 --dim tokens=3,4 --stream x:1=1", "--stream does not go with a list"),
        (
            "--dim batch=1 --dim tokens=3,4 --target wasm32 --package wasm",
            "--package wasm does not go with a list",
        ),
        ("--dim batch=1 --dim tokens=40,4 --ram-budget 1K", "does not fit in 1024 bytes"),
        ("--dim tokens=3,4 --shape x=1,4,40", "--dim tokens=3"),
    ],
)
def test_refusals(encoder, tmp_path, options, cause):
    assert cause in refusal("compile", encoder, "-o", tmp_path, *options.split())
