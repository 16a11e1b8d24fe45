"""Recurrent layers and shared weights: instructions, time and parameter bytes, each beside its goal."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import onnx

import graven
from bench import host, recurrent_networks
from bench.cortex_m import Build, print_row
from testkit.agreement import assert_close
from testkit.onnx.models import save, session_of
from testkit.public_models import model_path


class Figure(NamedTuple):
    label: str
    measured: float
    at_most: float


def public_instructions(name: str, target: str) -> int:
    return Build(model_path(f"{name}_int8.tflite").read_bytes(), target, "speed").figure("instructions")


def checked_instructions(model: onnx.ModelProto, folder: Path) -> int:
    """On the M4. The outputs must agree with those of onnxruntime."""
    artifact = graven.compile(save(model, folder), "cortex-m4")
    inputs, harness = host.seeded_inputs(artifact), artifact.harness()
    (result,) = harness.run([list(inputs.values())])
    assert_close(result.outputs, session_of(model).run(None, inputs))
    return harness.measure(list(inputs.values())).instructions


def time_ratio(first: Path, second: Path) -> float:
    """On this machine."""
    builds = [host.build(path, "native") for path in (first, second)]
    bound = [
        host.bind_graven(each.artifact, each.library, host.seeded_inputs(each.artifact)) for each in builds
    ]
    own, other = host.least_seconds([each.run for each in bound], 1.0)
    return round(own / other, 2)


def recurrent_figures(folder: Path) -> Iterator[Figure]:
    yield Figure(
        "`mnist_lstm_int8`, M4 instructions", public_instructions("mnist_lstm", "cortex-m4"), 260_000
    )
    yield Figure(
        "`keyword_svdf_int8`, M4 instructions", public_instructions("keyword_svdf", "cortex-m4"), 55_000
    )
    gru = recurrent_networks.gru(narrow=True)
    yield Figure(
        "a float GRU with int8 weights, M4 instructions", checked_instructions(gru, folder), 2_550_000
    )
    twins = model_path("mnist_lstm_int8.tflite"), model_path("mnist_lstm_f32.tflite")
    for target in "cortex-m4", "cortex-m55":
        integer, real = (graven.bench(path, target, cycles=False).instructions for path in twins)
        yield Figure(f"`mnist_lstm_int8` over its float twin, `{target}`", round(integer / real, 2), 1)
    yield Figure("`mnist_lstm_int8` over its float twin, `native`", time_ratio(*twins), 1)


def sharing_figures(folder: Path) -> Iterator[Figure]:
    def parameter_bytes(path: Path, target: str) -> int:
        return graven.compile(path, target).manifest["parameter_bytes"]

    repeated = save(recurrent_networks.repeated_layer(8), folder)
    yield Figure(
        "eight layers on one matrix of 4,096 bytes, M4 parameter bytes",
        parameter_bytes(repeated, "cortex-m4"),
        10_500,
    )
    for tokens in 1, 64:
        tied, untied = (
            save(recurrent_networks.language_model(tied=each, tokens=tokens), folder, f"model{each:d}.onnx")
            for each in (True, False)
        )
        yield Figure(
            f"a tied embedding over an untied one, `native`, {tokens} token(s)", time_ratio(tied, untied), 1.5
        )
    share = parameter_bytes(tied, "native") / parameter_bytes(untied, "native")
    yield Figure("the same, parameter bytes", round(share, 2), 0.5)


def main() -> None:
    print_row("", ["measured", "at most"])
    print("|---|--:|--:|")
    missed = []
    with tempfile.TemporaryDirectory() as folder:
        for figures in recurrent_figures, sharing_figures:
            for label, measured, at_most in figures(Path(folder)):
                print_row(label, [measured, at_most])
                if measured > at_most:
                    missed.append(label)
    if missed:
        sys.exit(f"missed the goal: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
