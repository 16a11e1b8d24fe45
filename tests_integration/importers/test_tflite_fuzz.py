"""Random and damaged TFLite files as compiled C. GRAVEN_FUZZ_ROUNDS asks for more of them."""

import os

import numpy as np
import pytest

from graven import GravenError
from graven_toolchain import BuildOptions
from testkit.agreement import assert_agree
from testkit.tflite.compiled import compile_tflite, run_compiled
from testkit.tflite.mutations import mutant
from testkit.tflite.random_graphs import RandomGraph
from testkit.tflite.references import run_tflm, varied_steps

ROUNDS = int(os.environ.get("GRAVEN_FUZZ_ROUNDS", "100"))
SANITIZED = BuildOptions(sanitize=True, optimization="-O0")
TARGETS = {"speed": "native", "ram": "portable", "size": "portable"}


@pytest.mark.parametrize("optimize", TARGETS)
@pytest.mark.parametrize("seed", range(max(ROUNDS // 25, 1)))
def test_a_random_graph_agrees_with_tflm(seed, optimize, tmp_path):
    dtype = ("int8", "float32", "int8", "int16")[seed % 4]
    content = RandomGraph(seed, dtype).build(16)
    steps = varied_steps(content, 3, seed)
    actual = run_compiled(content, steps, tmp_path, TARGETS[optimize], build=SANITIZED, optimize=optimize)
    assert_agree(actual, run_tflm(content, steps))


def may_run_for_long(artifact, description):
    """A changed loop need not end, and a changed shape may ask for any amount of memory."""
    manifest = artifact.manifest
    elements = sum(np.prod(port["shape"]) for port in manifest["inputs"] + manifest["outputs"])
    return (
        description.startswith(("while_loop", "state_", "loop_"))
        or elements + manifest["workspace_bytes"] > 1e6
    )


@pytest.mark.parametrize("first", range(0, ROUNDS, 50))
def test_an_accepted_mutant_runs_clean_under_sanitizers(first, tmp_path):
    runs = 0
    for seed in range(first, first + 50):
        description, content = mutant(10**6 + seed)
        print(f"seed {seed}, {description}")
        try:
            artifact = compile_tflite(content, tmp_path)
        except GravenError:
            continue
        if not may_run_for_long(artifact, description):
            random, ports = np.random.default_rng(seed), artifact.manifest["inputs"]
            # Small numbers are valid indices, and large ones must give the error code.
            steps = [
                [random.integers(-n, n + 2, port["shape"]).astype(port["dtype"]) for port in ports]
                for n in (0, 2**31 - 2)
            ]
            runs += len(artifact.harness(SANITIZED).run(steps))
    assert runs
