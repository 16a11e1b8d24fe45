"""What `--weights` saves and costs: bytes of weights in the object file, and time, both against float32."""

import argparse
import math
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import graven
from graven.analysis.comparison import weight_format_names
from graven.cli import main as graven_main
from graven_datatype import resolve_type
from graven_toolchain import Harness, read_elf
from testkit.public_models import model_path

MOST_BYTES = {16: 0.52, 8: 0.27, 4: 0.15}
MOST_TIME = 2.0
# The formats that must meet MOST_TIME on `native`; None stands for all.
TIMED_FORMATS = {
    "resnet_float.tflite": None,
    "ad_float.tflite": {"float16", "bfloat16", "int8", "int4"},
    "vww_float.tflite": set(),
}
ROUNDS, SECONDS_PER_ROUND = 10, 0.03
PHOTO_CROPS = 100


@dataclass
class Build:
    harness: Harness
    weight_bytes: int
    cost: float = math.inf


def build(model: str, target: str, weights: str) -> Build:
    artifact = graven.compile(model_path(model), target, name="model", weights=weights)
    harness = artifact.harness()
    objects = map(read_elf, harness.toolchain.objects(harness.folder))
    # All read-only data counts: biases, scales, padding, and the constants of the decoders.
    size = sum(
        section.size for elf in objects for section in elf.sections if section.name.startswith(".rodata")
    )
    return Build(harness, size)


def measure(model: str, target: str, formats: list[str]) -> dict[str, Build]:
    builds = {name: build(model, target, name) for name in ("float32", *formats)}
    _, image, *_ = builds["float32"].harness.arguments
    inputs = [np.random.default_rng(0).random(image.shape, np.float32)]
    for _ in range(1 if builds["float32"].harness.target.features.bare_metal else ROUNDS):
        for each in builds.values():
            measured = each.harness.measure(inputs, seconds=SECONDS_PER_ROUND)
            if measured.step.status or not np.isfinite(measured.step.outputs[0]).all():
                sys.exit(f"a build of {model} failed or overflowed")
            each.cost = min(each.cost, measured.seconds or measured.instructions)
    return builds


def report_sizes_and_times(target: str, formats: list[str]) -> list[str]:
    """Prints a table, and returns the goals that were missed."""
    results = {model: measure(model, target, formats) for model in TIMED_FORMATS}
    print("| Weights |", " | ".join(f"`{Path(model).stem}` bytes | time" for model in results), "|")
    print("|---|" + "--:|--:|" * len(results))
    references = [builds["float32"] for builds in results.values()]
    cells = [f"{each.weight_bytes:,} | {describe_cost(each.cost)}" for each in references]
    print("| `float32` |", " | ".join(cells), "|")
    missed = []
    for name in formats:
        cells = []
        for (model, builds), reference in zip(results.items(), references, strict=True):
            share, ratio = (
                builds[name].weight_bytes / reference.weight_bytes,
                builds[name].cost / reference.cost,
            )
            cells.append(f"{share:.1%} | {ratio:.2f}x")
            if share > MOST_BYTES.get(resolve_type(name).bits, math.inf):
                missed.append(f"{model} in {name} takes {share:.1%} of the bytes")
            is_timed = TIMED_FORMATS[model] is None or name in TIMED_FORMATS[model]
            if target == "native" and is_timed and ratio > MOST_TIME:
                missed.append(f"{model} in {name} takes {ratio:.2f} times as long")
        print(f"| `{name}` |", " | ".join(cells), "|")
    return missed


def describe_cost(cost: float) -> str:
    return f"{cost / 1e6:.2f} M instr." if isinstance(cost, int) else f"{cost * 1e6:.1f} µs"


def photo_crops(side: int) -> np.ndarray:
    """Seeded square crops, at several zooms, of the two photographs that scikit-learn ships."""
    from sklearn.datasets import load_sample_images

    photos, random, crops = load_sample_images().images, np.random.default_rng(0), []
    for index in range(PHOTO_CROPS):
        photo, zoom = photos[index % len(photos)], random.integers(2, 13)
        top, left = (random.integers(extent - side * zoom) for extent in photo.shape[:2])
        crop = photo[top : top + side * zoom, left : left + side * zoom]
        crops.append(crop.reshape(side, zoom, side, zoom, 3).mean((1, 3)))
    return np.array(crops, np.float32)


def report_accuracy(target: str) -> int:
    with tempfile.TemporaryDirectory() as folder:
        np.save(samples := Path(folder, "crops.npy"), photo_crops(32))
        options = ["--input", str(samples), "--target", target, "--weights", "all", "--compute", "all"]
        return graven_main(["compare", str(model_path("resnet_float.tflite")), *options])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="native")
    parser.add_argument("--formats", nargs="+", default=weight_format_names())
    parser.add_argument(
        "--accuracy", action="store_true", help="run `graven compare` on resnet_float instead"
    )
    arguments = parser.parse_args()
    if arguments.accuracy:
        sys.exit(report_accuracy(arguments.target))
    if missed := report_sizes_and_times(arguments.target, arguments.formats):
        sys.exit("\n  ".join(["missed the goals:", *missed]))


if __name__ == "__main__":
    main()
