"""Graven's time over that of LiteRT with XNNPACK, or of onnxruntime, on one thread of this machine."""

import argparse
import ctypes
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter

import graven
from bench import seeded_networks, seeded_onnx
from bench.onnx_scale import MINILM_DIMS, minilm_path
from testkit.agreement import assert_close
from testkit.onnx.models import save
from testkit.public_models import model_path
from testkit.tflite.references import run_tflm

HEADLINE = (
    *(f"{name}_int8.tflite" for name in ("ad", "kws", "resnet", "vww")),
    *(f"{name}_float.tflite" for name in ("ad", "resnet", "vww")),
    *(f"{name}.onnx" for name in ("mnist_cntk", "resnet_8", "ds_cnn", "mobilenet_v1")),
)
OTHERS = (
    *("odd_widths.onnx", "odd_widths_int8.tflite", "blazeface_f16.tflite"),
    *("dtln1_lstm.onnx", "silero_vad_16k.onnx", "minilm.onnx"),
    *("resnet_18.onnx", "vit_tiny.onnx", "u_net.onnx"),
)
OPTIONS = {
    "silero_vad_16k.onnx": {"shape": {"input": (1, 576), "state": (2, 1, 128)}, "bind": {"sr": 16000}},
    # As C initialisers, which `portable` defaults to, its 90 MB would take minutes to build.
    "minilm.onnx": {"dim": MINILM_DIMS, "storage": "incbin"},
    **{f"{name}.onnx": {"storage": "incbin"} for name in ("resnet_18", "vit_tiny", "u_net")},
}
TURN_SECONDS = 0.002
ALIGNMENT = 64


def locate(name: str, folder: Path) -> Path:
    if network := seeded_onnx.NETWORKS.get(Path(name).stem):
        return save(network(), folder, name)
    if name == "odd_widths_int8.tflite":
        (folder / name).write_bytes(seeded_networks.PLAIN["3x3 to 7x7, few and odd channels"]())
        return folder / name
    if name == "minilm.onnx":
        return Path(shutil.copyfile(minilm_path(), folder / name))
    return model_path(name)


def seeded_inputs(artifact: graven.Artifact) -> dict[str, np.ndarray]:
    """Noise. Integers wider than a byte are tokens and masks, for which 1 is always valid."""
    random = np.random.default_rng(0)

    def noise(shape: tuple[int, ...], of: np.dtype) -> np.ndarray:
        if of.kind == "f":
            return random.uniform(-1, 1, shape)
        return random.integers(-128, 128, shape) if of.itemsize == 1 else np.ones(shape)

    return {each.name: noise(each.shape, each.dtype).astype(each.dtype) for each in artifact.inputs}


class Bound(NamedTuple):
    """A model whose inputs are in place, so that a call does nothing but run it."""

    run: Callable[[], object]
    outputs: Callable[[], Sequence[np.ndarray]]


def bind_onnxruntime(path: Path, inputs: dict[str, np.ndarray], threads: int = 1) -> Bound:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    session = onnxruntime.InferenceSession(path, options)
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    for output in session.get_outputs():
        binding.bind_output(output.name)
    return Bound(partial(session.run_with_iobinding, binding), binding.copy_outputs_to_cpu)


def bind_litert(path: Path, inputs: dict[str, np.ndarray]) -> Bound:
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    for each in interpreter.get_input_details():
        interpreter.set_tensor(each["index"], inputs[each["name"]])
    outputs = interpreter.get_output_details()
    return Bound(interpreter.invoke, lambda: [interpreter.get_tensor(each["index"]) for each in outputs])


