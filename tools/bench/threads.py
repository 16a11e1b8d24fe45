"""What more cores gain, beside onnxruntime on as many. It needs those cores to itself."""

import argparse
import ctypes
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from bench import host
from testkit.agreement import assert_close

MODELS = ("resnet_18.onnx", "minilm.onnx", "vit_tiny.onnx", "u_net.onnx", "resnet_8.onnx")
LEAST_GAINS_OF_TWO = {"resnet_18.onnx": 1.6, "minilm.onnx": 1.6}
TURN_SECONDS = 0.25
PAUSE_SECONDS = 0.15
"""Both sides' threads spin for a while after a run, and would take cores from the other's."""

Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int32)
ParallelFor = ctypes.CFUNCTYPE(None, ctypes.c_void_p, Task, ctypes.c_void_p, ctypes.c_int32)


class Threads(ctypes.Structure):
    _fields_ = (("context", ctypes.c_void_p), ("parallel_for", ParallelFor))


def processor_seconds(call: Callable[..., object], *arguments: object) -> float:
    start = time.thread_time()
    call(*arguments)
    return time.thread_time() - start


def gain_on_critical_path(built: host.Built, inputs: dict, alone: host.Bound, rounds: int) -> float:
    """Runs the tasks in turn on one core, and counts only the longest of each layer.

    That shows how evenly the work divides, even on a busy machine. It leaves out what cores cost each other.
    """
    spared = []

    def in_turn(_: int, task: Callable[..., None], argument: int, count: int) -> None:
        start = time.thread_time()
        longest = max(processor_seconds(task, argument, number) for number in range(count))
        spared.append(time.thread_time() - start - longest)

    threads = Threads(None, ParallelFor(in_turn))
    split = host.bind_graven(built.artifact, built.library, inputs, "run_parallel", ctypes.byref(threads))
    wholes, paths = [], []
    for _ in range(rounds):
        spared.clear()
        wholes.append(processor_seconds(alone.run))
        paths.append(processor_seconds(split.run) - sum(spared))
    return min(wholes) / min(paths)


def least_seconds(calls: list[Callable[[], object]], rounds: int) -> list[float]:
    least = [float("inf")] * len(calls)
    for _ in range(rounds):
        for index, call in enumerate(calls):
            time.sleep(PAUSE_SECONDS)
            least[index] = min(least[index], *host.least_seconds([call], TURN_SECONDS))
    return least


def measure(path: Path, count: int, rounds: int) -> list[float]:
    """Seconds of Graven on one thread and on all, and of the peer likewise; then the critical path's gain."""
    built = host.build(path, "native", threads=count)
    artifact, inputs = built.artifact, host.seeded_inputs(built.artifact)
    start, stop = (
        ctypes.CDLL(built.library)[f"{artifact.name}_threads_{each}"] for each in ("start", "stop")
    )
    start.restype = ctypes.c_void_p
    pool = ctypes.c_void_p(start(count))
    alone = host.bind_graven(artifact, built.library, inputs)
    shared = host.bind_graven(artifact, built.library, inputs, "run_parallel", pool)
    peers = [host.bind_onnxruntime(path, inputs, threads) for threads in (1, count)]
    seconds = least_seconds([each.run for each in (alone, shared, *peers)], rounds)
    stop(pool)
    assert_close(shared.outputs(), peers[0].outputs(), label=path.name)
    assert [each.tobytes() for each in shared.outputs()] == [each.tobytes() for each in alone.outputs()]
    return [*seconds, gain_on_critical_path(built, inputs, alone, 3 * rounds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=4)
    arguments, missed = parser.parse_args(), []
    count = arguments.threads
    sides = (f"{side} on {threads}, ms" for side in ("`native`", "onnxruntime") for threads in (1, count))
    host.print_row("Model", *sides, "Gain", "Gain on the critical path")
    print("|---" + "|--:" * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GRAVEN_CACHE"] = folder
        for name in arguments.models:
            *seconds, bound = measure(host.locate(name, Path(folder)), count, arguments.rounds)
            alone, shared, _, peer = seconds
            times = (f"{each * 1e3:.3g}" for each in seconds)
            host.print_row(f"`{name}`", *times, f"{alone / shared:.2f}", f"{bound:.2f}")
            least_gain = LEAST_GAINS_OF_TWO.get(name) if count == 2 else None
            if least_gain and (alone / shared < least_gain or shared > peer):
                missed.append(name)
    if missed:
        sys.exit(f"short of the gain that is asked, or slower than the peer: {', '.join(missed)}")


if __name__ == "__main__":
    main()
