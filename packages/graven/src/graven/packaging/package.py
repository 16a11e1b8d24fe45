"""Adds a format's files to a library, and refuses a destination that the format cannot use."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from enum import StrEnum
from pathlib import Path

from graven.errors import OptionError
from graven.packaging import formats, webassembly
from graven_linker import Library, OutputError
from graven_target import Target, TargetLike


class PackageFormat(StrEnum):
    CMAKE = "cmake"
    ARDUINO = "arduino"
    PLATFORMIO = "platformio"
    ZEPHYR = "zephyr"
    ESP_IDF = "esp-idf"
    WASM = "wasm"

    @classmethod
    def parse(cls, text: str | None) -> PackageFormat | None:
        try:
            return None if text is None else cls(str(text).strip().lower().replace("_", "-"))
        except ValueError:
            raise OptionError(f"--package cannot be {text!r}; choose from {', '.join(cls)}") from None


_FILES: dict[PackageFormat, Callable[[Library, Target], Mapping[str, str | bytes]]] = {
    PackageFormat.CMAKE: formats.cmake,
    PackageFormat.ARDUINO: formats.arduino,
    PackageFormat.PLATFORMIO: formats.platformio,
    PackageFormat.ZEPHYR: formats.zephyr,
    PackageFormat.ESP_IDF: formats.esp_idf,
    PackageFormat.WASM: webassembly.wasm,
}
# These take the package's name from its folder, and accept no more than this.
_NAMED_BY_FOLDER = (PackageFormat.ARDUINO, PackageFormat.ESP_IDF)
_FOLDER_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")


def package(library: Library, target: TargetLike, form: PackageFormat | None) -> Library:
    """The library with a format's files added. Its own stay where they are."""
    if form is None:
        return library
    files = _FILES[form](library, Target.parse(target))
    if f"{library.name}.json".lower() in files:
        raise OptionError(f"{form} needs the file {library.name}.json for itself; choose another --name")
    manifest = library.with_manifest(package=str(form)).manifest
    return _Package(library.name, {**library.files, **files}, manifest, library.parameters)


class _Package(Library):
    def save(self, path: str | os.PathLike[str], last_check: Callable[[], None] = lambda: None) -> Path:
        form, folder = self.manifest["package"], Path(path).resolve().name
        if Path(path).suffix.lower() == ".tar":
            raise OutputError(
                f"a package for {form} is a folder, and {path} would be an archive for microTVM"
            )
        if form in _NAMED_BY_FOLDER and not _FOLDER_NAME.fullmatch(folder):
            raise OutputError(
                f"{form} names a package after its folder, and cannot use {folder!r}; "
                "use up to 63 ASCII letters, digits, '_', '.' and '-', starting with a letter or digit"
            )
        return super().save(path, last_check)
