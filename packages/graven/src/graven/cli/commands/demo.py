"""Compile the bundled digit classifier, build it with this machine's C compiler, and run it.

example:
  graven demo
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np

import graven
from graven.cli.display import Outcome
from graven.cli.option_groups import add_target
from graven.running.ports import Array

_DATA = Path(graven.__file__).with_name("demo_data")
_SHOWN = 8
_INK = " .:-=+*#@"


def add_arguments(parser: ArgumentParser) -> None:
    add_target(parser, "native")


def run(arguments: Namespace) -> Outcome:
    model = _DATA / "digits.onnx"
    with np.load(_DATA / "digits.npz") as samples:
        images, labels = samples["images"], samples["labels"]
    artifact = graven.compile(model, arguments.target)
    steps = [[image[np.newaxis]] for image in images]
    probabilities = np.concatenate([outputs[0] for outputs in artifact.run_steps(steps)])
    predictions = probabilities.argmax(axis=1)
    correct = int((predictions == labels).sum())
    measured = artifact.harness().measure(steps[0], seconds=0.02)
    flash_bytes = measured.flash_bytes or artifact.manifest["parameter_bytes"]
    in_flash = "code and parameters" if measured.flash_bytes else "parameters"
    _, first_of_each_digit = np.unique(labels, return_index=True)
    shown = first_of_each_digit[:_SHOWN]

    view = [
        f"Compiled {model.name} to C for {artifact.target.name}, built it, and ran it:\n",
        _gallery(images[shown], probabilities[shown]),
        f"\ncorrect  {correct} of {len(labels)} images that the model was not trained on",
        f"flash    {flash_bytes:,} bytes of {in_flash}",
        f"RAM      {measured.ram_bytes:,} bytes, with the input and the output",
        "\nNext, a model of your own:  graven compile MODEL.tflite --target cortex-m4 -o model/",
    ]
    data = {
        "model": str(model),
        "target": artifact.target.name,
        "labels": labels,
        "predictions": predictions,
        "correct": correct,
        "flash_bytes": flash_bytes,
        "ram_bytes": measured.ram_bytes,
    }
    return Outcome(data, view)


def _gallery(images: Array, probabilities: Array) -> str:
    """The images side by side, each above its prediction."""
    columns = []
    for image, scores in zip(images, probabilities, strict=True):
        rows = ["".join(_INK[round(pixel * (len(_INK) - 1))] for pixel in row) for row in image[0].tolist()]
        columns.append([*rows, "", f"is a {scores.argmax()}", f"{scores.max():.1%}"])
    return "\n".join("  ".join(cell.center(8) for cell in row).rstrip() for row in zip(*columns, strict=True))
