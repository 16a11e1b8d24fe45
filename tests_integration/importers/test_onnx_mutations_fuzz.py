"""Damaged ONNX files give a result or a clean refusal, and C that is accepted runs clean under sanitizers."""

import os

import numpy as np
import onnx
import pytest

from graven_codegen import Status
from graven_graph import ModelError
from graven_onnx import import_model, supported_operators
from graven_toolchain import BuildOptions
from testkit.graphs.compiled import harness_for, side_by_side
from testkit.marks import slow
from testkit.onnx.cases import CASES
from testkit.onnx.quantizer import STATIC_FORMS, network, quantized
from testkit.onnx.random_graphs import random_model

ROUNDS = int(os.environ.get("GRAVEN_FUZZ_ROUNDS", "100"))
FILES_PER_ROUND = 10
ROUNDS_PER_BUILD = 10
NUMBERS = [
    0,
    0,
    1,
    1,
    -1,
    -1,
    2,
    2,
    -2,
    3,
    4,
    5,
    7,
    64,
    -100,
    2**15,
    2**31 - 1,
    -(2**31),
    2**63 - 1,
    -(2**63),
]
REALS = [0.0, -1.0, 0.3, 2.5, 1e30, 1e-30, np.inf, np.nan]
MOST_WORK = 10**7
"""A mutant may validly ask for minutes of arithmetic, which is no fault and is not run."""


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    forms = [onnx.load(quantized(network(), folder, **options)) for options in STATIC_FORMS.values()]
    models = [*(case.model for case in CASES), *forms * 3, *(random_model(seed, 6)[0] for seed in range(20))]
    return [model.SerializeToString() for model in models]


def _graphs(graph):
    yield graph
    for attribute in (each for node in graph.node for each in node.attribute if each.HasField("g")):
        yield from _graphs(attribute.g)


def _change_a_field(model, random):
    def pick(options):
        return options[random.integers(len(options))]

    def change(numbers, choices):
        at = random.integers(len(numbers) + 1)
        numbers[at : at + random.integers(2)] = [pick(choices)] * int(random.random() < 0.8)
        if numbers and random.random() < 0.5:
            numbers[random.integers(len(numbers))] = pick(choices)

    graph = pick(list(_graphs(model.graph)))
    node, names = (
        pick(graph.node),
        ["", *(name for each in graph.node for name in (*each.input, *each.output))],
    )
    match random.integers(9):
        case 0:
            other = pick(supported_operators())
            node.domain, node.op_type = other.domain, other.name
            del node.attribute[random.integers(2) * len(node.attribute) :]
        case 1:
            change(pick([node.input, node.input, node.output]), names)
        case 2 | 3 if node.attribute:
            attribute = pick(node.attribute)
            attribute.i, attribute.f = pick(NUMBERS), pick(REALS)
            if attribute.ints:
                change(attribute.ints, NUMBERS)
        case 4 | 5 if graph.initializer:
            tensor = pick(graph.initializer)
            data = onnx.numpy_helper.to_array(tensor).copy()
            data.flat[random.integers(max(data.size, 1)) :] = np.array(
                pick(REALS if data.dtype.kind == "f" else NUMBERS)
            ).astype(data.dtype)
            data = pick([data, data, data, data.T, data[None], data.ravel()[1:], data.astype(np.int32)])
            tensor.CopyFrom(onnx.numpy_helper.from_array(data, tensor.name))
        case 6:
            model.opset_import[0].version = random.integers(1, 30)
        case _ if graph.input:
            declared = pick(graph.input).type.tensor_type
            if declared.shape.dim and random.random() < 0.7:
                pick(declared.shape.dim).dim_value = pick(NUMBERS)
            elif random.random() < 0.5:
                del declared.shape.dim[:1]
            else:
                declared.elem_type = random.integers(30)


def mutant(original, random):
    if random.random() < 0.2:
        data = bytearray(original)
        for at in random.integers(len(data), size=random.integers(1, 4)):
            data[at] = random.integers(256)
        return bytes(data)
    model = onnx.ModelProto.FromString(original)
    with np.errstate(all="ignore"):
        for _ in range(random.integers(1, 3)):
            _change_a_field(model, random)
    return model.SerializeToString()


def _is_quick(graph):
    return all(
        getattr(value, "trips", 1) < 1000 and value.work < MOST_WORK
        for value in (*graph.inputs, *graph.values())
    )


@pytest.mark.parametrize("seed", [slow(seed, when=seed >= 5) for seed in range(ROUNDS // ROUNDS_PER_BUILD)])
def test_a_damaged_file_is_refused_or_runs_clean(seed, originals, tmp_path):
    random, path, accepted = np.random.default_rng(seed), tmp_path / "mutant.onnx", []
    for _ in range(FILES_PER_ROUND * ROUNDS_PER_BUILD):
        path.write_bytes(mutant(originals[random.integers(len(originals))], random))
        try:
            accepted.append(import_model(path).graph)
        except ModelError as error:
            assert path.name in str(error)
    graph = side_by_side([graph for graph in accepted if _is_quick(graph)][:6])
    inputs = [
        random.integers(0, 2 if each.dtype.is_bool else 3, each.shape).astype(each.dtype.numpy)
        for each in graph.inputs
    ]
    (step,) = harness_for(graph, build=BuildOptions(sanitize=True, optimization="-O0")).run([inputs])
    assert step.status in (0, Status.INDEX_OUT_OF_RANGE)
