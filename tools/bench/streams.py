"""Streamed models: their cost on a Cortex-M4 beside that of a whole window, and their time beside tract's."""

import ctypes
import sys
import tempfile
from pathlib import Path

import numpy as np
import tract

import graven
from bench import host, stream_networks
from testkit.agreement import assert_close
from testkit.onnx.models import save

HOPS = (1, 4, 16)
STEPS = 64


def print_board_costs(folder: Path) -> None:
    stack = save(stream_networks.dilated_stack(STEPS, last_only=True), folder, "stack.onnx")
    spotter = save(stream_networks.keyword_spotter(), folder, "spotter.onnx")
    np.save(folder / "noise.npy", np.random.default_rng(0).normal(size=(64, 10, STEPS)).astype(np.float32))
    np.save(folder / "tones.npy", stream_networks.tones(64))
    int8_stack = {"quantize": "w8a8", "calibrate": folder / "noise.npy"}
    int8_spotter = {"quantize": "w8a8", "calibrate": folder / "tones.npy"}
    cases = [
        ("dilated stack", stack, {}),
        ("dilated stack", stack, {"stream": "x:2=1"}),
        ("dilated stack", stack, int8_stack),
        ("dilated stack", stack, int8_stack | {"stream": "x:2=1"}),
        ("keyword spotter", spotter, int8_spotter),
        *(
            ("keyword spotter", spotter, int8_spotter | {"stream": "x:1=640"} | budget)
            for budget in ({}, {"ram_budget": "28K"}, {"ram_budget": "16K"})
        ),
    ]
    host.print_row("Network", "Options", "Instructions", "RAM", "Flash")
    print("|---|---|--:|--:|--:|")
    for label, path, options in cases:
        costs = graven.bench(path, "cortex-m4", cycles=False, **options)
        words = " ".join(
            f"--{key.replace('_', '-')} {value}" for key, value in options.items() if key != "calibrate"
        )
        figures = costs.instructions, costs.ram_bytes, costs.flash_bytes
        host.print_row(label, f"`{words}`" if words else "none", *(f"{each:,}" for each in figures))


def pulsed(path: Path, hop: int) -> "tract.Runnable":
    model = tract.onnx().load(path)
    model.set_input_fact(0, "1,10,S,f32")
    typed = model.into_model()
    typed.transform(tract.Pulse(hop, symbol="S"))
    return typed.into_runnable()


def seconds_beside_tract(path: Path, hop: int) -> list[float]:
    """Of one hop, for tract and for Graven. Both are called through their C interfaces."""
    artifact = graven.compile(path, "native", stream=f"x:2={hop}")
    steps = artifact.hops(np.random.default_rng(0).normal(size=(1, 10, 4 * STEPS)).astype(np.float32))
    state, model = pulsed(path, hop).spawn_state(), artifact.load()
    for (newest,) in steps:
        theirs, ours = state.run([newest])[0].to_numpy(), model(newest)
    # They start differently, and agree once a whole window has passed.
    assert_close([ours], [theirs])

    tensor = tract.Tensor.from_numpy(newest)
    inputs, outputs = (ctypes.c_void_p * 1)(tensor.ptr), (ctypes.c_void_p * 1)()
    run, destroy = tract.lib.tract_state_run, tract.lib.tract_tensor_destroy

    def run_tract() -> None:
        run(state.ptr, inputs, outputs)
        destroy(outputs)

    harness = artifact.harness()
    own = host.bind_graven(artifact, harness.toolchain.shared_library(harness.folder), {"x": newest})
    return host.least_seconds([run_tract, own.run], 1)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        print_board_costs(Path(name))
        # tract has no window, so in this one no new position reaches the edge.
        path = save(stream_networks.dilated_stack(2 * STEPS, last_only=False), Path(name))
        times = {hop: seconds_beside_tract(path, hop) for hop in HOPS}
    print()
    host.print_row("Hop", f"tract {tract.version()}, µs", "`native`, µs", "Ratio")
    print("|--:|--:|--:|--:|")
    for hop, (theirs, ours) in times.items():
        host.print_row(str(hop), f"{theirs * 1e6:.1f}", f"{ours * 1e6:.1f}", f"{ours / theirs:.2f}")
    if any(ours >= theirs for theirs, ours in times.values()):
        sys.exit("tract is faster")


if __name__ == "__main__":
    main()
