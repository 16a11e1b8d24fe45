"""Suppression, lengths that depend on the data, sparse weights and MediaPipe's operators, against LiteRT."""

import numpy as np
import pytest

from graven_graph import BlockedModelError
from testkit.agreement import assert_close
from testkit.counted_outputs import cut_to_counts
from testkit.tflite.detectors import (
    DETECTORS,
    OF_MEDIAPIPE,
    densify,
    litert_outputs,
    post_process,
    suppression,
    tied_steps,
)
from testkit.tflite.references import run_litert


@pytest.mark.parametrize("name", DETECTORS | OF_MEDIAPIPE)
def test_agrees_with_litert(name, builder, load):
    content = builder.finish(*(DETECTORS | OF_MEDIAPIPE)[name](builder))
    model = load(content)
    for inputs in tied_steps(content, 24):
        found = cut_to_counts(model.outline.outputs, model.graph.evaluate(inputs))
        assert_close(found, litert_outputs(content, inputs, with_xnnpack=name in OF_MEDIAPIPE), 1e-5)


@pytest.mark.parametrize("places", [2, 4])
def test_a_detection_has_a_row_for_each_of_its_best_classes(places, builder, load):
    content = builder.finish(*post_process(builder, max_classes_per_detection=places))
    for encodings, scores in tied_steps(content, 4):
        inputs = [encodings, scores + np.float32([0, 0.1, 0.3, 0.2])]
        assert_close(load(content).graph.evaluate(inputs), litert_outputs(content, inputs), 1e-5)


def test_a_box_without_area_is_kept_once(builder, load):
    """LiteRT keeps it again and again, since it does not overlap itself."""
    boxes, scores = builder.input((3, 4), "float32"), builder.input((3,), "float32")
    content = builder.finish(*suppression(builder, 4, boxes=boxes, scores=scores))
    indices, count = load(content).graph.evaluate([[[0, 0, 1, 1], [5, 5, 5, 6], [2, 2, 3, 3]], [1, 3, 2]])
    assert (indices.tolist(), count) == ([1, 2, 0, 0], 3)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_a_quantised_root_has_litert_s_bits_for_every_number(dtype, builder, load):
    every = np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype)
    x = builder.input(every.shape, dtype)
    y = builder.op("SQRT", x, out=builder.tensor(x.shape, dtype))
    content = builder.finish(y)
    # LiteRT refuses a negative number, whose root here is zero.
    assert_close(load(content).graph.evaluate([every]), run_litert(content, [[every.clip(x.zero_point)]])[0])


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda b: post_process(b, background=2), "its scores are not for 3 classes"),
        (lambda b: post_process(b, max_detections=-1), "its option 'max_detections' is -1"),
        (lambda b: post_process(b, y_scale="ten"), "its option 'y_scale' is missing"),
        (
            lambda b: [b.op("FlexTensorListStack", b.input((2,), "float32"))],
            "fix the batch size before converting",
        ),
        (lambda b: [b.softmax(DETECTORS["masked head"](b)[2])], "the padding would change its result"),
    ],
)
def test_refusals(build, cause, builder, load):
    with pytest.raises(BlockedModelError, match=cause):
        load(builder.finish(*build(builder)))


def test_sparse_indices_outside_the_tensor_are_refused(builder, load):
    outputs = densify(builder)
    builder.graph.tensors[0].sparsity.dimMetadata[1].arrayIndices.values[0] = 8
    with pytest.raises(BlockedModelError, match=r"the sparse tensor \S+ is damaged"):
        load(builder.finish(*outputs))
