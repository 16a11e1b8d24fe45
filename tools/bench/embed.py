"""`graven embed` plus `cc` against `xxd -i` plus `cc`: speed, peak memory and growth with size."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from testkit.prerequisites import require_program

MB = 10**6
TENSORS = 32
XXD_SAMPLE_MB = 2
LEAST_SPEEDUP = 100
MOST_MEMORY = 1.5


@dataclass(frozen=True)
class Result:
    label: str
    megabytes: float
    generate_seconds: float
    compile_seconds: float
    peak_megabytes: float

    @property
    def rate(self) -> float:
        return self.megabytes / (self.generate_seconds + self.compile_seconds)


def measure(command: str, folder: Path) -> tuple[float, float]:
    """The seconds and the peak resident megabytes of a shell command."""
    start = time.perf_counter()
    process = subprocess.Popen(command, shell=True, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"failed: {command}")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / MB


def write_weights(path: Path, megabytes: int) -> None:
    import numpy as np
    from safetensors.numpy import save_file

    random, count = np.random.default_rng(0), megabytes * MB // TENSORS // 4
    save_file({f"layer{i}.weight": random.standard_normal(count, "float32") for i in range(TENSORS)}, path)


def run(label: str, megabytes: int, generate: str) -> Result:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # A child inherits the peak memory of its parent, so this process must never hold the data.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_weights, folder / "w.safetensors", megabytes).result()
        generate_seconds, peak = measure(generate, folder)
        compile_seconds, _ = measure("cc -O2 -c *.c", folder)
    return Result(label, megabytes, generate_seconds, compile_seconds, peak)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[25, 64, 128, 256])
    sizes = sorted(parser.parse_args().megabytes)
    require_program("xxd")
    baseline = run("xxd -i", XXD_SAMPLE_MB, "xxd -i w.safetensors > w.c")
    results = [run("graven embed", size, "graven embed w.safetensors --target native -o .") for size in sizes]

    print("| Tool | Data, MB | Generate, s | Compile, s | MB/s | Against `xxd` | Peak memory, MB |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for result in [baseline, *results]:
        print(
            f"| `{result.label}` | {result.megabytes} | {result.generate_seconds:.2f} "
            f"| {result.compile_seconds:.2f} | {result.rate:.1f} | {result.rate / baseline.rate:.0f}x "
            f"| {result.peak_megabytes:.0f} |"
        )
    largest = results[-1]
    if (
        largest.rate < LEAST_SPEEDUP * baseline.rate
        or largest.peak_megabytes > MOST_MEMORY * largest.megabytes
    ):
        sys.exit(
            f"missed the goal: {LEAST_SPEEDUP} times the speed of xxd in {MOST_MEMORY} times the data's size"
        )


if __name__ == "__main__":
    main()
