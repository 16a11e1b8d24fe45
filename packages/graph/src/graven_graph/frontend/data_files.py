"""Weights that lie in files beside the model."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from graven_graph.frontend.model import ModelError
from graven_graph.value import Array
from graven_runtime import map_file


class DataFiles:
    """Maps each file once.

    A model may name only files under its own folder or, since a download cache links both the model and
    its data into one store, under the folder of its real path.
    """

    def __init__(self, model: Path) -> None:
        self._folders = (model.parent.resolve(), model.resolve().parent)
        self._files: dict[str, Array] = {}
        self.paths: list[Path] = []
        """The files that were read, each through the link that led to it."""

    def span(self, location: str, offset: int, size: int) -> Array:
        """`size` bytes of the file that the model calls `location`."""
        if location not in self._files:
            self._files[location] = self._map(location)
        data = self._files[location][offset:][:size]
        if data.size != size:
            raise ModelError(f"the external data file {location!r} is cut off")
        return data

    def _map(self, location: str) -> Array:
        # Exporters on Windows write their own separator.
        relative = location.replace("\\", "/")
        paths = [folder / relative for folder in self._folders]
        # Merely to resolve //host/share, Windows would log in to that host as the user.
        allowed = [] if relative.startswith("//") else list(filter(self._is_inside, paths))
        try:
            path = next((path for path in allowed if path.is_file()), None)
            if path is not None:
                self.paths.append(path)
                with path.open("rb") as file:
                    return np.frombuffer(map_file(file), np.uint8)
        except OSError as error:
            raise ModelError(f"cannot read the external data file {location!r}: {error.strerror}") from None
        if paths[0] not in allowed:
            raise ModelError(
                f"the external data file {location!r} lies outside the model's folder; move it in there"
            )
        raise ModelError(f"the external data file {location!r} is missing; put it beside the model")

    def _is_inside(self, path: Path) -> bool:
        return any(map(Path(os.path.realpath(path)).is_relative_to, self._folders))
