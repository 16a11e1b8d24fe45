"""Public samples with labels, for the public float classifiers. third_party/README.md has their sources."""

from typing import NamedTuple

import numpy as np

from testkit.prerequisites import MissingPrerequisite
from testkit.public_models import FOLDER

# The file for each model, and what its bytes are divided by.
FILES = {"resnet_float": ("cifar10", 1), "vww_float": ("vww", 255), "mnist_lstm_f32": ("mnist", 255)}


class LabelledSamples(NamedTuple):
    calibration: np.ndarray
    test: np.ndarray
    labels: np.ndarray  # Of `test`.


def samples_for(model: str) -> LabelledSamples:
    name, divisor = FILES[model]
    path = FOLDER.parent / "data" / f"{name}.npz"
    if not path.is_file():
        raise MissingPrerequisite(f"{path} is missing; third_party/README.md says what it holds")
    with np.load(path) as stored:
        calibration, test = (stored[part] / np.float32(divisor) for part in ("calibration", "test"))
        return LabelledSamples(calibration, test, stored["labels"])


def top_classes(artifact, samples) -> np.ndarray:
    """Through the compiled C, each from the initial state. An integer input gets the nearest integers."""
    model, (port,), classes = artifact.load(), artifact.inputs, []
    for sample in port.nearest(samples):
        model.reset()
        classes.append(np.argmax(model(sample)))
    return np.array(classes)
