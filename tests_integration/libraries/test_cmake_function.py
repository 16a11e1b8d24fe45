"""`graven_add_model` compiles a model again exactly when something that it read has changed."""

import os
import subprocess
import sysconfig

import numpy as np
import onnx
from onnx import numpy_helper

from testkit.prerequisites import require_program

PROJECT = """
cmake_minimum_required(VERSION 3.19)
project(app C)
execute_process(COMMAND graven cmake OUTPUT_VARIABLE module OUTPUT_STRIP_TRAILING_WHITESPACE)
include("${module}")
graven_add_model(net "modèls/a net.onnx" --bind "a;b=gain.npy" --storage incbin)
add_executable(app main.c)
target_link_libraries(app graven::net)
"""
MAIN = """
#include "net.h"
_Alignas(NET_WORKSPACE_ALIGN) static char workspace[NET_WORKSPACE_BYTES];
int main(void) {
  int32_t x[2] = {2, 2}, y[2];
  return net_run(workspace, x, y) ? -1 : y[0];
}
"""


def test_the_build_follows_the_model_and_its_data(tmp_path):
    project, build = tmp_path / "my project", tmp_path / "its build"
    model, weights = project / "modèls/a net.onnx", project / "modèls/weights.bin"
    model.parent.mkdir(parents=True)
    environment = os.environ | {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}

    def cmake(*words):
        command = [require_program("cmake"), *words]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    def rebuild():
        """What the program gives, and whether Graven ran."""
        result = cmake("--build", build)
        assert result.returncode == 0, result.stderr
        return subprocess.run([build / "app"]).returncode, "Graven: compiling" in result.stdout

    def save_model(operator):
        proto = onnx.parser.parse_model(
            '<ir_version: 8, opset_import: ["": 14]> net (int32[2] x, int32[2] gain) => (int32[2] y)'
            f"{{ scaled = Mul(x, gain) y = {operator}(scaled, w) }}"
        )
        proto.graph.input[1].name = proto.graph.node[0].input[1] = "a;b"
        proto.graph.initializer.append(numpy_helper.from_array(np.int32([3, 4]), "w"))
        weights.unlink(missing_ok=True)
        onnx.save(proto, model, save_as_external_data=True, location=weights.name, size_threshold=0)

    (project / "CMakeLists.txt").write_text(PROJECT)
    (project / "main.c").write_text(MAIN)
    np.save(project / "gain.npy", np.int32([5, 6]))
    save_model("Add")
    configured = cmake("-S", project, "-B", build)
    assert configured.returncode == 0, configured.stderr
    assert rebuild() == (2 * 5 + 3, False)

    (project / "CMakeLists.txt").touch()
    assert rebuild() == (2 * 5 + 3, False)
    np.int32([7, 8]).tofile(weights)
    assert rebuild() == (2 * 5 + 7, True)
    np.save(project / "gain.npy", np.int32([9, 6]))
    assert rebuild() == (2 * 9 + 7, True)

    model.write_bytes(b"")
    refused = cmake("--build", build)
    assert refused.returncode and "Graven could not compile" in refused.stderr
    save_model("Sub")
    assert rebuild() == (2 * 9 - 3, True)
