"""Recognises the files that people bring in place of a model, and says what to do with each."""

from __future__ import annotations

import re
import zipfile
from contextlib import suppress
from pathlib import Path

_FROM_KERAS = "convert it with tf.lite.TFLiteConverter.from_keras_model"
_FROM_TORCH = "load it in PyTorch, and export it with torch.onnx.export"
_FROM_SAVED_MODEL = "convert it with tf.lite.TFLiteConverter.from_saved_model"
_ONLY_TENSORS = "it has no layers to compile; `graven embed` writes its tensors as C data"
_UNPACK = "unpack it, and give the .tflite or .onnx file inside"

_BY_START = {
    rb"version https://git-lfs": "a Git LFS pointer, not the model; fetch the model with `git lfs pull`",
    rb"(\.\./)*\.git/annex/|/annex/objects/": (
        "a git-annex pointer, not the model; fetch the model with `git annex get`"
    ),
    rb"outs:\s+- md5:": "a DVC pointer, not the model; fetch the model with `dvc pull`",
    rb"(?i:(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|\?xml))": (
        "a web page, not a model; download the file itself, through the page's Raw or Download link"
    ),
    rb"\x89HDF": f"a Keras HDF5 file; {_FROM_KERAS}",
    rb"\x80[\x02-\x05]": f"a Python pickle, such as a PyTorch checkpoint; {_FROM_TORCH}",
    rb"\x08\x01\x12": f"a TensorFlow SavedModel; {_FROM_SAVED_MODEL}",
    rb"....ORTM": "in onnxruntime's own .ort format; give the .onnx file that it was made from",
    rb"....ET\d\d": f"an ExecuTorch program; go back to the model, {_FROM_TORCH}",
    rb"GGUF": "a GGUF file; export the model that it was made from to ONNX",
    rb"\x93NUMPY": f"a NumPy array; {_ONLY_TENSORS}",
    rb'....\x00{4}\{\s*"': f"a safetensors file; {_ONLY_TENSORS}",
    rb"\x1f\x8b|BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|.{257}ustar": f"an archive; {_UNPACK}",
    rb"\x89PNG|\xff\xd8\xff|RIFF": "a picture or a sound, not a model",
    rb"[\t-\r -~]*0x54,\s*0x46,\s*0x4[cC],\s*0x33": (
        "a model written as a C array; give the .tflite file that it was made from"
    ),
}
_BY_MEMBER = {
    r"data\.pkl$": f"a PyTorch checkpoint; {_FROM_TORCH}",
    r"model\.weights\.h5$": f"a Keras model; {_FROM_KERAS}",
    r"\.npy$": f"a NumPy archive; {_ONLY_TENSORS}",
}


def describe_file(path: Path, start: bytes) -> str | None:
    """Completes "it is ..." for a file that begins with these bytes, if it is of a known wrong kind."""
    if start.startswith(b"PK"):
        members: list[str] = []
        with suppress(zipfile.BadZipFile, ValueError, NotImplementedError), zipfile.ZipFile(path) as archive:
            members = archive.namelist()
        kinds = (kind for name, kind in _BY_MEMBER.items() if any(re.search(name, each) for each in members))
        return next(kinds, f"a zip archive; {_UNPACK}")
    return next((kind for begins, kind in _BY_START.items() if re.match(begins, start, re.DOTALL)), None)


def describe_folder(path: Path) -> str:
    if (path / "saved_model.pb").exists():
        return f"a TensorFlow SavedModel; {_FROM_SAVED_MODEL}"
    return "a folder; give the .tflite or .onnx file itself"
