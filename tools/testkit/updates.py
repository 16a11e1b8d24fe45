"""Compiles models with `--updatable`, and gives one's blob to the firmware of another."""

from dataclasses import replace

import graven

UPDATABLE = {"storage": "blob", "updatable": True}


def compiled(folder, content: bytes, target, **options):
    """Each gets a file and a library name of its own."""
    path = folder / f"model{len(list(folder.iterdir()))}.{'tflite' if content[4:8] == b'TFL3' else 'onnx'}"
    path.write_bytes(content)
    return graven.compile(path, target, **UPDATABLE, **options)


def with_blob(firmware, blob: bytes):
    files = {**firmware.library.files, firmware.manifest["blob"]["file"]: blob}
    return replace(firmware, library=replace(firmware.library, files=files))


def blob_of(artifact) -> bytes:
    return artifact.library.read(artifact.manifest["blob"]["file"])


def with_blob_of(firmware, other):
    assert firmware.manifest["blob"]["layout_hash"] == other.manifest["blob"]["layout_hash"]
    return with_blob(firmware, blob_of(other))
