"""A 90 MB transformer from Hugging Face. `nox -s bench -- onnx_scale` shows its time and memory."""

import numpy as np
import onnx

import graven
from bench.onnx_scale import MINILM_DIMS, minilm_path
from graven_codegen import Status
from testkit.agreement import assert_close
from testkit.onnx.models import session_of


def test_minilm_agrees_with_onnxruntime_and_checks_its_token_ids():
    path, tokens = minilm_path(), MINILM_DIMS["sequence_length"]
    harness, session = graven.compile(path, "native", dim=MINILM_DIMS).harness(), session_of(onnx.load(path))
    random, feeds = np.random.default_rng(0), []
    for length in (tokens, 37, 3):
        mask = (np.arange(tokens) < length).astype(np.int64)[None]
        ids = random.integers(1000, 30000, mask.shape) * mask
        feeds.append({"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2})
    unknown = feeds[0] | {"input_ids": feeds[0]["input_ids"] + 30000}
    *steps, refused = harness.run([list(feed.values()) for feed in (*feeds, unknown)])
    for feed, step in zip(feeds, steps, strict=True):
        assert step.status == 0
        assert_close(step.outputs, session.run(None, feed))
    assert refused.status == Status.INDEX_OUT_OF_RANGE
