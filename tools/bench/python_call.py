"""What a call of a loaded artifact adds to the time of its C, and whether other threads run meanwhile."""

import tempfile
import threading
import time
import timeit
from pathlib import Path

import numpy as np

import graven
from testkit.command_line import write_onnx


def added_microseconds(folder: Path, count: int) -> float:
    """For a model with `count` inputs and as many outputs, whose own work is next to nothing."""
    inputs, outputs = (", ".join(f"float[4] {letter}{index}" for index in range(count)) for letter in "xy")
    nodes = " ".join(f"y{index} = Relu(x{index})" for index in range(count))
    artifact = graven.compile(write_onnx(folder / "small.onnx", f"({inputs}) => ({outputs}) {{ {nodes} }}"))
    model, arrays = artifact.load(), [np.ones(4, np.float32)] * count
    from_python = min(timeit.repeat(lambda: model(*arrays), number=200, repeat=300)) / 200
    return (from_python - artifact.harness().measure(arrays).seconds) * 1e6


def longest_stall(folder: Path) -> tuple[float, float]:
    """The seconds of one long call, and the longest that it keeps another thread from running."""
    graph = "(float[1024, 1024] x) => (float[1024, 1024] y) { h = MatMul(x, x)  y = MatMul(h, x) }"
    model = graven.compile(write_onnx(folder / "large.onnx", graph)).load()
    caller = threading.Thread(target=model, args=[np.zeros((1024, 1024), np.float32)])
    ticks = [time.perf_counter()]
    caller.start()
    while caller.is_alive():
        time.sleep(0.001)
        ticks.append(time.perf_counter())
    return ticks[-1] - ticks[0], np.diff(ticks).max()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        print("| Inputs and outputs | Added by a call from Python, microseconds |\n|---|--:|")
        for count in (1, 2, 4):
            print(f"| {count} and {count} | {added_microseconds(Path(name), count):.1f} |")
        call, stall = longest_stall(Path(name))
        print(f"\nDuring a call of {call * 1e3:.0f} ms, another thread waited at most {stall * 1e3:.1f} ms.")
