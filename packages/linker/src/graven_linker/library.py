"""A generated library as a value: its files and its manifest."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from graven_linker.archive import save_archive
from graven_linker.build_files import TUNING_FLAGS, Build
from graven_linker.errors import OutputError
from graven_linker.files import Contents, pieces
from graven_linker.folder import save_folder
from graven_linker.incbin import DATA_SUFFIX
from graven_linker.manifest_types import Manifest, ManifestAdditions
from graven_linker.parameter import Parameter
from graven_target import Architecture, Target


@dataclass(frozen=True)
class Library:
    """`files` are keyed by relative path. The manifest is not among them: saving writes it as `N.json`."""

    name: str
    files: Mapping[str, Contents]
    manifest: Manifest
    parameters: tuple[Parameter, ...] = ()

    @property
    def is_updatable(self) -> bool:
        """Whether `N_reset` and the helpers that quantise take the blob."""
        return "updatable" in (self.manifest["blob"] or ())

    @property
    def is_model(self) -> bool:
        """False for parameters alone."""
        return bool(self.manifest["workspace_bytes"])

    @property
    def build(self) -> Build:
        sources = tuple(sorted(file for file in self.files if file.endswith(".c") and "/" not in file))
        data_source = next((source for source in sources if source + DATA_SUFFIX in self.files), None)
        target = Target.parse(self.manifest["target"])
        features = target.features
        cflags = features.cflags if self.is_model else ()
        is_riscv_chip = features.architecture is Architecture.RISCV32 and "model" in target.options
        flags = () if features.bare_metal or (is_riscv_chip and not features.vector_sets) else cflags
        tuning = tuple(flag for flag in cflags if flag in TUNING_FLAGS)
        return Build(self.name, sources, data_source, flags, self.manifest["optimization"], tuning)

    def read(self, file_name: str) -> bytes:
        return b"".join(pieces(self.files[file_name]))

    def with_files(self, files: Mapping[str, Contents]) -> Library:
        """A copy with more files, such as a report or a firmware project's own."""
        return replace(self, files={**self.files, **files})

    def with_build_files(self) -> Library:
        """With `N.cmake` and `N.mk` for its present sources, if a build must be told where the data is."""
        build = self.build
        if build.data_source is None:
            return self
        return self.with_files(
            {f"{self.name}.cmake": build.cmake_file(), f"{self.name}.mk": build.make_file()}
        )

    def with_manifest(self, **entries: Unpack[ManifestAdditions]) -> Library:
        manifest: Manifest = {**self.manifest, **entries}
        return replace(self, manifest=manifest)

    def save(self, path: str | os.PathLike[str], last_check: Callable[[], None] = lambda: None) -> Path:
        """Writes a folder, or a Model Library Format archive if the path ends in `.tar`. All or nothing.

        `last_check` may still refuse, once all the data has been read and before anything is replaced.
        """
        if not os.fspath(path):
            raise OutputError("the path to write to is empty; name a folder, or . for the current one")
        destination = Path(path)
        # Windows 10 turns `con.json` or `com1.json` into a device, from which a read may never return.
        if not os.path.abspath(destination / f"{self.name}.json").endswith(".json"):  # noqa: PTH100
            raise OutputError(f"Windows keeps the name {self.name!r} for a device; choose another name")
        try:
            if destination.suffix.lower() == ".tar":
                save_archive(destination, self.files, self.manifest, self.parameters, last_check)
            else:
                save_folder(destination, self.name, self.files, self.manifest, last_check)
        except OSError as error:
            raise OutputError(f"cannot write {destination}: {error.strerror or error}") from None
        return destination
