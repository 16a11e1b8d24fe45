"""The public models that tests and benchmarks read from the folder named by GRAVEN_MODELS."""

import csv
import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from testkit.prerequisites import MissingPrerequisite

DECLARED_INDEX = Path(__file__).parents[2] / "third_party" / "test_models.tsv"
FOLDER = Path(os.environ["GRAVEN_MODELS"]).resolve() if os.environ.get("GRAVEN_MODELS") else None


@dataclass(frozen=True)
class PublicModel:
    file: str
    reference: str  # The runtime whose results count as right: tflm, litert or onnxruntime.
    options: tuple[str, ...]  # What `graven compile` needs for this model.

    @property
    def path(self) -> Path:
        return model_path(self.file)


def model_path(file: str) -> Path:
    """Where a model is. Call it inside a test or fixture, so that a missing model skips that test alone."""
    if FOLDER is None or not (FOLDER / file).is_file():
        raise MissingPrerequisite(
            "set GRAVEN_MODELS to a folder with the models of third_party/test_models.tsv "
            f"({file} is missing; see docs/contributing.md)"
        )
    return FOLDER / file


def public_models() -> list[PublicModel]:
    """The rows of the folder's INDEX.tsv or, without one, of the repository's own list."""
    index = FOLDER / "INDEX.tsv" if FOLDER and (FOLDER / "INDEX.tsv").is_file() else DECLARED_INDEX
    with index.open(encoding="utf-8", newline="") as lines:
        return [
            PublicModel(row["file"], row["reference"], tuple(shlex.split(row["options"])))
            for row in csv.DictReader(lines, delimiter="\t")
        ]
