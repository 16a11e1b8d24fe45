"""Random graphs through compiled C, against onnxruntime, under each `--optimize` mode."""

import os

import numpy as np
import pytest

import graven
from testkit.agreement import assert_close
from testkit.marks import slow
from testkit.onnx.models import save, session_of
from testkit.onnx.random_graphs import random_model

# A graph is built six times, so it counts as ten rounds.
GRAPHS = int(os.environ.get("GRAVEN_FUZZ_ROUNDS", "60")) // 10


@pytest.mark.parametrize("seed", [slow(seed, when=seed >= 2) for seed in range(GRAPHS)])
def test_a_random_graph_agrees_with_onnxruntime(seed, tmp_path):
    model, shapes = random_model(seed)
    random, session, path = np.random.default_rng(seed), session_of(model), save(model, tmp_path)
    feeds = [
        {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
        for _ in range(2)
    ]
    for target in ("portable", "native"):
        for mode in ("speed", "ram", "size"):
            harness = graven.compile(path, target, optimize=mode).harness()
            steps = harness.run([list(feed.values()) for feed in feeds], odd_addresses=True)
            for feed, step in zip(feeds, steps, strict=True):
                assert step.status == 0
                assert_close(step.outputs, session.run(None, feed), label=f"{target}, {mode}")
