import os
import pty
import re
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest

from graven.cli.commands import COMMANDS
from graven.costs.tables import duration
from testkit.command_line import graven_command, graven_json, write_onnx

X = np.float32([[1, -2, 3]])


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)], ids=str)
def test_each_help_has_an_example(command):
    ended = graven_command(*command, "--help")
    assert ended.status == 0
    assert " ".join(["graven", *command]) in ended.out.partition("example")[2]
    assert not command or "--json" in ended.out


@pytest.mark.parametrize("words", [["--help"], ["embed", "--help"], ["targets"]], ids=str)
def test_light_commands_do_not_import_the_compiler(words):
    heavy = "{'graven_compiler', 'onnx', 'tflite'} & set(sys.modules)"
    script = f"import sys, graven.cli; graven.cli.main({words}); sys.exit(str({heavy}) if {heavy} else 0)"
    assert subprocess.run([sys.executable, "-c", script], stdout=subprocess.DEVNULL).returncode == 0


def test_the_demo_reads_its_digits():
    shown = graven_json("demo")
    assert shown["correct"] == np.equal(shown["predictions"], shown["labels"]).sum() >= 95
    text = graven_command("demo").out
    assert re.findall(r"is a (\d)", text) == list("01234567")
    assert f"{shown['flash_bytes']:,}" in text


def test_targets_lists_the_tags():
    targets = {each["name"]: each for each in graven_json("targets")["targets"]}
    assert (targets["ppc32"]["byte_order"], targets["ppc32"]["pointer_bits"]) == ("big", 32)
    assert {name for name, each in targets.items() if each["only_generates_code"]} == {"esp32", "esp32s3"}
    shown = graven_command("targets").out
    assert "-mcpu=cortex-m4" in shown
    assert any("esp32s3" in line and "only generates code" in line for line in shown.splitlines())


