"""Tells a model's format from its content, and imports it."""

from __future__ import annotations

import logging
import re
from enum import StrEnum
from functools import partial
from pathlib import Path

from graven.files.cuts import cut_advice
from graven.files.dumps import read_dumped_model
from graven.files.mistaken_models import describe_file, describe_folder
from graven_graph import BlockedModelError, ImportOptions, Model, ModelError

_log = logging.getLogger(__name__)


class Format(StrEnum):
    TFLITE = "tflite"
    ONNX = "onnx"
    DUMP = "dump"


def model_format(path: Path) -> Format:
    start = _first_bytes(path)
    if start[4:8] == b"TFL3":
        return Format.TFLITE
    if kind := describe_file(path, start):
        raise ModelError(f"{path} is {kind}")
    if re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"', start):
        return Format.DUMP
    # ONNX has no mark of its own, but every writer starts with the field `ir_version`.
    if start.startswith(b"\x08"):
        return Format.ONNX
    cause = "is empty" if not start else "is neither a TFLite nor an ONNX model"
    raise ModelError(f"{path} {cause}; download or export the model again, as .tflite or .onnx")


def read_model(path: Path, options: ImportOptions) -> Model:
    """The refusal of a blocked model also says which part of it would compile."""
    _log.info("reading %s", path.name)
    try:
        return _imported(path, options)
    except BlockedModelError as blocked:
        blocked.advice = cut_advice(blocked.outline, options, partial(_imported, path))
        raise


def _imported(path: Path, options: ImportOptions) -> Model:
    match model_format(path):
        case Format.TFLITE:
            import graven_tflite

            return graven_tflite.import_model(path, options)
        case Format.ONNX:
            import graven_onnx

            return graven_onnx.import_model(path, options)
        case Format.DUMP:
            return read_dumped_model(path, options)


def _first_bytes(path: Path) -> bytes:
    try:
        if path.is_dir():
            raise ModelError(f"{path} is {describe_folder(path)}")
        if path.exists() and not path.is_file():
            raise ModelError(f"{path} is a pipe or a device; save the model to a file")
        with path.open("rb") as file:
            return file.read(2048)
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None
