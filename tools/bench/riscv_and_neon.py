"""Instructions on RISC-V and on Arm's application cores, counted under qemu-user."""

import sys

import graven
from bench.cortex_m import MODELS, print_row, public_build
from graven_target import Target
from testkit.public_models import model_path
from testkit.tflite.references import varied_steps

GOALS = {
    "riscv32": (910_000, 8_100_000, 35_200_000, 12_800_000),
    "riscv32-vector": (120_000, 1_100_000, 3_600_000, 2_200_000),
}
RISCV_ROWS = (
    ("riscv32", "instructions"),
    ("riscv32-vector", "instructions"),
    ("riscv32-vector", "weighted_instructions"),
    ("riscv64-vector", "instructions"),
    ("riscv64-vector", "weighted_instructions"),
)
NEON_TARGETS = ("armv7-neon", "aarch64", "c -mcpu=cortex-a76")


def figures(target: str, figure: str = "instructions") -> list[int]:
    return [public_build(name, target, "speed").figure(figure) for name in MODELS]


def portable_instructions(name: str, target: str) -> int:
    """Of `portable`, built with the target's flags, so that the C compiler may vectorise it."""
    path = model_path(f"{name}_int8.tflite")
    artifact = graven.compile(path, "portable")
    harness = graven.Artifact(artifact.library, Target.parse(target)).harness()
    return harness.measure(varied_steps(path.read_bytes(), 3)[1]).instructions


def main() -> None:
    print_row("", MODELS)
    print("|---|" + "--:|" * len(MODELS))
    for target, figure in RISCV_ROWS:
        print_row(f"`{target}`" if figure == "instructions" else "weighted", figures(target, figure))
    for target in NEON_TARGETS:
        print_row(f"`{target}`", figures(target))
        if target in ("armv7-neon", "aarch64"):
            portable = (portable_instructions(name, target) for name in MODELS)
            cells = (
                f"{plain:,} ({plain / tuned:.1f}x)"
                for plain, tuned in zip(portable, figures(target), strict=True)
            )
            print_row("`portable` there", cells)
    missed = [
        f"{name} on {target}"
        for target, goals in GOALS.items()
        for name, ours, goal in zip(MODELS, figures(target), goals, strict=True)
        if ours > goal
    ]
    if missed:
        sys.exit(f"missed the goal: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
