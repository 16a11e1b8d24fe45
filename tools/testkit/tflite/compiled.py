"""Runs a TFLite file's bytes as compiled C, in the manner of the runners in references.py."""

from pathlib import Path
from tempfile import mkdtemp

import graven


def compile_tflite(content: bytes, folder: Path, target="portable", **options) -> graven.Artifact:
    path = Path(mkdtemp(dir=folder), "model.tflite")
    path.write_bytes(content)
    return graven.compile(path, target, **options)


def outputs_of(harness, steps):
    results = harness.run(steps, odd_addresses=True)
    assert [result.status for result in results] == [0] * len(steps)
    return [result.outputs for result in results]


def run_compiled(content: bytes, steps, folder: Path, target="portable", *, build=None, **options):
    return outputs_of(compile_tflite(content, folder, target, **options).harness(build), steps)
