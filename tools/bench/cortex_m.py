"""Instructions, RAM and flash on emulated Cortex-M boards, beside TensorFlow Lite Micro with CMSIS-NN."""

import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import graven
from bench import seeded_networks
from graven_target import Target
from graven_toolchain import Measurement
from testkit.agreement import assert_agree
from testkit.public_models import model_path
from testkit.tflite.references import run_tflm, varied_steps

MODELS = ("ad", "kws", "resnet", "vww")
PLAIN_GOAL, DEPTHWISE_GOAL = 1.35, 2.0
"""Instructions for each multiply-accumulate on the M4."""


@dataclass(frozen=True)
class Row:
    """A figure of each model. docs/performance.md says how the peer's were measured."""

    label: str
    figure: str
    target: str = "cortex-m4"
    optimize: str = "speed"
    peer: Sequence[int] = ()
    goals: Sequence[int] = ()


M4_INSTRUCTIONS = (573_203, 7_211_160, 28_379_749, 22_579_027)
M4_RAM = (3_440, 24_176, 56_352, 102_064)
M4_FLASH = (304_104, 107_440, 149_324, 386_792)
M0_INSTRUCTIONS = (1_743_698, 24_597_246, 97_556_932, 73_591_561)
M55_INSTRUCTIONS = (63_748, 1_734_387, 4_523_663, 6_170_180)
PORTABLE = "portable on cortex-m3"
ROWS = (
    Row(
        "M4 instructions",
        "instructions",
        peer=M4_INSTRUCTIONS,
        goals=(420_000, 4_200_000, 16_500_000, 8_000_000),
    ),
    Row("M4 cycles, estimated", "estimated_cycles"),
    Row("M4 RAM", "ram_bytes", peer=M4_RAM, goals=(3_440, 18_000, 42_000, 72_000)),
    Row("M4 flash", "flash_bytes", peer=M4_FLASH, goals=(282_000, 50_000, 110_000, 100_000)),
    Row("M4 `--optimize ram`: RAM", "ram_bytes", optimize="ram", goals=(2_048, 8_000, 20_000, 44_000)),
    Row(
        "M4 `--optimize ram`: instructions",
        "instructions",
        optimize="ram",
        goals=(546_000, 5_460_000, 21_450_000, 10_400_000),
    ),
    Row("M4 `--optimize size`: flash", "flash_bytes", optimize="size"),
    Row("M4 `--optimize size`: instructions", "instructions", optimize="size"),
    Row(
        "M0+ instructions",
        "instructions",
        "cortex-m0plus",
        peer=M0_INSTRUCTIONS,
        goals=(1_162_000, 16_398_000, 65_037_000, 49_060_000),
    ),
    Row("M3 instructions", "instructions", "cortex-m3"),
    Row(
        "M3 instructions of `portable`",
        "instructions",
        PORTABLE,
        goals=(900_000, 9_000_000, 39_000_000, 15_000_000),
    ),
    Row("M55 instructions", "instructions", "cortex-m55", peer=M55_INSTRUCTIONS, goals=M55_INSTRUCTIONS),
)


FLASH_BUDGETS = {M4_FLASH[MODELS.index("resnet")]: 9_800_000, 256 << 10: 8_400_000}
"""For `resnet`, the goal for the M4's instructions within each. The first is the peer's flash."""


class Build:
    """A model on a board. Its outputs must equal those of TensorFlow Lite Micro.

    A target such as `portable on cortex-m3` is the code of the first, built for the second.
    """

    def __init__(
        self, model: bytes, target: str, optimize: str, flash_budget: int | None = None, **options
    ) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.tflite")
            path.write_bytes(model)
            target, _, core = target.partition(" on ")
            artifact = graven.compile(path, target, optimize=optimize, flash_budget=flash_budget, **options)
        if core:
            artifact = graven.Artifact(artifact.library, Target.parse(core))
        self.macs = sum(layer["macs"] for layer in artifact.manifest["layers"])
        self._harness, self._steps = artifact.harness(), varied_steps(model, 3)
        assert_agree([step.outputs for step in self._harness.run(self._steps)], run_tflm(model, self._steps))
        self._measurement: Measurement = self._harness.measure(self._steps[1])

    def figure(self, name: str) -> int:
        is_profiled = name == "estimated_cycles"
        return getattr(
            self._harness.profile(self._steps[1]).total if is_profiled else self._measurement, name
        )


@cache
def public_build(name: str, target: str, optimize: str, flash_budget: int | None = None) -> Build:
    return Build(model_path(f"{name}_int8.tflite").read_bytes(), target, optimize, flash_budget)


def print_row(label: str, cells: Iterable[object]) -> None:
    print(
        "|",
        label,
        "|",
        " | ".join(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in cells),
        "|",
        flush=True,
    )


def measure_public_models() -> list[str]:
    """Prints a table, and gives the goals that were missed."""
    print_row("", MODELS)
    print("|---|" + "--:|" * len(MODELS))
    missed = []
    for row in ROWS:
        figures = [public_build(name, row.target, row.optimize).figure(row.figure) for name in MODELS]
        print_row(row.label, figures)
        if row.peer:
            print_row(
                "the peer's",
                (
                    f"{theirs:,} ({theirs / ours:.1f}x)"
                    for theirs, ours in zip(row.peer, figures, strict=True)
                ),
            )
        missed += [
            f"{row.label} of {name}"
            for name, ours, goal in zip(MODELS, figures, row.goals, strict=False)
            if ours > goal
        ]
    return missed


def measure_flash_budgets() -> list[str]:
    figures = ("instructions", "estimated_cycles", "flash_bytes", "ram_bytes")
    print_row("`resnet`, `--flash-budget`", ["M4 instructions", "cycles, estimated", "flash", "RAM"])
    print("|---|" + "--:|" * len(figures))
    missed = []
    for budget, goal in FLASH_BUDGETS.items():
        build = public_build("resnet", "cortex-m4", "speed", budget)
        print_row(f"{budget:,}", map(build.figure, figures))
        if build.figure("instructions") > goal or build.figure("flash_bytes") > budget:
            missed.append(f"resnet within {budget} bytes of flash")
    return missed


def measure_seeded_networks() -> list[str]:
    print_row("Seeded network", ["MACs", "M4 instructions", "per MAC"])
    print("|---|--:|--:|--:|")
    missed = []
    for networks, goal in (seeded_networks.PLAIN, PLAIN_GOAL), (seeded_networks.DEPTHWISE, DEPTHWISE_GOAL):
        for label, make in networks.items():
            build = Build(make(), "cortex-m4", "speed")
            instructions = build.figure("instructions")
            print_row(label, [build.macs, instructions, f"{instructions / build.macs:.2f}"])
            missed += [label] * (instructions > goal * build.macs)
    return missed


def main() -> None:
    missed = measure_public_models()
    print()
    missed += measure_flash_budgets()
    print()
    missed += measure_seeded_networks()
    if missed:
        sys.exit(f"missed the goal: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
