from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import graven
from graven_toolchain import BuildOptions, Toolchain
from testkit.command_line import write_onnx


class Accumulator(NamedTuple):
    """A model that sums its inputs, so that a lost or repeated run shows in every later output."""

    path: Path
    folder: Path
    artifact: graven.Artifact
    program: Path
    words: tuple[object, ...]
    """The model and its options, for a command."""
    steps: list[list[np.ndarray]]
    sums: list[list[float]]


@pytest.fixture(scope="session")
def accumulator(tmp_path_factory):
    folder = tmp_path_factory.mktemp("accumulator")
    graph = (
        "(float[40] x, float[40] past) => (float[40] y, float[40] now) { now = Add(x, past) y = Neg(now) }"
    )
    path = write_onnx(folder / "net.onnx", graph)
    artifact = graven.compile(path, state={"now": "past"}, link=True)
    library = artifact.save(folder / "net")
    options = BuildOptions(flags=["-DNET_HOOKS"], link_flags=["-Wl,--wrap=net_run"], sanitize=True)
    program = Toolchain("portable", options).program(library, Path(__file__).with_name("faulty_board.c"))
    inputs = np.random.default_rng(0).integers(-(2**20), 2**20, (6, 40))
    words = (path, "--state", "now=past", "--target", "portable")
    steps = [[row] for row in inputs.astype(np.float32)]
    return Accumulator(path, library, artifact, program.path, words, steps, (-inputs.cumsum(0)).tolist())
