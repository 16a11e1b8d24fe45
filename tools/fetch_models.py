"""Downloads the public test models that are missing or damaged, and checks each against its SHA-256."""

import hashlib
import sys
from collections.abc import Iterable
from http.client import HTTPException
from pathlib import Path
from urllib.parse import quote
from urllib.request import urlopen

from testkit.public_models import FOLDER, PublicModel, public_models

GITHUB_FILES = "https://raw.githubusercontent.com"
TIMEOUT_SECONDS = 60


def is_intact(model: PublicModel, content: bytes) -> bool:
    return hashlib.sha256(content).hexdigest() == model.sha256


def fetch(models: Iterable[PublicModel], folder: Path, server: str) -> list[str]:
    """Gives a line for each model that could not be had. Only content with the right sum is written."""
    folder.mkdir(parents=True, exist_ok=True)
    failures = []
    for model in models:
        path, url = folder / model.file, f"{server}/{quote(model.source)}"
        if path.is_file() and is_intact(model, path.read_bytes()):
            continue
        print(f"fetching {model.file}", flush=True)
        try:
            with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
                content = response.read()
        except (OSError, HTTPException) as error:
            failures.append(f"{model.file}: cannot fetch {url}: {error}")
            continue
        if is_intact(model, content):
            path.write_bytes(content)
        else:
            failures.append(f"{model.file}: {url} does not have the SHA-256 that the list gives")
    return failures


if __name__ == "__main__":
    if failures := fetch(public_models(), FOLDER, GITHUB_FILES):
        sys.exit("\n".join(failures))
    print(f"the public models are in {FOLDER}")