def bind_graven(
    artifact: graven.Artifact,
    library: Path,
    inputs: dict[str, np.ndarray],
    entry: str = "run",
    *first: object,
) -> Bound:
    """`first` are the arguments of the entry point that come before the workspace."""
    memory = np.zeros(artifact.manifest["workspace_bytes"] + ALIGNMENT, np.uint8)
    workspace = memory[-memory.ctypes.data % ALIGNMENT :]
    outputs = [np.empty(each.shape, each.dtype) for each in artifact.outputs]
    pointers = [each.ctypes.data_as(ctypes.c_void_p) for each in (workspace, *inputs.values(), *outputs)]
    return Bound(
        partial(ctypes.CDLL(library)[f"{artifact.name}_{entry}"], *first, *pointers), lambda: outputs
    )


def least_seconds(
    calls: Sequence[Callable[[], object]], seconds: float, clock: Callable[[], float] = time.perf_counter
) -> list[float]:
    """The calls take short turns, so that all meet the same noise. Each turn first warms the caches."""
    least, end = [float("inf")] * len(calls), clock() + seconds
    while clock() < end:
        for index, call in enumerate(calls):
            call()
            turn_end = (now := clock()) + TURN_SECONDS
            while now < turn_end:
                start = clock()
                call()
                least[index] = min(least[index], (now := clock()) - start)
    return least


class Built(NamedTuple):
    artifact: graven.Artifact
    library: Path
    seconds: float


def build(path: Path, target: str, **options: object) -> Built:
    start = time.perf_counter()
    artifact = graven.compile(path, target, **OPTIONS.get(path.name, {}) | options)
    harness = artifact.harness()
    return Built(artifact, harness.toolchain.shared_library(*harness.sources), time.perf_counter() - start)


def measure(path: Path, builds: Sequence[Built], seconds: float) -> tuple[float, list[float]]:
    """The peer's time, and each build's ratio to it."""
    inputs = seeded_inputs(builds[0].artifact)
    constants = {name: np.array(value) for name, value in OPTIONS.get(path.name, {}).get("bind", {}).items()}
    all_inputs = inputs | constants
    peer = (bind_onnxruntime if path.suffix == ".onnx" else bind_litert)(path, all_inputs)
    own = [bind_graven(each.artifact, each.library, inputs) for each in builds]
    peer_seconds, *own_seconds = least_seconds([each.run for each in (peer, *own)], seconds)
    # XNNPACK rounds integers in its own way, so those are held to TFLM, bit for bit.
    is_quantized = builds[0].artifact.inputs[0].dtype == np.int8
    expected = run_tflm(path.read_bytes(), [list(inputs.values())])[0] if is_quantized else peer.outputs()
    for each in own:
        assert_close(each.outputs(), expected, label=path.name)
    return peer_seconds, [each / peer_seconds for each in own_seconds]


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*HEADLINE, *OTHERS])
    parser.add_argument(
        "--targets", nargs="+", default=["native", "portable"], help="sizes are the first one's"
    )
    parser.add_argument("--seconds", type=float, default=2, help="spent timing each model")
    arguments = parser.parse_args()
    targets, ratios = arguments.targets, {}
    print_row("Model", "Peer, µs", *(f"`{each}`" for each in targets), "Workspace", "Binary", "Build, s")
    print("|---" + "|--:" * (len(targets) + 4) + "|")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GRAVEN_CACHE"] = folder
        for name in arguments.models:
            path = locate(name, Path(folder))
            first, *_ = builds = [build(path, target) for target in targets]
            peer_seconds, ratios[name] = measure(path, builds, arguments.seconds)
            sizes = first.artifact.manifest["workspace_bytes"], first.library.stat().st_size
            cells = [f"{ratio:.2f}" for ratio in ratios[name]] + [f"{size:,}" for size in sizes]
            print_row(f"`{name}`", f"{peer_seconds * 1e6:,.1f}", *cells, f"{first.seconds:.1f}")
    if ratios.keys() >= set(HEADLINE):
        means = map(statistics.geometric_mean, zip(*(ratios[name] for name in HEADLINE), strict=True))
        print_row("geometric mean of the first eleven", "", *(f"{mean:.2f}" for mean in means), "", "", "")


if __name__ == "__main__":
    main()
