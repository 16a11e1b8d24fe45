"""Seeded damage to valid TFLite files."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from testkit.tflite.builder import Builder
from testkit.tflite.cases import CASES

_INTEGERS = [0, 1, -1, 2, 3, 4, 5, 7, -2, -5, 31, 32, 33, 127, 255, 1000, 65536, 2**31 - 1, -(2**31)]
_REALS = [0.0, -1.0, 1e-45, 1e-20, 1e-7, 1.0, 300.0, 1e9, 3e38, np.inf, np.nan]


def mutant(seed: int) -> tuple[str, bytes]:
    """A description and a file: one operator case with a few fields, or else a few bytes, changed."""
    random = np.random.default_rng(seed)
    case, builder = CASES[random.integers(len(CASES))], Builder(random)
    outputs = case.add_to(builder)
    if random.random() < 0.2:
        content = np.frombuffer(builder.finish(*outputs), np.uint8).copy()
        places = random.integers(8, content.size, random.integers(1, 5))
        content[places] = random.choice([0, 1, 2, 4, 128, 255], places.size)
        return f"{case}: bytes {places}", content.tobytes()
    # With no shapes declared for results, more mutants get past the comparison with them.
    if random.random() < 0.6:
        for operator in builder.graph.operators:
            for index in operator.outputs:
                builder.graph.tensors[index].shapeSignature = [-1]
    changes = [_change(builder.model, random) for _ in range(random.integers(1, 4))]
    return f"{case}: {', '.join(changes)}", builder.finish(*outputs)


def _change(model, random) -> str:
    def pick(items):
        return items[random.integers(len(items))]

    def varied(values, choices):
        items, place = [*([] if values is None else values)], random.integers(8)
        if place == 0 or not items:
            return [*items, pick(choices)]
        items[place % len(items)] = pick(choices)
        return items[: None if place > 1 else -1]

    graph = pick(model.subgraphs)
    tensor, operator = pick(graph.tensors), pick(graph.operators)
    kind = pick(
        ["shape", "type", "scale", "zero point", "inputs", "outputs", "code", "option", "option", "data"]
    )
    if kind == "shape":
        tensor.shape = varied(tensor.shape, _INTEGERS)
    elif kind == "type":
        tensor.type = int(random.integers(20))
    elif kind == "scale" and tensor.quantization:
        tensor.quantization.scale = varied(tensor.quantization.scale, _REALS)
    elif kind == "zero point" and tensor.quantization:
        tensor.quantization.zeroPoint = varied(tensor.quantization.zeroPoint, _INTEGERS)
    elif kind in ("inputs", "outputs"):
        setattr(operator, kind, varied(getattr(operator, kind), range(-1, len(graph.tensors))))
    elif kind == "code":
        model.operatorCodes[operator.opcodeIndex] = schema.OperatorCodeT(builtinCode=random.integers(162))
    elif kind == "option" and operator.builtinOptions and vars(operator.builtinOptions):
        kind, old = pick(list(vars(operator.builtinOptions).items()))
        setattr(operator.builtinOptions, kind, _other_option(kind, old, pick, varied))
    elif kind == "data" and tensor.buffer and tensor.type == schema.TensorType.INT32:
        buffer = model.buffers[tensor.buffer]
        numbers = np.frombuffer(bytes(buffer.data), "<i4", len(buffer.data) // 4)
        buffer.data = np.array(varied(numbers, _INTEGERS), "<i4").view(np.uint8)
    else:
        return _change(model, random)
    return kind


def _other_option(name, old, pick, varied):
    if old is None:
        return None
    if isinstance(old, bool | str):
        return not old if isinstance(old, bool) else old + "2"
    if isinstance(old, float):
        return pick(_REALS)
    if name.endswith(("Type", "Format", "Function", "padding", "mode")):
        return pick(range(6))
    return pick(_INTEGERS) if isinstance(old, int) else varied(old, _INTEGERS)
