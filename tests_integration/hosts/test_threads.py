"""`--threads`: the same bits on any number of threads, no data race, and every command and option."""

import os
import platform
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import graven
from graven.compilation import Request
from graven.verification import verifier_for
from graven_compiler.schedule import parallel
from graven_toolchain import BuildOptions
from testkit.agreement import assert_close
from testkit.command_line import graven_command, graven_json, refusal, write_onnx
from testkit.onnx.models import session_of
from testkit.pitfall_trials import EXHAUSTIVE
from testkit.prerequisites import require_program
from testkit.public_models import model_path

STRICT = ("-Wall", "-Wextra", "-pedantic", "-Werror")
NETWORK = """(float[1, 16, 41, 39] threads) => (float[1, 24, 24] y) {
    a = Conv<pads=[1, 1, 1, 1]>(threads, w0)
    b = Relu(a)
    c = Conv<pads=[1, 1, 1, 1], group=24>(b, w1)
    d = Conv(c, w2)
    e = Add(d, b)
    f = Reshape(e, rows)
    g = Softmax(f)
    h = Transpose<perm=[0, 2, 1]>(f)
    y = MatMul(g, h)
}"""
DIGIT_NOISE = np.random.default_rng(0).random((8, 1, 28, 28), np.float32)
STRESS = r"""
#include <pthread.h>
#include <string.h>
#include <time.h>
#include "threads/m_thread_pool.h"

static float input[M_THREADS_COUNT], expected[M_Y_COUNT];

static void *call(void *threads) {
  _Alignas(M_WORKSPACE_ALIGN) unsigned char workspace[M_WORKSPACE_BYTES];
  float output[M_Y_COUNT];
  int status = m_run_parallel(threads, workspace, input, output);
  return status || memcmp(output, expected, sizeof output) ? input : NULL;
}

int main(void) {
  static _Alignas(M_WORKSPACE_ALIGN) unsigned char workspace[M_WORKSPACE_BYTES];
  const struct timespec long_enough_to_sleep = {0, 30000000};
  for (int i = 0; i < M_THREADS_COUNT; ++i) input[i] = (float)(i * 7919 % 201) / 100 - 1;
  if (m_run(workspace, input, expected) || m_threads_start(0) || call(NULL)) return 1;
  for (int count = 1; count <= 5; count += 2) {
    struct m_threads *threads = m_threads_start(count);
    pthread_t rival;
    void *differs;
    if (!threads || call(threads)) return 2;
    nanosleep(&long_enough_to_sleep, NULL);
    if (pthread_create(&rival, NULL, call, threads) || call(threads)) return 3;
    if (pthread_join(rival, &differs) || differs) return 4;
    m_threads_stop(threads);
  }
}
"""


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    random, shapes = np.random.default_rng(0), [(24, 16, 3, 3), (24, 1, 3, 3), (24, 24, 1, 1)]
    weights = {f"w{at}": random.standard_normal(shape, np.float32) / 8 for at, shape in enumerate(shapes)}
    return write_onnx(
        tmp_path_factory.mktemp("threads") / "m.onnx", NETWORK, rows=np.array([1, 24, -1]), **weights
    )


@pytest.fixture(scope="module")
def image():
    return np.random.default_rng(1).standard_normal((1, 16, 41, 39), np.float32)


@pytest.mark.parametrize(
    ("target", "threads", "build"),
    [
        ("native", 2, BuildOptions(flags=["-Wall", "-Wextra", "-Werror"], language="c++")),
        ("portable", 3, BuildOptions(flags=["-std=c99", *STRICT])),
        ("native", 7, BuildOptions(compiler="clang")),
        ("aarch64", 5, None),
    ][: None if EXHAUSTIVE else 2],
)
def test_the_bits_are_those_of_a_library_without_threads(network, image, target, threads, build):
    artifact = graven.compile(network, target, threads=threads)
    assert 1 < max(layer.get("tasks", 1) for layer in artifact.manifest["layers"]) <= threads
    found = artifact.load(build)(image)
    assert_close([found], session_of(onnx.load(network)).run(None, {"threads": image}))
    assert found.tobytes() == graven.compile(network, target).load(build)(image).tobytes()


