"""The manifest's declared types describe what is written."""

import json
from types import UnionType
from typing import Union, get_args, get_origin, get_type_hints, is_typeddict

import numpy as np
import pytest

import graven
from graven_linker import Manifest
from testkit.command_line import graven_json, write_onnx
from testkit.tflite.builder import Builder


def check(value, declared, place):
    if is_typeddict(declared):
        fields = get_type_hints(declared)
        assert declared.__required_keys__ <= value.keys() <= fields.keys(), place
        for key in value:
            check(value[key], fields[key], f"{place}.{key}")
    elif get_origin(declared) in (Union, UnionType):
        if value is not None:
            check(value, get_args(declared)[0], place)
    else:
        assert type(value) is (get_origin(declared) or declared), place
        if isinstance(value, list | dict):
            for item in value.values() if isinstance(value, dict) else value:
                check(item, get_args(declared)[-1], f"{place}[]")


@pytest.mark.parametrize(
    "options", [{"storage": "blob"}, {"scope": ["fast:size=64", "slow"], "package": "cmake"}]
)
def test_every_key_is_declared_with_its_type(tmp_path, options):
    builder = Builder(seed=1)
    scores = builder.dense(builder.reshape(builder.conv(builder.input((1, 6, 6, 2)), 4, 3), (1, 144)), 5)
    (tmp_path / "m.tflite").write_bytes(builder.finish(scores))
    folder = graven.compile(tmp_path / "m.tflite", "cortex-m4", **options).save(tmp_path / "out")
    check(json.loads((folder / "m.json").read_text()), Manifest, "manifest")


def test_an_infinite_scale_is_written_as_the_commands_write_it(tmp_path):
    graph = "(int8[2] x) => (float[2] y) { y = DequantizeLinear(x, s) }"
    model = write_onnx(tmp_path / "m.onnx", graph, s=np.array(np.inf, "float32"))
    printed = graven_json("compile", model, "-o", tmp_path)["inputs"]
    assert json.loads((tmp_path / "m.json").read_text())["inputs"] == printed
    assert printed[0]["quantization"]["scales"] == ["Infinity"]
