"""The public models that tests and benchmarks read: those that third_party/test_models.tsv lists."""

import csv
import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from testkit.prerequisites import MissingPrerequisite

REPOSITORY = Path(__file__).parents[2]
INDEX = REPOSITORY / "third_party" / "test_models.tsv"
FOLDER = Path(os.environ.get("GRAVEN_MODELS") or REPOSITORY / ".models").resolve()


@dataclass(frozen=True)
class PublicModel:
    file: str
    reference: str  # The runtime whose results count as right: tflm, litert, xnnpack or onnxruntime.
    options: tuple[str, ...]  # What `graven compile` needs for this model.
    source: str  # Where GitHub has it: owner/repository/commit/path.
    sha256: str

    @property
    def path(self) -> Path:
        return model_path(self.file)


def model_path(file: str) -> Path:
    """Where a model is. Call it inside a test or fixture, so that a missing model skips that test alone."""
    if not (FOLDER / file).is_file():
        raise MissingPrerequisite(
            f"{file} is missing; run `nox -s models`, or set GRAVEN_MODELS to a folder with the public models"
        )
    return FOLDER / file


def public_models() -> list[PublicModel]:
    with INDEX.open(encoding="utf-8", newline="") as lines:
        return [
            PublicModel(
                file=row["file"],
                reference=row["reference"],
                options=tuple(shlex.split(row["options"])),
                source=f"{row['repository']}/{row['commit']}/{row['path']}",
                sha256=row["sha256"],
            )
            for row in csv.DictReader(lines, delimiter="\t")
        ]
