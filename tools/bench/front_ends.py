"""Audio front ends: their cost on Cortex-M beside CMSIS-DSP's, and their time beside onnxruntime's."""

import sys
import tempfile
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

import graven
from bench import host, recurrent_networks, stream_networks
from bench.cortex_m import Build, print_row
from testkit.agreement import assert_close
from testkit.onnx.models import model_of, save, session_of
from testkit.public_models import model_path


def real_fft(length: int) -> onnx.ModelProto:
    return model_of("y = DFT<onesided=1>(x)", {"x": np.zeros((1, length, 1), np.float32)}, opset=17)


def cepstrum(samples: int) -> onnx.ModelProto:
    """For each frame of 512 samples, 10 coefficients from 40 mel bands of its magnitudes."""
    body = """
        bins = STFT(x, hop, window)  magnitudes = ReduceL2<axes=[3], keepdims=0>(bins)
        bank = MelWeightMatrix(bands, length, rate, low, high)  mel = MatMul(magnitudes, bank)
        positive = Add(mel, floor)  levels = Log(positive)  y = MatMul(levels, cosines)"""
    cosines = np.cos(np.pi / 40 * np.outer(np.arange(40) + 0.5, np.arange(10))).astype(np.float32)
    sizes = {"hop": 320, "bands": 40, "length": 512, "rate": 16_000}
    reals = {"low": 20, "high": 4000, "floor": 1e-6, "window": np.hanning(512), "cosines": cosines}
    constants = sizes | {name: np.float32(value) for name, value in reals.items()}
    return model_of(body, {"x": np.zeros((1, samples, 1), np.float32)}, opset=17, **constants)


NETWORKS = {
    "real FFT of 512": partial(real_fft, 512),
    "real FFT of 1,024": partial(real_fft, 1024),
    "real FFT of 400": partial(real_fft, 400),
    "one MFCC frame": partial(cepstrum, 512),
    "49 MFCC frames": partial(cepstrum, 16_000),
    "GRU": partial(recurrent_networks.gru, narrow=False),
    "keyword spotter": stream_networks.keyword_spotter,
}


@cache
def figures_of(network: str, target: str, optimize: str) -> dict[str, int]:
    """On a board. The outputs must agree with those of onnxruntime."""
    model = NETWORKS[network]()
    with tempfile.TemporaryDirectory() as folder:
        artifact = graven.compile(save(model, Path(folder)), target, optimize=optimize)
    inputs = host.seeded_inputs(artifact)
    measured = artifact.harness().measure(list(inputs.values()))
    assert_close(measured.step.outputs, session_of(model).run(None, inputs))
    figures = {name: getattr(measured, name) for name in ("instructions", "ram_bytes", "flash_bytes")}
    return figures | {"workspace_bytes": artifact.manifest["workspace_bytes"]}


class Row(NamedTuple):
    network: str
    figure: str = "instructions"
    optimize: str = "speed"
    peer: int | str = ""
    at_most: int | str = ""
    """On the M4, as is the peer's figure. docs/performance.md says how that was measured."""


ROWS = (
    Row("real FFT of 512", peer=25_998, at_most=24_000),
    Row("real FFT of 1,024", peer=48_649, at_most=48_649),
    Row("real FFT of 400"),
    Row("one MFCC frame", peer=48_246, at_most=42_000),
    Row("one MFCC frame", "flash_bytes", at_most=16_000),
    Row("49 MFCC frames", "workspace_bytes"),
    Row("GRU", "workspace_bytes", "ram", at_most=4_096),
    Row("keyword spotter", "workspace_bytes", "ram", at_most=48_000),
)
CORES = ("cortex-m4", "cortex-m55")


def print_board_costs() -> list[str]:
    """Gives the rows that miss their goal."""
    print_row("", ["M4", "M55", "CMSIS-DSP on the M4", "at most, on the M4"])
    print("|---|--:|--:|--:|--:|")
    missed = []
    for row in ROWS:
        goal = "" if row.optimize == "speed" else f" with `--optimize {row.optimize}`"
        label = f"{row.network}{goal}, {row.figure.replace('_', ' ')}"
        figures = [figures_of(row.network, core, row.optimize)[row.figure] for core in CORES]
        print_row(label, [*figures, row.peer, row.at_most])
        if isinstance(row.at_most, int) and figures[0] > row.at_most:
            missed.append(label)
    content = model_path("tflm_audio_preprocessor_int8.tflite").read_bytes()
    counts = [Build(content, core, "speed").figure("instructions") for core in CORES]
    print_row("`tflm_audio_preprocessor_int8`, instructions", [*counts, "", ""])
    return missed


def print_host_times() -> None:
    print_row("", ["onnxruntime, µs", "`native`", "`portable`"])
    print("|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        path = save(NETWORKS["49 MFCC frames"](), Path(folder))
        seconds, ratios = host.measure(
            path, [host.build(path, target) for target in ("native", "portable")], 1.0
        )
    print_row("49 MFCC frames", [f"{seconds * 1e6:.1f}", *(f"{ratio:.2f}" for ratio in ratios)])


def main() -> None:
    missed = print_board_costs()
    print()
    print_host_times()
    if missed:
        sys.exit(f"missed the goal: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