@pytest.mark.parametrize("target", ["portable", "native"] if EXHAUSTIVE else ["portable"])
def test_thread_sanitizer_finds_no_race(network, tmp_path, target):
    artifact = graven.compile(network, target, threads=4)
    artifact.save(tmp_path)
    (tmp_path / "main.c").write_text(STRESS)
    sources = [*tmp_path.glob("*.c"), *tmp_path.glob("threads/*.c")]
    flags = ["-O1", "-g", "-fsanitize=thread", "-pthread", *artifact.manifest["cflags"]]
    subprocess.run([require_program("clang"), *flags, *sources, "-lm", "-o", tmp_path / "app"], check=True)
    # Older sanitizers cannot start under the widest randomisation of addresses.
    command = [require_program("setarch", "util-linux"), platform.machine(), "-R", tmp_path / "app"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (ended.returncode, ended.stderr) == (0, "")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_python_threads_and_forked_processes_share_a_loaded_model(network, image):
    model = graven.compile(network, "native", threads=2, storage="blob", interface="packed").load()
    expected = model(image).tobytes()
    with ThreadPoolExecutor(3) as callers:
        assert {each.tobytes() for each in callers.map(model, [image] * 12)} == {expected}
    if (child := os.fork()) == 0:
        is_same = model(image).tobytes() == expected
        del model
        os._exit(0 if is_same else 1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("target", ["rp2040", "esp32"])
def test_a_second_core_of_a_microcontroller_shares_the_large_layers(tmp_path, target):
    path, options = model_path("kws_int8.tflite"), ["--target", target, "--threads", " 2"]
    if EXHAUSTIVE and target == "rp2040":
        assert graven_json("verify", path, *options, "--steps", 2)["agrees"]
    layers = graven_json("compile", path, *options, "-o", tmp_path)["layers"]
    assert sum(each["macs"] for each in layers if "tasks" in each) > 0.9 * sum(
        each["macs"] for each in layers
    )
    assert (tmp_path / "threads").exists() == (target == "esp32")


def test_run_and_bench_use_the_pool(tmp_path):
    network = write_onnx(tmp_path / "m.onnx", "(float[999, 99] x) => (float[999, 99] y) { y = Relu(x) }")
    np.save(tmp_path / "x.npy", np.ones((999, 99), np.float32))
    assert graven_command("run", network, "--threads", 2, "--input", tmp_path / "x.npy").status == 0
    harness = graven.compile(network, "native", threads=2).harness()
    assert (harness.entry, harness.threads.pool.name) == ("m_run_parallel", "m_thread_pool.c")
    assert graven_json("bench", network, "--threads", 2)["threads"] == min(len(os.sched_getaffinity(0)), 2)


def test_a_budget_of_ram_counts_the_scratch_of_every_task(network):
    alone, shared = (graven.compile(network, "x86-64-v3", threads=each).manifest for each in (1, 4))
    budget = alone["workspace_bytes"]
    assert shared["workspace_bytes"] > budget
    assert (
        graven.compile(network, "x86-64-v3", threads=4, ram_budget=budget).manifest["workspace_bytes"]
        <= budget
    )


@pytest.mark.parametrize(
    ("file", "target", "options", "tolerance"),
    [
        ("micro_speech_int8.tflite", "cortex-m4", {"optimize": "size"}, None),
        ("mnist_cntk.onnx", "native", {"weights": "float16"}, 0.01),
        ("mnist_cntk.onnx", "portable", {"compute": "posit16"}, 0.1),
        ("mnist_cntk.onnx", "portable", {"quantize": "w8a8", "calibrate": DIGIT_NOISE}, None),
        ("kws_int8.tflite", "portable", {"stream": "input_1:1=8"}, None),
        (
            "silero_vad_16k.onnx",
            "portable",
            {"shape": "input=4,576", "bind": "sr=16000", "state": "stateN=state"},
            None,
        ),
        ("kws_int8.tflite", "cortex-m55", {}, None),
    ][: None if EXHAUSTIVE else 1],
)
def test_it_combines_with_other_options(file, target, options, tolerance, monkeypatch):
    monkeypatch.setattr(parallel, "_FEWEST_CYCLES", 64)
    verifier = verifier_for(
        Request.parse(model_path(file), target, {**options, "threads": 2}), None, None, tolerance
    )
    assert any("tasks" in layer for layer in verifier.artifact.manifest["layers"])
    assert verifier.verify(3, None, layers=False, self_test=None).agrees


@pytest.mark.parametrize("given", ["0", "-1", "two", "1.5", "257", ""])
def test_other_numbers_are_refused(network, given):
    assert "--threads takes a number from 1 to 256" in refusal("inspect", network, "--threads", given)
