"""The time of a `wasm` package over that of LiteRT.js or onnxruntime-web, on one thread of Node."""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

import graven
from bench.host import HEADLINE, locate, print_row, seeded_inputs
from testkit.agreement import assert_close
from testkit.prerequisites import require_program
from testkit.tflite.references import run_tflm

PEERS = Path(__file__).parents[2] / "third_party" / "npm_packages.txt"
RACE = Path(__file__).with_name("wasm_race.mjs")


def with_float_ends(content: bytes) -> bytes:
    """LiteRT.js takes no int8 tensors, so both sides get a model that converts its input and output."""
    model = schema.ModelT.InitFromPackedBuf(content)
    graph, model.signatureDefs = model.subgraphs[0], None

    def float_like(tensor: int) -> int:
        shape, name = graph.tensors[tensor].shape, f"real_{tensor}"
        graph.tensors.append(schema.TensorT(shape, schema.TensorType.FLOAT32, name=name))
        return len(graph.tensors) - 1

    def operator(code: int, source: int, result: int) -> schema.OperatorT:
        model.operatorCodes.append(schema.OperatorCodeT(code, None, 2, code))
        return schema.OperatorT(len(model.operatorCodes) - 1, [source], [result])

    (first,), (last,) = graph.inputs, graph.outputs
    graph.inputs, graph.outputs = [float_like(first)], [float_like(last)]
    graph.operators.insert(0, operator(schema.BuiltinOperator.QUANTIZE, graph.inputs[0], first))
    graph.operators.append(operator(schema.BuiltinOperator.DEQUANTIZE, last, graph.outputs[0]))
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def prepare(name: str, folder: Path) -> np.ndarray:
    """Fills a folder with the model's file, its package and an input. Gives that input."""
    folder.mkdir(exist_ok=True)
    content, path = locate(name, folder).read_bytes(), folder / f"peer{Path(name).suffix}"
    path.write_bytes(with_float_ends(content) if "int8" in name else content)
    artifact = graven.compile(path, "wasm32", name="model", package="wasm")
    artifact.save(folder)
    (x,) = seeded_inputs(artifact).values()
    x.tofile(folder / "input.bin")
    return x


def check(name: str, folder: Path, x: np.ndarray, result: dict) -> None:
    """XNNPACK rounds integers in its own way, so those are held to TFLM, bit for bit."""
    own, peer = (np.float32(result[side]["output"]) for side in ("own", "peer"))
    if "int8" in name:
        np.testing.assert_array_equal(
            own, run_tflm((folder / "peer.tflite").read_bytes(), [[x]])[0][0].ravel()
        )
    else:
        assert_close([own], [peer], label=name)


def measure(names: list[str], folder: Path, seconds: float) -> None:
    if not (folder / "node_modules").exists():
        install = ["install", "--prefix", folder, "--ignore-scripts", "--silent", *PEERS.read_text().split()]
        subprocess.run([require_program("npm"), *install], check=True)
    inputs = [prepare(name, folder / name) for name in names]
    race = [
        require_program("node", "nodejs"),
        "--no-liftoff",
        shutil.copy(RACE, folder),
        str(seconds),
        *names,
    ]
    subprocess.run(race, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    print_row("Model", "Peer, µs", "`wasm32`", "`.wasm`, bytes")
    print("|---|--:|--:|--:|")
    ratios = []
    for name, x in zip(names, inputs, strict=True):
        result = json.loads((folder / name / "result.json").read_text())
        check(name, folder / name, x, result)
        ratios.append(result["own"]["seconds"] / result["peer"]["seconds"])
        size = (folder / name / "model.wasm").stat().st_size
        print_row(f"`{name}`", f"{result['peer']['seconds'] * 1e6:,.1f}", f"{ratios[-1]:.2f}", f"{size:,}")
    print_row("geometric mean", "", f"{statistics.geometric_mean(ratios):.2f}", "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(HEADLINE))
    parser.add_argument("--seconds", type=float, default=2, help="spent timing each model")
    parser.add_argument("--folder", type=Path, help="an existing one, to keep the peers and the packages in")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        measure(arguments.models, (arguments.folder or Path(temporary)).absolute(), arguments.seconds)


if __name__ == "__main__":
    main()