def test_compile_needs_no_compiler_and_takes_any_file_name(dense, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    path = dense.rename(tmp_path / "Mon modèle [v2].TFLITE")
    manifest = graven_json("compile", path, "-o", tmp_path / "où ça" / "deep")
    assert (manifest["name"], manifest["target"]) == ("Mon_modele_v2", "portable")
    assert (tmp_path / "où ça/deep/Mon_modele_v2.h").is_file()


def test_run_saves_outputs_by_name_and_replaces_its_own_file(dense, weights, tmp_path):
    for x in (X, -X):
        np.save(tmp_path / "x.npy", np.asfortranarray(x).astype(">f4"))
        shown = graven_json("run", dense, "--input", tmp_path / "x.npy", "--output", tmp_path / "y.npz")
        with np.load(tmp_path / "y.npz") as saved:
            assert saved["y"].tolist() == shown["outputs"][0]["values"] == np.maximum(x @ weights, 0).tolist()


@pytest.mark.parametrize(
    "inputs", [["named.npz"], ["listed.npz"], ["a.npy", "b.npy"], ["b=b.npy", "in/a:0=a.npy"]], ids=str
)
def test_run_takes_several_inputs(pair, inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    a, b = np.float32([6, 1, 0]), np.float32([2, 0, 0])
    np.savez_compressed("named.npz", **{"b": b, "in/a:0": a})
    np.savez("listed.npz", a, b)
    np.save("a.npy", a)
    np.save("b.npy", b)
    words = [word for each in inputs for word in ("--input", each)]
    shown = graven_json("run", pair, "--dim", "n=3", *words, "--output", "y.npz")
    assert [each["values"] for each in shown["outputs"]] == [[4, 1, 0], [3, "Infinity", "NaN"]]
    with np.load("y.npz") as saved:
        assert list(saved) == ["file", "out/q:0"]


def test_run_takes_a_stack_of_inputs(dense, weights, tmp_path):
    stack = np.concatenate([X, -X, 2 * X])
    np.save(tmp_path / "x.npy", stack)
    shown = graven_json("run", dense, "--input", tmp_path / "x.npy", "--stacked")
    assert shown["outputs"][0]["values"] == np.maximum(stack @ weights, 0)[:, None].tolist()


def test_inspect_counts_work_and_parameters(dense, weights):
    found = graven_json("inspect", dense)
    assert found["inputs"] == [{"name": "x", "shape": [1, 3], "dtype": "float32", "quantization": None}]
    assert [list(use.values()) for use in found["operators"]] == [["MatMul", 1, 12], ["Relu", 1, 0]]
    assert (found["macs"], found["blockers"]) == (12, [])
    assert found["compiled"]["parameter_bytes"] == weights.nbytes == found["parameter_bytes"]


def test_inspect_describes_a_model_that_does_not_compile(weights, tmp_path):
    graph = """(float[1, 3] x, float[batch] z) => (float[1, 4] a, float[1, 4] b, float[batch] c) {
        h = MatMul(x, w)  a = com.example.Fancy(h)  b = Bernoulli(h)  c = Relu(z) }"""
    path = write_onnx(tmp_path / "blocked.onnx", graph, w=weights)
    found = graven_json("inspect", path)
    assert (found["macs"], found["parameter_bytes"]) == (12, weights.nbytes)
    assert (found["compiled"], len(found["blockers"])) == (None, 3)
    text = graven_command("inspect", path).out
    assert all(part in text for part in ("Fancy", "Bernoulli", "--dim batch=", "float32[batch]"))


def test_inspect_looks_past_an_open_batch(weights, tmp_path):
    path = write_onnx(
        tmp_path / "m.onnx", "(float[N, 3] x) => (float[N, 4] y) { y = MatMul(x, w) }", w=weights
    )
    found = graven_json("inspect", path)
    assert (found["macs"], found["parameter_bytes"], found["inputs"][0]["shape"]) == (12, 48, ["N", 3])
    assert ["--dim N=" in blocker["reason"] for blocker in found["blockers"]] == [True]


def test_inspect_lists_a_blocker_once_and_alike_ones_on_one_line(tmp_path):
    nodes = "  ".join(f"x{at + 1} = com.example.Fancy(x{at})" for at in range(46))
    graph = f"(float[N, 3] x0, float[N, T] z) => (float[N, 3] x46) {{ {nodes} }}"
    path = write_onnx(tmp_path / "m.onnx", graph)
    assert len(graven_json("inspect", path)["blockers"]) == 48
    lines = graven_command("inspect", path).out.partition("It does not compile:")[2].strip().splitlines()
    assert [line.split()[:2] for line in lines] == [["input", '"x0"'], ["input", '"z"'], ["Fancy", "46"]]


def test_a_value_may_start_with_a_dash(dense):
    assert graven_command("bench", dense, "--cflags", "-Os").status == 0
    assert "no-such-flag" in graven_command("bench", dense, "--cflags", "-fno-such-flag").err


def test_inspect_finds_what_only_compiling_shows(tmp_path):
    graph = "(float[8, 8] x) => (float[8, 8] y) { h = MatMul(x, x)  y = MatMul(h, h) }"
    (blocker,) = graven_json("inspect", write_onnx(tmp_path / "m.onnx", graph), "--ram-budget", 8)["blockers"]
    assert "does not fit" in blocker["reason"]


def test_a_short_time_is_not_shown_as_zero():
    assert list(map(duration, (4e-8, 1.25e-5, 3e-3, 2))) == ["40 ns", "12.5 us", "3.00 ms", "2.00 s"]


def test_bench_names_layers_as_the_model_does(dense):
    costs = graven_json("bench", dense)
    (layer,) = costs["layers"]
    assert (layer["name"], layer["operator"], layer["macs"]) == ("product", "MatMul", 12)
    assert costs["seconds"] > 0
    assert costs["ram_bytes"] == costs["workspace_bytes"] + (3 + 4) * 4 + costs["static_bytes"]


HOSTILE = '</title><script>alert("x")</script>\x1b[2J[bold]'


@pytest.fixture
def hostile(tmp_path, weights):
    graph = "(float[1, 3] x) => (float[1, 1] y) { h = MatMul(x, w)  r = Relu(h)  y = MatMul(r, v) }"
    names = {name: HOSTILE + name for name in "xhwy"}
    return write_onnx(tmp_path / "m.onnx", graph, names, w=weights, v=weights[:1].T)


def test_names_stay_text_on_the_terminal_and_in_the_report(hostile, tmp_path):
    text = graven_command("inspect", hostile, "--report", tmp_path / "r.html").out
    assert "\x1b" not in text
    assert "\\x1b[2J[bold]x" in text

    tags, attributes, texts = set(), set(), []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attrs):
            tags.add(tag)
            attributes.update(name for name, _ in attrs)

        def handle_data(self, data):
            texts.append(data)

    Reader().feed((tmp_path / "r.html").read_text())
    assert {"svg", "rect", "table"} <= tags
    assert not tags & {"script", "link", "img"}
    assert not attributes & {"src", "href"}
    assert HOSTILE + "h" in texts


def test_progress_goes_to_a_terminal_and_leaves_the_json_alone(dense, tmp_path):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "graven", "compile", dense, "-o", tmp_path / "out", "--json"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ) as run:
        os.close(theirs)
        shown = b""
        with os.fdopen(ours, "rb", buffering=0) as terminal, pytest.raises(OSError, match="Input/output"):
            while True:
                shown += terminal.read(4096)
        assert run.stdout.read().startswith(b'{\n  "format": 1')
    assert b"compiling dense for portable" in shown


def test_compare_writes_infinity_as_the_other_commands_do(dense, tmp_path):
    np.save(tmp_path / "x.npy", np.full((2, 1, 3), 1e6, "float32"))
    report = graven_json("compare", dense, "--input", tmp_path / "x.npy", "--compute", "float16")
    assert [each["max_error"] for each in report["formats"]] == [0, "Infinity"]
