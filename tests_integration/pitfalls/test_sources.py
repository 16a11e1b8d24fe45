"""Faults in the files that are written: their names, their size, and their sameness from run to run."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from graven_toolchain import BuildOptions, Toolchain, read_elf
from testkit.agreement import assert_agree
from testkit.pitfall_trials import (
    STRICT,
    agrees_with_its_runtime,
    compiled,
    network,
    noise,
    on,
    onnx_model,
    write,
)
from testkit.tflite.builder import Builder
from testkit.tflite.references import run_tflm, varied_steps

AWKWARD_NAMES = [
    *("x:0", "x_0", "X_0", "x_0_2", "int", "1a", "*/", "/*", " ", "größe", "入力", "class", "NULL", "errno"),
    *(
        "a\n#error injected",
        "ends in \\",
        "??/",
        '"quoted"',
        "%s$0{}",
        "_Bool",
        "INT8_MAX",
        "__attribute__",
        "n" * 300,
    ),
    *("workspace", "blob", "state", "layer", "output", "input", "i", "row", "status", "int8_t", "expf"),
    *("net_run", "net_reset", "net_param_int", "net_before_layer", "NET_STATUS_OK", "gv_min_int32", "args"),
]


@pytest.mark.parametrize(
    ("interface", "language"), [("plain", "c"), ("packed", "c++"), ("tvmgen", "c"), ("tvmgen", "c++")]
)
def test_identifiers_are_valid_and_distinct(interface, language):
    """Each name is an input's and, with a mark added, a parameter's and a layer's."""
    builder = Builder()
    results = []
    for name in AWKWARD_NAMES:
        x = builder.input((2,), name=name)
        weights = builder.constant(builder.random.permutation(99)[:2], "int8", 0.01, name=f"{name}.")
        results.append(builder.op("MUL", x, weights, out=builder.like(x, name=f"{name}?")))
    model = builder.finish(*results)
    artifact = compiled(model, interface=interface)

    ports = [*artifact.manifest["inputs"], *artifact.manifest["outputs"]]
    assert [port["name"] for port in ports] == AWKWARD_NAMES + [f"{name}?" for name in AWKWARD_NAMES]
    assert len({port["c_name"].upper() for port in ports}) == len(ports)
    standard = "-std=c99" if language == "c" else "-std=c++20"
    options = BuildOptions(language=language, optimization="-O0", flags=(standard, *STRICT))
    steps = varied_steps(model, 1)
    assert_agree([step.outputs for step in artifact.harness(options).run(steps)], run_tflm(model, steps))


BOTH_LIBRARIES = r"""
#include <string.h>
#include "left.h"
#include "left_packed.h"
#include "right.h"
#include "right_packed.h"
int main(void) {
  static _Alignas(LEFT_WORKSPACE_ALIGN) char workspace[LEFT_WORKSPACE_BYTES];
  static float x[12 * 7 * 3] = {1, 2, 3}, first[5], second[5];
  if (left_run(workspace, x, first) || right_run(workspace, x, second)) return 1;
  return first[0] == 0 || memcmp(first, second, sizeof first);
}
"""


@on("portable", "cortex-m4")
def test_symbols_do_not_clash(target, tmp_path):
    """With all that adds symbols: a number format's routines, the packed interface, and raw data."""
    options = {"compute": "posit16", "interface": "packed", "storage": "incbin"}
    toolchain = Toolchain(target, BuildOptions(flags=["-DLEFT_NO_TVM_NAMES", "-DRIGHT_NO_TVM_NAMES"]))
    folders = [
        compiled(network("float32"), target, name=name, **options).save(tmp_path / name)
        for name in ("left", "right")
    ]
    (tmp_path / "main.c").write_text(BOTH_LIBRARIES)
    objects = toolchain.objects(*folders, tmp_path / "main.c")
    toolchain.link(objects).run()
    exported = {each.name for path in objects for each in read_elf(path).symbols if each.is_global}
    assert {name.split("_")[0] for name in exported} == {"left", "right", "main"}


COMPILE_ALL = """
import json, sys, graven
for name, path, target, options in json.loads(sys.argv[1]):
    graven.compile(path, target, **options).save(name)
"""


def test_the_output_is_deterministic(tmp_path):
    """Neither the hash seed, the folder nor an earlier compilation leaves a trace."""
    attention = onnx_model(
        """(float[4, 8] x) => (float[4, 8] y) {
            q = MatMul(x, wq)    k = MatMul(x, wk)    turned = Transpose(k)    scores = MatMul(q, turned)
            shares = Softmax(scores)    mixed = MatMul(shares, x)    y = LayerNormalization(mixed, gain)
        }""",
        17,
        wq=noise(8, 6),
        wk=-noise(8, 6),
        gain=noise(8),
    )
    jobs = [
        (network(), "cortex-m4", {"optimize": "ram", "package": "zephyr", "scope": ["a:size=200", "b"]}),
        (network(), "cortex-m55", {"interface": "packed", "storage": "blob"}),
        (network(), "cortex-m0plus", {"optimize": "size", "package": "cmake"}),
        (network("float32"), "x86-64-v3", {"weights": "int8", "storage": "incbin"}),
        (attention, "portable", {"compute": "posit16", "interface": "tvmgen"}),
        (attention, "aarch64", {}),
    ]
    results = []
    for seed, order in (("1", 1), ("2", -1)):
        folder, requests = tmp_path / seed, []
        for index, (model, target, options) in enumerate(jobs):
            (folder / f"model{index}").mkdir(parents=True)
            requests.append((f"out{index}", str(write(model, folder / f"model{index}")), target, options))
        command = [sys.executable, "-c", COMPILE_ALL, json.dumps(requests[::order])]
        subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONHASHSEED": seed}, check=True)
        files = [path for path in folder.glob("out*/**/*") if path.is_file()]
        results.append({path.relative_to(folder): path.read_bytes() for path in files})
    assert len(results[0]) > 5 * len(jobs)
    assert results[0] == results[1]


@on("native", "cortex-m4")
def test_a_large_layer_gives_no_huge_source(target):
    """Build time follows the code and the number of initialisers, so both are bounded here."""
    model = onnx_model("(float[1, 1000] x) => (float[1, 1000] y) { y = MatMul(x, w) }", w=noise(1000, 1000))
    artifact = compiled(model, target)
    assert len(artifact.library.read("net.c")) < 50_000
    assert artifact.manifest["storage"] != "typed" or target == "portable"
    agrees_with_its_runtime(model, target, [[np.abs(noise(1, 1000))]])
