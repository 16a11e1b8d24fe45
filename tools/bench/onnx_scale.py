"""How compilation scales: chains of 500 to 5,000 operators, and the 90 MB MiniLM at 128 tokens."""

import argparse
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import graven
from testkit.onnx.models import model_of, save

MINILM_DIMS = {"batch_size": 1, "sequence_length": 128}
LENGTHS = (500, 1500, 5000)
CHAINS = {
    "elementwise": ((1, 64), (64,), ["Mul({x}, {w})", "Tanh({x})", "Add({x}, {w})", "Relu({x})"]),
    "dense": ((1, 16), (16, 16), ["MatMul({x}, {w})", "Relu({x})"]),
    "residual convolutions": (
        (1, 8, 12, 12),
        (8, 8, 3, 3),
        ["Conv<pads=[1,1,1,1]>({x}, {w})", "Relu({x})", "Add({x}, {skip})"],
    ),
    "recurrent": (
        (3, 1, 4),
        (1, 4, 4),
        ["RNN<hidden_size=4>({x}, {w}, {w})", "ReduceMax<axes=[1], keepdims=0>({x})"],
    ),
    "views and reductions": ((6, 6), (6,), ["Transpose({x})", "Add({x}, {w})", "Softmax({x})"]),
}


def minilm_path() -> Path:
    # The tests import the benchmarks, and do without this package.
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def chain_path(kind: str, length: int, folder: Path) -> Path:
    """Every layer has weights of its own."""
    shape, weight_shape, steps = CHAINS[kind]
    random, nodes, weights = np.random.default_rng(0), [], {}
    for at in range(length):
        step = steps[at % len(steps)]
        if "{w}" in step:
            weights[f"w{at}"] = random.normal(size=weight_shape).astype(np.float32)
        nodes.append(f"t{at + 1} = " + step.format(x=f"t{at}", w=f"w{at}", skip=f"t{at + 1 - len(steps)}"))
    return save(
        model_of(" ".join(nodes), {"t0": np.zeros(shape, np.float32)}, f"t{length}", 17, **weights), folder
    )


def _processor_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _measure(path: Path, build: bool, options: dict) -> tuple[float, float, float]:
    start = _processor_seconds()
    artifact = graven.compile(path, "native", **options)
    with tempfile.TemporaryDirectory() as folder:
        artifact.save(Path(folder, "library"))
        compiled = _processor_seconds()
        os.environ["GRAVEN_CACHE"] = folder
        if build:
            artifact.load()
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return compiled - start, _processor_seconds() - compiled, peak / 1024


def measure(path: Path, build: bool, **options: object) -> tuple[float, float, float]:
    """In a new process: processor seconds to compile and to build with no cache, and the peak megabytes."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measure, path, build, options).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--optimize", default="speed")
    parser.add_argument("--only", choices=["chains", "minilm"])
    arguments = parser.parse_args()
    if arguments.only != "minilm":
        print(f"| Chain | {' | '.join(f'{n:,} operators' for n in LENGTHS)} | Growth of time per operator |")
        print("|---" + "|--:" * (len(LENGTHS) + 1) + "|")
        for kind in CHAINS:
            with tempfile.TemporaryDirectory() as folder:
                times = [
                    measure(chain_path(kind, n, Path(folder)), False, optimize=arguments.optimize)[0]
                    for n in LENGTHS
                ]
            growth = times[-1] / LENGTHS[-1] / (times[0] / LENGTHS[0])
            print(f"| {kind} | {' | '.join(f'{each:.1f} s' for each in times)} | {growth:.2f} |", flush=True)
    if arguments.only != "chains":
        compiling, building, peak = measure(minilm_path(), True, dim=MINILM_DIMS, optimize=arguments.optimize)
        print(f"\nMiniLM: {compiling:.1f} s to compile, {building:.1f} s to build, {peak:,.0f} MB at most")


if __name__ == "__main__":
    main()
