"""Seeded random graphs, quantised: near onnxruntime's floats, and with an honest account of their error."""

import os

import numpy as np
import pytest

from graven_graph import GraphError
from testkit.onnx.models import save
from testkit.onnx.random_graphs import random_model
from testkit.quantizing import float_results, noise, quantized, snr_db

ROUNDS = int(os.environ.get("GRAVEN_FUZZ_ROUNDS", "12"))
SCHEMES = ("w8a8", "w8a16", "auto", "w4a8")


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_a_random_graph_stays_near_its_floats(seed, tmp_path):
    original, shapes = random_model(seed)
    stacks = {name: noise(number, 112, *shape) for number, (name, shape) in enumerate(shapes.items())}
    try:
        model = quantized(
            save(original, tmp_path), {name: x[:96] for name, x in stacks.items()}, SCHEMES[seed % 4]
        )
    except GraphError as error:
        assert "finds no float32 convolution" in str(error)
        assert not any(node.op_type in ("Conv", "ConvTranspose", "Gemm") for node in original.graph.node)
        return
    unseen = {name: x[96:] for name, x in stacks.items()}
    found = zip(*(model.graph.evaluate(step) for step in zip(*unseen.values(), strict=True)), strict=True)
    for column, expected in zip(found, float_results(original, unseen), strict=True):
        assert np.allclose(column, expected, atol=1e-3) or snr_db(column, expected) > 15
