"""Runs TFLite files on the runtimes whose results count as right.

A model is its file's bytes. A run takes a list of steps, each with an array for every input, and gives the
outputs of each step. State carries over from step to step.
"""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from testkit.prerequisites import MissingPrerequisite
from testkit.tflite.builder import serialize

_TYPE_NAMES = {number: name.lower() for name, number in vars(schema.TensorType).items() if name.isupper()}


def run_tflm(model: bytes, steps):
    try:
        from tflite_micro.python.tflite_micro import runtime
    except ImportError:
        raise MissingPrerequisite("pip install tflite-micro; it has wheels for x86-64 Linux only") from None
    interpreter = runtime.Interpreter.from_bytes(model, arena_size=1 << 24)
    count = schema.Model.GetRootAs(model).Subgraphs(0).OutputsLength()
    results = []
    for inputs in steps:
        for index, array in enumerate(inputs):
            interpreter.set_input(np.asarray(array), index)
        interpreter.invoke()
        results.append([interpreter.get_output(index) for index in range(count)])
    return results


def run_litert(model: bytes, steps, kernels=OpResolverType.BUILTIN_REF):
    """By default with the reference kernels, not XNNPACK."""
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    results = []
    for inputs in steps:
        for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(details["index"], np.asarray(array))
        interpreter.invoke()
        results.append([interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()])
    return results


RUNTIMES = {"tflm": run_tflm, "litert": run_litert}


def edited(model: bytes, edit) -> bytes:
    """The file after `edit` has changed its `schema.ModelT`."""
    tables = schema.ModelT.InitFromPackedBuf(model)
    edit(tables)
    return serialize(tables)


def with_inner_outputs(model: bytes, most: int) -> bytes:
    """Adds outputs: up to `most` inner tensors, evenly spaced, among them the input of the last operator."""

    def expose(tables):
        graph = tables.subgraphs[0]
        computed, partly_unwritten = set(graph.inputs), set()
        for operator in graph.operators:
            if not len(operator.inputs) or not computed.isdisjoint(operator.inputs):
                computed.update(operator.outputs)
            code = tables.operatorCodes[operator.opcodeIndex]
            is_cast = code.builtinCode == schema.BuiltinOperator.CAST
            if code.customCode == b"SignalEnergy" or (is_cast and operator.inputs[0] in partly_unwritten):
                partly_unwritten.update(operator.outputs)
        inner = [
            index
            for operator in reversed(graph.operators)
            for index in operator.outputs
            if index in computed - set(graph.outputs) - partly_unwritten
            and graph.tensors[index].type != schema.TensorType.RESOURCE
        ]
        graph.outputs = [*graph.outputs, *inner[:: max(-(-len(inner) // most), 1)]]

    return edited(model, expose)


def varied_steps(model: bytes, count: int, seed: int = 0, low: float = -3.0, high: float = 3.0):
    """Inputs of several kinds, since noise alone gives a classifier one answer every time.

    Unless the file states a range, floats lie between `low` and `high`, 8-bit and 16-bit integers
    anywhere, and wider ones near zero.
    """
    random = np.random.default_rng(seed)
    graph = schema.Model.GetRootAs(model).Subgraphs(0)
    inputs = [graph.Tensors(graph.Inputs(index)) for index in range(graph.InputsLength())]

    def make(tensor, kind):
        dtype = np.dtype(_TYPE_NAMES[tensor.Type()])
        unit = _pattern(random, [tensor.Shape(axis) for axis in range(tensor.ShapeLength())], kind)
        if dtype.kind == "b":
            return np.asarray(unit > 0.5)
        least, most = _stored_range(tensor.Quantization(), dtype, low, high)
        values = least + unit * (most - least)
        return np.asarray(values if dtype.kind == "f" else np.round(values), dtype)

    return [[make(tensor, step % 5) for tensor in inputs] for step in range(count)]


def _stored_range(quantization, dtype, low, high):
    if dtype.kind != "f":
        limits = np.iinfo(dtype if dtype.itemsize <= 2 else f"{dtype.kind}1")
        low, high = limits.min, limits.max
    if not (quantization and quantization.MinLength()):
        return low, high
    stated = np.array([quantization.Min(0), quantization.Max(0)])
    if not quantization.ScaleLength():
        return stated
    return np.clip(stated / quantization.Scale(0) + quantization.ZeroPoint(0), low, high)


def _pattern(random, shape, kind):
    """Numbers in [0, 1]: noise, waves, quiet noise, blocks, or the two extremes."""
    noise = random.random(shape)
    grid = np.indices(shape, sparse=True)
    if kind == 1:
        phase = sum(axis * random.uniform(0, 12 / max(axis.size, 1)) for axis in grid)
        return 0.45 + 0.45 * np.sin(phase + random.uniform(0, 6)) + 0.1 * noise
    if kind == 2:
        return random.uniform(0.3, 0.5) + 0.2 * noise
    if kind == 3:
        return noise[tuple(axis - axis % (1 + axis.size // 4) for axis in grid)]
    return np.round(noise) if kind == 4 else noise


def is_hybrid(model: bytes) -> bool:
    """Whether a float layer has 8-bit weights. LiteRT then quantises its input too, and Graven does not."""
    graph = schema.ModelT.InitFromPackedBuf(model).subgraphs[0]
    pairs = ([graph.tensors[index].type for index in operator.inputs[:2]] for operator in graph.operators)
    return [schema.TensorType.FLOAT32, schema.TensorType.INT8] in pairs
