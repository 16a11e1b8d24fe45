"""`run`, `verify` and `bench` over the UART of an emulated Cortex-M4, with the package's own firmware."""

import shutil
import sys

import numpy as np
import pytest

import graven
from testkit.boards import TICKS_PER_INSTRUCTION, Relay, cortex_m4, damaging
from testkit.command_line import graven_command, graven_json, refusal
from testkit.tflite.builder import Builder
from testkit.tflite.references import run_tflm, varied_steps

DWT_COUNTER, BOARD_COUNTER = "0xE0001004", "0x40028018"


def write_network(path, seed):
    builder = Builder(seed=seed)
    image = builder.input((1, 8, 8, 4))
    hidden = builder.conv(builder.conv(image, 8, 3), 8, 3)
    path.write_bytes(builder.finish(builder.dense(builder.reshape(hidden, (1, 512)), 10)))
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_network(tmp_path_factory.mktemp("model") / "net.tflite", 1)


@pytest.fixture(scope="module")
def folder(model):
    graven_json(
        "compile", model, "--target", "cortex-m4", "--link", "--package", "cmake", "-o", model.parent / "net"
    )
    return model.parent / "net"


@pytest.fixture(scope="module")
def firmware(folder):
    return cortex_m4(folder, folder / "example/link.c")


def test_run_on_a_damaged_line_with_a_loss_of_power(model, firmware, tmp_path):
    steps = varied_steps(model.read_bytes(), 4)
    np.save(tmp_path / "x.npy", np.stack([step[0] for step in steps]))
    damage, runs = damaging(0.003, 1), []

    def cutting_the_power_in_a_run(data):
        if sum(runs) >= 2 and line.board is first_board:
            line.power_cycle()
            return b""
        return damage(data)

    def noting_runs(data):
        runs.append(data.startswith(b"X"))
        return damage(data)

    with Relay(firmware) as line:
        first_board = line.board
        line.to_board, line.to_host = noting_runs, cutting_the_power_in_a_run
        words = ["--target", "cortex-m4", "--port", line.port, "--input", tmp_path / "x.npy", "--stacked"]
        [output] = graven_json("run", model, *words)["outputs"]
        assert line.board is not first_board
    assert output["values"] == [outputs[0].tolist() for outputs in run_tflm(model.read_bytes(), steps)]


def test_verify_on_a_damaged_line(model, firmware):
    with Relay(firmware) as line:
        line.to_board, line.to_host = damaging(0.002, 3), damaging(0.002, 4)
        result = graven_json("verify", model, "--target", "cortex-m4", "--steps", 5, "--port", line.port)
    assert (result["agrees"], result["reference"], result["port"]) == (True, "tflm", line.port)
    assert result["outputs"][0]["distinct_results"] > 1


def test_verify_needs_neither_tflm_nor_arms_tools_as_on_windows(model, firmware, monkeypatch):
    which = shutil.which
    with Relay(firmware) as line:
        monkeypatch.setitem(sys.modules, "tflite_micro", None)
        monkeypatch.setattr(shutil, "which", lambda name: None if "arm" in name else which(name))
        result = graven_json("verify", model, "--target", "cortex-m4", "--steps", 3, "--port", line.port)
    assert (result["agrees"], result["reference"], result["port"]) == (True, "graph", line.port)


def test_another_library_is_refused_by_name(model, firmware, tmp_path):
    other = write_network(tmp_path / "other.tflite", 2)
    with Relay(firmware) as line:
        words = ["--port", line.port, "--target", "cortex-m4"]
        assert "runs another model, net:" in refusal("bench", other, *words)
        assert "runs another model, net:" in refusal("bench", other, *words, "--name", "net")
        message = refusal("verify", model, *words, "--optimize", "size")
        assert "--optimize: not given on the board, size here" in message
        assert "--target: cortex-m4 on the board, native here" in refusal("bench", model, *words[:2])


def test_bench_says_so_if_the_counter_stands_still(model, firmware):
    """QEMU has no DWT, and reads it as 0."""
    with Relay(firmware) as line:
        ended = graven_command("bench", model, "--target", "cortex-m4", "--link", "--port", line.port)
    assert ended.status == 0 and "net_link_cycles stands still" in ended.out


@pytest.mark.parametrize("flags", [[], ["-DNET_HOOKS"]], ids=["plain", "hooks"])
def test_bench_gives_what_the_emulator_counts(model, folder, tmp_path, flags):
    source = tmp_path / "link.c"
    source.write_text((folder / "example/link.c").read_text().replace(DWT_COUNTER, BOARD_COUNTER))
    with Relay(cortex_m4(folder, source, flags=flags)) as line:
        words = ["--target", "cortex-m4", "--port", line.port, "--report", tmp_path / "report.html"]
        measured = graven_json("bench", model, *words)
    counted = graven.bench(model, "cortex-m4", cycles=False)
    assert measured["cycles"] == pytest.approx(counted.instructions * TICKS_PER_INSTRUCTION, rel=0.01)
    layers = [pytest.approx(layer.instructions * TICKS_PER_INSTRUCTION, rel=0.02) for layer in counted.layers]
    assert [layer["cycles"] for layer in measured["layers"]] == (layers if flags else [None] * len(layers))
    report = (tmp_path / "report.html").read_text()
    assert f"{measured['cycles']:,}" in report and "measured on the board" in report
    assert (">cycles</th>" in report) == bool(flags)
